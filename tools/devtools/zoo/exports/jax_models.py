"""Functions in JAX, through jax2onnx."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from jax import lax
from jax2onnx import to_onnx

from devtools.zoo.exports import Feeds


def _weight(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, np.float32) / shape[-2] ** 0.5


def _mixer(patches: Any) -> Any:
    mixed = jnp.einsum("bpc,pq->bqc", jax.nn.standardize(patches), _weight(6, 6))
    patches += jax.nn.gelu(mixed)
    return jax.nn.log_softmax((patches @ _weight(8, 5)).mean(1))


def _scan_rnn(series: Any) -> Any:
    def step(state: Any, x: Any) -> tuple[Any, Any]:
        gate = jax.nn.sigmoid(x @ _weight(8, 8))
        state = gate * state + (1 - gate) * jnp.tanh(x + state @ _weight(8, 8).T)
        return state, state

    steps = jnp.swapaxes(series, 0, 1)
    return lax.scan(step, jnp.zeros_like(steps[0]), steps)[1]


def _fixed_point(x: Any) -> Any:
    def step(state: tuple[Any, Any]) -> tuple[Any, Any]:
        new = jnp.tanh(0.3 * state[0] @ _weight(8, 8) + x)
        return new, jnp.abs(new - state[0]).max()

    return lax.while_loop(lambda state: state[1] > 1e-2, step, (x, jnp.float32(1)))[0]


def _message_passing(nodes: Any) -> Any:
    senders, receivers = np.random.default_rng(0).integers(0, 6, (2, 14), np.int32)
    messages = jax.nn.relu(jnp.take(nodes, senders, axis=1) @ _weight(8, 8))
    return nodes.at[:, receivers].add(messages).max(1)


def _cnn(image: Any) -> Any:
    layout = ("NHWC", "HWIO", "NHWC")
    x = lax.conv_general_dilated(image, _weight(3, 3, 3, 8), (2, 2), "SAME", None, None, layout)
    x = lax.conv_general_dilated(
        jax.nn.relu(x), _weight(2, 2, 8, 8), (1, 1), "VALID", None, (2, 2), layout
    )
    return x.mean((1, 2)) @ _weight(8, 4)


def _routed_mlp(x: Any) -> Any:
    scores, chosen = lax.top_k(x @ _weight(8, 4), 2)
    shares = (jax.nn.one_hot(chosen, 4) * jax.nn.softmax(scores)[..., None]).sum(1)
    return jnp.einsum("be,beo->bo", shares, jnp.einsum("bi,eio->beo", x, _weight(4, 8, 5)))


_MODELS = {
    "mixer": (_mixer, (6, 8)),
    "scan_rnn": (_scan_rnn, (6, 8)),
    "fixed_point": (_fixed_point, (8,)),
    "message_passing": (_message_passing, (6, 8)),
    "jax_cnn": (_cnn, (16, 16, 3)),
    "routed_mlp": (_routed_mlp, (8,)),
}


def export(architecture: str, variant: str, path: Path) -> list[Feeds]:
    function, shape = _MODELS[architecture]
    model = to_onnx(function, [("batch", *shape)])
    onnx.save(model, path)
    generator, name = np.random.default_rng(0), model.graph.input[0].name
    return [{name: generator.standard_normal((batch, *shape), np.float32)} for batch in (2, 3)]
