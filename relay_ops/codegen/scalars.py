"""Symbolic scalars as compiled code."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from functools import partial, reduce
from typing import Any

from tvm import tirx

from relay_ops.ir import scalar
from relay_ops.ir.scalar import Scalar, Value
from relay_ops.ir.scalar_text import LEAVES
from relay_ops.schedules.loops.builder import Builder
from relay_ops.topi.arithmetic import (
    Expr,
    clamp,
    constant,
    convert,
    equal,
    floor_divide_integers,
    index,
    is_float,
    rounded_product,
    wrapping,
)

_OPERATIONS: dict[str, Any] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": rounded_product,
    "divide": operator.truediv,
    "floor_divide": floor_divide_integers,
    "product": lambda *factors: reduce(operator.mul, factors),
    "sum": lambda first, *rest: sum(map(operator.mul, rest[::2], rest[1::2]), first),
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": equal,
    "select": tirx.Select,
    "floor": tirx.floor,
    "ceil": tirx.ceil,
    "sqrt": tirx.sqrt,
    "round_half_even": tirx.nearbyint,
}


class ScalarWriter:
    """Computes each scalar once, from those that are `given`."""

    def __init__(self, builder: Builder, given: Mapping[Scalar, Expr]) -> None:
        self.builder, self._values = builder, dict(given)

    def value(self, root: Value) -> Expr:
        if not isinstance(root, Scalar):
            # Normal forms may hold a coefficient past 64 bits, in a size that its own check then refuses.
            return constant(scalar.wrapped(root, 64) if isinstance(root, int) else root, scalar.dtype_of(root))
        pending = [] if root in self._values else [root]
        while pending:
            missing = [x for x in pending[-1].operands if isinstance(x, Scalar) and x not in self._values]
            if missing:
                pending += missing
            elif (node := pending.pop()) not in self._values:
                self._values[node] = self.builder.let(self._compute(node))
        return self._values[root]

    def _compute(self, node: Scalar) -> Expr:
        if node.op in LEAVES:
            return self._leaf(node)
        if node.op == "wrapped":
            return index(convert(self._modulo_64_bits(node.operands[0]), f"int{node.operands[1]}"))
        operands = [self.value(operand) for operand in node.operands]
        if node.op == "cast":
            return cast(operands[0], node.dtype)
        if node.op == "divide" and isinstance(operands[1], tirx.FloatImm):
            return tirx.Div(*operands)  # TIR's `/` refuses a constant zero.
        return _OPERATIONS[node.op](*operands)

    def _modulo_64_bits(self, value: Value) -> Expr:
        """LLVM takes the sums and products of sizes never to overflow. Those of data may."""
        if not isinstance(value, Scalar) or value.op not in ("sum", "product"):
            return self.value(value)
        plus, times = (partial(wrapping, operation) for operation in (operator.add, operator.mul))
        first, *rest = map(self._modulo_64_bits, value.operands)
        if value.op == "product":
            return reduce(times, rest, first)
        return reduce(plus, map(times, rest[::2], rest[1::2]), first)

    def _leaf(self, node: Scalar) -> Expr:
        """A dim or an element that is not given."""
        raise NotImplementedError


def cast(value: Expr, dtype: str) -> Expr:
    """As `scalar.cast`."""
    if dtype == "bool":
        return tirx.Not(equal(value, 0))
    if dtype == "int64" and is_float(value):
        wide = clamp(convert(value, "float64"), -scalar.INTEGER_LIMIT, scalar.INTEGER_LIMIT)
        return index(tirx.Select(tirx.isnan(wide), constant(0, "float64"), wide))
    return convert(value, dtype)
