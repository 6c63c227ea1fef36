"""The code behind the scripts in tools/."""

import os

# Before any of it, or any process that it starts, loads ONNX Runtime.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
