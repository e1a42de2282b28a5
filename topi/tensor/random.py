"""Random bits."""

from collections.abc import Sequence

from tvm import te

from relay_ops.topi.arithmetic import Expr, index


def bits(key: te.Tensor, *, shape: Sequence[Expr]) -> te.Tensor:
    """Elements come four at a time, which TE cannot state. `schedules/loops/items.py` is the definition."""
    return te.placeholder(list(map(index, shape)), "uint64", name="bits")
