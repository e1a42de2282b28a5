"""Matrix products."""

from collections.abc import Sequence

from tvm import te

from relay_ops.topi.arithmetic import Expr, index
from relay_ops.topi.nn.contraction import factor, narrowed, sum_dtype, zero_at
from relay_ops.topi.tensor.elementwise import broadcast_indices


def matmul(
    a: te.Tensor,
    b: te.Tensor,
    *vectors: te.Tensor,
    shape: Sequence[Expr],
    transpose_a: bool,
    transpose_b: bool,
    out_dtype: str,
    zero_points: Sequence[Expr] = (0, 0),
) -> te.Tensor:
    """NumPy's `matmul` of `a` and `b` less their zero points: leading axes broadcast, and a vector loses its axis."""
    dtype, lengths = sum_dtype(out_dtype, a, b), list(map(index, shape))
    depth = a.shape[-2] if transpose_a and len(a.shape) > 1 else a.shape[-1]
    k = te.reduce_axis((index(0), index(depth)), name="k")

    def read(tensor: te.Tensor, batch: Sequence[Expr], matrix: Sequence[Expr]) -> Expr:
        if len(tensor.shape) == 1:
            return tensor(k)
        return tensor(*broadcast_indices(batch, tensor.shape[:-2], lengths[: len(batch)]), *matrix)

    def element(*indices: Expr) -> Expr:
        batch = list(indices)
        column = batch.pop() if len(b.shape) > 1 else index(0)
        row = batch.pop() if len(a.shape) > 1 else index(0)
        a_zero = zero_at(zero_points[0], (a, b, *vectors), k, depth)
        b_zero = zero_at(zero_points[1], (a, b, *vectors), column, lengths[-1] if len(b.shape) > 1 else 1)
        left = factor(read(a, batch, (k, row) if transpose_a else (row, k)), a_zero, dtype)
        right = factor(read(b, batch, (column, k) if transpose_b else (k, column)), b_zero, dtype)
        return te.sum(left * right, axis=[k])

    return narrowed(te.compute(lengths, element, name="matmul"), out_dtype)
