"""What an expression evaluates to when a module is typed: a tensor, a closure, or a tuple of these."""

from __future__ import annotations

from collections import UserDict
from collections.abc import MutableMapping
from dataclasses import dataclass

from relay_ops.errors import ProgramError
from relay_ops.graph.nodes import Nested, Tensor, flatten
from relay_ops.ir import scalar
from relay_ops.ir.expr import Expr, Function, Var
from relay_ops.ir.scalar import Scalar, Value
from relay_ops.ir.types import Any, TensorType, TupleType, Type

Environment = MutableMapping[Expr, Nested]

# The result of a recursive call whose type is not yet found, and the value of all that depends on one.
PENDING: Nested = object()


@dataclass(frozen=True)
class Closure:
    function: Function
    environment: Environment
    name: str


class Captured(UserDict[Expr, Nested]):
    """What a closure may reuse of its environment: not a result that another branch may have skipped."""

    def __init__(self, environment: Environment, guard: Value) -> None:
        self.data, self._guards = environment, enclosing_guards(guard)  # type: ignore[assignment]

    def __contains__(self, expr: object) -> bool:
        if not isinstance(expr, Expr) or expr not in self.data:
            return False
        nodes = [item.node for item in flatten(self.data[expr]) if isinstance(item, Tensor) and item.node]
        return isinstance(expr, Var) or all(node.guard in self._guards for node in nodes)


def branch_guard(guard: Value, condition: Value, taken_when: bool) -> Value:
    """That of a branch of an `if`, which itself has `guard`."""
    return scalar.all_of(guard, condition if taken_when else scalar.negate(condition))


def enclosing_guards(guard: Value) -> set[Value]:
    """`guard` and those of the branches around its own, which all hold where it does."""
    guards = {True, guard}
    while isinstance(guard, Scalar) and guard.op == "select" and guard.operands[2] is False:
        guards.add(guard := guard.operands[0])
    return guards


def public_type(value: Nested) -> Type:
    """The type of an evaluated expression as users see it, with `Any` for each symbol."""
    if isinstance(value, tuple):
        return TupleType(map(public_type, value))
    if isinstance(value, Closure):
        raise ProgramError(f"{value.name} is used as a value; a function can only be called")
    return TensorType([dim if scalar.known(dim) else Any() for dim in value.type.shape], value.type.dtype)
