"""A complex tensor, which exists only during an import: the module has real tensors alone."""

from dataclasses import dataclass
from typing import Any

import torch

from relay_ops.frontend.common.node import Node
from relay_ops.ir.expr import Expr, Tuple, const


@dataclass(frozen=True)
class Complex:
    """Two real tensors of one type. `pairs` is both along a last axis, if they were taken from such a tensor."""

    real: Expr
    imag: Expr
    pairs: Expr | None = None

    @classmethod
    def unpacked(cls, node: Node, pairs: Expr) -> "Complex":
        real, imag = (node.call("take", pairs, const(part, "int64"), axis=-1, mode="clip") for part in (0, 1))
        return cls(real, imag, pairs)

    def packed(self, node: Node) -> Expr:
        if self.pairs is not None:
            return self.pairs
        return node.call("stack", Tuple([self.real, self.imag]), axis=node.rank(self.real))


def is_complex(example: Any) -> bool:
    """Whether a traced tensor or a number is."""
    return isinstance(example, complex) or (isinstance(example, torch.Tensor) and example.is_complex())
