"""Checks that several type relations share."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from relay_ops.dtypes import FLOATS, INTEGERS
from relay_ops.graph.site import CallSite
from relay_ops.ir import scalar
from relay_ops.ir.expr import Expr, Tuple, TupleGetItem, TupleWrapper, const
from relay_ops.ir.layout import Layout
from relay_ops.ir.operator import Attrs
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import MAX_RANK, TensorType
from relay_ops.limits import MAX_TENSOR_BYTES

NUMBERS = (*FLOATS, *INTEGERS)


def checked_axis(call: CallSite, axis: int, rank: int, name: str = "axis") -> int:
    """An axis that may count from the end, as one that counts from the start."""
    if not -rank <= axis < rank:
        call.refuse(f"{name} is {axis}; for rank {rank} it must be from {-rank} to {rank - 1}")
    return axis % rank


def checked_axes(call: CallSite, axes: Iterable[int], rank: int, name: str = "axis") -> list[int]:
    found = [checked_axis(call, axis, rank, name) for axis in axes]
    if len(set(found)) < len(found):
        call.refuse(f"{name} is {list(axes)}; it must name no axis twice")
    return found


def integers_of(call: CallSite, name: str) -> list[Value]:
    """The argument of this name in a `dyn` operator, or else the attribute that stands for it in its static twin."""
    if name not in call._arguments:
        return list(call.attrs[name])
    call.type(name, rank=1)
    return list(call.value(name, dtypes=INTEGERS))


def require_sizes(call: CallSite, name: str, sizes: Sequence[Value], least: int = 0) -> None:
    """Refuse counts that are negative, or so large that arithmetic on them could overflow."""
    if len(sizes) > MAX_RANK:
        call.refuse(f"{name} has {len(sizes)} items; the limit is {MAX_RANK}")
    valid = scalar.all_of(*(scalar.all_of(size >= least, size <= MAX_TENSOR_BYTES) for size in sizes))
    call.require(valid, f"{name} is {{}}; each item must be from {least} to {MAX_TENSOR_BYTES}", tuple(sizes))


def require_one_element(call: CallSite, name: str) -> TensorType:
    found = call.type(name)
    if not all(scalar.same(dim, 1) for dim in found.shape):
        call.refuse(f"{name} is {found}; it must be a single value")
    return found


def broadcast_shape(call: CallSite, a: Sequence[Value], b: Sequence[Value]) -> list[Value]:
    shape = []
    for x, y in itertools.zip_longest(a[::-1], b[::-1], fillvalue=1):
        if scalar.same(x, y) or scalar.same(y, 1):
            shape.append(x)
            continue
        fits = scalar.any_of(scalar.equal(x, y), scalar.equal(x, 1), scalar.equal(y, 1))
        call.require(fits, "shapes {} and {} do not broadcast: {} meets {}", tuple(a), tuple(b), x, y)
        shape.append(_broadcast_dim(x, y))
    return shape[::-1]


def _broadcast_dim(x: Value, y: Value) -> Value:
    """One symbol for a pair in either order, and the same again when it meets either, as in residual sums."""
    for first, second in ((x, y), (y, x)):
        if scalar.known(is_one := scalar.equal(first, 1)):
            return second if is_one else first
    older, newer = sorted((x, y), key=lambda dim: dim.serial)
    if newer.op == "select" and any(older is part for part in newer.operands[1:]):
        condition, _, tested = newer.operands
        if condition is scalar.equal(tested, 1):
            return newer
    return scalar.select(scalar.equal(older, 1), newer, older)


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


def fields_of(call: CallSite, name: str, argument: Expr) -> Sequence[Expr]:
    """For expansions: each tensor of an argument that is a tuple."""
    count = len(call.field_types(name))
    return argument.fields if isinstance(argument, Tuple) else [TupleGetItem(argument, n) for n in range(count)]


def as_tuple(data: Sequence[Expr] | Expr) -> Expr:
    return data.astuple() if isinstance(data, TupleWrapper) else data if isinstance(data, Expr) else Tuple(data)


def as_list(value: Any) -> Any:
    """For builders: one integer stands for a list of it."""
    return [value] if isinstance(value, numbers.Integral) else value
