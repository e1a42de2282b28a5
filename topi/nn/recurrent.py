"""Recurrent layers."""

from collections.abc import Sequence
from typing import Any

from tvm import te

from relay_ops.topi.arithmetic import Expr, index


def recurrence(*inputs: te.Tensor, shape: Sequence[Expr], **options: Any) -> te.Tensor:
    """Each step depends on the one before it, which TE cannot state. `schedules/loops/recurrent.py` defines it."""
    return te.placeholder(list(map(index, shape)), "float32", name="states")
