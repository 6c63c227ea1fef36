"""A padding of SAME that comes out negative moves the windows, as in ONNX Runtime."""

import numpy as np
import pytest

from models import floats, parse
from numeric import assert_matches


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("sizes", ["H, W", "14, 12"])
def test_windows_start_where_onnx_runtimes_do(mode, sizes):
    windows = f'auto_pad = "{mode}", kernel_shape = [2, 1], strides = [7, 4]'
    text = f"""(float[1, 2, {sizes}] x) => (float[] a, float[] b, float[] c, int8[] d, int32[] e) {{
        a = Conv<{windows}>(x, w)
        b = AveragePool<{windows}>(x)
        c = LpPool<{windows}>(x)
        signed = Cast<to = 3>(x)  d = MaxPool<{windows}>(signed)
        positive = Abs(x)  codes = Cast<to = 2>(positive)  e = ConvInteger<{windows}>(codes, k)
    }}"""
    model = parse(text, 19, w=floats(3, 2, 2, 1), k=np.arange(12, dtype="B").reshape(3, 2, 2, 1))
    planes = [(14, 12)] + [(n, 20 - n) for n in range(2, 16) if sizes == "H, W"]
    assert_matches(model, *({"x": floats(1, 2, *plane) * 20} for plane in planes), atol=1e-3)


@pytest.mark.parametrize("order", [0, 1])
def test_indices_count_in_the_whole_operand(order):
    text = f"""(float[2, 2, H, 12] x) => (float[] y, int64[] at) {{
        y, at = MaxPool<auto_pad = "SAME_UPPER", kernel_shape = [2, 1], strides = [7, 4],
            storage_order = {order}>(x)
    }}"""
    assert_matches(parse(text), *({"x": floats(2, 2, height, 12)} for height in (8, 13, 14)))
