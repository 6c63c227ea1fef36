"""Single operators that are decomposed, at the sizes of real models."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from devtools.bench.running import Feeds

_RNG = np.random.default_rng(0)
_HEADER = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1, "ai.onnx.ml": 3]> main'


class Form(NamedTuple):
    model: onnx.ModelProto
    input_sets: Mapping[str, Feeds]  # by what sets each apart

    def save(self, directory: Path) -> Path:
        directory.mkdir(parents=True, exist_ok=True)
        onnx.save(self.model, directory / "form.onnx")
        return directory / "form.onnx"


def parse(text: str, **constants: Any) -> onnx.ModelProto:
    model = onnx.parser.parse_model(f"{_HEADER} {text}")
    for name, value in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def _noise(*shape: int) -> NDArray[np.float32]:
    return _RNG.standard_normal(shape, np.float32)


def _bytes(*shape: int) -> NDArray[np.uint8]:
    return _RNG.integers(0, 256, shape, np.uint8)


def _product(body: str, **constants: Any) -> Form:
    model = parse(f"(float[B, L, 2048] x) => (float[B, L, 2048] y) {{ {body} }}", **constants)
    return Form(model, {"1 row": {"x": _noise(1, 1, 2048)}, "64 rows": {"x": _noise(1, 64, 2048)}})


def float_product() -> Form:
    return _product("y = MatMul(x, w)", w=_noise(2048, 2048))


def packed_product() -> Form:
    call = "com.microsoft.MatMulNBits<K = 2048, N = 2048, bits = 4, block_size = 32>"
    return _product(f"y = {call}(x, w, s)", w=_bytes(2048, 64, 16), s=_noise(2048, 64))


def dequantized_product() -> Form:
    body = "d = DequantizeLinear<axis = 0, block_size = 32>(w, s) y = MatMul(x, d)"
    form = _product(body, s=_noise(64, 2048))
    nibbles = _bytes(2048, 1024).tobytes()
    weights = helper.make_tensor("w", onnx.TensorProto.INT4, [2048, 2048], nibbles, raw=True)
    form.model.graph.initializer.append(weights)
    return form


def integer_product() -> Form:
    text = "(uint8[L, 1536] x, uint8 z) => (int32[L, 384] y) { y = MatMulInteger(x, w, z) }"
    model = parse(text, w=_RNG.integers(-64, 64, (1536, 384), np.int8))
    return Form(model, {"64 rows": {"x": _bytes(64, 1536), "z": np.array(7, np.uint8)}})


def packed_lookup() -> Form:
    text = """(int64[L] ids) => (float[L, 576] y) {
        y = com.microsoft.GatherBlockQuantized<block_size = 32>(w, ids, s)
    }"""
    model = parse(text, w=_bytes(49152, 288), s=_noise(49152, 18))
    return Form(model, {"64 tokens": {"ids": _RNG.integers(0, 49152, 64)}})


def experts() -> Form:
    text = """(float[L, 1024] x, float[L, 32] router) => (float[L, 1024] y) {
        y = com.microsoft.QMoE<k = 4, activation_type = "swiglu", swiglu_fusion = 1,
            expert_weight_bits = 4, block_size = 32>(x, router, a, sa, "", b, sb)
    }"""
    first = {"a": _bytes(32, 1024, 512), "sa": _noise(32, 1024, 32) / 64}
    model = parse(text, b=_bytes(32, 1024, 256), sb=_noise(32, 1024, 16) / 64, **first)
    sets = {"1 token": 1, "64 tokens": 64}
    return Form(
        model, {k: {"x": _noise(n, 1024), "router": _noise(n, 32)} for k, n in sets.items()}
    )


def attention() -> Form:
    text = """(float[B, L, 576] q, float[B, L, 192] k, float[B, L, 192] v, float[B, 3, P, 64] pk,
        float[B, 3, P, 64] pv, int32[B] last, int32 total)
        => (float[B, L, 576] y, float[B, 3, T, 64] nk, float[B, 3, T, 64] nv) {
        y, nk, nv = com.microsoft.GroupQueryAttention<num_heads = 9, kv_num_heads = 3>
            (q, k, v, pk, pv, last, total)
    }"""
    step = {"q": _noise(1, 1, 576), "k": _noise(1, 1, 192), "v": _noise(1, 1, 192)}
    step |= {"pk": _noise(1, 3, 2048, 64), "pv": _noise(1, 3, 2048, 64)}
    lengths = {"last": np.array([2048], np.int32), "total": np.array(2049, np.int32)}
    return Form(parse(text), {"a past of 2,048": step | lengths})


def scan_outputs() -> Form:
    text = """(int64 n, float[1024] x) => (float[N, 1024] y) {
        last, y = Loop(n, "", x) <body = body (int64 i, bool c, float[1024] s)
            => (bool d, float[1024] t, float[1024] row) {
            d = Identity(c)  t = Tanh(s)  row = Neg(t)
        }>
    }"""
    return Form(parse(text), {"2,000 steps": {"n": np.array(2000), "x": _noise(1024)}})


def recurrent() -> Form:
    text = (
        "(float[T, B, 256] x) => (float[T, 1, B, 256] y) { y = LSTM<hidden_size = 256>(x, w, r) }"
    )
    model = parse(text, w=_noise(1, 1024, 256) / 16, r=_noise(1, 1024, 256) / 16)
    sets = {"1,000 steps": (1000, 1), "200 steps of 16": (200, 16)}
    return Form(model, {label: {"x": _noise(*sizes, 256)} for label, sizes in sets.items()})


def convolution() -> Form:
    text = """(float[B, 256, 14, 14] x) => (float[B, 256, 14, 14] y) {
        y = Conv<pads = [1, 1, 1, 1]>(x, w)
    }"""
    model = parse(text, w=_noise(256, 256, 3, 3))
    return Form(model, {"256 planes of 14 by 14": {"x": _noise(1, 256, 14, 14)}})


def global_pool() -> Form:
    text = "(float[B, 256, H, W] x) => (float[B, 256, 1, 1] y) { y = GlobalAveragePool(x) }"
    return Form(parse(text), {"256 planes of 56 by 56": {"x": _noise(1, 256, 56, 56)}})


def fourier() -> Form:
    model = parse("(float[B, 16384, 1] x) => (float[B, 16384, 2] y) { y = DFT(x) }")
    return Form(model, {"16,384 points": {"x": _noise(1, 16384, 1)}})


def prime_product() -> Form:
    text = "(float[1, 197, 768] x) => (float[1, 197, 768] y) { y = MatMul(x, w) }"
    return Form(parse(text, w=_noise(768, 768)), {"197 static rows": {"x": _noise(1, 197, 768)}})


def spectrogram() -> Form:
    text = "(float[1, N, 1] x) => (float[1, F, 257, 2] y) { y = STFT(x, hop, window) }"
    model = parse(text, hop=160, window=np.hanning(512).astype("f"))
    return Form(model, {"10 s in frames of 512": {"x": _noise(1, 160_000, 1)}})


def suppression() -> Form:
    text = """(float[1, N, 4] boxes, float[1, 80, N] scores) => (int64[K, 3] y) {
        y = NonMaxSuppression<center_point_box = 1>(boxes, scores, most, overlap, least)
    }"""
    model = parse(text, most=[100], overlap=np.float32([0.5]), least=np.float32([0.25]))
    boxes = (_RNG.random((1, 8400, 4)) * [640, 640, 100, 100]).astype("f")
    scores = (_RNG.random((1, 80, 8400)) * 0.2501).astype("f")  # some 270 are candidates
    return Form(model, {"8,400 boxes, 80 classes": {"boxes": boxes, "scores": scores}})


def full_trees(count: int, depth: int, prefix: str, targets: int) -> dict[str, NDArray[Any]]:
    """Return an ensemble's attributes. Each leaf votes for one target."""
    size = 2 ** (depth + 1) - 1
    tree, node = np.divmod(np.arange(count * size), size)
    is_leaf = node >= size // 2
    return {
        "nodes_treeids": tree,
        "nodes_nodeids": node,
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_featureids": _RNG.integers(0, 32, node.size),
        "nodes_values": _noise(node.size),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * node + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * node + 2),
        f"{prefix}_treeids": tree[is_leaf],
        f"{prefix}_nodeids": node[is_leaf],
        f"{prefix}_ids": _RNG.integers(0, targets, is_leaf.sum()),
        f"{prefix}_weights": _noise(is_leaf.sum()),
    }


