"""Relay's classes for walking and rebuilding an expression, with a method for each kind of node."""

from __future__ import annotations

import contextvars
import sys
import threading
from collections.abc import Callable
from concurrent import futures
from typing import Any

from relay_ops.errors import ProgramError
from relay_ops.ir.expr import (
    Call,
    Constant,
    Expr,
    Function,
    GlobalVar,
    If,
    Let,
    Tuple,
    TupleGetItem,
    TupleWrapper,
    Var,
    rebuilt,
)
from relay_ops.ir.operator import Operator

_METHODS: dict[type, str] = {
    Call: "visit_call",
    Constant: "visit_constant",
    Function: "visit_function",
    GlobalVar: "visit_global_var",
    If: "visit_if",
    Let: "visit_let",
    Operator: "visit_op",
    Tuple: "visit_tuple",
    TupleGetItem: "visit_tuple_getitem",
    Var: "visit_var",
}
_LEVELS_BETWEEN_LOOKS = 8  # at the depth of the stack


class ExprFunctor:
    """Calls `visit_call`, `visit_var`, `visit_constant`, `visit_function`, `visit_global_var`, `visit_if`, `visit_let`,
    `visit_op`, `visit_tuple` or `visit_tuple_getitem` by the kind of a node. A subclass defines those that it meets.

    A graph may be of any depth: when Python's stack is half full, the walk goes on in a new thread.
    """

    _depth = 0

    def __init__(self) -> None:
        self.memo_map: dict[Any, Any] = {}

    def visit(self, expr: Any) -> Any:
        """What the method for its kind makes of `expr`. That is called once for a node, and kept in `memo_map`."""
        expr = expr.astuple() if isinstance(expr, TupleWrapper) else expr
        name = next((_METHODS[kind] for kind in type(expr).__mro__ if kind in _METHODS), None)
        if name is None:
            raise ProgramError(f'a visitor takes an expression, such as module["main"], not a {type(expr).__name__}')
        if not hasattr(self, "memo_map"):
            raise ProgramError(f"{type(self).__name__}.__init__ must call super().__init__()")
        if expr not in self.memo_map:
            method = getattr(self, name, None)
            if method is None:
                raise NotImplementedError(f"{type(self).__name__} has no method {name}")
            self._depth += 1
            try:
                is_deep = self._depth % _LEVELS_BETWEEN_LOOKS == 0 and _is_stack_half_full()
                self.memo_map[expr] = _on_new_stack(method, expr) if is_deep else method(expr)
            finally:
                self._depth -= 1
        return self.memo_map[expr]

    def visit_type(self, typ: Any) -> Any:
        """Types are left as they are."""
        return typ


def _is_stack_half_full() -> bool:
    try:
        sys._getframe(min(sys.getrecursionlimit(), 2000) // 2)
    except ValueError:
        return False
    return True


def _on_new_stack(method: Callable[[Any], Any], expr: Expr) -> Any:
    """A user's methods recurse through `visit`, and raising Python's limit could overflow the machine's stack."""
    outcome: futures.Future[Any] = futures.Future()

    def run() -> None:
        try:
            outcome.set_result(method(expr))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return outcome.result()


class ExprVisitor(ExprFunctor):
    """Visits each node once. Override the method for a kind of node, and call the inherited one to go on below it."""

    def _visit_children(self, expr: Any) -> None:
        """Visits its parts in order."""
        for child in expr.children if isinstance(expr, Expr) else ():
            self.visit(child)

    visit_var = visit_global_var = visit_constant = visit_op = _visit_children
    visit_tuple = visit_tuple_getitem = visit_if = visit_function = _visit_children

    def visit_call(self, call: Call) -> None:
        """Visits what is called, and then the arguments."""
        for part in (call.op, *call.args):
            self.visit(part)

    def visit_let(self, let: Let) -> None:
        """Visits the variable, the value and the body."""
        for part in (let.var, let.value, let.body):
            self.visit(part)


class ExprMutator(ExprFunctor):
    """Rebuilds an expression from what the methods return. A node with nothing new below it stays the same node."""

    def _rebuild(self, expr: Any) -> Any:
        """The node, of what becomes of its parts."""
        return rebuilt(expr, [self.visit(child) for child in expr.children]) if isinstance(expr, Expr) else expr

    visit_var = visit_global_var = visit_constant = visit_op = _rebuild
    visit_tuple = visit_tuple_getitem = visit_if = visit_function = _rebuild

    def visit_call(self, call: Call) -> Expr:
        """The call, of what becomes of its operator and arguments."""
        op, *args = [self.visit(part) for part in (call.op, *call.args)]
        if op is not call.op:
            return Call(op, args, call.attrs, span=call.span)
        return rebuilt(call, args if isinstance(op, Operator) else [op, *args])

    def visit_let(self, let: Let) -> Expr:
        """The let, of what becomes of its variable, value and body."""
        variable, value, body = [self.visit(part) for part in (let.var, let.value, let.body)]
        return rebuilt(let, [value, variable, body])
