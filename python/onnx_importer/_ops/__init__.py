"""Each family of operators, with its forms and all its rules."""

from importlib import import_module

from onnx_importer._rewrite.rule_set import RuleSet

# Where rules of several families fit a node, they are tried in this order.
_ORDER = """general branch chance loop scan sequence namesakes broadcast arithmetic elementwise
    elementary angles power cast float_sizes size_matrices ranks reshape concat slice pad gather
    scatter selection generators long_sums reduction softmax normalization row_kernels
    blocked_matmul byte_products one_row whole_tiles matmul einsum fourier sparse_windows im2col
    conv pool resize grid_sample roi recurrent quantization tf_idf integer_emulation microsoft ml
    functions vulkan"""
_FAMILIES = [import_module(f"{__name__}.{name}") for name in _ORDER.split()]
RULE_SET = RuleSet(
    forms=[item for family in _FAMILIES for item in getattr(family, "FORMS", ())],
    rules=[item for family in _FAMILIES for item in family.RULES],
)
