"""Operators that read where a tensor of indices says."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from relay_ops.dtypes import INTEGERS
from relay_ops.graph.cut import Cut
from relay_ops.graph.nodes import value_array
from relay_ops.graph.requirements import Range
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.operator import Pattern, register
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import MAX_RANK, TensorType
from relay_ops.operators.common import checked_axis, same_dims
from relay_ops.operators.window_rules import Changes

# An index outside its axis is refused. `signed` ones may count from the end, and `fast` ones may not be negative.
CHECKED_MODES = ("signed", "fast")
# Not in Relay. With `clip`, an index may count from the end, and is not checked.
INDEX_MODE = {"index_mode": kinds.choice(*CHECKED_MODES, "clip")("signed")}


def _register(name: str, **record: Any) -> None:
    compute = f"relay_ops.topi.tensor.gather:{name}"
    register(name, arguments=("data", "indices"), compute=compute, pattern=Pattern.INJECTIVE, support_level=3, **record)


def _require_indices(
    call: CallSite, mode: str, lengths: Mapping[int, Value], result: Sequence[Value], *, stacked: bool = False
) -> None:
    """The indices name places on the axes of `lengths`: if `stacked`, each slice of their first axis on its own."""
    if mode in CHECKED_MODES:
        message = "an index is {{}}; on axis {} it must be from {{}} to {{}}"
        ranges = [Range(-n if mode == "signed" else 0, n - 1, message.format(axis)) for axis, n in lengths.items()]
        call.require_within("indices", ranges, axis=0 if stacked else None)
        return
    for axis, length in lengths.items():
        nothing_wanted = (scalar.equal(dim, 0) for dim in result)
        message = "the data is empty on axis {}, so there is nothing to take"
        call.require(scalar.any_of(length >= 1, *nothing_wanted), message, axis)


def _require_same_batch(call: CallSite, data: Sequence[Value], indices: Sequence[Value]) -> None:
    count = call.attrs.batch_dims
    if count > min(len(data), len(indices)):
        call.refuse(f"batch_dims is {count}, which is more axes than the data and the indices share")
    same = same_dims(data[:count], indices[:count])
    call.require(same, "the batch of the data is {}, but that of the indices is {}", data[:count], indices[:count])


def _take_relation(call: CallSite) -> TensorType:
    data, indices, attrs = call.type("data"), call.type("indices", dtypes=INTEGERS), call.attrs
    old = (scalar.product(data.shape),) if attrs.axis is None else data.shape
    axis = checked_axis(call, attrs.axis or 0, len(old))
    if attrs.batch_dims > axis:
        call.refuse(f"batch_dims is {attrs.batch_dims}; it must be at most the axis, {axis}")
    _require_same_batch(call, old, indices.shape)
    shape = [*old[:axis], *indices.shape[attrs.batch_dims :], *old[axis + 1 :]]
    _require_indices(call, attrs.mode, {axis: old[axis]}, shape)
    given = None if attrs.axis is None else axis
    call.compute_with("data", "indices", axis=given, batch_dims=attrs.batch_dims, mode=attrs.mode)
    return TensorType(shape, data.dtype)


def _take_window_rule(cut: Cut) -> Changes:
    """The axis that is picked from is given whole, as a table is."""
    axis, batch_dims, (data, indices) = cut.parameters["axis"], cut.parameters["batch_dims"], cut.inputs
    if cut.axis < batch_dims:
        cut.follow(1, cut.axis)
    if cut.axis < (axis or 0):
        cut.follow(0, cut.axis)
    elif (picked := cut.axis - (axis or 0) + batch_dims) < indices.rank:
        cut.follow(1, picked)
    else:
        cut.follow(0, cut.axis - cut.result.rank + data.rank)
    return {}


def _take_values(call: CallSite) -> np.ndarray | None:
    data, indices, axis = call.value("data"), call.value("indices"), call.attrs.axis
    if not scalar.known(*indices.flat) or not data.size or call.attrs.batch_dims:
        return None
    length = data.size if axis is None else data.shape[axis]
    picks = [max(0, min(pick, length - 1)) if call.attrs.mode == "clip" else pick % length for pick in indices.flat]
    return np.asarray(np.take(data, np.array(picks, np.int64).reshape(indices.shape), axis), dtype=object)


_register(
    "take",
    attributes={
        "batch_dims": kinds.or_float_zero(kinds.integer_in(0, MAX_RANK))(0),
        "axis": kinds.optional(kinds.integer)(None),
        # Relay has no `signed`, and leaves `fast` unchecked.
        "mode": kinds.choice("clip", "wrap", *CHECKED_MODES)("clip"),
    },
    relation=_take_relation,
    window_rule=_take_window_rule,
    value_rule=_take_values,
)


def indexed_axis(call: CallSite) -> int:
    """The axis of `gather` or `scatter_elements`, whose indices have the data's rank and fit its other axes."""
    data = call.type("data")
    indices = call.type("indices", rank=data.rank, dtypes=INTEGERS)
    axis = checked_axis(call, call.attrs.axis, data.rank)
    fits = (a <= b for other, (a, b) in enumerate(zip(indices.shape, data.shape, strict=True)) if other != axis)
    message = "indices of shape {} reach outside data of shape {}, on an axis other than {}"
    call.require(scalar.all_of(*fits), message, indices.shape, data.shape, axis)
    _require_indices(call, call.attrs.index_mode, {axis: data.shape[axis]}, indices.shape)
    return axis


