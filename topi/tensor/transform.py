"""Operators that select and reorder elements."""

import itertools
from collections.abc import Sequence

from tvm import te, tirx
from tvm import topi as stock

from relay_ops.topi.arithmetic import Expr, convert, equal, index, static


def shifted(at: Sequence[Expr], starts: Sequence[Expr]) -> list[Expr]:
    """With no `starts`, the indices as they are."""
    return [i + index(start) for i, start in zip(at, starts, strict=True)] if starts else list(at)


def reshape(data: te.Tensor, *, shape: Sequence[Expr]) -> te.Tensor:
    return stock.reshape(data, list(map(index, shape)))


def transpose(data: te.Tensor, *, axes: Sequence[int]) -> te.Tensor:
    shape = [data.shape[axis] for axis in axes]
    return te.compute(shape, lambda *at: data(*(at[axes.index(a)] for a in range(len(axes)))), name="transpose")


def concatenate(
    tensors: Sequence[te.Tensor], *, axis: int, shape: Sequence[Expr], starts: Sequence[Expr] = ()
) -> te.Tensor:
    """The tensors lie end to end, or in a band at `starts`, which may be outside the result."""
    places = list(map(index, starts)) or list(itertools.accumulate((t.shape[axis] for t in tensors), initial=index(0)))

    def element(at: Sequence[Expr], first: int, stop: int) -> Expr:
        if stop - first == 1:
            return tensors[first](*at[:axis], at[axis] - places[first], *at[axis + 1 :])
        middle = (first + stop) // 2
        return tirx.if_then_else(at[axis] < places[middle], element(at, first, middle), element(at, middle, stop))

    return te.compute(list(map(index, shape)), lambda *at: element(at, 0, len(tensors)), name="concatenate")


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


def sliding_window(
    data: te.Tensor, *, shape: Sequence[Expr], strides: Sequence[int], starts: Sequence[Expr] = ()
) -> te.Tensor:
    rank, first = len(data.shape), len(data.shape) - len(strides)

    def element(*at: Expr) -> Expr:
        slid = zip(at[first:rank], strides, at[rank:], strict=True)
        return data(*shifted([*at[:first], *(window * index(step) + tap for window, step, tap in slid)], starts))

    return te.compute(list(map(index, shape)), element, name="sliding_window")
