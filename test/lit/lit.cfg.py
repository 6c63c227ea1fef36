# ruff: noqa: F821
import os
import sys

import lit.formats

config.name = "onnx-importer"
config.test_format = lit.formats.ShTest()
config.suffixes = [".onnxtxt", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = os.path.join(config.test_source_root, "..", "..", "build", "lit")
config.environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
config.substitutions += [
    ("%import", "onnx-importer"),
    ("%externalize", f"{sys.executable} {config.test_source_root}/Inputs/externalize.py"),
    ("FileCheck", "filecheck --comment-prefixes=RUN"),
]
