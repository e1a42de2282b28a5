"""The one rule for the dtype in which an operator is worked out, which is PyTorch's `opmath`.

Operands meet in their common dtype. If that is float16, every step is in float32, and only the result is rounded.
Python's numbers and sizes go straight to float32, as float16 may not hold them.
"""

import functools
from collections.abc import Callable

import numpy as np
import torch

from relay_ops.dtypes import DTYPES, HALVES
from relay_ops.frontend.common.node import Entry
from relay_ops.frontend.pytorch.node import Node, Operand, converts, dtype_of
from relay_ops.ir.expr import Expr


def common_dtype(node: Node) -> str:
    """That of the first two operands. It is not the result's in a comparison, or in an operator that is in place."""

    def stand_in(example: Operand) -> Operand:
        if isinstance(example, torch.Tensor):
            return torch.empty((0,) * min(example.ndim, 1), dtype=example.dtype)
        return np.zeros((), dtype_of(example)).item()

    return dtype_of(torch.empty(0, dtype=torch.result_type(*map(stand_in, node.examples[:2]))))


def widened(node: Node) -> Node:
    """The node, whose `dtype` is now the one to work in."""
    shaped = [item.dtype for item in node.examples if isinstance(item, torch.Tensor) and item.ndim]
    # An operator that is in place may have operands that are wider than its result.
    common = functools.reduce(torch.promote_types, shaped, getattr(torch, node.dtype))
    dtype = str(common.to_real()).removeprefix("torch.")
    return node.working_in(DTYPES[dtype].accumulator if dtype in HALVES else dtype)


def wide_sums(node: Node) -> dict[str, str]:
    """The attributes of a product that more steps follow. Its operands stay float16, as weights are large."""
    return {"out_dtype": "float32"} if node.dtype in HALVES else {}


def computes(*names: str) -> Callable[[Entry], Entry]:
    """`converts`, for an operator of several steps. Its converter never sees float16."""

    def enter(convert: Entry) -> Entry:
        @functools.wraps(convert)
        def convert_widened(node: Node, *args: Operand, **keywords: Operand) -> Operand:
            def wide(operand: Operand) -> Operand:
                is_half = isinstance(operand, Expr) and node.dtype_of(operand) in HALVES
                return node.tensor(operand, "float32") if is_half else operand

            return convert(widened(node), *map(wide, args), **{name: wide(item) for name, item in keywords.items()})

        converts(*names)(convert_widened)
        return convert

    return enter
