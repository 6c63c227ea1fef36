"""externalize.py MODEL.onnxtxt DIRECTORY [FILE]: saves model.onnx with its tensors outside it.

They go to the one file if it is named, else to a file each.
"""

import sys
from pathlib import Path

import onnx

source, directory, *location = sys.argv[1:]
model = onnx.parser.parse_model(Path(source).read_text())
for tensor in model.graph.initializer:
    tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
Path(directory).mkdir(parents=True)
onnx.save(
    model,
    Path(directory, "model.onnx"),
    save_as_external_data=True,
    all_tensors_to_one_file=bool(location),
    location=location[0] if location else None,
    size_threshold=0,
)
