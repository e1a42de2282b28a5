"""Operators that select and reorder elements."""

from __future__ import annotations

from collections.abc import Sequence

from tvm import te, tirx
from tvm import topi as stock

from topi.arithmetic import Expr, clamp, convert, equal, index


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


def strided_slice(data: te.Tensor, *, starts: Sequence[Expr], steps: Sequence[int], shape: Sequence[Expr]) -> te.Tensor:
    def element(*at: Expr) -> Expr:
        return data(*(index(start) + i * step for i, start, step in zip(at, starts, steps, strict=True)))

    return te.compute(list(map(index, shape)), element, name="strided_slice")


def take(data: te.Tensor, indices: te.Tensor, *, axis: int, wrap: bool) -> te.Tensor:
    length, end = index(data.shape[axis]), axis + len(indices.shape)

    def element(*at: Expr) -> Expr:
        pick = index(indices(*at[axis:end]))
        pick = tirx.floormod(pick, tirx.max(length, 1)) if wrap else clamp(pick, 0, length - 1)
        return data(*at[:axis], pick, *at[end:])

    return te.compute([*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :]], element, name="take")


def shape_of(*, dims: Sequence[Expr], dtype: str) -> te.Tensor:
    def element(i: Expr) -> Expr:
        chosen = index(0)
        for position, dim in enumerate(dims):
            chosen = tirx.Select(equal(i, position), index(dim), chosen)
        return convert(chosen, dtype)

    return te.compute([index(len(dims))], element, name="shape_of")
