"""Checks that several type relations share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from relay_ops.graph.site import CallSite
from relay_ops.ir import scalar
from relay_ops.ir.expr import Expr, const
from relay_ops.ir.layout import Layout
from relay_ops.ir.operator import Attrs
from relay_ops.ir.types import FLOATS, INTEGERS

NUMBERS = (*FLOATS, *INTEGERS)


def checked_axis(call: CallSite, axis: int, rank: int, name: str = "axis") -> int:
    """An axis that may count from the end, as one that counts from the start."""
    if not -rank <= axis < rank:
        call.refuse(f"{name} is {axis}; for rank {rank} it must be from {-rank} to {rank - 1}")
    return axis % rank


def checked_layout(
    call: CallSite, canonical: str, *, whole: str, argument: str = "data", attribute: str = "layout"
) -> Layout:
    """The layout of an argument, which must be a rearrangement of `canonical` that splits none of `whole`."""
    name = call.attrs[attribute]
    try:
        layout = Layout.parse(name, canonical, whole=whole)
    except ValueError as reason:
        call.refuse(f"{attribute} {name!r} is not supported: {reason}")
    found = call.type(argument)
    if found.rank != len(layout.axes):
        call.refuse(f"{argument} is {found}, of rank {found.rank}; layout {name} needs rank {len(layout.axes)}")
    for axis, factor in layout.factors.items():
        dim = found.shape[layout.axes.index(axis)]
        message = "{} has {} elements on axis {}, but layout {} needs {}"
        call.require(scalar.equal(dim, factor), message, argument, dim, axis, name, factor)
    return layout


def follows_layout(canonical: str, *, whole: str, attribute: str = "layout") -> Callable[[Attrs, str], Attrs | None]:
    """The layout rule of an operator that works in every layout that `checked_layout` accepts."""

    def rule(attrs: Attrs, layout: str) -> Attrs | None:
        try:
            Layout.parse(layout, canonical, whole=whole)
        except ValueError:
            return None
        return Attrs({**attrs, attribute: layout})

    return rule


def as_expr(value: Any, dtype: str) -> Expr:
    """For builders: a Python value that stands beside a run-time one becomes a constant."""
    return value if isinstance(value, Expr) else const(value, dtype)
