"""`create_executor`, which evaluates expressions. Every kind compiles them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from relay_ops.errors import BuildError, ProgramError
from relay_ops.executors import devices
from relay_ops.executors.compiled import Built, bound
from relay_ops.executors.devices import Device
from relay_ops.executors.nd import ADT, NDArray, numbers
from relay_ops.executors.target import Target, resolved
from relay_ops.ir.expr import Constant, Expr, Function, GlobalVar, Tuple, Var, const, post_order, substitute
from relay_ops.ir.module import IRModule
from relay_ops.runtime.runner import Runner

_KINDS = ("debug", "graph", "vm", "aot")


def call(model: Runner, tensors: Sequence[Any], device: Device, container: Callable[..., Any] = ADT) -> Any:
    """The model's result, as Relay's values."""

    def wrapped(result: Any) -> Any:
        return container(map(wrapped, result)) if isinstance(result, tuple) else NDArray(result, device)

    return wrapped(model(*[item._array if isinstance(item, NDArray) else item for item in tensors]))


def with_main(module: IRModule, function: Function) -> IRModule:
    """`module` with `function` as its `main`. The one that it had is kept for those that call it."""
    if "main" in module and module["main"] is function:
        return module
    functions = dict(module.functions)
    old = [e for e in post_order(function, *functions.values()) if isinstance(e, GlobalVar) and e.name_hint == "main"]
    if not old or "main" not in functions:
        return IRModule({**functions, "main": function})
    name = f"main_{'_' * max(map(len, functions))}"
    functions[name], functions["main"] = functions["main"], function
    renamed: dict[Expr, Expr] = dict.fromkeys(old, GlobalVar(name))
    return IRModule({key: substitute(value, renamed) for key, value in functions.items()})


class Executor:
    """Evaluates expressions that may call the functions of `mod`."""

    def __init__(self, kind: str, mod: IRModule, weights: Mapping[str, str], device: Device, target: Target) -> None:
        self.mod, self.device, self.target = mod, device, target
        self._weights, self._is_graph = weights, kind in ("graph", "aot")

    def evaluate(self, expr: Expr | None = None, binds: Mapping[Var, Any] | None = None) -> Any:
        """A Python function for a function, by default `main`; else the value. `binds` gives free variables."""
        if expr is None or isinstance(expr, GlobalVar):
            expr = self.mod["main" if expr is None else expr]
        if not isinstance(expr, Expr):
            raise ProgramError(f"evaluate takes an expression, not a {type(expr).__name__}")
        if binds:
            expr = substitute(expr, {variable: _literal(value) for variable, value in binds.items()})
        return self._callable(expr) if isinstance(expr, Function) else self._callable(Function([], expr))()

    def _callable(self, function: Function) -> Callable[..., Any]:
        compiled = Built(with_main(self.mod, function), self._weights, self.target)
        model = compiled.model(self.device)

        def run(*args: Any, **kwargs: Any) -> Any:
            tensors = compiled.tensors(compiled.in_order(args, kwargs))
            tensors = [item.data if isinstance(item, Constant) else item for item in tensors]
            if not self._is_graph:
                return call(model, tensors, self.device)
            pairs = zip(tensors, model.inputs.items(), strict=True)  # As `set_input` does, it casts.
            cast = [np.asarray(numbers(item, f"input {name!r}"), declared.dtype) for item, (name, declared) in pairs]
            return call(model, cast, self.device, list)

        return run


def _literal(value: Any) -> Expr:
    if isinstance(value, tuple):
        return Tuple(map(_literal, value))
    return value if isinstance(value, Expr) else const(value)


def create_executor(
    kind: str = "debug",
    mod: IRModule | None = None,
    device: Device | None = None,
    target: Any = "llvm",
    params: Mapping[str, Any] | None = None,
) -> Executor:
    """An object whose `evaluate(expr=None, binds=None)` gives the value of an expression, as in Relay.

    That of a function, by default `main`, is a Python function. The kinds are `debug`, `graph`, `vm` and `aot`.
    """
    if kind not in _KINDS:
        raise BuildError(f"kind is {kind!r}; it must be one of {', '.join(_KINDS)}")
    target = resolved(target)
    module, weights = (IRModule(), {}) if mod is None else bound("relay.create_executor", mod, params)
    return Executor(kind, module, weights, device or devices.device(target), target)
