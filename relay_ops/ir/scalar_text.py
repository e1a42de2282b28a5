"""Symbolic scalars as text, so that an attribute can hold them, and their rebuilding from other leaves."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

from relay_ops.dtypes import FLOATS
from relay_ops.ir import scalar
from relay_ops.ir.scalar import Scalar, Value

LEAVES = ("dim", "element")
_FUNCTIONS = {
    name: getattr(scalar, name)
    for name in (
        *("add", "subtract", "multiply", "divide", "floor_divide", "less", "less_equal", "equal", "select"),
        *("floor", "ceil", "round_half_even", "sqrt", "wrapped"),
    )
}


def rebuilt(op: str, dtype: str, operands: Sequence[Value]) -> Value:
    """The scalar that is not a leaf and has this `op` and `dtype`, made of other operands."""
    if op == "sum":
        return reduce(scalar.add, map(scalar.multiply, operands[1::2], operands[2::2]), operands[0])
    if op == "product":
        return scalar.product(operands)
    return scalar.cast(operands[0], dtype) if op == "cast" else _FUNCTIONS[op](*operands)


class Table:
    """Rows that JSON can hold: an op, a dtype and the numbers of earlier rows. A leaf names its source's place."""

    def __init__(self, values: Iterable[Value]) -> None:
        self.rows: list[list[Any]] = []
        self.sources: dict[str, dict[Any, int]] = {op: {} for op in LEAVES}
        self._numbers: dict[Any, int] = {}
        for value in scalar.post_order(values):
            if value.op in LEAVES:
                (source, index), places = value.operands, self.sources[value.op]
                operands = [places.setdefault(source, len(places)), index]
            else:
                operands = list(map(self.number, value.operands))
            self._numbers[value] = len(self.rows)
            self.rows.append([value.op, value.dtype, *operands])

    def number(self, value: Value) -> int:
        """The row of a value."""
        if isinstance(value, Scalar):
            return self._numbers[value]
        dtype = scalar.dtype_of(value)
        row = ("number", dtype, float(value).hex() if dtype in FLOATS else int(value))
        if row not in self._numbers:
            self._numbers[row] = len(self.rows)
            self.rows.append(list(row))
        return self._numbers[row]


def read_rows(rows: Iterable[Sequence[Any]], leaf: Callable[[str, int, int], Value]) -> list[Value]:
    """The value of each row of a `Table`. `leaf` takes a leaf's op, its source's place and its index."""
    values: list[Value] = []
    for op, dtype, *operands in rows:
        if op == "number":
            values.append(scalar.cast(float.fromhex(operands[0]) if dtype in FLOATS else operands[0], dtype))
        elif op in LEAVES:
            values.append(leaf(op, *operands))
        else:
            values.append(rebuilt(op, dtype, [values[number] for number in operands]))
    return values
