"""Whether this processor's quickest 8-bit kernels are exact."""

from functools import cache

import numpy as np
import onnx

from roadcast.inference.sessions import open_session

_PROBE = """<ir_version: 8, opset_import: ["": 17]> probe (uint8[1, 16, 1, 1] x) => (uint8[1, 16, 1, 1] y)
<float one = {1}, float step = {4096}, uint8 zero = {0}, int8 centre = {0}>
{ y = QLinearConv(x, one, zero, w, one, centre, step, zero) }"""


@cache
def products_overflow() -> bool:
    """An x86 processor without VNNI adds each two products in 16 bits, which weights of 8 bits overflow.

    ONNX Runtime's own remedy cannot be left on: it takes all the gain of 8 bits, even where there is VNNI.
    """
    probe = onnx.parser.parse_model(_PROBE)
    probe.graph.initializer.append(onnx.numpy_helper.from_array(np.full((16, 16, 1, 1), 127, np.int8), "w"))
    (sums,) = open_session(probe.SerializeToString()).run(None, {"x": np.full((1, 16, 1, 1), 255, np.uint8)})
    return bool(sums.min() != round(16 * 255 * 127 / 4096))
