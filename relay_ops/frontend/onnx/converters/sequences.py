"""Converters for sequences and optionals. A sequence of a fixed length is a `Tuple` of its items."""

from functools import partial

import numpy as np

from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common import checks
from relay_ops.frontend.onnx import ragged
from relay_ops.frontend.onnx.node import Node, converts
from relay_ops.frontend.onnx.ragged import Ragged
from relay_ops.ir import attributes as kinds
from relay_ops.ir.expr import Constant, Expr, If, Tuple

# An optional with no element. One that has an element is that element.
NOTHING = Tuple([])


def items_of(sequence: Expr) -> tuple[Expr, ...]:
    if not isinstance(sequence, Tuple):
        raise ProgramError("an input is a tensor; it must be a sequence")
    return sequence.fields


def _index(node: Node, position: Expr, length: int, last: int) -> int:
    index = node.scalar(position)
    if not isinstance(index, int) or not -length <= index <= last:
        shown = "known only at run time" if index is None else index
        raise ProgramError(f"position is {shown}; it must be a constant from {-length} to {last}")
    return index + length if index < 0 else index


@converts("SequenceEmpty", dtype=kinds.integer(1))
def _sequence_empty(node: Node) -> Expr:
    return Tuple([])


@converts("SequenceConstruct")
def _sequence_construct(node: Node, data: Expr, *others: Expr) -> Expr:
    return Tuple([data, *others])


@converts("SequenceLength")
def _sequence_length(node: Node, sequence: Expr) -> Expr:
    if isinstance(sequence, Ragged):
        return build.reshape(node, ragged.length(node, sequence), [])
    return Constant(np.array(len(items_of(sequence)), "int64"))


@converts("SequenceAt")
def _sequence_at(node: Node, sequence: Expr, position: Expr) -> Expr:
    if isinstance(sequence, Ragged):
        return ragged.at(node, sequence, position)
    items = items_of(sequence)
    if node.scalar(position) is not None or not items:
        return items[_index(node, position, len(items), len(items) - 1)]
    position = checks.within(node, build.cast(node, position, "int64"), "position", -len(items), len(items) - 1)
    return _picked(node, items, 0, build.apply(node, "floor_mod", build.reshape(node, position, []), len(items)))


def _picked(node: Node, items: tuple[Expr, ...], first: int, index: Expr) -> Expr:
    """By bisection. `first` is the index of the first of these items."""
    if not (half := len(items) // 2):
        return items[0]
    sides = _picked(node, items[:half], first, index), _picked(node, items[half:], first + half, index)
    return If(build.apply(node, "less", index, first + half), *sides)


def _varies(node: Node, sequence: Expr, position: Expr | None) -> bool:
    """Whether only a call tells which item is where, after a change at this position."""
    return isinstance(sequence, Ragged) or (position is not None and node.scalar(position) is None)


@converts("SequenceInsert")
def _sequence_insert(node: Node, sequence: Expr, data: Expr, position: Expr | None = None) -> Expr:
    items = items_of(sequence)
    if _varies(node, sequence, position):
        return ragged.inserted(node, ragged.loosened(node, sequence, Tuple([data])), data, position)
    index = _index(node, position, len(items), len(items)) if position else len(items)
    return Tuple([*items[:index], data, *items[index:]])


@converts("SequenceErase")
def _sequence_erase(node: Node, sequence: Expr, position: Expr | None = None) -> Expr:
    items, position = items_of(sequence), position or Constant(np.array(-1))
    if items and _varies(node, sequence, position):
        return ragged.erased(node, ragged.loosened(node, sequence), position)
    index = _index(node, position, len(items), len(items) - 1)
    return Tuple([*items[:index], *items[index + 1 :]])


@converts("ConcatFromSequence", axis=kinds.integer(), new_axis=kinds.flag(False))
def _concat_from_sequence(node: Node, sequence: Expr) -> Expr:
    if isinstance(sequence, Ragged):
        axis = node.axis(node.attrs.axis, sequence.item.rank + node.attrs.new_axis)
        return ragged.concatenated(node, sequence, axis, is_new=node.attrs.new_axis)
    widen = partial(node.call, "expand_dims", axis=node.attrs.axis)
    parts = Tuple(widen(item) if node.attrs.new_axis else item for item in items_of(sequence))
    return node.call("concatenate", parts, axis=node.attrs.axis)


@converts("Optional", 15, type=kinds.restated(None))
def _optional(node: Node, element: Expr | None = None) -> Expr:
    return NOTHING if element is None else element


@converts("OptionalHasElement", 15)
def _optional_has_element(node: Node, optional: Expr | None = None) -> Expr:
    return Constant(np.array(optional is not None and optional is not NOTHING))


@converts("OptionalGetElement", 15)
def _optional_get_element(node: Node, optional: Expr) -> Expr:
    if optional is NOTHING:
        raise ProgramError("its input has no element")
    return optional
