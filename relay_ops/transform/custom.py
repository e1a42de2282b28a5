"""Making passes of a user's own functions and classes."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from relay_ops.errors import ProgramError
from relay_ops.ir.expr import Function
from relay_ops.ir.module import IRModule
from relay_ops.transform.base import Pass
from relay_ops.transform.context import PassContext, PassInfo
from relay_ops.transform.infer_type import InferType


class _CustomPass(Pass):
    # The method of a user's class that does the work.
    _method: str

    def __init__(self, transform: Callable[..., Any], info: PassInfo) -> None:
        self._transform, self._info = transform, info

    def _checked(self, result: Any, kind: type) -> Any:
        if not isinstance(result, kind):
            found = "None" if result is None else f"a {type(result).__name__}"
            raise ProgramError(f"pass {self.info.name} returned {found}; it must return a relay.{kind.__name__}")
        return result


class ModulePass(_CustomPass):
    """What `module_pass` makes."""

    _method = "transform_module"

    def _run(self, module: IRModule) -> IRModule:
        copy = module.clone()  # which the user's code may change in place
        result: IRModule = self._checked(self._transform(copy, PassContext.current()), IRModule)
        return module if result is copy and vars(copy) == vars(module) else result


class FunctionPass(_CustomPass):
    """What `function_pass` makes."""

    _method = "transform_function"

    def _run(self, module: IRModule) -> IRModule:
        result = module.clone()
        for name, function in module.functions.items():
            if not function.attrs.get("SkipOptimization"):
                new = self._checked(self._transform(function, result, PassContext.current()), Function)
                if new is not function:
                    result[name] = new
        return InferType()(result)


def module_pass(
    pass_func: Any = None,
    opt_level: int | None = None,
    name: str | None = None,
    required: Sequence[str] | None = None,
    traceable: bool = False,
) -> Any:
    """Makes a pass of a function `(mod, ctx)` that returns a module, or of a class with such a `transform_module`.

    Use it as a decorator, with `opt_level`. A `Sequential` first runs the passes that `required` names.
    """
    decorate = functools.partial(_decorated, ModulePass, opt_level, name, required)
    return decorate if pass_func is None else decorate(pass_func)


def function_pass(
    pass_func: Any = None, opt_level: int | None = None, name: str | None = None, required: Sequence[str] | None = None
) -> Any:
    """The same for a function `(func, mod, ctx)` that returns a function, or a class with a `transform_function`.

    It is applied to each function of the module that lacks the attribute `SkipOptimization`. The result is typed.
    """
    decorate = functools.partial(_decorated, FunctionPass, opt_level, name, required)
    return decorate if pass_func is None else decorate(pass_func)


def _decorated(kind: type[_CustomPass], opt_level: Any, name: str | None, required: Any, given: Any) -> Any:
    if not callable(given):
        raise ProgramError(f"a pass is made of a function or a class, not of {given!r}")
    info = PassInfo(opt_level, name or getattr(given, "__name__", type(given).__name__), required)
    if not isinstance(given, type):
        return kind(given, info)
    if not hasattr(given, kind._method):
        raise ProgramError(f"pass {info.name} needs the method {kind._method}")

    def initialize(self: Any, *args: Any, **keywords: Any) -> None:
        self._instance = given(*args, **keywords)
        kind.__init__(self, getattr(self._instance, kind._method), info)

    def attribute(self: Any, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_instance"), name)

    members = {"__init__": initialize, "__getattr__": attribute, "__doc__": given.__doc__}
    return type(given.__name__, (kind,), {**members, "__module__": given.__module__})


class PrintIR(Pass):
    """Print the module under `header` to standard error, and leave it as it is."""

    def __init__(self, header: str = "", show_meta_data: bool = False) -> None:
        self._header, self._show_meta_data = header, show_meta_data

    def _run(self, module: IRModule) -> IRModule:
        print(f"PrintIR({self._header}):\n{module.astext(self._show_meta_data)}", file=sys.stderr)
        return module
