"""Checks that several type relations share."""

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence

from relay_ops.dtypes import FLOATS, INTEGERS
from relay_ops.graph.site import CallSite
from relay_ops.ir import scalar
from relay_ops.ir.expr import Expr, Tuple, TupleGetItem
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


def only_value(call: CallSite, name: str, dtypes: Collection[str] | None = None) -> Value:
    """The element of an argument that must have just one."""
    require_one_element(call, name)
    return call.value(name, dtypes=dtypes).flat[0]


def same_dims(a: Iterable[Value], b: Iterable[Value]) -> Value:
    """The condition that two shapes of one rank are equal."""
    return scalar.all_of(*map(scalar.equal, a, b))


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
        is_one = scalar.equal(first, 1)
        if scalar.known(is_one):
            return second if is_one else first
    older, newer = sorted((x, y), key=lambda dim: dim.serial)
    return (
        newer
        if broadcast_sources(older) <= broadcast_sources(newer)
        else scalar.select(scalar.equal(older, 1), newer, older)
    )


def broadcast_sources(dim: Value) -> set[Value]:
    """The dims that were broadcast to make `dim`, which is 1 only if they all are, and 0 if any is."""
    found, seen, pending = set(), set(), [dim]
    while pending:
        if (each := pending.pop()) not in seen:
            seen.add(each)
            is_choice = not scalar.known(each) and each.op == "select"
            if is_choice and each.operands[0] is scalar.equal(each.operands[2], 1):
                pending += each.operands[1:]
            else:
                found.add(each)
    return found


def parsed_layout(call: CallSite, attribute: str, canonical: str, *, whole: str = "", default: str = "") -> Layout:
    """The layout in an attribute, which must be a rearrangement of `canonical` that splits none of `whole`."""
    name = call.attrs[attribute] or default
    try:
        return Layout.parse(name, canonical, whole=whole)
    except ValueError as reason:
        call.refuse(f"{attribute} {name!r} is not supported: {reason}")


def checked_layout(
    call: CallSite, canonical: str, *, whole: str, argument: str = "data", attribute: str = "layout"
) -> Layout:
    """The same, which must fit an argument."""
    layout = parsed_layout(call, attribute, canonical, whole=whole)
    name, found = call.attrs[attribute], call.type(argument)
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


def vectors_along_axis(*names: str) -> Callable[[CallSite], dict[str, TensorType]]:
    """The argument rule of an operator whose arguments `names` have an element for each index along `axis`."""

    def rule(call: CallSite) -> dict[str, TensorType]:
        data = call.type("data")
        return dict.fromkeys(
            names, TensorType([data.shape[checked_axis(call, call.attrs.axis, data.rank)]], data.dtype)
        )

    return rule


def fields_of(call: CallSite, name: str, argument: Expr) -> Sequence[Expr]:
    """For expansions: each tensor of an argument that is a tuple."""
    count = len(call.field_types(name))
    return argument.fields if isinstance(argument, Tuple) else [TupleGetItem(argument, n) for n in range(count)]
