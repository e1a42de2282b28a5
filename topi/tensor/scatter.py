"""Operators that write where a tensor of indices says. No index ever writes outside the result.

In TE each element of the result must search the updates that could reach it, so a template does better.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial

from tvm import te, tirx

from relay_ops.topi.arithmetic import Expr, equal, index, product, wrapping
from relay_ops.topi.tensor.elementwise import keeping_nan
from relay_ops.topi.tensor.gather import position
from relay_ops.topi.tensor.reduction import reducer

JOINS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "update": lambda old, new: new,
    "add": partial(wrapping, operator.add),
    "mul": partial(wrapping, operator.mul),
    "max": keeping_nan(tirx.max),
    "min": keeping_nan(tirx.min),
}


def target(
    pick: Callable[..., Expr], at: Sequence[Expr], shape: Sequence[Expr], *, axis: int | None, count: int
) -> list[Expr]:
    """Where in data of `shape` the update `at` goes. `pick` reads the indices.

    With an `axis`, as in `scatter_elements`, they name a place on it. Without, they name one on the first `count` axes.
    """
    if axis is not None:
        return [*at[:axis], position(pick(*at), shape[axis]), *at[axis + 1 :]]
    picked = len(at) - (len(shape) - count)
    return [*(position(pick(index(n), *at[:picked]), shape[n]) for n in range(count)), *at[picked:]]


def scatter(
    data: te.Tensor, indices: te.Tensor, updates: te.Tensor, *, axis: int | None, count: int, mode: str
) -> te.Tensor:
    """Of several updates of one element, the last wins."""
    extents = indices.shape[1:] if axis is None else [indices.shape[axis]]
    k = te.reduce_axis((index(0), product(extents)))

    def source(at: Sequence[Expr], number: Expr) -> list[Expr]:
        if axis is not None:
            return [*at[:axis], number, *at[axis + 1 :]]
        picked = []
        for n, extent in enumerate(extents):
            stride = tirx.max(product(extents[n + 1 :]), 1)
            picked.append(tirx.truncmod(tirx.truncdiv(number, stride), tirx.max(index(extent), 1)))
        return [*picked, *at[count:]]

    def reaches(at: Sequence[Expr]) -> Expr:
        update, true = source(at, k.var), tirx.const(True, "bool")
        hit = tirx.all(true, *map(equal, target(indices, update, data.shape, axis=axis, count=count), at))
        exists = tirx.all(true, *(i < index(n) for i, n in zip(update, updates.shape, strict=True)))
        return tirx.if_then_else(exists, hit, tirx.Not(true))

    def over_updates(function: str, term: Callable[[Sequence[Expr]], Expr]) -> te.Tensor:
        return te.compute(
            data.shape, lambda *at: reducer(function)(term(at), axis=k, where=reaches(at)), name=function, tag="inline"
        )

    last = over_updates("max", lambda at: k.var)
    function = {"add": "sum", "mul": "prod"}.get(mode, mode)
    joined = None if mode == "update" else over_updates(function, lambda at: updates(*source(at, k.var)))

    def element(*at: Expr) -> Expr:
        new = updates(*source(at, last(*at))) if joined is None else joined(*at)
        return tirx.if_then_else(last(*at) >= 0, JOINS[mode](data(*at), new), data(*at))

    return te.compute(data.shape, element, name="scatter")
