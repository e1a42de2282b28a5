"""Operators that make a tensor from a few numbers."""

from collections.abc import Sequence

from tvm import te, tirx

from relay_ops.topi.arithmetic import Expr, cast, constant, convert, equal, index, rounded_product


def fill(*, value: int, shape: Sequence[Expr], dtype: str) -> te.Tensor:
    return te.compute(list(map(index, shape)), lambda *at: constant(value, dtype), name="fill")


def full(value: te.Tensor, *, shape: Sequence[Expr], dtype: str) -> te.Tensor:
    return te.compute(list(map(index, shape)), lambda *at: cast(only(value), dtype), name="full")


def arange(*, start: Expr, step: Expr, length: Expr, precision: str, dtype: str) -> te.Tensor:
    def element(i: Expr) -> Expr:
        offset = rounded_product(convert(i, precision), convert(step, precision))
        return cast(convert(start, precision) + offset, dtype)

    return te.compute([index(length)], element, name="arange")


def one_hot(indices: te.Tensor, on: te.Tensor, off: te.Tensor, *, axis: int, depth: Expr, dtype: str) -> te.Tensor:
    def element(*at: Expr) -> Expr:
        hit = equal(cast(indices(*at[:axis], *at[axis + 1 :]), "int64"), index(at[axis]))
        return tirx.Select(hit, cast(only(on), dtype), cast(only(off), dtype))

    return te.compute([*indices.shape[:axis], index(depth), *indices.shape[axis:]], element, name="one_hot")


def only(tensor: te.Tensor) -> Expr:
    """The element of a tensor that has just one."""
    return tensor(*[index(0)] * len(tensor.shape))
