import hashlib
import os

import numpy as np
import pytest
from onnx import TensorProto, helper

from models import external, floats, holding, parse, resources, text_of, write
from onnx_importer import OnnxImportError

DATA = floats(2000).tobytes()


def model_at(path, location, **keys):
    return write(holding(external("w", [2000], location, **keys)), path)


def imported(model, **options):
    return resources(text_of(model, **options))


def test_any_order_gaps_shared_bytes_and_lengths(work):
    (work / "all").write_bytes(b"x" + DATA + bytes(77) + DATA[:16])
    tensors = [
        external("late", [4], "all", offset=len(DATA) + 78, length=16),
        external("big", [2000], "all", offset=1, length=0),
        external("shared", [1500], "./all", offset=5),
        external("empty", [0, 3], "nowhere"),
    ]
    found = imported(write(holding(*tensors), "m.onnx"))
    assert [found[name] for name in ("late", "big", "shared")] == [DATA[:16], DATA, DATA[4:6004]]


def test_tensors_in_attributes_subgraphs_and_functions(work):
    model = parse(
        """(bool c) => (float[] a, float[] b, float[] d) {
            a = Constant<value_int = 0>()
            b = If(c) <then_branch = t () => (float[] w) {}, else_branch = e () => (float[] w) {}>
            d = local.Table()
        }""",
        functions='<domain: "local", opset_import: ["": 17]>'
        "Table () => (t) { t = Constant<value_int = 0>() }",
    )
    (work / "all").write_bytes(DATA)
    tensors = [external("w", [1500], "all", offset=4 * i) for i in range(4)]
    for node in (model.graph.node[0], model.functions[0].node[0]):
        node.attribute[0].CopyFrom(helper.make_attribute("value", tensors.pop()))
    for branch in model.graph.node[1].attribute:
        branch.g.initializer.append(tensors.pop())
    assert set(imported(write(model, "m.onnx")).values()) == {
        DATA[4 * i :][:6000] for i in range(4)
    }


def test_small_external_tensor_reaches_inference(work):
    model = parse("(float[2, 12] x) => (float[A, B] y) { y = Reshape(x, target) }")
    model.graph.initializer.append(external("target", [2], "t", TensorProto.INT64))
    np.int64([4, 6]).tofile("t")
    assert "-> !torch.vtensor<[4,6],f32>" in text_of(write(model, "m.onnx"))


def test_data_dir_wins_over_a_stale_file(work):
    (work / "data").mkdir()
    (work / "data/w").write_bytes(DATA)
    (work / "w").write_bytes(bytes(len(DATA)))
    assert imported(model_at("m.onnx", "w"), data_dir="data")["w"] == DATA


def test_data_location_decides_between_two_sources(work):
    (work / "w").write_bytes(DATA)
    tensor = external("w", [2000], "w")
    tensor.raw_data = bytes(len(DATA))
    assert imported(write(holding(tensor), "m.onnx"))["w"] == DATA
    tensor.data_location = TensorProto.DEFAULT
    assert imported(write(holding(tensor), "m.onnx"))["w"] == bytes(len(DATA))


def test_backslashes_only_when_the_literal_name_is_absent(work):
    (work / "sub").mkdir()
    (work / "sub/w").write_bytes(DATA)
    model = model_at("m.onnx", "sub\\w")
    assert imported(model)["w"] == DATA
    (work / "sub\\w").write_bytes(DATA[::-1])
    assert imported(model)["w"] == DATA[::-1]


def test_hard_link_and_hub_cache(work):
    model_at("blobs/aa", "model.onnx_data")
    (work / "elsewhere").write_bytes(DATA)
    os.link("elsewhere", "blobs/bb")
    (work / "snapshot").mkdir()
    (work / "snapshot/model.onnx").symlink_to("../blobs/aa")
    (work / "snapshot/model.onnx_data").symlink_to("../blobs/bb")
    assert imported("snapshot/model.onnx")["w"] == DATA


