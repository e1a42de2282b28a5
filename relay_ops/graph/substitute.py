"""The numbers that symbolic scalars come to, once their leaves are known."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from relay_ops.ir import scalar
from relay_ops.ir.scalar import Scalar, Value
from relay_ops.ir.scalar_text import LEAVES, rebuilt

_TYPICAL_DIM, _TYPICAL_ELEMENT = 256, 2


def numbers_of(roots: Iterable[Value], leaf: Callable[[Scalar], Value]) -> dict[Scalar, Value]:
    """Of every scalar that `roots` need. `leaf` gives those of dims and elements."""
    values: dict[Scalar, Value] = {}
    for node in scalar.post_order(roots):
        if node.op in LEAVES:
            values[node] = scalar.cast(leaf(node), node.dtype)
        else:
            values[node] = rebuilt(node.op, node.dtype, [values.get(operand, operand) for operand in node.operands])
    return values


def typical_numbers(values: Sequence[Value], dim: int = _TYPICAL_DIM) -> list[Value]:
    """At a likely size, for choices that change only speed."""
    numbers = numbers_of(values, lambda leaf: dim if leaf.op == "dim" else _TYPICAL_ELEMENT)
    return [numbers[value] if isinstance(value, Scalar) else value for value in values]


def substituted(values: Sequence[Value], leaves: Mapping[Scalar, Value]) -> list[Value]:
    """With some leaves replaced by other values."""
    new = dict(leaves)
    for node in scalar.post_order(values):
        if any(isinstance(operand, Scalar) and operand in new for operand in node.operands):
            new[node] = rebuilt(node.op, node.dtype, [new.get(operand, operand) for operand in node.operands])
    return [new.get(value, value) for value in values]
