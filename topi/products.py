"""What convolutions and matrix products share: sums of products, of floats or of quantised integers."""

from __future__ import annotations

from tvm import te

from relay_ops.topi.arithmetic import Expr, convert, static


def sum_dtype(out_dtype: str) -> str:
    return "float32" if out_dtype == "float16" else out_dtype


def factor(element: Expr, zero_point: Expr, dtype: str) -> Expr:
    """An element as it enters a product."""
    return convert(element, dtype) if static(zero_point) == 0 else convert(element, dtype) - convert(zero_point, dtype)


def narrowed(total: te.Tensor, out_dtype: str) -> te.Tensor:
    if str(total.dtype) == out_dtype:
        return total
    return te.compute(total.shape, lambda *at: convert(total(*at), out_dtype), name="narrowed")
