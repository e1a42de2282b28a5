"""What convolutions and matrix products share: sums of products, of floats or of quantised integers."""

from tvm import te

from relay_ops.dtypes import DTYPES
from relay_ops.topi.arithmetic import Expr, convert, static

# Added one by one, more terms than this could lose a float32 its fourth digit.
MAX_FLOAT32_TERMS = 4096


def long_sum_dtype(dtype: str, terms: Expr) -> str:
    """For adding up as many floats as the data decides."""
    return DTYPES[dtype].accumulator if static(terms <= MAX_FLOAT32_TERMS) else "float64"


def factor(element: Expr, zero_point: Expr, dtype: str) -> Expr:
    """An element as it enters a product."""
    return convert(element, dtype) if static(zero_point) == 0 else convert(element, dtype) - convert(zero_point, dtype)


def narrowed(total: te.Tensor, out_dtype: str) -> te.Tensor:
    if str(total.dtype) == out_dtype:
        return total
    return te.compute(total.shape, lambda *at: convert(total(*at), out_dtype), name="narrowed")
