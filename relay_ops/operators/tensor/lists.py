"""For expansions: a list for each item of a batch, held in one tensor whose second axis is as long as any may be.

A list is chosen by the int64 numbers of its entries, where -1 stands for none. A length has shape [1].
"""

from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr, const
from relay_ops.operators.nn.padding import pad
from relay_ops.operators.tensor import elementwise as each
from relay_ops.operators.tensor.coordinates import positions
from relay_ops.operators.tensor.creation import broadcast_to_like, full
from relay_ops.operators.tensor.gather import take
from relay_ops.operators.tensor.indexing import concatenate
from relay_ops.operators.tensor.reduction import cumsum, reduce_sum
from relay_ops.operators.tensor.reshape import dim_of
from relay_ops.operators.tensor.slicing import strided_slice

ZERO, ONE, NONE = (const(value, "int64") for value in (0, 1, -1))


def inverted(numbers: Expr, length: Expr) -> Expr:
    """For each of `length` entries, where it is in `numbers`."""
    # Every -1 goes to one spare place at the start.
    blank = full(NONE, concatenate([dim_of(numbers, 0), length + ONE], 0), "int64")
    places = broadcast_to_like(positions(numbers, 1, 2), numbers)
    placed = Call("scatter_elements", [blank, numbers + ONE, places], {"axis": 1, "index_mode": "clip"})
    return strided_slice(placed, [1], [scalar.MAX_DIM], axes=[1])


def chosen(holds: Expr, length: Expr | None = None) -> Expr:
    """The entries that hold, in order: the first `length` of them, and by default there is room for all."""
    length = dim_of(holds, 1) if length is None else length
    places = cumsum(holds.astype("int64"), 1, exclusive=True)
    return inverted(each.where(each.logical_and(holds, places < length), places, NONE), length)


def count_of(numbers: Expr, dtype: str, *, keepdims: bool = False) -> Expr:
    return reduce_sum((numbers >= ZERO).astype(dtype), 1, keepdims=keepdims)


def entries(data: Expr, numbers: Expr, filler: Expr, *, rank: int = 3) -> Expr:
    """Those with these numbers, and the single value `filler` for none. `rank` is the data's."""
    widths = [(int(axis == 1), 0) for axis in range(rank)]
    return take(pad(data, widths, filler), numbers + ONE, 1, batch_dims=1)
