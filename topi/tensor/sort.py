"""The order of the elements along an axis. In TE each counts those before it, so a template does better."""

from collections.abc import Sequence

from tvm import te, tirx

from relay_ops.topi.arithmetic import Expr, convert, equal, index, is_float
from relay_ops.topi.tensor.reduction import reducer


def precedes(a: Expr, b: Expr, ascending: bool) -> Expr:
    """Whether `a` comes strictly before `b`. As in NumPy and PyTorch, NaN is greater than every number."""
    low, high = (a, b) if ascending else (b, a)
    if not is_float(a):
        return low < high
    return tirx.any(low < high, tirx.all(equal(low, low), tirx.Not(equal(high, high))))


def argsort(data: te.Tensor, *, axis: int, count: Expr, ascending: bool, dtype: str) -> te.Tensor:
    """The positions of the first `count` elements in sorted order. Equal elements keep their order."""
    other, candidate = (te.reduce_axis((index(0), index(data.shape[axis]))) for _ in range(2))

    def along(tensor: te.Tensor, at: Sequence[Expr], i: Expr) -> Expr:
        return tensor(*at[:axis], i, *at[axis + 1 :])

    def rank(*at: Expr) -> Expr:
        own, theirs = data(*at), along(data, at, other.var)
        tied = tirx.all(other.var < at[axis], tirx.Not(precedes(own, theirs, ascending)))
        return te.sum(tirx.Select(tirx.any(precedes(theirs, own, ascending), tied), index(1), index(0)), axis=other)

    def holder(*at: Expr) -> Expr:
        return reducer("max")(candidate.var, axis=candidate, where=equal(along(ranks, at, candidate.var), at[axis]))

    ranks = te.compute(data.shape, rank, name="rank")
    shape = [*data.shape[:axis], index(count), *data.shape[axis + 1 :]]
    holders = te.compute(shape, holder, name="holder", tag="inline")
    return te.compute(shape, lambda *at: convert(holders(*at), dtype), name="argsort")


def goes_before(element: Expr, value: Expr, right: bool) -> Expr:
    """Whether `value` is placed after this element of a sorted sequence. With `right`, it passes its equals."""
    return tirx.Not(precedes(value, element, True)) if right else precedes(element, value, True)


def searchsorted(sequences: te.Tensor, values: te.Tensor, *, right: bool, dtype: str) -> te.Tensor:
    place = te.reduce_axis((index(0), index(sequences.shape[-1])))

    def passed(*at: Expr) -> Expr:
        element = sequences(*at[: len(sequences.shape) - 1], place.var)
        return te.sum(convert(goes_before(element, values(*at), right), dtype), axis=place)

    return te.compute(values.shape, passed, name="searchsorted")
