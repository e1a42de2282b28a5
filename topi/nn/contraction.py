"""What convolutions and matrix products share: sums of products, of floats or of integers."""

from collections.abc import Sequence

from tvm import te, tirx

from relay_ops.dtypes import DTYPES, FLOATS
from relay_ops.topi.arithmetic import Expr, convert, index, static
from relay_ops.topi.qnn.spec import PerChannel

# Added one by one, more terms than this could lose a float32 its fourth digit.
MAX_FLOAT32_TERMS = 4096


def long_sum_dtype(dtype: str, terms: Expr) -> str:
    """For adding up as many floats as the data decides."""
    return DTYPES[dtype].accumulator if static(terms <= MAX_FLOAT32_TERMS) else "float64"


def sum_dtype(out_dtype: str, *operands: te.Tensor) -> str:
    """For a sum of products. Integers are exact, and wrap only as they are narrowed to the result."""
    if out_dtype in FLOATS:
        return DTYPES[out_dtype].accumulator
    are_bytes = all(DTYPES[str(operand.dtype)].bits == 8 for operand in operands)
    return "int32" if are_bytes and DTYPES[out_dtype].bits <= 32 else "int64"


def zero_at(zero_point: Expr, tensors: Sequence[te.Tensor], channel: Expr, channels: Expr) -> Expr:
    """The zero point of one of so many channels. Those in a vector may each stand for several."""
    if not isinstance(zero_point, PerChannel):
        return zero_point
    vector = tensors[zero_point.tensor]
    return vector(tirx.truncdiv(channel, tirx.truncdiv(index(channels), index(vector.shape[0]))))


def factor(element: Expr, zero_point: Expr, dtype: str) -> Expr:
    """An element as it enters a product."""
    return convert(element, dtype) if static(zero_point) == 0 else convert(element, dtype) - convert(zero_point, dtype)


def narrowed(total: te.Tensor, out_dtype: str) -> te.Tensor:
    if str(total.dtype) == out_dtype:
        return total
    return te.compute(total.shape, lambda *at: convert(total(*at), out_dtype), name="narrowed")
