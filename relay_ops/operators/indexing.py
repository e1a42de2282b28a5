"""Operators that select and reorder elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr, Tuple
from relay_ops.ir.operator import Pattern, register
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import INTEGERS, TensorType
from relay_ops.operators.common import checked_axis

# Longer than any axis.
_OPEN_END = 2**41
# Exporters also write "to the end" as an extreme of 32 bits.
_OPEN_ENDS_32 = (2**31 - 1, 1 - 2**31, -(2**31))


def _register(name: str, **record: Any) -> None:
    register(name, compute=f"topi.transform:{name}", pattern=Pattern.INJECTIVE, support_level=3, **record)


def _permutation(call: CallSite) -> tuple[int, ...]:
    rank, given = call.type("data").rank, call.attrs.axes
    axes = tuple(checked_axis(call, axis, rank) for axis in given) if given else tuple(reversed(range(rank)))
    if sorted(axes) != list(range(rank)):
        call.refuse(f"axes is {list(given)}; it must name each of the {rank} axes once")
    return axes


def _transpose_relation(call: CallSite) -> TensorType:
    data, axes = call.type("data"), _permutation(call)
    call.compute_with("data", axes=axes)
    return TensorType([data.shape[axis] for axis in axes], data.dtype)


_register(
    "transpose",
    attributes={"axes": kinds.optional(kinds.integers)(None)},
    relation=_transpose_relation,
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


_register(
    "concatenate",
    attributes={"axis": kinds.integer(0)},
    relation=_concatenate_relation,
    value_rule=lambda call: np.concatenate(call.field_values("data"), call.attrs.axis),
)


def _bound(index: int, length: Value, step: int) -> Value:
    """One end of a slice, as Python reads it."""
    low, high = (0, length) if step > 0 else (-1, length - 1)
    if abs(index) >= _OPEN_END or (index in _OPEN_ENDS_32 and not scalar.known(length)):
        return high if index > 0 else low
    if index == 0 and step > 0:
        return 0
    return scalar.maximum(length + index, low) if index < 0 else scalar.minimum(index, high)


def _slices(call: CallSite) -> list[tuple[Value, int, Value]]:
    """The start, step and count of each axis."""
    attrs, data = call.attrs, call.type("data")
    axes = range(max(len(attrs.begin), len(attrs.end))) if attrs.axes is None else attrs.axes
    axes = [checked_axis(call, axis, data.rank) for axis in axes]
    if len(set(axes)) < len(axes) or max(len(attrs.begin), len(attrs.end)) > len(axes) or 0 in attrs.strides:
        call.refuse(f"axes {axes} must differ and cover begin and end, and strides {list(attrs.strides)} hold no 0")
    slices = [(0, 1, length) for length in data.shape]
    for number, axis in enumerate(axes):
        by_size = attrs.slice_mode == "size"
        step = attrs.strides[number] if number < len(attrs.strides) and not by_size else 1
        far = _OPEN_END if step > 0 else -_OPEN_END
        start = _bound(attrs.begin[number] if number < len(attrs.begin) else -far, data.shape[axis], step)
        end = attrs.end[number] if number < len(attrs.end) else far
        stop = _bound(far if by_size else end, data.shape[axis], step)
        if by_size and 0 <= end < _OPEN_END:
            stop = scalar.minimum(start + end, stop)
        step = max(-_OPEN_END, min(step, _OPEN_END))
        count = ((stop - start) * (1 if step > 0 else -1) + abs(step) - 1) // abs(step)
        slices[axis] = (
            start,
            step,
            count if scalar.same(count, data.shape[axis]) else scalar.maximum(count, 0),
        )
    return slices


def _strided_slice_relation(call: CallSite) -> TensorType:
    slices = _slices(call)
    starts, steps, shape = (tuple(item[part] for item in slices) for part in range(3))
    call.compute_with("data", starts=starts, steps=steps, shape=shape)
    return TensorType(shape, call.type("data").dtype)


_register(
    "strided_slice",
    attributes={
        "begin": kinds.integers(),
        "end": kinds.integers(),
        "strides": kinds.integers(()),
        "slice_mode": kinds.choice("end", "size")("end"),
        "axes": kinds.optional(kinds.integers)(None),
    },
    relation=_strided_slice_relation,
    value_rule=lambda call: call.value("data")[
        np.ix_(*(start + step * np.arange(count) for start, step, count in _slices(call)))
    ],
)


def _take_axis(call: CallSite) -> int:
    if call.attrs.axis is None:
        call.type("data", rank=1)
    return checked_axis(call, call.attrs.axis or 0, call.type("data").rank)


def _take_relation(call: CallSite) -> TensorType:
    data, indices, axis = call.type("data"), call.type("indices", dtypes=INTEGERS), _take_axis(call)
    call.require(data.shape[axis] >= 1, "the data is empty on axis {}, so there is nothing to take", axis)
    call.compute_with("data", "indices", axis=axis, wrap=call.attrs.mode == "wrap")
    return TensorType([*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :]], data.dtype)


def _take_values(call: CallSite) -> np.ndarray | None:
    data, indices = call.value("data"), call.value("indices")
    if not scalar.known(*indices.flat) or not data.size:
        return None
    axis, picks = _take_axis(call), indices.astype(np.int64)
    picks = picks % data.shape[axis] if call.attrs.mode == "wrap" else picks
    return np.asarray(np.take(data, picks, axis, mode="clip"), dtype=object)


_register(
    "take",
    arguments=("data", "indices"),
    attributes={
        "batch_dims": kinds.zero(0),
        "axis": kinds.optional(kinds.integer)(None),
        # Relay's `fast` leaves indices unchecked. Here it clips, so that no index reads outside the data.
        "mode": kinds.choice("clip", "wrap", "fast")("clip"),
    },
    relation=_take_relation,
    value_rule=_take_values,
)


def transpose(data: Expr, axes: Sequence[int] | None = None) -> Call:
    """Reorder the axes, or reverse them."""
    return Call("transpose", [data], {"axes": axes})


def concatenate(data: Sequence[Expr] | Expr, axis: int) -> Call:
    """Join tensors along `axis`."""
    return Call("concatenate", [data if isinstance(data, Expr) else Tuple(data)], {"axis": axis})


def strided_slice(
    data: Expr,
    begin: Sequence[int],
    end: Sequence[int],
    strides: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    slice_mode: str = "end",
) -> Call:
    """Slice `axes`, or the first axes, as Python does. With `slice_mode="size"`, `end` holds lengths."""
    strides = () if strides is None else strides
    attrs = {"begin": begin, "end": end, "strides": strides, "axes": axes, "slice_mode": slice_mode}
    return Call("strided_slice", [data], attrs)


def take(data: Expr, indices: Expr, axis: int | None = None, batch_dims: int = 0, mode: str = "clip") -> Call:
    """Pick `indices` along `axis`. Those out of range are clipped, or with `mode="wrap"` wrapped."""
    return Call("take", [data, indices], {"axis": axis, "batch_dims": batch_dims, "mode": mode})
