"""What an operator requires of a tensor's elements, such as that each index lies on its axis, and how that is checked.

Elements that are known, or follow from dims, are checked as sizes are. For others a kernel finds the least and the
greatest, which the shape function then reads. Such a check belongs to its call, and lasts as long as that does.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from relay_ops.graph.nodes import Node, Tensor, known_values
from relay_ops.ir import operator, scalar
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import TensorType


@dataclass(frozen=True)
class Range:
    """From `low` to `high`, both included. `message` has a `{}` for the offending value and one for each end."""

    low: Value
    high: Value
    message: str


@dataclass(frozen=True)
class Requirement:
    """The elements of `tensor`, truncated if they are floats, lie in a range, or else `unless` holds.

    With an `axis`, 0 or -1, each of its first slices has a range. With `nonzero`, every number but 0 counts as 1.
    """

    tensor: Tensor
    ranges: Sequence[Range]
    axis: int | None = None
    nonzero: bool = False
    unless: Value = False

    def on_values(self) -> Iterator[tuple[Range, Value, Value]]:
        """The extremes of a constant, or each element of a small tensor, with the range that they must lie in."""
        data = self.tensor.data
        whole = self.tensor.values() if data is None else data != 0 if self.nonzero else data
        parts = [whole] if self.axis is None else np.moveaxis(whole, self.axis, 0)
        for allowed, part in zip(self.ranges, parts, strict=False):
            values = np.ravel(part)
            if data is not None and values.size:
                values = known_values(np.array([values.min(), values.max()]))
            for value in values:
                number = scalar.cast(scalar.cast(value, "bool") if self.nonzero else value, "int64")
                yield allowed, number, number

    def on_extremes(self, extremes: Tensor) -> Iterator[tuple[Range, Value, Value]]:
        return ((allowed, low, high) for allowed, (low, high) in zip(self.ranges, extremes.values(), strict=True))

    def extremes(self, computed: Callable[[TensorType, Node], Tensor], label: str, guard: Value) -> Tensor:
        """Adds the nodes that find them to a graph, through `computed`."""
        found, count = self.tensor.type, len(self.ranges)
        split = {None: 0, 0: 1, -1: found.rank - 1}[self.axis]
        shape = scalar.product(found.shape[:split]), scalar.product(found.shape[split:])
        view = Node(operator.get("reshape"), (self.tensor,), {"shape": shape}, label, guard)
        matrix = computed(TensorType(shape, found.dtype), view)
        parameters = {"count": count, "columns": self.axis == -1, "nonzero": self.nonzero}
        node = Node(operator.get("extremes"), (matrix,), parameters, label, guard)
        return computed(TensorType((count, 2), "int64"), node)

    @property
    def key(self) -> tuple:
        """Equal for those that read the same extremes."""
        return self.tensor, len(self.ranges), self.axis, self.nonzero


def is_settled(tensor: Tensor) -> bool:
    """Whether its elements are constants, or follow from dims."""
    if tensor.data is not None:
        return True
    return tensor.is_small and not any(value.op == "element" for value in scalar.post_order(tensor.values().flat))
