"""Operators that read a shape, or give the same elements another one."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relay_ops.dtypes import INTEGERS
from relay_ops.graph.nodes import RESHAPE, value_array
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.operator import Pattern, register, register_composite
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import MAX_RANK, TensorType
from relay_ops.operators.builders import as_list, call_of
from relay_ops.operators.common import broadcast_sources, checked_axis, only_value
from relay_ops.operators.twins import EMPTY, call_twin, integers_of, register_twin, takes


def _register(name: str, new_shape: Callable[[CallSite], Sequence[Value]], **record: Any) -> None:
    def relation(call: CallSite) -> TensorType:
        shape = tuple(new_shape(call))
        call.compute_with("data", shape=shape)
        return TensorType(shape, call.type("data").dtype)

    def values(call: CallSite) -> np.ndarray:
        return call.value("data").reshape(new_shape(call))

    record |= {"relation": relation, "value_rule": values}
    register(name, compute=RESHAPE, pattern=Pattern.INJECTIVE, support_level=3, **record)


def _completed(call: CallSite, asked: Sequence[Value], dims: Sequence[Value]) -> list[Value]:
    """`dims` with its -1, if it has one, replaced by whatever keeps the number of elements."""
    data = call.type("data")
    # A dim that is copied is never negative, and testing it would hide that it is still the same symbol.
    open_dims = [dim if scalar.known(dim) or dim not in data.shape else 0 for dim in dims]
    free = [scalar.equal(dim, -1) for dim in open_dims]
    valid = scalar.all_of(sum(scalar.cast(f, "int64") for f in free) <= 1, *(dim >= -1 for dim in open_dims))
    call.require(valid, "newshape is {}; it may hold one -1 and no other negative size", asked)
    fixed = [scalar.select(is_free, 1, dim) for is_free, dim in zip(free, dims, strict=True)]
    # Shared dims cancel first, so that an empty batch leaves the rest as it is.
    old, new = Counter(data.shape), Counter(fixed)
    inferred = scalar.floor_divide(scalar.product((old - new).elements()), scalar.product((new - old).elements()))
    total = scalar.product(data.shape)
    shape = [scalar.select(is_free, inferred, dim) for is_free, dim in zip(free, dims, strict=True)]
    no_overflow = scalar.product(scalar.cast(dim, "float64") for dim in fixed) < 2.0**62
    fits = scalar.all_of(no_overflow, scalar.equal(scalar.product(shape), total))
    call.require(fits, "data of shape {} cannot take newshape {}", data.shape, asked)
    return shape


def _static_shape(call: CallSite, direction: int = 1) -> list[Value]:
    """Relay's codes: 0 copies a dim, -1 infers one, -2 copies the rest, -3 merges two, -4 splits one."""
    asked, remaining = call.attrs.newshape, list(call.type("data").shape[::direction])
    codes, dims = list(asked[::direction]), []

    def take(count: int, items: list[Value]) -> list[Value]:
        if len(items) < count:
            call.refuse(f"newshape {list(asked)} refers to more dims than {call.type('data')} has")
        return [items.pop(0) for _ in range(count)]

    while codes:
        code = codes.pop(0)
        if code == 0 and not call.attrs.allowzero:
            dims += take(1, remaining)
        elif code == -2:
            dims += take(len(remaining), remaining)
        elif code == -3:
            dims.append(scalar.product(take(2, remaining)))
        elif code == -4:
            (whole,), (a, b) = take(1, remaining), take(2, codes)
            dims += [whole // b if a == -1 and b else a, whole // a if b == -1 and a else b]
        else:
            dims.append(code)
            del remaining[:1]
    return _completed(call, asked, dims[::direction])


def _dynamic_shape(call: CallSite) -> list[Value]:
    """Of Relay's codes, only 0, -1 and -3 give one dim each, and so leave the rank known."""
    asked, old, dims = integers_of(call, "newshape"), call.type("data").shape, []
    axis: Value = 0

    def old_dim(wanted: Value) -> Value:
        """0 past the last."""
        if scalar.known(wanted):
            return old[wanted] if wanted < len(old) else 0
        return sum(scalar.select(scalar.equal(wanted, number), dim, 0) for number, dim in enumerate(old))

    for code in asked:
        merges = call.attrs.merges and scalar.all_of(axis + 1 < len(old), _is_merge(code))
        copies = not call.attrs.allowzero and scalar.all_of(axis < len(old), scalar.equal(code, 0))
        # A 0 would copy a 0. The dim then stays the symbol that it was before a broadcast.
        dim = code if code in broadcast_sources(old_dim(axis)) else scalar.select(copies, old_dim(axis), code)
        dims.append(dim if merges is False else scalar.select(merges, old_dim(axis) * old_dim(axis + 1), dim))
        axis += scalar.select(merges, 2, 1)
    return _completed(call, asked, dims)


def _is_merge(code: Value) -> Value:
    """One that follows from dims alone is a size. Testing it would hide which symbol it is."""
    is_data = scalar.known(code) or any(part.op == "element" for part in scalar.post_order([code]))
    return is_data and scalar.equal(code, -3)


def _squeezed_shape(call: CallSite) -> list[Value]:
    data = call.type("data")
    if call.attrs.axis is None:
        if not scalar.known(*data.shape):
            call.refuse(f"data is {data}, so name the axes to squeeze")
        return [dim for dim in data.shape if dim != 1]
    axes = list(dict.fromkeys(_position(call, axis, data.rank) for axis in integers_of(call, "axis")))
    dropped = [scalar.any_of(*(scalar.equal(axis, number) for axis in axes)) for number in range(data.rank)]
    # The place that each axis takes in the result, if it stays.
    places = list(itertools.accumulate((scalar.select(drop, 0, 1) for drop in dropped), initial=0))
    call.require(scalar.equal(places[-1], data.rank - len(axes)), "the axes {} must differ", axes)
    shape: list[Value] = [1] * (data.rank - len(axes))
    for axis, (dim, drop) in enumerate(zip(data.shape, dropped, strict=True)):
        call.require(scalar.select(drop, scalar.equal(dim, 1), True), "axis {} has {} elements, not 1", axis, dim)
        # Of the axes that claim a place, the last is the one that stays.
        shape = [scalar.select(scalar.equal(places[axis], place), dim, old) for place, old in enumerate(shape)]
    return shape


def _position(call: CallSite, axis: Value, rank: int) -> Value:
    """As `checked_axis`, for an axis that may be known only at run time."""
    if scalar.known(axis):
        return checked_axis(call, axis, rank)
    valid = scalar.all_of(axis >= -rank, axis < rank)
    call.require(valid, "axis is {}; it must be from {} to {}", axis, -rank, rank - 1)
    return scalar.select(axis < 0, axis + rank, axis)


def _expanded_shape(call: CallSite) -> list[Value]:
    axis = only_value(call, "axis", INTEGERS) if takes(call, "axis") else call.attrs.axis
    shape, count = call.type("data").shape, call.attrs.num_newaxis
    axis = _position(call, axis, len(shape) + 1)
    call.require(0 <= count <= MAX_RANK, "num_newaxis is {}; it must be from 0 to {}", count, MAX_RANK)
    pairs = zip([*shape, *[1] * count], [*[1] * count, *shape], strict=True)
    return [
        scalar.select(place < axis, before, scalar.select(place < axis + count, 1, after))
        for place, (before, after) in enumerate(pairs)
    ]


def _shape_like(call: CallSite) -> list[Value]:
    old, like, attrs = call.type("data").shape, call.type("shape_like").shape, call.attrs
    start, stop, _ = slice(attrs.lhs_begin, attrs.lhs_end).indices(len(old))
    new = [*old[:start], *like[attrs.rhs_begin : attrs.rhs_end], *old[max(start, stop) :]]
    fits = scalar.equal(scalar.product(new), scalar.product(old))
    call.require(fits, "data of shape {} cannot take shape {}", old, new)
    return new


def _flattened_shape(call: CallSite) -> list[Value]:
    data = call.type("data")
    if not data.rank:
        call.refuse(f"data is {data}; it must have a batch axis")
    return [data.shape[0], scalar.product(data.shape[1:])]


_register(
    "reshape",
    lambda call: _dynamic_shape(call) if takes(call, "newshape") else _static_shape(call),
    attributes={"newshape": kinds.integers(), "allowzero": kinds.flag(False)},
)
_register(
    "contrib_reverse_reshape",
    lambda call: _static_shape(call, direction=-1),
    attributes={"newshape": kinds.integers(), "allowzero": kinds.flag(False)},
)
_register(
    "reshape_like",
    _shape_like,
    arguments=("data", "shape_like"),
    attributes={
        **dict.fromkeys(("lhs_begin", "rhs_begin"), kinds.integer(0)),
        **dict.fromkeys(("lhs_end", "rhs_end"), kinds.optional(kinds.integer)(None)),
    },
)
_register("nn.batch_flatten", _flattened_shape)
_register("squeeze", _squeezed_shape, attributes={"axis": kinds.optional(kinds.integers)(None)})
_register("expand_dims", _expanded_shape, attributes={"axis": kinds.integer(), "num_newaxis": kinds.integer(1)})
# Not in Relay. Without `merges` a -3 is refused, as other frameworks refuse it.
register_twin("reshape", ("data", "newshape"), newshape=EMPTY, merges=kinds.flag(True))
register_twin("squeeze", ("data", "axis"), axis=EMPTY)
register_twin("expand_dims", ("data", "axis"), axis=None)


def _shape_of_relation(call: CallSite) -> TensorType:
    data, dtype = call.type("data"), call.attrs.dtype
    call.compute_with(dims=data.shape, dtype=dtype)
    return TensorType((data.rank,), dtype)


register(
    "shape_of",
    attributes={"dtype": kinds.choice("int32", "int64")("int32")},
    relation=_shape_of_relation,
    compute="relay_ops.topi.tensor.transform:shape_of",
    value_rule=lambda call: value_array(call.type("data").shape),
    pattern=Pattern.OPAQUE,
)


def _size(call: CallSite, data: Expr) -> Expr:
    return Call("prod", [shape_of(data, "int64")]).astype(call.attrs.dtype)


register_composite("ndarray_size", attributes={"dtype": kinds.dtype("int32")}, expansion=_size)


def reshape(data: Expr, newshape: Sequence[int] | int | Expr, allowzero: bool = False) -> Call:
    """Give `data` another shape: a list, in which 0 copies a dim and -1 infers one, or an integer tensor."""
    return call_twin("reshape", [data], {"newshape": as_list(newshape), "allowzero": allowzero})


def reverse_reshape(data: Expr, newshape: Sequence[int] | int) -> Call:
    """As `reshape`, but the items of `newshape` are matched to the dims from the last one back."""
    return Call("contrib_reverse_reshape", [data], {"newshape": as_list(newshape)})


def reshape_like(
    data: Expr,
    shape_like: Expr,
    lhs_begin: int = 0,
    lhs_end: int | None = None,
    rhs_begin: int = 0,
    rhs_end: int | None = None,
) -> Call:
    """Replace the dims `lhs_begin:lhs_end` of `data` by the dims `rhs_begin:rhs_end` of `shape_like`."""
    return call_of("reshape_like", locals())


def batch_flatten(data: Expr) -> Call:
    """Merge every axis but the first."""
    return Call("nn.batch_flatten", [data])


def squeeze(data: Expr, axis: Sequence[int] | int | Expr | None = None) -> Call:
    """Drop the given axes of length 1, or all such axes."""
    return call_twin("squeeze", [data], {"axis": as_list(axis)})


def expand_dims(data: Expr, axis: int | Expr, num_newaxis: int = 1) -> Call:
    """Insert axes of length 1 at `axis`."""
    return call_twin("expand_dims", [data], {"axis": axis, "num_newaxis": num_newaxis})


def shape_of(data: Expr, dtype: str = "int32") -> Call:
    """The dims of `data`, as a tensor of rank 1."""
    return Call("shape_of", [data], {"dtype": dtype})


def dim_of(data: Expr, axis: int) -> Call:
    """The length of an axis that counts from the start, as an int64 vector of one element."""
    return Call("strided_slice", [shape_of(data, "int64")], {"begin": [axis], "end": [axis + 1]})


def ndarray_size(data: Expr, dtype: str = "int32") -> Call:
    """The number of elements, as a tensor of rank 0."""
    return Call("ndarray_size", [data], {"dtype": dtype})
