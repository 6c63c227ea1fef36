"""Options, diagnostics and processes, which every stage uses."""
