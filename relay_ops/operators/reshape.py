"""Operators that read a shape, or give the same elements another one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relay_ops.graph.nodes import RESHAPE, value_array
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.operator import Pattern, register
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import INTEGERS, MAX_RANK, TensorType
from relay_ops.operators.common import checked_axis


def _register(name: str, new_shape: Callable[[CallSite], Sequence[Value]], **record: Any) -> None:
    def relation(call: CallSite) -> TensorType:
        shape = tuple(new_shape(call))
        call.compute_with("data", shape=shape)
        return TensorType(shape, call.type("data").dtype)

    def values(call: CallSite) -> np.ndarray:
        return call.value("data").reshape(new_shape(call))

    register(
        name,
        relation=relation,
        compute=RESHAPE,
        value_rule=values,
        pattern=Pattern.INJECTIVE,
        support_level=3,
        **record,
    )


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


def _static_shape(call: CallSite) -> list[Value]:
    """Relay's codes: 0 copies a dim, -1 infers one, -2 copies the rest, -3 merges two, -4 splits one."""
    asked, remaining = call.attrs.newshape, list(call.type("data").shape)
    codes, dims = list(asked), []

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
    return _completed(call, asked, dims)


def _dynamic_shape(call: CallSite) -> list[Value]:
    call.type("newshape", rank=1)
    asked, old = list(call.value("newshape", dtypes=INTEGERS)), call.type("data").shape
    dims = [
        scalar.select(scalar.equal(dim, 0), old[axis], dim) if axis < len(old) and not call.attrs.allowzero else dim
        for axis, dim in enumerate(asked)
    ]
    return _completed(call, asked, dims)


def _squeezed_shape(call: CallSite) -> list[Value]:
    data = call.type("data")
    if call.attrs.axis is None:
        if not scalar.known(*data.shape):
            call.refuse(f"data is {data}, so name the axes to squeeze")
        return [dim for dim in data.shape if dim != 1]
    axes = {checked_axis(call, axis, data.rank) for axis in call.attrs.axis}
    for axis in sorted(axes):
        call.require(scalar.equal(data.shape[axis], 1), "axis {} has {} elements, not 1", axis, data.shape[axis])
    return [dim for axis, dim in enumerate(data.shape) if axis not in axes]


def _expanded_shape(call: CallSite) -> list[Value]:
    shape, count = call.type("data").shape, call.attrs.num_newaxis
    axis = checked_axis(call, call.attrs.axis, len(shape) + 1)
    call.require(0 <= count <= MAX_RANK, "num_newaxis is {}; it must be from 0 to {}", count, MAX_RANK)
    return [*shape[:axis], *[1] * count, *shape[axis:]]


_register("reshape", _static_shape, attributes={"newshape": kinds.integers(), "allowzero": kinds.flag(False)})
_register(
    "dyn.reshape",
    _dynamic_shape,
    arguments=("data", "newshape"),
    attributes={"newshape": kinds.empty(()), "allowzero": kinds.flag(False)},
)
_register("squeeze", _squeezed_shape, attributes={"axis": kinds.optional(kinds.integers)(None)})
_register("expand_dims", _expanded_shape, attributes={"axis": kinds.integer(), "num_newaxis": kinds.integer(1)})


def _shape_of_relation(call: CallSite) -> TensorType:
    data, dtype = call.type("data"), call.attrs.dtype
    call.compute_with(dims=data.shape, dtype=dtype)
    return TensorType((data.rank,), dtype)


register(
    "shape_of",
    attributes={"dtype": kinds.choice("int32", "int64")("int32")},
    relation=_shape_of_relation,
    compute="topi.transform:shape_of",
    value_rule=lambda call: value_array(call.type("data").shape),
    pattern=Pattern.OPAQUE,
)


def reshape(data: Expr, newshape: Any, allowzero: bool = False) -> Call:
    """Give `data` another shape: a list, in which 0 copies a dim and -1 infers one, or an integer tensor."""
    if isinstance(newshape, Expr):
        return Call("dyn.reshape", [data, newshape], {"allowzero": allowzero})
    newshape = [newshape] if isinstance(newshape, int) else newshape
    return Call("reshape", [data], {"newshape": newshape, "allowzero": allowzero})


def squeeze(data: Expr, axis: Sequence[int] | int | None = None) -> Call:
    """Drop the given axes of length 1, or all such axes."""
    return Call("squeeze", [data], {"axis": [axis] if isinstance(axis, int) else axis})


def expand_dims(data: Expr, axis: int, num_newaxis: int = 1) -> Call:
    """Insert axes of length 1 at `axis`."""
    return Call("expand_dims", [data], {"axis": axis, "num_newaxis": num_newaxis})


def shape_of(data: Expr, dtype: str = "int32") -> Call:
    """The dims of `data`, as a tensor of rank 1."""
    return Call("shape_of", [data], {"dtype": dtype})
