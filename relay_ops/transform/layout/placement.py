"""Tensors that are held in another layout than the program's own, and the conversions between the two."""

from __future__ import annotations

import string
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from relay_ops.graph.nodes import Tensor
from relay_ops.graph.values import public_type
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Constant, Expr, Var
from relay_ops.ir.layout import Layout
from relay_ops.ir.operator import AxisMove
from relay_ops.ir.types import TensorType
from relay_ops.transform.flow import Flow
from relay_ops.transform.layout.arrays import rearranged


@dataclass(frozen=True)
class Placed:
    """`expr` holds a tensor of the program after `move`, or as it is. `names` has a letter for each of its axes."""

    expr: Expr
    move: AxisMove | None = None
    names: str = ""


def move_of(order: Sequence[int], split: int | None = None, factor: int = 1) -> AxisMove | None:
    """None stands for the move that changes nothing."""
    return None if split is None and list(order) == sorted(order) else AxisMove(tuple(order), split, factor)


def move_between(source: str, target: Layout) -> AxisMove | None:
    """From a layout with no split axis to one with at most one, which is its last."""
    split = next(iter(target.factors), None)
    order = [source.index(axis) for axis in target.axes if axis.isupper()]
    return move_of(order, source.index(split.upper()), target.factors[split]) if split else move_of(order)


def layout_after(names: str, move: AxisMove | None) -> str:
    if move is None:
        return names
    inner = "" if move.split is None else f"{move.factor}{names[move.split].lower()}"
    return "".join(names[axis] for axis in move.order) + inner


def without_axes(placed: Placed, expr: Expr, dropped: Collection[int]) -> Placed:
    """`expr` is `placed` less these axes of the program's, of which none is split."""
    assert placed.move
    kept = [axis for axis in range(len(placed.move.order)) if axis not in dropped]
    order = [kept.index(axis) for axis in placed.move.order if axis in kept]
    split = None if placed.move.split is None else kept.index(placed.move.split)
    names = "".join(placed.names[axis] for axis in kept) if placed.names else ""
    return Placed(expr, move_of(order, split, placed.move.factor), names)


class Placements:
    """Where each tensor of a flow is. Each conversion is made once, and only if something asks for it.

    With `named`, conversions are `layout_transform`s, as in Relay. Else they are transposes wherever they can be.
    """

    def __init__(self, flow: Flow, *, named: bool) -> None:
        self._flow, self._named = flow, named
        self._placed: dict[Expr, Placed] = {}
        self._converted: dict[tuple[Expr, AxisMove | None], Expr] = {}

    def __getitem__(self, old: Expr) -> Placed:
        return self._placed[old]

    def __setitem__(self, old: Expr, placed: Placed) -> None:
        self._placed[old] = placed
        self._typed(placed.expr, old, placed.move)

    def carry(self, param: Var, like: Placed) -> None:
        """Hold a parameter of a loop as `like` is held."""
        if like.move is None:
            self._placed[param] = Placed(param)
            return
        found = self._flow.type_of(param)
        tensor = Tensor(TensorType([found.shape[axis] for axis in like.move.order], found.dtype))
        moved = Var(param.name_hint, public_type(tensor))
        self._flow.declare(moved, tensor)
        self._placed[param] = Placed(moved, like.move, like.names)

    def fits(self, old: Expr, move: AxisMove | None) -> bool:
        """Whether the factor provably divides the axis that `move` splits."""
        return move is None or move.split is None or scalar.same(self._flow.shape(old)[move.split] % move.factor, 0)

    def arranged(self, old: Expr, move: AxisMove | None = None, names: str = "") -> Expr:
        """The value of `old` after `move`, which must fit it."""
        placed = self._placed[old]
        if placed.move == move:
            return placed.expr
        # A conversion of what a loop carries stays in the branch that asks for it, such as the one that ends the loop.
        if (old, move) not in self._converted or (isinstance(old, Var) and placed.move):
            names = names or placed.names or string.ascii_uppercase[: len(self._flow.shape(old))]
            converted = self.transformed(placed.expr, layout_after(names, placed.move), layout_after(names, move))
            self._converted[old, move] = self._typed(converted, old, move)
        return self._converted[old, move]

    def transformed(self, expr: Expr, source: str, target: str) -> Expr:
        if source == target:
            return expr
        if isinstance(expr, Constant) and (data := rearranged(expr.data, source, target)) is not None:
            return Constant(data)
        span = expr.span if isinstance(expr, Call) else None
        if self._named or not (source + target).isalpha():
            return Call("layout_transform", [expr], {"src_layout": source, "dst_layout": target}, span=span)
        return Call("transpose", [expr], {"axes": [source.index(axis) for axis in target]}, span=span)

    def _typed(self, expr: Expr, old: Expr, move: AxisMove | None) -> Expr:
        """Saves later passes from running the relation of `expr`."""
        if move is None:
            return self._flow.inherit(expr, old)
        tensor = self._flow.tensor(old)
        if move.split is None and not tensor.is_small and not isinstance(expr, Constant):
            shape = [tensor.type.shape[axis] for axis in move.order]
            self._flow.declare(expr, Tensor(TensorType(shape, tensor.type.dtype)))
        return expr
