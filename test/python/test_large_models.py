"""Models larger than the memory that the import is allowed."""

import mmap
import resource
import sys

import pytest
from onnx import TensorProto

from models import external, holding, write
from onnx_importer._read.load.wire import delimited_header
from processes import run

CAP = {resource.RLIMIT_DATA: 200 << 20}
SIZE = 240 << 20
HEAD, TAIL = b"\x01\x23\x45\x67head", b"tail\x89\xab\xcd\xef"


def write_marked(file, size):
    """Write a sparse run of bytes that is recognisable at both ends."""
    file.write(HEAD)
    file.seek(size - len(HEAD) - len(TAIL), 1)
    file.write(TAIL)


def external_model(directory, size, dtype=TensorProto.UINT8, count=None):
    with (directory / "w.bin").open("wb") as file:
        write_marked(file, size)
    return write(
        holding(external("w", [count or size], "w.bin", dtype), opset=21), directory / "m.onnx"
    )


def internal_model(directory, size, field=TensorProto.RAW_DATA_FIELD_NUMBER):
    header = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[size // 4])
    model = holding(header, opset=21)
    del model.graph.initializer[:]
    prefix = header.SerializeToString() + delimited_header(field, size)
    for number in (5, 7):  # the graph's initializer, then the model's graph
        prefix = delimited_header(number, len(prefix) + size) + prefix
    with (directory / "m.onnx").open("wb") as file:
        file.write(model.SerializeToString() + prefix)
        write_marked(file, size)
    return directory / "m.onnx"


def assert_holds(path, head, tail, size):
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start = content.find(head)
        assert start >= 0
        assert content[start + size - len(tail) : start + size] == tail
    path.unlink()


def in_hex(data):
    return data.hex().upper().encode()


@pytest.mark.parametrize(
    "build",
    [
        external_model,
        internal_model,
        lambda directory, size: internal_model(
            directory, size, TensorProto.FLOAT_DATA_FIELD_NUMBER
        ),
    ],
    ids=["external", "raw_data", "float_data"],
)
def test_every_output_form(build, tmp_path):
    model = build(tmp_path, SIZE)
    text, bytecode, parameters = (
        tmp_path / name for name in ("o.mlir", "o.mlirbc", "o_params.irpa")
    )
    run(model, "-o", text, "--opset-version", 23, limits=CAP)
    assert_holds(text, in_hex(HEAD), in_hex(TAIL) + b'"', 2 * SIZE + 1)
    run(model, "-o", bytecode, limits=CAP)
    assert_holds(bytecode, HEAD, TAIL, SIZE)
    run(model, "-o", text, "--externalize-params", limits=CAP)
    assert_holds(parameters, HEAD, TAIL, SIZE)


def test_nibbles_are_unpacked_as_a_stream(tmp_path):
    model = external_model(tmp_path, SIZE // 2, TensorProto.UINT4, SIZE)
    run(model, "-o", tmp_path / "o.mlirbc", limits=CAP)
    head, tail = (
        bytes(n for byte in part for n in (byte & 15, byte >> 4)) for part in (HEAD, TAIL)
    )
    assert_holds(tmp_path / "o.mlirbc", head, tail, SIZE)


def test_single_file_over_2_gib(tmp_path):
    model = internal_model(tmp_path, 5 << 29)
    output, _ = run(model, "--externalize-params", "--no-save-params", limits=CAP)
    assert b"tensor<671088640xf32>" in output
    _, messages = run(model, "--emit-bytecode", "-o", "/dev/null", limits=CAP)
    assert "2.7 GB of weights; --externalize-params" in messages


def test_live_module_maps_its_weights(tmp_path):
    script = """if True:
        import sys
        from onnx_importer import import_model
        result = import_model(sys.argv[1])
        result.module
        result.save(sys.argv[2])
    """
    output = tmp_path / "o.mlirbc"
    model = external_model(tmp_path, 2 * SIZE)
    run(
        model,
        output,
        command=[sys.executable, "-c", script],
        limits={resource.RLIMIT_DATA: 400 << 20},
    )
    assert_holds(output, HEAD, TAIL, 2 * SIZE)


@pytest.mark.sampled(0)
def test_more_data_files_than_descriptors(tmp_path):
    count, limits = 10_000, {resource.RLIMIT_NOFILE: 256}
    for i in range(count):
        with (tmp_path / f"w{i}").open("wb") as file:
            file.write(b"file%05d" % i)
            file.truncate(4100)
    model = write(
        holding(*(external(f"w{i}", [1025], f"w{i}") for i in range(count))), tmp_path / "m.onnx"
    )
    assert run(model, limits=limits)[0].count(in_hex(b"file")) == count
    assert run(model, "--emit-bytecode", limits=limits)[0].count(b"file0") == count
    script = """if True:
        import sys
        from onnx_importer import ImportOptions, import_model
        print(str(import_model(sys.argv[1]).module).count("0x0800000066696C65"))
        result = import_model(sys.argv[1], ImportOptions(externalize_params=True))
        print(len(result.parameter_index()))
    """
    assert (
        run(model, command=[sys.executable, "-c", script], limits=limits)[0].split()
        == [b"10000"] * 2
    )
