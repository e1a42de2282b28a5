"""Operators that are stated through the coordinates of elements."""

from collections.abc import Sequence
from functools import partial, reduce

from relay_ops.dtypes import INTEGERS
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr, Tuple, TupleWrapper, const
from relay_ops.ir.operator import register_composite
from relay_ops.operators.builders import as_expr, as_tuple
from relay_ops.operators.common import checked_axes, fields_of, require_one_element, require_sizes
from relay_ops.operators.control.ensure import ensure_range
from relay_ops.operators.tensor import elementwise as each
from relay_ops.operators.tensor.creation import arange, broadcast_to, broadcast_to_like, zeros
from relay_ops.operators.tensor.gather import take
from relay_ops.operators.tensor.indexing import concatenate, stack
from relay_ops.operators.tensor.reduction import cumsum, prod, reduce_sum
from relay_ops.operators.tensor.reshape import dim_of, expand_dims, ndarray_size, reshape, shape_of
from relay_ops.operators.tensor.slicing import strided_slice
from relay_ops.operators.twins import integers_of

_register = partial(register_composite, support_level=3)
_ONE = const(1, "int64")
# For indices that are known to lie on their axes.
_UNCHECKED = {"index_mode": "clip"}


def _along(vector: Expr, axis: int, rank: int) -> Expr:
    return expand_dims(expand_dims(vector, 1, rank - 1 - axis), 0, axis)


def positions(data: Expr, axis: int, rank: int) -> Expr:
    """Each element's coordinate on `axis`, in a tensor that broadcasts with the data."""
    return _along(arange(dim_of(data, axis), dtype="int64"), axis, rank)


def _adv_index(call: CallSite, inputs: Expr) -> Expr:
    types = call.field_types("inputs")
    if not types or not 1 <= len(types) - 1 <= types[0].rank or any(t.dtype not in INTEGERS for t in types[1:]):
        call.refuse(f"inputs is {types}; it must be the data, and then integers for at least its first axis")
    data, *given = fields_of(call, "inputs", inputs)
    indices = []
    for axis, item in enumerate(given):
        length = dim_of(data, axis)
        indices.append(ensure_range(item, -length, length - _ONE, f"an index on axis {axis}").astype("int64"))
    whole = reduce(each.add, indices)
    return Call("gather_nd", [data, stack([broadcast_to_like(item, whole) for item in indices], 0)], _UNCHECKED)


def _meshgrid(call: CallSite, data: Expr) -> Expr:
    types = call.field_types("data")
    if not types or any(found.rank > 1 for found in types):
        call.refuse(f"data is {types}; it must be one or more vectors or single values")
    fields = fields_of(call, "data", data)
    vectors = [item if found.rank else expand_dims(item, 0) for item, found in zip(fields, types, strict=True)]
    axes = list(range(len(vectors)))
    if call.attrs.indexing == "xy":
        axes[:2] = axes[1::-1]
    shape = concatenate([shape_of(vectors[axis], "int64") for axis in axes], 0)
    return Tuple(broadcast_to(_along(item, axis, len(axes)), shape) for item, axis in zip(vectors, axes, strict=True))


def _trilu(call: CallSite, data: Expr, k: Expr) -> Expr:
    found = call.type("data")
    if found.rank < 2:
        call.refuse(f"data is {found}; it must have a rank of at least 2")
    require_one_element(call, "k")
    call.type("k", dtypes=INTEGERS)
    diagonal = positions(data, found.rank - 1, found.rank) - positions(data, found.rank - 2, found.rank)
    kept = (each.greater_equal if call.attrs.upper else each.less_equal)(diagonal, reshape(k, []).astype("int64"))
    return each.where(kept, data, const(0, found.dtype))


def _reverse_sequence(call: CallSite, data: Expr, seq_lengths: Expr) -> Expr:
    found, (count,) = call.type("data"), call.type("seq_lengths", rank=1, dtypes=INTEGERS).shape
    axes = [call.attrs.seq_axis, call.attrs.batch_axis]
    axis, batch = checked_axes(call, axes, found.rank, "[seq_axis, batch_axis]")
    message = "seq_lengths has {} elements, but the batch has {}"
    call.require(scalar.equal(count, found.shape[batch]), message, count, found.shape[batch])
    if call.attrs.strict:
        seq_lengths = ensure_range(seq_lengths, 0, dim_of(data, axis), "a sequence's length")
    lengths = _along(each.minimum(seq_lengths.astype("int64"), dim_of(data, axis)), batch, found.rank)
    at = positions(data, axis, found.rank)
    sources = broadcast_to_like(each.where(each.less(at, lengths), lengths - _ONE - at, at), data)
    return Call("gather", [data, sources], {"axis": axis, **_UNCHECKED})


