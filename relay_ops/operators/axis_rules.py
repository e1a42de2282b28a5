"""Axis rules: how the attributes of an operator that names axes by number follow a change of layout."""

from collections.abc import Callable

from relay_ops.ir.operator import Attrs, AxisMove

AxisRule = Callable[[Attrs, AxisMove], Attrs | None]


def renumbers(name: str, *, may_split: bool = False) -> AxisRule:
    """For an attribute that holds an axis, or a list of them.

    With `may_split` the operator, such as a concatenation, works as well on the outer part of a split axis.
    """

    def rule(attrs: Attrs, move: AxisMove) -> Attrs | None:
        given = attrs[name]
        axes = given if isinstance(given, tuple) else (given,)
        if given is None or (not may_split and any(map(move.splits, axes))):
            return None
        moved = tuple(map(move.position, axes))
        return Attrs({**attrs, name: moved if isinstance(given, tuple) else moved[0]})

    return rule


def reorders(name: str, *, neutral: object) -> AxisRule:
    """For an attribute with an item for each axis. The item `neutral` leaves an axis as it is."""

    def rule(attrs: Attrs, move: AxisMove) -> Attrs | None:
        items = attrs[name]
        if len(items) != len(move.order) or (move.split is not None and items[move.split] != neutral):
            return None
        moved = tuple(items[axis] for axis in move.order)
        return Attrs({**attrs, name: moved if move.split is None else (*moved, neutral)})

    return rule
