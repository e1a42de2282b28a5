"""Turning inputs into constants."""

from collections import Counter
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import numpy as np

from relay_ops.errors import ProgramError
from relay_ops.graph.untyped import with_inferred_inputs
from relay_ops.ir import attributes
from relay_ops.ir.expr import Constant, Expr, Function, const, substitute
from relay_ops.ir.labels import labelled_like
from relay_ops.ir.module import Defaults, IRModule
from relay_ops.ir.types import TensorType
from relay_ops.runtime.arrays import as_numpy
from relay_ops.transform.inputs import with_flat_inputs
from relay_ops.transform.legalize import legalized
from relay_ops.transform.pipeline import optimized
from relay_ops.transform.quantized import canonicalized


def bind_params_by_name(func: Function, params: Mapping[str, Any]) -> Function:
    """`func` with each input that `params` names replaced by that array."""
    if not isinstance(params, Mapping):
        raise ProgramError(f"params is a {type(params).__name__}; it must map names to arrays; see relay.load")
    inputs = {param.name_hint: param for param in func.params}
    uses = Counter(param.name_hint for param in func.params)
    constants: dict[Expr, Expr] = {}
    for name, value in as_printed(params, inputs).items():
        if name not in inputs:
            raise ProgramError(f"params holds {name!r}, which is not an input; they are {', '.join(inputs)}")
        if uses[name] > 1:
            raise ProgramError(f"params holds {name!r}, which names {uses[name]} inputs; give each its own name")
        declared = inputs[name].type_annotation
        dtype = declared.dtype if isinstance(declared, TensorType) and type(value) in (int, float) else None
        if dtype and type(value) is float and not attributes.fits(value, dtype):
            raise ProgramError(f"params gives {name!r} as {value}, but it is declared as {declared}")
        value = _copied(name, value)
        constant = value if isinstance(value, Constant) else const(value, dtype)
        if declared is not None and not _fits(constant.data, declared):
            raise ProgramError(f"params gives {name!r} as {constant.checked_type}, but it is declared as {declared}")
        constants[inputs[name]] = constant
    remaining = [param for param in func.params if param not in constants]
    return func.with_children([*remaining, substitute(func.body, constants)])


def _copied(name: str, value: Any) -> Any:
    """An array as a constant. A Python number has yet to take its input's dtype."""
    if hasattr(value, "__dlpack__"):
        return const(as_numpy(value, f"params[{name!r}]"))
    return const(value) if isinstance(value, list) else value


def as_printed(values: Mapping[str, Any], inputs: Collection[str]) -> dict[str, Any]:
    """Relay prints a `v` before a name that does not start with a letter, but saves parameters without it."""

    def printed(name: str) -> str:
        prefixed = f"v{name}"
        renamed = name not in inputs and not ("a" <= prefixed[1:2].lower() <= "z")
        return prefixed if renamed and prefixed in inputs and prefixed not in values else name

    return {printed(name): value for name, value in values.items()}


def with_params(caller: str, given: IRModule | Expr, params: Mapping[str, Any] | None) -> IRModule:
    """The module to compile: `with_weights`, and each input a tensor with a name of its own."""
    module = with_weights(caller, given, params)
    return labelled_like(module, with_flat_inputs(legalized(canonicalized(module))))


def with_weights(caller: str, given: IRModule | Expr, params: Mapping[str, Any] | None) -> IRModule:
    """A module of the caller's own, from what a user gave it, with `params` bound. They may replace defaults."""
    if not isinstance(given, IRModule | Expr):
        raise ProgramError(f"{caller} takes a module, not a {type(given).__name__}; see relay.load")
    module = IRModule(given.functions, given.defaults) if isinstance(given, IRModule) else IRModule.from_expr(given)
    if not params:
        return with_inferred_inputs(module)
    if not module.defaults or not isinstance(params, Mapping):
        return _bound(module, params)
    params = {name: _copied(name, value) for name, value in params.items()}  # An override binds them again.
    opened = partial(_opened_and_bound, module.defaults, params)
    bound = _bound(module, params) if module.defaults.names.isdisjoint(params) else opened(frozenset())
    return IRModule(bound.functions, Defaults(module.defaults.names.difference(params), opened))


def _bound(module: IRModule, params: Mapping[str, Any]) -> IRModule:
    return with_inferred_inputs(IRModule({**module.functions, "main": bind_params_by_name(module["main"], params)}))


def _opened_and_bound(defaults: Defaults, params: Mapping[str, Any], names: frozenset[str]) -> IRModule:
    return _bound(defaults.opened(names | defaults.names.intersection(params)), params)


def bound_module(caller: str, given: IRModule | Expr, params: Mapping[str, Any] | None) -> IRModule:
    """The same, with the default passes applied."""
    return optimized(with_params(caller, given, params))


def _fits(data: np.ndarray, declared: object) -> bool:
    return isinstance(declared, TensorType) and data.dtype.name == declared.dtype and declared.allows(data.shape)
