"""Comparing the dims on both sides of a reshape."""

from collections.abc import Sequence

from relay_ops.ir import scalar
from relay_ops.ir.scalar import Scalar, Value
from relay_ops.ir.scalar_text import LEAVES, rebuilt


class PlainDims:
    """Gives a dim on the assumption that no computed entry of a reshape's `newshape` is one of its codes, 0 and -1.

    Such an entry counts only where it proves to be made of the data's own dims, so this fails only for empty data.
    """

    def __init__(self) -> None:
        self._plain: dict[Scalar, Value] = {}
        # The scalars that depend on a tensor's elements, which may well be codes.
        self._read: set[Scalar] = set()

    def same(self, a: Sequence[Value], b: Sequence[Value]) -> bool:
        return len(a) == len(b) and all(map(scalar.same, map(self, a), map(self, b)))

    def __call__(self, dim: Value) -> Value:
        pending = [dim]
        while pending:
            value = pending[-1]
            if not isinstance(value, Scalar) or value in self._plain:
                pending.pop()
            elif value.op in LEAVES:
                self._plain[value] = value
                self._read.update([value] if value.op == "element" else [])
            elif missing := [x for x in value.operands if isinstance(x, Scalar) and x not in self._plain]:
                pending += missing
            elif any(isinstance(x, Scalar) and x in self._read for x in value.operands):
                self._plain[value] = value
                self._read.add(value)
            else:
                operands = [self._plain[x] if isinstance(x, Scalar) else x for x in value.operands]
                self._plain[value] = operands[2] if _tests_for_code(value) else rebuilt(value.op, value.dtype, operands)
        return self._plain[dim] if isinstance(dim, Scalar) else dim


def _tests_for_code(value: Scalar) -> bool:
    if value.op != "select" or value.operands[0].op != "equal":
        return False
    tested, code = value.operands[0].operands
    return tested is value.operands[2] and scalar.known(code) and code in (0, -1)


def exact_quotient(a: Value, b: Value) -> Value:
    """None unless `b` provably divides `a`."""
    quotient = scalar.floor_divide(a, b)
    return quotient if scalar.same(scalar.multiply(quotient, b), a) else None
