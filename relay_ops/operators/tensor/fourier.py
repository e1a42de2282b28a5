"""The discrete Fourier transform."""

import math

from relay_ops.dtypes import FLOATS
from relay_ops.graph.site import CallSite
from relay_ops.ir.expr import Call, Expr, Tuple, TupleWrapper, const
from relay_ops.ir.operator import register_composite
from relay_ops.operators.common import same_dims
from relay_ops.operators.tensor import elementwise as each
from relay_ops.operators.tensor.creation import arange
from relay_ops.operators.tensor.gather import take
from relay_ops.operators.tensor.reshape import dim_of, expand_dims


def _dft(call: CallSite, re_data: Expr, im_data: Expr) -> Expr:
    """Products with the transform's matrix, in float64. Its angles are reduced as integers, and so lose nothing."""
    found = call.type("re_data", dtypes=FLOATS)
    if not found.rank:
        call.refuse(f"re_data is {found}; it must have a rank of at least 1")
    other = call.type("im_data", rank=found.rank, dtypes=[found.dtype]).shape
    call.require(same_dims(found.shape, other), "re_data has shape {}, but im_data {}", found.shape, other)
    length = dim_of(re_data, found.rank - 1)
    steps, period = arange(length, dtype="int64"), each.maximum(length, const(1, "int64"))
    turn = const(2 * math.pi if call.attrs.inverse else -2 * math.pi, "float64")
    angles = steps.astype("float64") * turn / period.astype("float64")
    picks = expand_dims(steps, 1) * steps
    cos, sin = (take(function(angles), picks, mode="wrap") for function in (each.cos, each.sin))

    def times(data: Expr, matrix: Expr) -> Expr:
        return Call("nn.matmul", [data.astype("float64"), matrix])

    parts = times(re_data, cos) - times(im_data, sin), times(re_data, sin) + times(im_data, cos)
    divisor = period.astype("float64") if call.attrs.inverse else const(1, "float64")
    return Tuple((part / divisor).astype(found.dtype) for part in parts)


register_composite(
    "dft", arguments=("re_data", "im_data"), attributes={"inverse": False}, expansion=_dft, support_level=3
)


def dft(re_data: Expr, im_data: Expr, inverse: bool | None = False) -> TupleWrapper:
    """The real and imaginary parts of NumPy's `fft` or `ifft` on the last axis. Its cost is that length squared."""
    return TupleWrapper(Call("dft", [re_data, im_data], {"inverse": inverse or False}), 2)
