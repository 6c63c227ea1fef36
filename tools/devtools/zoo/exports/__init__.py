"""Makes the zoo's models. This runs among the exporters, where the importer is not installed.

Each source has `export(architecture, variant, path)`, which writes the model, and returns two sets
of inputs with different sizes. It may use the folder of `path` for other files.
"""

from typing import Any

Feeds = dict[str, Any]
