"""Operators that find where values belong, or group them."""

import numbers

from relay_ops.dtypes import INTEGERS
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr, Tuple, TupleWrapper, const
from relay_ops.ir.operator import Pattern, register, register_composite
from relay_ops.ir.types import TensorType, dtype_name
from relay_ops.operators.builders import as_expr
from relay_ops.operators.common import NUMBERS, require_one_element, same_dims
from relay_ops.operators.tensor import elementwise as each
from relay_ops.operators.tensor.coordinates import positions
from relay_ops.operators.tensor.creation import zeros, zeros_like
from relay_ops.operators.tensor.gather import take
from relay_ops.operators.tensor.indexing import concatenate
from relay_ops.operators.tensor.lists import NONE, ONE, ZERO, chosen, count_of, entries, inverted
from relay_ops.operators.tensor.reduction import cumsum, reduce_max
from relay_ops.operators.tensor.reshape import dim_of, expand_dims, reshape, squeeze
from relay_ops.operators.tensor.scatter import scatter_elements, scatter_nd
from relay_ops.operators.tensor.slicing import slice_like
from relay_ops.operators.tensor.sort import argsort


def _require_countable(call: CallSite, length: scalar.Value, dtype: str) -> None:
    most = 2**31 - 1 if dtype == "int32" else scalar.MAX_DIM
    call.require(length <= most, "there are {} elements, too many to number in {}", length, dtype)


def _search_relation(call: CallSite) -> TensorType:
    sequences = call.type("sorted_sequence", dtypes=NUMBERS)
    if not sequences.rank:
        call.refuse(f"sorted_sequence is {sequences}; it must have a rank of at least 1")
    values = call.type("values", rank=sequences.rank if sequences.rank > 1 else None, dtypes=[sequences.dtype])
    message = "sorted_sequence has shape {} and values {}; they may differ only in the last dim"
    call.require(same_dims(sequences.shape[:-1], values.shape), message, sequences.shape, values.shape)
    _require_countable(call, sequences.shape[-1], call.attrs.dtype)
    return TensorType(values.shape, call.attrs.dtype)


def _unique(call: CallSite, data: Expr) -> Expr:
    """Equal elements are neighbours once sorted, and the first of each run of them is the earliest."""
    found = call.type("data", rank=1)
    _require_countable(call, found.shape[0], "int32")
    row, length = expand_dims(data, 0), dim_of(data, 0)
    order = argsort(row.astype("uint8") if found.dtype == "bool" else row, dtype="int64")
    values, at = take(data, order, 0), positions(row, 1, 2)
    is_start = each.logical_or(each.equal(at, ZERO), each.not_equal(values, take(values, at - ONE, 1, batch_dims=1)))
    starts = chosen(is_start)
    runs = take(cumsum(is_start.astype("int64"), 1) - ONE, inverted(order, length), 1, batch_dims=1)
    if not call.attrs.sorted:
        by_appearance = argsort(entries(order, starts, length, rank=2), dtype="int64")
        runs = take(inverted(by_appearance, length), runs, 1, batch_dims=1)
        starts = take(starts, by_appearance, 1, batch_dims=1)
    runs = squeeze(runs, 0)
    results = [
        squeeze(entries(values, starts, const(0, found.dtype), rank=2), 0),
        squeeze(entries(order, starts, length, rank=2), 0).astype("int32"),
        runs.astype("int32"),
        count_of(starts, "int32"),
    ]
    if call.attrs.return_counts:
        blank = zeros_like(runs).astype("int32")
        results.append(scatter_elements(blank, runs, blank + const(1), reduction="add"))
    return Tuple(results)


def _segment_sum(call: CallSite, data: Expr, segment_ids: Expr, num_segments: Expr) -> Expr:
    found, (count,) = call.type("data", dtypes=NUMBERS), call.type("segment_ids", rank=1, dtypes=INTEGERS).shape
    if not found.rank:
        call.refuse(f"data is {found}; it must have a rank of at least 1")
    call.require(count <= found.shape[0], "there are {} segment_ids, but only {} rows", count, found.shape[0])
    call.type("num_segments", dtypes=INTEGERS)
    require_one_element(call, "num_segments")
    dims = [reshape(num_segments, [1]).astype("int64"), *(dim_of(data, axis) for axis in range(1, found.rank))]
    rows = slice_like(data, segment_ids, [0])
    return scatter_nd(zeros(concatenate(dims, 0), found.dtype), expand_dims(segment_ids, 0), rows, "add")


def _invert_permutation(call: CallSite, data: Expr) -> Expr:
    dtype = call.type("data", rank=1, dtypes=INTEGERS).dtype
    return scatter_elements(zeros_like(data), data, positions(data, 0, 1).astype(dtype))


register(
    "searchsorted",
    arguments=("sorted_sequence", "values"),
    attributes={"right": False, "dtype": kinds.choice("int32", "int64")("int32")},
    relation=_search_relation,
    compute="relay_ops.topi.tensor.sort:searchsorted",
    template="searchsorted",
    pattern=Pattern.OPAQUE,
    support_level=6,
)
register_composite("unique", attributes={"sorted": True, "return_counts": False}, expansion=_unique, support_level=3)
register_composite(
    "segment_sum", arguments=("data", "segment_ids", "num_segments"), expansion=_segment_sum, support_level=3
)
register_composite("invert_permutation", expansion=_invert_permutation, support_level=3)


def searchsorted(sorted_sequence: Expr, values: Expr, right: bool = False, dtype: str = "int32") -> Call:
    """Where each value would go in its row of `sorted_sequence`, or in its only row: before its equals, or after."""
    return Call("searchsorted", [sorted_sequence, values], {"right": right, "dtype": dtype_name(dtype)})


def unique(data: Expr, is_sorted: bool = True, return_counts: bool = False) -> TupleWrapper:
    """A vector's distinct values, where each first occurs, which of them each element is, and their number.

    With `return_counts`, also how often each occurs. They are in ascending order, or else in that of the data. The
    vectors are as long as the data, so cut them at that number. No NaN equals another.
    """
    call = Call("unique", [data], {"sorted": is_sorted, "return_counts": return_counts})
    return TupleWrapper(call, 5 if return_counts else 4)


def segment_sum(data: Expr, segment_ids: Expr, num_segments: int | Expr | None = None) -> Call:
    """Row `n` is the sum of the rows whose id is `n`. By default there are just enough rows for the greatest id."""
    if num_segments is None or (isinstance(num_segments, numbers.Integral) and num_segments == 0):
        num_segments = reduce_max(concatenate([segment_ids.astype("int64"), expand_dims(NONE, 0)], 0)) + ONE
    return Call("segment_sum", [data, segment_ids, as_expr(num_segments, "int64")])


def invert_permutation(data: Expr) -> Call:
    """The vector whose element `data[n]` is `n`."""
    return Call("invert_permutation", [data])
