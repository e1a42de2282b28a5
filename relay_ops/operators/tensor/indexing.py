"""Operators that reorder, join and repeat elements."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from relay_ops.graph.cut import Cut
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.operator import Pattern, register, register_composite
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import TensorType
from relay_ops.operators.axis_rules import renumbers, reorders
from relay_ops.operators.builders import as_list, as_tuple
from relay_ops.operators.common import NUMBERS, checked_axis, fields_of, require_sizes
from relay_ops.operators.tensor.reshape import expand_dims, reshape
from relay_ops.operators.twins import EMPTY, call_twin, integers_of, register_twin
from relay_ops.operators.window_rules import Changes, broadcasting, following_first, slid, starting_at


def _register(name: str, **record: Any) -> None:
    compute = f"relay_ops.topi.tensor.transform:{name}"
    register(name, compute=compute, pattern=Pattern.INJECTIVE, support_level=3, **record)


def _permutation(call: CallSite) -> tuple[int, ...]:
    rank, given = call.type("data").rank, call.attrs.axes
    axes = tuple(checked_axis(call, axis, rank) for axis in given) if given else tuple(reversed(range(rank)))
    if sorted(axes) != list(range(rank)):
        call.refuse(f"axes is {list(given)}; it must name each of the {rank} axes once")
    return axes


def _transpose_relation(call: CallSite) -> TensorType:
    data, axes = call.type("data"), _permutation(call)
    call.compute_with("data", axes=axes)
    # Plain loops suit one that keeps the innermost axis, and let it fuse with what comes before it.
    order = [axis for axis in axes if not scalar.same(data.shape[axis], 1)]
    if order and order[-1] != max(order):
        call.use_template("transpose")
    return TensorType([data.shape[axis] for axis in axes], data.dtype)


def _transpose_window_rule(cut: Cut) -> Changes:
    cut.follow(0, cut.parameters["axes"][cut.axis])
    return {}


_register(
    "transpose",
    attributes={"axes": kinds.Attribute(kinds.optional(kinds.integers), None, is_always_printed=True)},
    relation=_transpose_relation,
    template="transpose",
    window_rule=_transpose_window_rule,
    value_rule=lambda call: call.value("data").transpose(_permutation(call)),
)


def _concatenate_relation(call: CallSite) -> TensorType:
    parts = call.field_types("data")
    if not parts:
        call.refuse("it needs at least one tensor")
    first = parts[0]
    axis, shape = checked_axis(call, call.attrs.axis, first.rank), list(first.shape)
    for part in parts[1:]:
        if (part.rank, part.dtype) != (first.rank, first.dtype):
            call.refuse(f"{first} and {part} must agree in rank and dtype")
        for other, (a, b) in enumerate(zip(shape, part.shape, strict=True)):
            if other != axis:
                message = "shapes {} and {} must agree on axis {}, where {} meets {}"
                call.require(scalar.equal(a, b), message, first.shape, part.shape, other, a, b)
                shape[other] = b if scalar.known(b) else a
        shape[axis] += part.shape[axis]
    call.compute_with("data", axis=axis, shape=tuple(shape))
    return TensorType(shape, first.dtype)


def _concatenate_window_rule(cut: Cut) -> Changes:
    if cut.axis != cut.parameters["axis"]:
        for number in range(len(cut.inputs)):
            cut.follow(number, cut.axis)
        return {}
    starts, (start, stop) = [], cut.span
    for number, part in enumerate(cut.inputs):
        starts.append(cut.read(number, cut.axis, start, stop).start - start)
        start, stop = (end - part.shape[cut.axis] for end in (start, stop))
    return {"starts": tuple(starts)}


_register(
    "concatenate",
    attributes={"axis": kinds.integer(0)},
    relation=_concatenate_relation,
    value_rule=lambda call: np.concatenate(call.field_values("data"), call.attrs.axis),
    axis_rule=renumbers("axis", may_split=True),
    window_rule=_concatenate_window_rule,
)


def _stack(call: CallSite, data: Expr) -> Expr:
    parts = fields_of(call, "data", data)
    return concatenate([expand_dims(part, call.attrs.axis) for part in parts], call.attrs.axis)


register_composite("stack", attributes={"axis": kinds.integer(0)}, expansion=_stack, support_level=3)


def _scaled(call: CallSite, dim: Value, times: Value) -> Value:
    fits = scalar.cast(dim, "float64") * scalar.cast(times, "float64") < 2.0**62
    call.require(fits, "{} elements repeated {} times are too many", dim, times)
    return dim * times


def _reps(call: CallSite) -> list[Value]:
    """Relay also takes a tensor of floats, and truncates them."""
    return [scalar.cast(times, "int64") for times in integers_of(call, "reps", NUMBERS)]


def _tile_relation(call: CallSite) -> TensorType:
    data, reps = call.type("data"), _reps(call)
    require_sizes(call, "reps", reps)
    pairs = itertools.zip_longest(data.shape[::-1], reps[::-1], fillvalue=1)
    shape = tuple(_scaled(call, dim, times) for dim, times in pairs)[::-1]
    call.compute_with("data", shape=shape)
    return TensorType(shape, data.dtype)


def _tile_values(call: CallSite) -> np.ndarray | None:
    reps = _reps(call)
    return np.tile(call.value("data"), reps) if scalar.known(*reps) and call.value("data").size and all(reps) else None


def _tile_window_rule(cut: Cut) -> Changes:
    [data] = cut.inputs
    axis = cut.axis - cut.result.rank + data.rank
    is_broadcast = axis < 0 or any(scalar.same(data.shape[axis], dim) for dim in (1, cut.result.shape[cut.axis]))
    return broadcasting(cut) if is_broadcast else None


_register(
    "tile",
    attributes={"reps": kinds.integers()},
    relation=_tile_relation,
    value_rule=_tile_values,
    axis_rule=reorders("reps", neutral=1),
    window_rule=_tile_window_rule,
)
register_twin("tile", ("data", "reps"), reps=EMPTY)


def _repeat_relation(call: CallSite) -> TensorType:
    data, repeats = call.type("data"), call.attrs.repeats
    axis, shape = checked_axis(call, call.attrs.axis, data.rank), list(data.shape)
    shape[axis] = _scaled(call, shape[axis], repeats)
    call.compute_with("data", axis=axis, repeats=repeats, shape=tuple(shape))
    return TensorType(shape, data.dtype)


def _repeat_window_rule(cut: Cut) -> Changes:
    cut.follow(0, cut.axis, per=max(cut.parameters["repeats"], 1) if cut.axis == cut.parameters["axis"] else 1)
    return {}


_register(
    "repeat",
    attributes={"repeats": kinds.integer_in(0, 2**31 - 1)(), "axis": kinds.integer(0)},
    relation=_repeat_relation,
    window_rule=_repeat_window_rule,
    value_rule=lambda call: np.repeat(call.value("data"), call.attrs.repeats, call.attrs.axis),
    axis_rule=renumbers("axis"),
)


def _windows_relation(call: CallSite) -> TensorType:
    data, window, strides = call.type("data"), call.attrs.window_shape, call.attrs.strides
    axis = checked_axis(call, call.attrs.axis, data.rank)
    lengths = data.shape[axis:]
    if not len(window) == len(strides) == len(lengths):
        call.refuse(
            f"window_shape is {window} and strides {strides}; each needs {len(lengths)} items, from axis {axis} on"
        )
    fits = scalar.all_of(*map(scalar.less_equal, window, lengths))
    call.require(fits, "window_shape is {}; it must fit within {}", window, lengths)
    counts = ((length - size) // step + 1 for length, size, step in zip(lengths, window, strides, strict=True))
    shape = (*data.shape[:axis], *counts, *window)
    call.compute_with("data", shape=shape, strides=strides)
    return TensorType(shape, data.dtype)


def _windows_window_rule(cut: Cut) -> Changes:
    strides, rank = cut.parameters["strides"], cut.inputs[0].rank
    if cut.axis >= rank:
        return None
    if (place := cut.axis - rank + len(strides)) < 0:
        return following_first(cut)
    before, _ = slid(cut, cut.axis, stride=strides[place], reach=cut.result.shape[rank + place], before=0)
    return starting_at(cut, cut.axis, -before)


_LENGTHS = kinds.list_of(kinds.integer_in(1, scalar.MAX_DIM))
_register(
    "sliding_window",
    attributes={"axis": kinds.integer(), "window_shape": _LENGTHS(), "strides": _LENGTHS()},
    relation=_windows_relation,
    window_rule=_windows_window_rule,
)


def sliding_window(data: Expr, axis: int, window_shape: Sequence[int], strides: Sequence[int]) -> Call:
    """Every window over the axes from `axis` on. Those axes count the windows, and a window's own come after them."""
    return Call("sliding_window", [data], {"axis": axis, "window_shape": window_shape, "strides": strides})


def transpose(data: Expr, axes: Sequence[int] | None = None) -> Call:
    """Reorder the axes, or reverse them."""
    return Call("transpose", [data], {"axes": list(axes) if isinstance(axes, range) else axes})


def concatenate(data: Sequence[Expr] | Expr, axis: int) -> Call:
    """Join tensors along `axis`."""
    return Call("concatenate", [as_tuple(data)], {"axis": axis})


def stack(data: Sequence[Expr] | Expr, axis: int) -> Call:
    """Join tensors of one shape along a new axis."""
    return Call("stack", [as_tuple(data)], {"axis": axis})


def tile(data: Expr, reps: Sequence[int] | Expr) -> Call:
    """Repeat the whole of `data` along its last axes, as `numpy.tile` does."""
    return call_twin("tile", [data], {"reps": as_list(reps)})


def repeat(data: Expr, repeats: int, axis: int | None) -> Call:
    """Repeat each element along `axis`, or with None each element of the flattened data."""
    return Call("repeat", [reshape(data, [-1]) if axis is None else data], {"repeats": repeats, "axis": axis or 0})
