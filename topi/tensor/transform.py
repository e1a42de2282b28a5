"""Operators that select and reorder elements."""

from collections.abc import Sequence

from tvm import te, tirx
from tvm import topi as stock

from relay_ops.topi.arithmetic import Expr, convert, equal, index, static


def reshape(data: te.Tensor, *, shape: Sequence[Expr]) -> te.Tensor:
    return stock.reshape(data, list(map(index, shape)))


def transpose(data: te.Tensor, *, axes: Sequence[int]) -> te.Tensor:
    shape = [data.shape[axis] for axis in axes]
    return te.compute(shape, lambda *at: data(*(at[axes.index(a)] for a in range(len(axes)))), name="transpose")


def concatenate(tensors: Sequence[te.Tensor], *, axis: int, shape: Sequence[Expr]) -> te.Tensor:
    def element(at: Sequence[Expr], parts: Sequence[te.Tensor], start: Expr) -> Expr:
        if len(parts) == 1:
            return parts[0](*at[:axis], at[axis] - start, *at[axis + 1 :])
        left, right = parts[: len(parts) // 2], parts[len(parts) // 2 :]
        middle = sum((part.shape[axis] for part in left), start)
        return tirx.if_then_else(at[axis] < middle, element(at, left, start), element(at, right, middle))

    return te.compute(list(map(index, shape)), lambda *at: element(at, tensors, index(0)), name="concatenate")


def strided_slice(
    data: te.Tensor, *, starts: Sequence[Expr], steps: Sequence[Expr], shape: Sequence[Expr]
) -> te.Tensor:
    def element(*at: Expr) -> Expr:
        return data(*(index(start) + i * index(step) for i, start, step in zip(at, starts, steps, strict=True)))

    return te.compute(list(map(index, shape)), element, name="strided_slice")


def tile(data: te.Tensor, *, shape: Sequence[Expr]) -> te.Tensor:
    lengths = list(map(index, shape))
    added = len(lengths) - len(data.shape)

    def source(i: Expr, length: Expr, tiled: Expr) -> Expr:
        unchanged = length.same_as(tiled) or static(length.equal(tiled)) == 1
        return i if unchanged else tirx.truncmod(i, tirx.max(length, 1))

    return te.compute(lengths, lambda *at: data(*map(source, at[added:], data.shape, lengths[added:])), name="tile")


def repeat(data: te.Tensor, *, axis: int, repeats: int, shape: Sequence[Expr]) -> te.Tensor:
    def element(*at: Expr) -> Expr:
        return data(*at[:axis], tirx.truncdiv(at[axis], index(max(repeats, 1))), *at[axis + 1 :])

    return te.compute(list(map(index, shape)), element, name="repeat")


def shape_of(*, dims: Sequence[Expr], dtype: str) -> te.Tensor:
    def element(i: Expr) -> Expr:
        chosen = index(0)
        for position, dim in enumerate(dims):
            chosen = tirx.Select(equal(i, position), index(dim), chosen)
        return convert(chosen, dtype)

    return te.compute([index(len(dims))], element, name="shape_of")


def sliding_window(data: te.Tensor, *, shape: Sequence[Expr], strides: Sequence[int]) -> te.Tensor:
    rank, first = len(data.shape), len(data.shape) - len(strides)

    def element(*at: Expr) -> Expr:
        slid = zip(at[first:rank], strides, at[rank:], strict=True)
        return data(*at[:first], *(window * index(step) + tap for window, step, tap in slid))

    return te.compute(list(map(index, shape)), element, name="sliding_window")