def _gather_relation(call: CallSite) -> TensorType:
    call.compute_with("data", "indices", axis=indexed_axis(call))
    return TensorType(call.type("indices").shape, call.type("data").dtype)


def _gather_window_rule(cut: Cut) -> Changes:
    if cut.axis != cut.parameters["axis"]:
        if not scalar.same(*(given.shape[cut.axis] for given in cut.inputs)):
            return None
        cut.follow(0, cut.axis)
    cut.follow(1, cut.axis)
    return {}


def _gather_values(call: CallSite) -> np.ndarray | None:
    data, indices, axis = call.value("data"), call.value("indices"), call.attrs.axis
    if not scalar.known(*indices.flat) or not data.size or data.ndim > 1:
        return None
    length = data.shape[axis]
    return value_array(data[max(-length, min(pick, length - 1))] for pick in indices)


_register(
    "gather",
    attributes={"axis": kinds.integer(), **INDEX_MODE},
    relation=_gather_relation,
    value_rule=_gather_values,
    window_rule=_gather_window_rule,
)


def indexed_shape(call: CallSite, batch_dims: int = 0) -> list[Value]:
    """The shape of what the indices of `gather_nd` or `scatter_nd` pick. Their first axis runs over the data's axes."""
    data, indices = call.type("data"), call.type("indices", dtypes=INTEGERS)
    if not indices.rank or not scalar.known(indices.shape[0]) or batch_dims + indices.shape[0] > data.rank:
        call.refuse(f"indices is {indices}; its first dim must be fixed, and at most {data.rank - batch_dims}")
    shape = [*indices.shape[1:], *data.shape[batch_dims + indices.shape[0] :]]
    lengths = {axis: data.shape[axis] for axis in range(batch_dims, batch_dims + indices.shape[0])}
    _require_indices(call, call.attrs.index_mode, lengths, shape, stacked=True)
    return shape


def _gather_nd_relation(call: CallSite) -> TensorType:
    data, indices, attrs = call.type("data"), call.type("indices"), call.attrs
    _require_same_batch(call, data.shape, indices.shape[1:])
    shape = indexed_shape(call, attrs.batch_dims)
    if attrs.index_rank not in (None, indices.shape[0]):
        call.refuse(f"index_rank is {attrs.index_rank}, but indices is {indices}")
    call.compute_with("data", "indices", batch_dims=attrs.batch_dims)
    return TensorType(shape, data.dtype)


_register(
    "gather_nd",
    attributes={
        "batch_dims": kinds.integer_in(0, MAX_RANK)(0),
        "index_rank": kinds.optional(kinds.integer)(None),
        **INDEX_MODE,
    },
    relation=_gather_nd_relation,
)


def take(data: Expr, indices: Expr, axis: int | None = None, batch_dims: int = 0, mode: str = "clip") -> Call:
    """Pick `indices` along `axis`, or from the flattened data.

    By `mode`, one out of range is clipped (`clip`), wrapped (`wrap`) or refused (`fast`). `signed` refuses it too, but
    lets a negative one count from the end.
    """
    return Call("take", [data, indices], {"axis": axis, "batch_dims": batch_dims, "mode": mode})


def gather(data: Expr, axis: int, indices: Expr) -> Call:
    """As `numpy.take_along_axis`. A negative index counts from the end, and one out of range is refused."""
    return Call("gather", [data, indices], {"axis": axis})


def gather_nd(data: Expr, indices: Expr, batch_dims: int = 0, index_rank: int | None = None) -> Call:
    """`data[indices[0], indices[1], ...]`, after `batch_dims` axes that both share. Indices are read as by `gather`."""
    return Call("gather_nd", [data, indices], {"batch_dims": batch_dims, "index_rank": index_rank})