def _argwhere(call: CallSite, condition: Expr) -> Expr:
    found = call.type("condition")
    if not found.rank:
        call.refuse(f"condition is {found}; it must have a rank of at least 1")
    size = reshape(ndarray_size(condition, "int64"), [1])
    holds = reshape(condition.astype("bool"), size, allowzero=True)
    ones = holds.astype("int64")
    # The elements that do not hold all go to one spare place at the end.
    places = each.where(holds, cumsum(ones, 0, exclusive=True), size)
    packed = Call("scatter_elements", [zeros(size + _ONE, "int64"), places, arange(size, dtype="int64")], _UNCHECKED)
    flat = strided_slice(packed, [0], reduce_sum(ones, keepdims=True))
    lengths = [each.maximum(dim_of(condition, axis), _ONE) for axis in range(found.rank)]
    return stack(_coordinates(flat, lengths), 1).astype("int32")


def _coordinates(flat: Expr, lengths: Sequence[Expr]) -> list[Expr]:
    """On each axis of these lengths, where the elements with these numbers lie."""
    found: list[Expr] = []
    for length in reversed(lengths):
        found.append(each.mod(flat, length))
        flat = flat / length
    return found[::-1]


def _unravel_index(call: CallSite, indices: Expr, shape: Expr) -> Expr:
    dtype, lengths = call.type("indices", dtypes=INTEGERS).dtype, integers_of(call, "shape")
    require_sizes(call, "shape", lengths, least=1)
    size = scalar.product(scalar.cast(length, "float64") for length in lengths)
    call.require(
        scalar.all_of(bool(lengths), size < 2.0**62), "shape is {}; it must be a tensor's, of rank 1 or more", lengths
    )
    wide = shape.astype("int64")
    flat = ensure_range(indices, 0, prod(wide) - _ONE, "an index").astype("int64")
    return stack(_coordinates(flat, [take(wide, const(axis)) for axis in range(len(lengths))]), 0).astype(dtype)


_register("adv_index", arguments=("inputs",), expansion=_adv_index)
_register("meshgrid", attributes={"indexing": kinds.choice("ij", "xy")("ij")}, expansion=_meshgrid)
_register("trilu", arguments=("data", "k"), attributes={"upper": kinds.flag(True)}, expansion=_trilu)
_register(
    "reverse_sequence",
    arguments=("data", "seq_lengths"),
    # Not in Relay, which clamps a length that is out of range: `strict` refuses it, as ONNX does.
    attributes={"seq_axis": kinds.integer(1), "batch_axis": kinds.integer(0), "strict": kinds.flag(False)},
    expansion=_reverse_sequence,
)
_register("unravel_index", arguments=("indices", "shape"), expansion=_unravel_index)
_register("argwhere", arguments=("condition",), expansion=_argwhere)


def adv_index(inputs: Sequence[Expr] | Expr) -> Call:
    """`inputs[0][inputs[1], inputs[2], ...]`, as NumPy indexes by arrays. Indices are read as by `gather`."""
    return Call("adv_index", [as_tuple(inputs)])


def meshgrid(data: Sequence[Expr], indexing: str = "ij") -> TupleWrapper:
    """Each vector, repeated along the axes of the others. With `xy`, the first two axes change places."""
    return TupleWrapper(Call("meshgrid", [as_tuple(data)], {"indexing": indexing}), len(data))


def trilu(data: Expr, k: int | Expr, upper: bool = True) -> Call:
    """Each matrix of the last two axes, with zeros below, or else above, its diagonal number `k`."""
    return Call("trilu", [data, as_expr(k, "int32")], {"upper": upper})


def reverse_sequence(data: Expr, seq_lengths: Expr, seq_axis: int = 1, batch_axis: int = 0) -> Call:
    """Reverse the first `seq_lengths[n]` elements along `seq_axis`, or all, for each `n` of `batch_axis`."""
    return Call("reverse_sequence", [data, seq_lengths], {"seq_axis": seq_axis, "batch_axis": batch_axis})


def argwhere(condition: Expr) -> Call:
    """The int32 coordinates of each element that is not zero, one element a row."""
    return Call("argwhere", [condition])


def unravel_index(indices: Expr, shape: Expr) -> Call:
    """The coordinates in `shape` of elements that are given by number, one axis a row. One out of range is refused."""
    return Call("unravel_index", [indices, shape])
