"""A lowering never sees the opset, so it knows just one version of its operator."""

from __future__ import annotations

from onnx import TensorProto as T

from onnx_importer._legalize.rule import Condition, Rule, miscomputes, rejects
from onnx_importer._legalize.rules.elementwise import at_least_float
from onnx_importer._legalize.rules.functions import expand_function
from onnx_importer._legalize.site import NeedsOpsetError, Site
from onnx_importer._legalize.value import Value


def _old_form(names: str, opset: int, when: Condition) -> Rule:
    """Return a rule that only asks for the opset whose form the lowering knows."""

    def raise_opset(_: Site) -> Value:
        raise NeedsOpsetError(opset)

    problem = f"know only the form of opset {opset}"
    return miscomputes(names, problem, lambda n: n.model.opset < opset and when(n))(raise_opset)


def _spans_axes(n: Site) -> bool:
    return bool(n.attr("axis", 1) % n.x.rank != n.x.rank - 1)


_flattening = _old_form("Hardmax", 13, _spans_axes)
_split_attribute = _old_form("Split", 13, lambda n: n.attr("split"))
_pads_attribute = _old_form("Pad", 11, lambda n: n.attr("mode", "constant") != "constant")
_upsample = _old_form("Upsample", 11, lambda n: n.attr("mode", "nearest") != "nearest")
_scale_per_group = _old_form("GroupNormalization", 21, lambda n: True)


def _differs(n: Site, attribute: str, default: float, assumed: float) -> bool:
    return bool(abs(n.attr(attribute, default) - assumed) > 1e-6 * assumed)


_crd_mode = miscomputes(
    "SpaceToDepth", "ignore the mode", lambda n: n.attr("mode", "DCR") != "DCR"
)(expand_function)
_hamming = miscomputes(
    "HammingWindow",
    "ignore alpha and beta",
    lambda n: (
        n.model.opset >= 29
        and (_differs(n, "alpha", 0.54, 25 / 46) or _differs(n, "beta", 0.46, 21 / 46))
    ),
)(expand_function)
_epsilon = miscomputes(
    "MeanVarianceNormalization", "ignore epsilon", lambda n: _differs(n, "epsilon", 1e-9, 1e-9)
)(expand_function)


@miscomputes("LpNormalization", "give NaN for a norm of zero")
def _normalize(n: Site) -> Value:
    x = at_least_float(n.x)
    norm = x.reduce(f"L{n.attr('p', 2)}", [n.attr("axis", -1)])
    return (x / norm.equals(0).where(1, norm)).cast(n.x.dtype)


@miscomputes("LRN", "overflow in a float16 LRN", lambda n: n.x.dtype == T.FLOAT16)
def _wide_lrn(n: Site) -> Value:
    return n.again([n.x.cast(T.FLOAT)])[0].cast(T.FLOAT16)


_LOSSES = "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss"
_weighted_loss = miscomputes(
    "SoftmaxCrossEntropyLoss", "ignore the weights of a mean loss", lambda n: n.input(2)
)(expand_function)
_spatial_loss = rejects(_LOSSES, "take only matrices for a loss", lambda n: n.x.rank != 2)(
    expand_function
)
