"""Writing lets and ifs as statements."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from relay_ops.errors import ProgramError
from relay_ops.ir import expr as ir
from relay_ops.ir.expr import Expr, If, Let, TupleWrapper, Var
from relay_ops.ir.types import Type


class ScopeError(ProgramError, RuntimeError):
    """Statements are out of order. Relay raises a `RuntimeError`."""


@dataclass
class _Block:
    lets: list[tuple[Var, Expr]] = field(default_factory=list)
    result: Expr | None = None
    # The condition and first branch of an `if` that awaits its `else`.
    open_if: tuple[Expr, Expr] | None = None

    def check_unfinished(self, statement: str) -> None:
        if self.result is not None or self.open_if:
            raise ScopeError(f"ScopeBuilder: {statement} comes after this scope's ret or if_scope")

    def expression(self) -> Expr:
        if self.result is None:
            raise ScopeError(f"ScopeBuilder: a scope lacks its {'else_scope' if self.open_if else 'ret'}")
        result = self.result
        for variable, value in reversed(self.lets):
            result = Let(variable, value, result)
        return result


class ScopeBuilder:
    """Builds nested lets and ifs from statements.

    >>> import relay_ops as relay
    >>> x, builder = relay.var("x", "float32"), relay.ScopeBuilder()
    >>> with builder.if_scope(x < relay.const(0.0)):
    ...     builder.ret(-x)
    >>> with builder.else_scope():
    ...     builder.ret(builder.let("square", x * x))
    >>> function = relay.Function([x], builder.get())
    """

    def __init__(self) -> None:
        self._blocks = [_Block()]

    def let(self, var: Var | str | Sequence[Any], value: Expr | TupleWrapper) -> Var:
        """Bind `value` to a variable, which may be given as a name, or as a name and a type."""
        variable = var if isinstance(var, Var) else ir.var(var) if isinstance(var, str) else ir.var(*var)
        self._blocks[-1].lets.append((variable, _whole(value)))
        return variable

    @contextlib.contextmanager
    def if_scope(self, cond: Expr) -> Iterator[None]:
        """The statements within are the branch where `cond` holds. An `else_scope` must follow."""
        self._blocks[-1].check_unfinished("if_scope")
        with self._nested() as branch:
            yield
        self._blocks[-1].open_if = cond, branch.expression()

    @contextlib.contextmanager
    def else_scope(self) -> Iterator[None]:
        """The statements within are the other branch. The `if` is then the result of the scope around it."""
        block = self._blocks[-1]
        if not block.open_if:
            raise ScopeError("ScopeBuilder: else_scope must follow an if_scope")
        with self._nested() as branch:
            yield
        block.result, block.open_if = If(*block.open_if, branch.expression()), None

    @contextlib.contextmanager
    def _nested(self) -> Iterator[_Block]:
        self._blocks.append(_Block())
        try:
            yield self._blocks[-1]
        finally:
            self._blocks.pop()

    def type_of(self, expr: Expr) -> Type | None:
        """Its type as far as it is known. None leaves a variable's type to inference."""
        return expr._type

    def ret(self, value: Expr | TupleWrapper) -> None:
        """Give the result of the current scope."""
        self._blocks[-1].check_unfinished("ret")
        self._blocks[-1].result = _whole(value)

    def get(self) -> Expr:
        """The whole expression."""
        if len(self._blocks) > 1:
            raise ScopeError("ScopeBuilder: get is called within a scope; call it after the last one")
        return self._blocks[0].expression()


def _whole(value: Expr | TupleWrapper) -> Expr:
    return value.astuple() if isinstance(value, TupleWrapper) else value
