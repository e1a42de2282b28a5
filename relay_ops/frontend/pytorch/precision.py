"""The one rule for the dtype in which an operator is worked out, which is PyTorch's `opmath`.

Operands meet in their common dtype. If that is float16, every step is in float32, and only the result is rounded.
Python's numbers and sizes go straight to float32, as float16 may not hold them.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from relay_ops.frontend.pytorch.node import Node, converts, dtype_of
from relay_ops.ir.expr import Expr

Converter = Callable[..., Any]


def common_dtype(node: Node) -> str:
    """That of the first two operands. It is not the result's in a comparison, or in an operator that is in place."""
    first, second = (
        np.zeros((), dtype_of(item)).item()
        if not isinstance(item, torch.Tensor)
        else torch.empty((0,) * min(item.ndim, 1), dtype=item.dtype)
        for item in node.examples[:2]
    )
    return dtype_of(torch.empty(0, dtype=torch.result_type(first, second)))


def widened(node: Node) -> Node:
    """The node, whose `dtype` is now the one to work in."""
    shaped = [item.dtype for item in node.examples if isinstance(item, torch.Tensor) and item.ndim]
    # An operator that is in place may have operands that are wider than its result.
    common = functools.reduce(torch.promote_types, shaped, getattr(torch, node.dtype))
    dtype = str(common).removeprefix("torch.")
    return dataclasses.replace(node, working_dtype="float32" if dtype == "float16" else dtype)


def wide_sums(node: Node) -> dict[str, str]:
    """The attributes of a product that more steps follow. Its operands stay float16, as weights are large."""
    return {"out_dtype": "float32"} if node.dtype == "float16" else {}


def computes(*names: str) -> Callable[[Converter], Any]:
    """`converts`, for an operator of several steps. Its converter never sees float16."""

    def enter(convert: Converter) -> Converter:
        @functools.wraps(convert)
        def convert_widened(node: Node, *args: Any, **keywords: Any) -> Any:
            def wide(operand: Any) -> Any:
                is_half = isinstance(operand, Expr) and node.type_of(operand).dtype == "float16"
                return node.tensor(operand, "float32") if is_half else operand

            return convert(widened(node), *map(wide, args), **{name: wide(item) for name, item in keywords.items()})

        converts(*names)(convert_widened)
        return convert

    return enter
