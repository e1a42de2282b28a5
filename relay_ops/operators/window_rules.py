"""The window rules that many operators share, and the parts of which others are made."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from relay_ops.graph.cut import Cut, Merge, Statistic
from relay_ops.ir import scalar
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import TensorType

# What a window rule returns: the keywords that change, or None if the axis cannot be cut.
Changes: TypeAlias = Mapping[str, Any] | None

# The results that bands are merged in, through float64.
_MERGED = ("float32", "float64", "int32", "int8", "uint8")
_MERGES = {"sum": Merge.SUM, "mean": Merge.MEAN, "max": Merge.MAX, "min": Merge.MIN, "variance": Merge.VARIANCE}


def replaced(items: Sequence[Value], place: int, item: Value) -> tuple[Value, ...]:
    return (*items[:place], item, *items[place + 1 :])


def starting_at(cut: Cut, axis: int, start: Value) -> Changes:
    """For a compute whose keyword `starts`, by default all zeros, has an offset for each axis of the first input."""
    return {"starts": replaced(cut.parameters.get("starts", (0,) * cut.inputs[0].rank), axis, start)}


def follow_broadcast(cut: Cut, number: int, axis: int) -> None:
    """Follow an input, unless it is broadcast along this axis or, as the axis is negative, lacks it."""
    if axis >= 0 and not scalar.same(cut.inputs[number].shape[axis], 1):
        cut.follow(number, axis)


def broadcasting(cut: Cut) -> Changes:
    """For an operator that works on each element alone, with NumPy's broadcasting."""
    for number, given in enumerate(cut.inputs):
        follow_broadcast(cut, number, cut.axis - cut.result.rank + given.rank)
    return {}


def following_first(cut: Cut) -> Changes:
    """For an axis that the first input shares with the result, and that the operator does nothing along."""
    cut.follow(0, cut.axis)
    return {}


def beside_axis(cut: Cut) -> Changes:
    """For an operator that works along the axis in its keyword `axis` alone, as a softmax does."""
    return None if cut.parameters["axis"] in (cut.axis, None) else following_first(cut)


def slid(cut: Cut, axis: int, *, stride: Value, reach: Value, before: Value) -> tuple[Value, Value]:
    """Read the first input under a window that slides along its `axis`.

    Returns the padding before what is given, and how much of the input lies after that.
    """
    first, last = (place * stride - before for place in (cut.span.start, cut.span.stop - 1))
    given = cut.read(0, axis, first, last + reach)
    return given.start - first, cut.inputs[0].shape[axis] - given.stop


def reducing(cut: Cut) -> Changes:
    """For `topi.tensor.reduction.reduce`, along the axes that it keeps."""
    axes = cut.parameters["axes"]
    axis = [a for a in range(cut.inputs[0].rank) if cut.parameters["keepdims"] or a not in axes][cut.axis]
    if axis in axes:
        return None
    for number in range(len(cut.inputs)):
        cut.follow(number, axis)
    return {}


def statistic(function: str, axes: Sequence[int], dtype: str) -> Statistic | None:
    """A mean of integers is rounded, and so cannot be made from those of bands."""
    is_rounded = function == "mean" and not dtype.startswith("float")
    return (
        Statistic(tuple(axes), _MERGES[function])
        if function in _MERGES and dtype in _MERGED and not is_rounded
        else None
    )


def reduced_statistic(parameters: Mapping[str, Any], inputs: Sequence[TensorType]) -> Statistic | None:
    """For `topi.tensor.reduction.reduce`."""
    return (
        None if parameters.get("unbiased") else statistic(parameters["function"], parameters["axes"], inputs[0].dtype)
    )
