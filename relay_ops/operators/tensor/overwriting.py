"""Operators that give their data with a regular part of it replaced."""

from collections.abc import Sequence

from relay_ops.dtypes import FLOATS
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr, const
from relay_ops.ir.operator import register_composite
from relay_ops.operators.builders import as_expr, as_list
from relay_ops.operators.common import NUMBERS, same_dims
from relay_ops.operators.tensor import elementwise as each
from relay_ops.operators.tensor.coordinates import positions
from relay_ops.operators.tensor.creation import arange, broadcast_to_like
from relay_ops.operators.tensor.gather import take
from relay_ops.operators.tensor.indexing import concatenate
from relay_ops.operators.tensor.reshape import dim_of, expand_dims, ndarray_size, reshape, reshape_like, shape_of
from relay_ops.operators.tensor.slicing import strided_slice

_ALIGNMENT = kinds.choice("RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT")
_DIAGONAL = kinds.integer_in(-scalar.MAX_DIM, scalar.MAX_DIM)


def _flat(data: Expr) -> Expr:
    return reshape(data, reshape(ndarray_size(data, "int64"), [1]), allowzero=True)


def _strided_set(call: CallSite, data: Expr, v: Expr, begin: Expr, end: Expr, strides: Expr) -> Expr:
    call.type("v", dtypes=[call.type("data").dtype])
    numbered = reshape_like(arange(ndarray_size(data, "int64"), dtype="int64"), data)
    places = strided_slice(numbered, begin, end, strides)
    arguments = [_flat(data), _flat(places), _flat(broadcast_to_like(v, places))]
    return reshape_like(Call("scatter_elements", arguments, {"index_mode": "clip"}), data)


def _sequence_mask(call: CallSite, data: Expr, valid_length: Expr) -> Expr:
    found, lengths = call.type("data", dtypes=NUMBERS), call.type("valid_length", rank=1, dtypes=NUMBERS)
    axis, value = call.attrs.axis, call.attrs.mask_value
    if found.rank < 2:
        call.refuse(f"data is {found}; it must have a rank of at least 2")
    if not kinds.fits(value, found.dtype):
        call.refuse(f"mask_value is {value}, which {found.dtype} cannot hold")
    count, batch = lengths.shape[0], found.shape[1 - axis]
    call.require(scalar.equal(count, batch), "valid_length has {} elements, but the batch has {}", count, batch)
    wide = "float64" if lengths.dtype in FLOATS else "int64"
    limits = expand_dims(valid_length.astype(wide), 1, found.rank - 2 + axis)
    kept = each.less(positions(data, axis, found.rank).astype(wide), limits)
    return each.where(kept, data, const(value, found.dtype))


def _check_diagonals(call: CallSite) -> None:
    data, low, high = call.type("data"), call.attrs.k1, call.attrs.k2
    if data.rank < 2:
        call.refuse(f"data is {data}; it must have a rank of at least 2")
    *batch, rows, columns = data.shape
    message = "k runs from {} to {}; it must rise, and lie between {} and {}"
    call.require(scalar.all_of(low <= high, -rows < low, high < columns), message, low, high, -rows, columns)
    longest = scalar.minimum(rows + min(high, 0), columns - max(low, 0))
    wanted = (*batch, *([high - low + 1] if high > low else []), longest)
    given = call.type("diagonal", rank=len(wanted), dtypes=[data.dtype]).shape
    call.require(same_dims(given, wanted), "diagonal has shape {}; it must have {}", given, wanted)


def _matrix_set_diag(call: CallSite, data: Expr, diagonal: Expr) -> Expr:
    _check_diagonals(call)
    attrs, rank = call.attrs, call.type("data").rank
    zero, low, high = (const(number, "int64") for number in (0, attrs.k1, attrs.k2))
    rows, columns = dim_of(data, rank - 2), dim_of(data, rank - 1)
    longest = dim_of(diagonal, call.type("diagonal").rank - 1)
    row, column = expand_dims(arange(rows, dtype="int64"), 1), arange(columns, dtype="int64")
    number = column - row
    spare = longest - each.minimum(rows + each.minimum(number, zero), columns - each.maximum(number, zero))
    above, below = (spare if right else zero for right in (attrs.super_diag_right_align, attrs.sub_diag_right_align))
    place = (high - number) * longest + each.minimum(row, column) + each.where(each.less(number, zero), below, above)
    batch = strided_slice(shape_of(data, "int64"), [0], [rank - 2])
    joined = reshape(diagonal, concatenate([batch, longest * const(attrs.k2 - attrs.k1 + 1, "int64")], 0), True)
    in_band = each.logical_and(each.less_equal(low, number), each.less_equal(number, high))
    return each.where(in_band, take(joined, place, axis=-1), data)


register_composite(
    "strided_set", arguments=("data", "v", "begin", "end", "strides"), expansion=_strided_set, support_level=4
)
register_composite(
    "sequence_mask",
    arguments=("data", "valid_length"),
    attributes={"mask_value": kinds.real(0.0), "axis": kinds.integer_in(0, 1)(0)},
    expansion=_sequence_mask,
)
register_composite(
    "matrix_set_diag",
    arguments=("data", "diagonal"),
    attributes={"k1": _DIAGONAL(0), "k2": _DIAGONAL(0), "super_diag_right_align": True, "sub_diag_right_align": False},
    expansion=_matrix_set_diag,
)

Bounds = Sequence[int] | Expr


def strided_set(data: Expr, v: Expr, begin: Bounds, end: Bounds, strides: Bounds | None = None) -> Call:
    """A copy of `data`, with `v` broadcast into the part that `strided_slice` would give."""
    bounds = begin, end, [1] if strides is None else strides
    return Call("strided_set", [data, v, *(as_expr(bound, "int64") for bound in bounds)])


def sequence_mask(data: Expr, valid_length: Expr, mask_value: float = 0, axis: int = 0) -> Call:
    """Put `mask_value` past each sequence's length. Sequences run along `axis`, 0 or 1, and the other is the batch."""
    return Call("sequence_mask", [data, valid_length], {"mask_value": mask_value, "axis": axis})


def matrix_set_diag(data: Expr, diagonal: Expr, k: int | Sequence[int] = 0, align: str = "RIGHT_LEFT") -> Call:
    """Replace diagonal `k` of each matrix, or those from `k[0]` to `k[1]`, which `diagonal` lists from the highest.

    `align` says at which end of its row a shorter diagonal lies: first for those above the main one, then below.
    """
    band = kinds.checked("matrix_set_diag", "k", kinds.list_of(kinds.integer, 1, 2), as_list(k))
    above, below = kinds.checked("matrix_set_diag", "align", _ALIGNMENT, align).split("_")
    attrs = {"super_diag_right_align": above == "RIGHT", "sub_diag_right_align": below == "RIGHT"}
    return Call("matrix_set_diag", [data, diagonal], {"k1": band[0], "k2": band[-1], **attrs})
