"""Operators that read where a tensor of indices says. No index ever reads outside the data."""

from tvm import te, tirx
from tvm import topi as stock

from relay_ops.topi.arithmetic import Expr, clamp, index, product


def position(value: Expr, length: Expr) -> Expr:
    """An index that counts from the end if it is negative, clipped to the axis."""
    pick, length = index(value), index(length)
    return clamp(tirx.Select(pick < 0, pick + length, pick), 0, length - 1)


def take(data: te.Tensor, indices: te.Tensor, *, axis: int | None, batch_dims: int, mode: str) -> te.Tensor:
    if axis is None:
        data, axis = stock.reshape(data, [product(data.shape)]), 0
    picked = indices.shape[batch_dims:]
    length, end = index(data.shape[axis]), axis + len(picked)

    def element(*at: Expr) -> Expr:
        pick = index(indices(*at[:batch_dims], *at[axis:end]))
        if mode == "wrap":
            pick = tirx.floormod(pick, tirx.max(length, 1))
        else:
            pick = position(pick, length) if mode == "signed" else clamp(pick, 0, length - 1)
        return data(*at[:axis], pick, *at[end:])

    return te.compute([*data.shape[:axis], *picked, *data.shape[axis + 1 :]], element, name="take")


def gather(data: te.Tensor, indices: te.Tensor, *, axis: int) -> te.Tensor:
    def element(*at: Expr) -> Expr:
        return data(*at[:axis], position(indices(*at), data.shape[axis]), *at[axis + 1 :])

    return te.compute(indices.shape, element, name="gather")


def gather_nd(data: te.Tensor, indices: te.Tensor, *, batch_dims: int) -> te.Tensor:
    count, *picked = indices.shape
    axes = range(batch_dims, batch_dims + int(count))

    def element(*at: Expr) -> Expr:
        picks = (position(indices(index(axis - batch_dims), *at[: len(picked)]), data.shape[axis]) for axis in axes)
        return data(*at[:batch_dims], *picks, *at[len(picked) :])

    return te.compute([*picked, *data.shape[axes.stop :]], element, name="gather_nd")