def with_tables(model: onnx.ModelProto, tables: Mapping[str, NDArray[Any]]) -> onnx.ModelProto:
    attributes = (helper.make_attribute(name, table.tolist()) for name, table in tables.items())
    model.graph.node[0].attribute.extend(attributes)
    return model


def forest() -> Form:
    model = parse("(float[N, 32] x) => (float[N, 1] y) { y = ai.onnx.ml.TreeEnsembleRegressor(x) }")
    tables = full_trees(500, 10, "target", 1) | {"n_targets": np.array(1)}
    return Form(with_tables(model, tables), {"1,000 rows": {"x": _noise(1000, 32)}})


FORMS: dict[str, Callable[[], Form]] = {
    "MatMul in f32, 2048 by 2048": float_product,
    "MatMul in f32, 768 by 768": prime_product,
    "MatMulNBits, 2048 by 2048": packed_product,
    "MatMul of blocked int4, 2048 by 2048": dequantized_product,
    "MatMulInteger, 1536 by 384": integer_product,
    "GatherBlockQuantized": packed_lookup,
    "QMoE, 4 of 32 experts": experts,
    "GroupQueryAttention": attention,
    "Loop with a scan output": scan_outputs,
    "LSTM of 256": recurrent,
    "Conv, 3 by 3": convolution,
    "GlobalAveragePool": global_pool,
    "DFT": fourier,
    "STFT": spectrogram,
    "NonMaxSuppression": suppression,
    "500 trees of depth 10": forest,
}
