"""Operators that keep evenly spaced elements of each axis."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relay_ops.graph.cut import Cut
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr, Tuple, TupleWrapper, const
from relay_ops.ir.operator import Attrs, AxisMove, Pattern, register, register_composite
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import MAX_RANK, TensorType
from relay_ops.operators.axis_rules import renumbers
from relay_ops.operators.common import checked_axes, checked_axis
from relay_ops.operators.tensor.reshape import dim_of, reshape
from relay_ops.operators.twins import EMPTY, call_twin, integers_of, register_twin
from relay_ops.operators.window_rules import Changes, slid, starting_at

MAX_SECTIONS = 10_000
# Each slice of a free axis adds its bounds to the shape function. More sections than this are picked by number.
_MAX_SLICED_SECTIONS = 16
# Longer than any axis.
_OPEN_END = 2**41
# Exporters also write "to the end" as an extreme of 32 bits.
_OPEN_ENDS_32 = (2**31 - 1, 1 - 2**31, -(2**31))

# The start, step and count of an axis.
Slice = tuple[Value, Value, Value]


def _window_rule(cut: Cut) -> Changes:
    """An axis that may be read backwards is given whole."""
    start, step = (cut.parameters[name][cut.axis] for name in ("starts", "steps"))
    if scalar.less(0, step) is not True:
        return starting_at(cut, cut.axis, start + cut.span.start * step)
    before, _ = slid(cut, cut.axis, stride=step, reach=1, before=-start)
    return starting_at(cut, cut.axis, -before)


def _register(name: str, slices_of: Callable[[CallSite], dict[int, Slice]], **record: Any) -> None:
    def slices(call: CallSite) -> list[Slice]:
        given = slices_of(call)
        return [given.get(axis, (0, 1, length)) for axis, length in enumerate(call.type("data").shape)]

    def relation(call: CallSite) -> TensorType:
        found = slices(call)
        starts, steps, shape = zip(*found, strict=True) if found else ((), (), ())
        call.compute_with("data", starts=starts, steps=steps, shape=shape)
        return TensorType(shape, call.type("data").dtype)

    def values(call: CallSite) -> np.ndarray | None:
        found = slices(call)
        if not scalar.known(*itertools.chain(*found)):
            return None
        return call.value("data")[np.ix_(*(start + step * np.arange(count) for start, step, count in found))]

    record |= {"relation": relation, "compute": "relay_ops.topi.tensor.transform:strided_slice", "value_rule": values}
    register(name, pattern=Pattern.INJECTIVE, support_level=3, window_rule=_window_rule, **record)


def _bound(index: Value, length: Value, step: Value) -> Value:
    """One end of a slice, as Python reads it."""
    low = scalar.select(step > 0, 0, -1)
    high = length + low
    if scalar.known(index) and (abs(index) >= _OPEN_END or (index in _OPEN_ENDS_32 and not scalar.known(length))):
        return high if index > 0 else low
    if scalar.same(index, 0) and scalar.same(low, 0):
        return 0
    return scalar.select(index < 0, scalar.maximum(length + index, low), scalar.minimum(index, high))


def axis_slice(length: Value, begin: Value | None, end: Value | None, step: Value, *, by_size: bool) -> Slice:
    step = scalar.maximum(-_OPEN_END, scalar.minimum(step, _OPEN_END))
    sign = scalar.select(step > 0, 1, -1)
    start = _bound(-sign * _OPEN_END if begin is None else begin, length, step)
    stop = _bound(sign * _OPEN_END if end is None or by_size else end, length, step)
    if by_size and end is not None:
        stop = scalar.select(scalar.all_of(end >= 0, end < _OPEN_END), scalar.minimum(start + end, stop), stop)
    count = ((stop - start + step) * sign - 1) // (step * sign)
    return start, step, count if scalar.same(count, length) else scalar.maximum(count, 0)


def _strided(call: CallSite) -> dict[int, Slice]:
    shape, by_size = call.type("data").shape, call.attrs.slice_mode == "size"
    begin, end, strides = (integers_of(call, name) for name in ("begin", "end", "strides"))
    count = max(len(begin), len(end))
    named = range(count) if call.attrs.axes is None else call.attrs.axes
    axes = [checked_axis(call, axis, len(shape)) for axis in named]
    moving = scalar.negate(scalar.any_of(*(scalar.equal(step, 0) for step in strides)))
    message = f"axes {axes} must differ and cover begin and end, and strides {{}} hold no 0"
    call.require(scalar.all_of(count <= len(set(axes)) == len(axes), moving), message, strides)
    rows = itertools.zip_longest(axes, begin, end, [] if by_size else strides[: len(axes)])
    return {
        axis: axis_slice(shape[axis], first, last, 1 if step is None else step, by_size=by_size)
        for axis, first, last, step in rows
    }


def _strided_axis_rule(attrs: Attrs, move: AxisMove) -> Attrs | None:
    axes = tuple(range(max(len(attrs.begin), len(attrs.end)))) if attrs.axes is None else attrs.axes
    begin, end = list(attrs.begin), list(attrs.end)
    for number, axis in enumerate(axes):
        if not move.splits(axis):
            continue
        # Whole blocks can be sliced from a split axis.
        if attrs.slice_mode != "size" and attrs.strides[number : number + 1] not in ((), (1,)):
            return None
        for bounds in (begin, end):
            to_the_end = bounds is end and attrs.slice_mode == "size" and number < len(end) and end[number] < 0
            if number < len(bounds) and abs(bounds[number]) < _OPEN_ENDS_32[0] and not to_the_end:
                bounds[number], rest = divmod(bounds[number], move.factor)
                if rest:
                    return None
    return Attrs({**attrs, "begin": tuple(begin), "end": tuple(end), "axes": tuple(map(move.position, axes))})


_register(
    "strided_slice",
    _strided,
    attributes={
        "begin": kinds.integers(),
        "end": kinds.integers(),
        "strides": kinds.integers(()),
        "slice_mode": kinds.choice("end", "size")("end"),
        "axes": kinds.optional(kinds.integers)(None),
    },
    axis_rule=_strided_axis_rule,
)
register_twin("strided_slice", ("data", "begin", "end", "strides"), begin=EMPTY, end=EMPTY, strides=EMPTY)


def _reversed(call: CallSite) -> dict[int, Slice]:
    data = call.type("data")
    axis = checked_axis(call, call.attrs.axis, data.rank)
    return {axis: (data.shape[axis] - 1, -1, data.shape[axis])}


_register("reverse", _reversed, attributes={"axis": kinds.integer()}, axis_rule=renumbers("axis"))


def _like(call: CallSite) -> dict[int, Slice]:
    data, like = call.type("data"), call.type("shape_like")
    shared = min(data.rank, like.rank)
    axes = range(shared) if call.attrs.axes is None else checked_axes(call, call.attrs.axes, data.rank, "axes")
    for axis in axes:
        if axis >= shared:
            call.refuse(f"shape_like is {like}, which has no axis {axis}")
        message = "axis {} has {} elements, fewer than the {} of shape_like"
        call.require(like.shape[axis] <= data.shape[axis], message, axis, data.shape[axis], like.shape[axis])
    return {axis: (0, 1, like.shape[axis]) for axis in axes}


_register(
    "slice_like", _like, arguments=("data", "shape_like"), attributes={"axes": kinds.optional(kinds.integers)(None)}
)


def _split(call: CallSite, data: Expr) -> Expr:
    shape, given = call.type("data").shape, call.attrs.indices_or_sections
    axis = checked_axis(call, call.attrs.axis, len(shape))
    if isinstance(given, tuple):
        return Tuple(strided_slice(data, [a], [b], axes=[axis]) for a, b in itertools.pairwise([0, *given, _OPEN_END]))
    message = "axis {} has {} elements, which do not split into {} equal sections"
    call.require(scalar.equal(shape[axis] % given, 0), message, axis, shape[axis], given)
    if scalar.known(shape[axis]):
        marks = [[shape[axis] // given * number] for number in range(given + 1)]
        return Tuple(strided_slice(data, a, b, axes=[axis]) for a, b in itertools.pairwise(marks))
    size = dim_of(data, axis) / const(given, "int64")
    if given > _MAX_SLICED_SECTIONS and len(shape) < MAX_RANK:
        dims: list[Expr] = [dim_of(data, other) for other in range(len(shape))]
        dims[axis : axis + 1] = const([given], "int64"), size
        stacked = reshape(data, Call("concatenate", [Tuple(dims)]), allowzero=True)
        return Tuple(Call("take", [stacked, const(number)], {"axis": axis}) for number in range(given))
    starts = (size * const(number, "int64") for number in range(given))
    return Tuple(strided_slice(data, start, size, axes=[axis], slice_mode="size") for start in starts)


register_composite(
    "split",
    attributes={
        "indices_or_sections": kinds.either(kinds.integer_in(1, MAX_SECTIONS), kinds.integers)(),
        "axis": kinds.integer(0),
    },
    expansion=_split,
    support_level=3,
)


def strided_slice(
    data: Expr,
    begin: Sequence[int] | Expr,
    end: Sequence[int] | Expr,
    strides: Sequence[int] | Expr | None = None,
    axes: Sequence[int] | None = None,
    slice_mode: str = "end",
) -> Call:
    """Slice `axes`, or the first axes, as Python does. With `slice_mode="size"`, `end` holds lengths."""
    bounds = {"begin": begin, "end": end, "strides": () if strides is None else strides}
    return call_twin("strided_slice", [data], {**bounds, "axes": axes, "slice_mode": slice_mode})


def reverse(data: Expr, axis: int) -> Call:
    """Reverse the order of the elements along `axis`."""
    return Call("reverse", [data], {"axis": axis})


def slice_like(data: Expr, shape_like: Expr, axes: Sequence[int] | None = None) -> Call:
    """Keep the start of each of `axes`, as long as that axis of `shape_like`."""
    return Call("slice_like", [data, shape_like], {"axes": axes})


def split(data: Expr, indices_or_sections: Sequence[int] | int, axis: int = 0) -> TupleWrapper:
    """Cut `axis` into a number of equal sections, or at the given indices."""
    call = Call("split", [data], {"indices_or_sections": indices_or_sections, "axis": axis})
    given = call.attrs.indices_or_sections
    return TupleWrapper(call, len(given) + 1 if isinstance(given, tuple) else given)
