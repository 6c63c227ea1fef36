"""The model as its file has it, in protobuf."""
