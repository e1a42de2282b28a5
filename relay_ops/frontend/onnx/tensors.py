"""Converters for constants, shape arithmetic and the operators that rearrange a tensor."""

from __future__ import annotations

from functools import partial, reduce

import numpy as np

from relay_ops.errors import ProgramError
from relay_ops.frontend.onnx.node import OPTIONAL_LIST, Node, converts
from relay_ops.ir import attributes as kinds
from relay_ops.ir.expr import Constant, Expr, Tuple
from relay_ops.ir.types import Any


def _tensor(value: object) -> np.ndarray:
    if not isinstance(value, np.ndarray):
        raise ValueError("a tensor")
    return value


_CONSTANT_FORMS = {
    "value": (kinds.Kind("a tensor", _tensor), None),
    "value_float": (kinds.real, "float32"),
    "value_floats": (kinds.list_of(kinds.real), "float32"),
    "value_int": (kinds.integer, "int64"),
    "value_ints": (kinds.integers, "int64"),
}


@converts("Constant", **{name: kinds.optional(kind)(None) for name, (kind, _) in _CONSTANT_FORMS.items()})
def _constant(node: Node) -> Expr:
    given = [name for name, value in node.attrs.items() if value is not None]
    if len(given) != 1:
        raise ProgramError(f"it has {len(given)} of the attributes {', '.join(_CONSTANT_FORMS)}; it needs one")
    return Constant(np.asarray(node.attrs[given[0]], _CONSTANT_FORMS[given[0]][1]))


@converts("Shape", start=kinds.integer(0), end=kinds.optional(kinds.integer)(None))
def _shape(node: Node, data: Expr) -> Expr:
    shape, rank = node.call("shape_of", data, dtype="int64"), node.type_of(data).rank
    start, end, _ = slice(node.attrs.start, node.attrs.end).indices(rank)
    return shape if (start, end) == (0, rank) else node.call("strided_slice", shape, begin=[start], end=[end])


@converts("Reshape", 5, allowzero=kinds.flag(False))
def _reshape(node: Node, data: Expr, shape: Expr) -> Expr:
    dims = node.typer.value_of(shape)
    # Relay's static form gives a meaning to -2 and below, which ONNX forbids and the dynamic form refuses.
    if dims is None or dims.ndim != 1 or (dims < -1).any():
        return node.call("dyn.reshape", data, shape, allowzero=node.attrs.allowzero)
    return node.call("reshape", data, newshape=dims, allowzero=node.attrs.allowzero)


@converts("Flatten", axis=kinds.integer(1))
def _flatten(node: Node, data: Expr) -> Expr:
    rank, shape = node.type_of(data).rank, node.call("shape_of", data, dtype="int64")
    axis = rank if node.attrs.axis == rank else node.axis(node.attrs.axis, rank)
    dims = [node.call("strided_slice", shape, begin=[index], end=[index + 1]) for index in range(rank)]
    one: Expr = Constant(np.ones(1, "int64"))
    halves = [reduce(partial(node.call, "multiply"), half, one) for half in (dims[:axis], dims[axis:])]
    return node.call("dyn.reshape", data, node.call("concatenate", Tuple(halves)), allowzero=True)


@converts("Squeeze", axes=OPTIONAL_LIST)
def _squeeze(node: Node, data: Expr, axes: Expr | None = None) -> Expr:
    return node.call("squeeze", data, axis=node.integers("axes", axes) or None)


@converts("Unsqueeze", axes=OPTIONAL_LIST)
def _unsqueeze(node: Node, data: Expr, axes: Expr | None = None) -> Expr:
    given = node.integers("axes", axes)
    if given is None:
        raise ProgramError("axes is missing")
    rank = node.type_of(data).rank + len(given)
    added = {node.axis(axis, rank) for axis in given}
    if len(added) < len(given):
        raise ProgramError(f"axes is {list(given)}; it must name no axis twice")
    for axis in sorted(added):
        data = node.call("expand_dims", data, axis=axis)
    return data


@converts("Transpose", perm=OPTIONAL_LIST)
def _transpose(node: Node, data: Expr) -> Expr:
    return node.call("transpose", data, axes=node.attrs.perm)


@converts("Concat", axis=kinds.integer())
def _concat(node: Node, data: Expr, *others: Expr) -> Expr:
    return node.call("concatenate", Tuple([data, *others]), axis=node.attrs.axis)


@converts("Gather", axis=kinds.integer(0))
def _gather(node: Node, data: Expr, indices: Expr) -> Expr:
    shape, picks = node.type_of(data).shape, node.typer.value_of(indices)
    axis = node.axis(node.attrs.axis, len(shape))
    if picks is not None and not isinstance(length := shape[axis], Any):
        outside = picks[(picks < -length) | (picks >= length)]
        if outside.size:
            raise ProgramError(f"an index is {outside[0]}; on axis {axis} it must be from {-length} to {length - 1}")
    return node.call("take", data, indices, axis=axis, mode="wrap")


@converts("Slice", starts=kinds.integers(), ends=kinds.integers(), axes=OPTIONAL_LIST)
def _slice_by_attributes(node: Node, data: Expr) -> Expr:
    return _sliced(node, data, node.attrs.starts, node.attrs.ends, node.attrs.axes, None)


@converts("Slice", 10)
def _slice(
    node: Node, data: Expr, starts: Expr, ends: Expr, axes: Expr | None = None, steps: Expr | None = None
) -> Expr:
    operands = {"starts": starts, "ends": ends, "axes": axes, "steps": steps}
    return _sliced(node, data, *(node.integers(name, operand) for name, operand in operands.items()))


def _sliced(node: Node, data: Expr, *lists: tuple[int, ...] | None) -> Expr:
    starts, ends, axes, steps = lists
    if len({len(items) for items in lists if items is not None}) > 1:
        raise ProgramError(f"starts, ends, axes and steps are {', '.join(map(str, lists))}; they must have one length")
    return node.call("strided_slice", data, begin=starts, end=ends, axes=axes, strides=steps or ())
