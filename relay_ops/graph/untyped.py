"""Types for the parameters that a program leaves without one, such as a weight whose shape follows from `channels`.

The first call that reads such a parameter decides: an operator by its `argument_rule`, a function by its own parameter.
"""

from __future__ import annotations

from typing import cast

from relay_ops.errors import ProgramError
from relay_ops.graph.elaborate import Closure, Elaborator, Environment
from relay_ops.graph.nodes import Nested, Tensor, flatten
from relay_ops.ir.expr import Call, Expr, Function, Var, substitute
from relay_ops.ir.module import IRModule
from relay_ops.ir.operator import Operator
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import TensorType, Type


def with_inferred_inputs(module: IRModule) -> IRModule:
    """`module`, in which every parameter of `main` has a type."""
    main = module.functions.get("main")
    if main is None or all(param.type_annotation is not None for param in main.params):
        return module
    inferrer = _Inferrer(module)
    inputs = [inferrer.declare(param) for param in main.params]
    inferrer.call(Closure(main, {}, "@main"), inputs, True)
    for param in inferrer.untyped.values():
        raise ProgramError(_advice(param))
    typed: dict[Expr, Expr] = {
        param: Var(param.name_hint, inferrer.checked_type(value))
        for param, value in zip(main.params, inputs, strict=True)
        if param.type_annotation is None
    }
    return IRModule({**module.functions, "main": cast(Function, substitute(main, typed))}, module.defaults)


def _advice(param: Var) -> str:
    return f"input {param.name_hint!r} has no type; give relay.var a shape and a dtype"


class _Inferrer(Elaborator):
    """An untyped parameter is a tensor whose type is filled in when it is first read."""

    def __init__(self, module: IRModule) -> None:
        super().__init__(module, typing_only=True)
        self.untyped: dict[Tensor, Var] = {}

    def declare(self, param: Var, example: None = None) -> Nested:  # type: ignore[override]
        if param.type_annotation is not None:
            return super().declare(param)
        tensor = Tensor(TensorType(()), name=param.name_hint)
        self.untyped[tensor] = param
        return tensor

    def _is_untyped(self, value: Nested) -> bool:
        return isinstance(value, Tensor) and value in self.untyped

    def _fill_in(self, tensor: Tensor, found: TensorType) -> None:
        tensor.type = found
        del self.untyped[tensor]

    def _operator(self, call: Call, op: Operator, environment: Environment, guard: Value) -> Nested:
        arguments = {name: environment[arg] for name, arg in zip(op.arguments, call.args, strict=True)}
        missing = [name for name, value in arguments.items() if self._is_untyped(value)]
        if missing and op.argument_rule and missing[0] != op.arguments[0]:
            found = op.argument_rule(self._site(op.name, guard, arguments, call.attrs))
            for name in missing:
                if name in found and self._is_untyped(arguments[name]):
                    self._fill_in(arguments[name], found[name])
        for value in filter(self._is_untyped, flatten(tuple(arguments.values()))):
            raise ProgramError(f"{_advice(self.untyped[value])}, as this call of {op.name} does not imply one")
        return super()._operator(call, op, environment, guard)

    def _conform(self, value: Nested, declared: Type | None, what: str, guard: Value) -> None:
        if self._is_untyped(value) and isinstance(declared, TensorType):
            self._fill_in(value, super().declare(Var(value.name, declared)).type)
        super()._conform(value, declared, what, guard)