@pytest.mark.parametrize(
    ("link", "target", "location"), [("w", "../other/w", "w"), ("d", "../other", "d/w")]
)
def test_other_links_need_the_flag(work, link, target, location):
    model = model_at("model/m.onnx", location)
    (work / "other").mkdir()
    (work / "other/w").write_bytes(DATA)
    (work / "model" / link).symlink_to(target)
    with pytest.raises(OnnxImportError, match="follow_symlinks"):
        imported(model)
    assert imported(model, follow_symlinks=True)["w"] == DATA


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("../w", "climbs out"),
        ("a/../../w", "climbs out"),
        ("..\\w", "climbs out"),
        ("{work}/w", "absolute path"),
        ("C:\\w", "absolute path"),
        ("", "not a file name"),
        ("folder", "a directory, not a regular file"),
        ("pipe", "a special file"),
        ("#0", "is missing"),
    ],
)
def test_refused_locations(work, location, message):
    (work / "w").write_bytes(DATA)
    model = model_at("model/m.onnx", location.format(work=work))
    (work / "model/folder").mkdir()
    os.mkfifo("model/pipe")
    with pytest.raises(OnnxImportError, match=f"{message}.*tensor 'w'"):
        imported(model, follow_symlinks=True)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"length": 512}, "a length of 512 bytes in 'w', but its dims and type need 8000"),
        ({"length": 9000}, "a length of 9000"),
        ({"offset": -4}, "offset '-4', which is not a byte count"),
        ({"offset": "1e3"}, "offset '1e3'"),
    ],
)
def test_bad_numbers(work, keys, message):
    (work / "w").write_bytes(DATA * 2)
    with pytest.raises(OnnxImportError, match=f"tensor 'w' has .*{message}"):
        imported(model_at("m.onnx", "w", **keys))


def test_one_message_for_all_missing_and_short_files(work):
    files = ["short.bin", "model.onnx.data", *(f"shard{i}" for i in range(50))]
    (work / "short.bin").write_bytes(DATA[:100])
    (work / "model.onnx_data").write_bytes(DATA)
    model = write(holding(*(external(f"t{i}", [2000], f) for i, f in enumerate(files))), "m.onnx")
    with pytest.raises(OnnxImportError) as caught:
        imported(model)
    lines = str(caught.value).splitlines()
    assert "52 data files" in lines[0]
    assert (
        "'short.bin' is too short: it has 100 bytes; tensor 't0' needs a file of 8000" in lines[1]
    )
    assert "'model.onnx.data' is missing" in lines[2]
    assert "there is a 'model.onnx_data'" in lines[2]
    assert lines[-3:-1] == ["  and 47 more", f"Searched in '{work}'."]
    assert "data_dir" in lines[-1]


@pytest.mark.parametrize("count", [4, 2000])
@pytest.mark.parametrize(
    ("content", "what"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "a Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>Not found</html>", "a web page"),
    ],
)
def test_impostor_as_data(work, count, content, what):
    (work / "w").write_bytes(content)
    with pytest.raises(OnnxImportError, match=f"'w' is {what}"):
        imported(write(holding(external("w", [count], "w")), "m.onnx"))


def test_weights_that_start_like_an_archive_are_weights(work):
    data = b"\x1f\x8b\x08\0" + DATA[4:]
    (work / "w").write_bytes(data)
    assert imported(model_at("m.onnx", "w"))["w"] == data


def test_checksum_is_verified_on_request(work):
    model = model_at("m.onnx", "w", checksum=hashlib.sha1(DATA).hexdigest().upper())
    (work / "w").write_bytes(DATA)
    assert imported(model, verify_checksums=True)["w"] == DATA
    (work / "w").write_bytes(DATA[::-1])
    assert imported(model)["w"] == DATA[::-1]
    with pytest.raises(OnnxImportError, match=r"'w' has the checksum .* expects"):
        imported(model, verify_checksums=True)


def test_model_in_memory_needs_a_data_dir(work):
    (work / "w").write_bytes(DATA)
    model = holding(external("w", [2000], "w"))
    with pytest.raises(OnnxImportError, match="data_dir"):
        imported(model)
    assert imported(model, data_dir=work)["w"] == DATA
