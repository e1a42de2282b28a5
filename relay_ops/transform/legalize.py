"""Relay's passes that restate single calls through other operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from relay_ops.dtypes import FLOATS
from relay_ops.errors import ProgramError
from relay_ops.ir import operator
from relay_ops.ir.expr import Call, Constant, Expr, Function, TupleWrapper, post_order, rebuilt
from relay_ops.ir.module import IRModule
from relay_ops.ir.operator import Operator
from relay_ops.transform.context import PassContext
from relay_ops.transform.flow import like, name_of
from relay_ops.transform.infer_type import EachFunctionPass, typed

_LEGALIZE = "FTVMLegalize"


class _EachCallPass(EachFunctionPass):
    def _restated(self, call: Call, args: list[Expr]) -> Expr | None:
        """What replaces a typed call of an operator, whose arguments have become `args`."""
        raise NotImplementedError

    def _run(self, module: IRModule) -> IRModule:
        return super()._run(typed(module))

    def _transform(self, function: Function, module: IRModule) -> Expr:
        new: dict[Expr, Expr] = {}
        for expr in post_order(function):
            children = [new[child] for child in expr.children]
            is_typed_call = isinstance(expr, Call) and name_of(expr) and expr._type is not None
            found = self._restated(expr, children) if is_typed_call else None  # type: ignore[arg-type]
            new[expr] = rebuilt(expr, children) if found is None else found
        return new[function]


class CanonicalizeOps(_EachCallPass):
    """Replace `nn.bias_add` by `expand_dims` and `add`."""

    _opt_level = 3

    def _restated(self, call: Call, args: list[Expr]) -> Expr | None:
        if name_of(call) != "nn.bias_add":
            return None
        data, bias = args
        later_axes = -(call.attrs.axis + 1) % call.checked_type.rank
        return like(
            call, "add", data, like(call, "expand_dims", bias, axis=1, num_newaxis=later_axes) if later_axes else bias
        )


class DivToMul(_EachCallPass):
    """Replace a division of floats by a constant with a product, where the reciprocal is finite. It may round apart."""

    def _restated(self, call: Call, args: list[Expr]) -> Expr | None:
        if name_of(call) != "divide" or not isinstance(args[1], Constant) or call.checked_type.dtype not in FLOATS:
            return None
        with np.errstate(all="ignore"):
            reciprocal = 1 / args[1].data
        return like(call, "multiply", args[0], Constant(reciprocal)) if np.isfinite(reciprocal).all() else None


class Legalize(_EachCallPass):
    """Replace calls by what the functions of `relay.op.register_legalize` make of them, or those under another key."""

    _opt_level = 1

    def __init__(self, legalize_map_attr_name: str = _LEGALIZE) -> None:
        self._key = legalize_map_attr_name

    def _restated(self, call: Call, args: list[Expr]) -> Expr | None:
        assert isinstance(call.op, Operator)
        if (legalize := call.op.get_attr(self._key)) is None:
            return None
        result = legalize(call.attrs, args, [expr.checked_type for expr in (*call.args, call)])
        result = result.astuple() if isinstance(result, TupleWrapper) else result
        if not isinstance(result, Expr | None):
            raise ProgramError(f"{self._key} of {call.op.name} returned {result!r}; return an expression or None")
        return result


def register_legalize(op_name: str, legal_op: Callable[..., Any] | None = None, level: int = 10) -> Any:
    """Have `Legalize`, and every compile, replace calls of an operator. With no `legal_op`, it is a decorator.

    `legal_op` takes the attributes, the arguments, and their types followed by the result's. It returns an expression,
    or None to keep the call.
    """
    return operator.register_op_attr(op_name, _LEGALIZE, legal_op, level)


def legalized(module: IRModule) -> IRModule:
    """As a compile begins. No built-in operator needs it, so most modules are returned unread."""
    if not operator.is_noted(_LEGALIZE) or not PassContext.current().enables(Legalize().info):
        return module
    calls = (expr for expr in post_order(*module.functions.values()) if isinstance(expr, Call))
    is_needed = any(isinstance(call.op, Operator) and call.op.has_attr(_LEGALIZE) for call in calls)
    return Legalize()(module) if is_needed else module
