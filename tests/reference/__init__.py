"""What every operator computes, in plain NumPy. It shares no code with the relations or the kernels.

`run(module, inputs)` gives the outputs of a whole module, and `compute(name, arguments, attrs)` those of one call.
Each module of this package adds a family, in a table `OPERATORS` of functions of the attributes and the arguments.
Calls are taken to be valid. Floats are interpolated in float64, from positions in the framework's precision.
"""

import importlib
import pkgutil
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

import relay_ops as relay

_FAMILIES = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]


def _gathered(table):
    return {name: entry for family in _FAMILIES for name, entry in getattr(family, table, {}).items()}


# For each resize operator, a function from its attributes and arguments to a `Resampling`.
RESIZES = _gathered("RESIZES")

OPERATORS = {
    **_gathered("OPERATORS"),
    **{
        name: lambda attrs, data, *rest, plan=plan: plan(attrs, data, *rest).apply(data)
        for name, plan in RESIZES.items()
    },
}


def compute(name, arguments, attrs):
    """The result of one call. Attributes that are left out take their defaults."""
    with np.errstate(all="ignore"):
        result = OPERATORS[name](relay.op.get(name).bind(attrs), *arguments)
    return tuple(map(np.asarray, result)) if isinstance(result, tuple) else np.asarray(result)


@dataclass
class _Closure:
    function: relay.Function
    values: Mapping


def evaluate(root, values, module=None):
    """The value of `root`. `values` maps each variable to its array, and receives every other expression's value.

    Only the branch of an `if` that is taken is evaluated, and recursion takes none of Python's stack.
    """
    running, result = [_evaluation(root, values, module)], None
    while running:
        try:
            running.append(_evaluation(*running[-1].send(result), module))
            result = None
        except StopIteration as stop:
            running.pop()
            result = stop.value
    return result


def _evaluation(expr, values, module):
    """Yields each expression that it needs, with the values around that, and is sent the result."""
    if expr in values:
        return values[expr]
    match expr:
        case relay.If():
            value = yield (expr.true_branch if (yield expr.cond, values) else expr.false_branch), values
        case relay.Let():
            values[expr.var] = yield expr.value, values
            value = yield expr.body, values
        case relay.Function():
            value = _Closure(expr, values)
        case relay.GlobalVar():
            value = _Closure(module[expr], {})
        case _:
            operands = []
            for child in expr.children:
                operands.append((yield child, values))
            if isinstance(expr, relay.Call) and isinstance(expr.op, relay.Expr):
                callee, *arguments = operands
                local = dict(zip(callee.function.params, arguments, strict=True))
                value = yield callee.function.body, ChainMap(local, callee.values)
            else:
                value = _value(expr, operands)
    values[expr] = value
    return value


def _value(expr, operands):
    match expr:
        case relay.Constant():
            return expr.data
        case relay.Call():
            return compute(expr.op.name, operands, expr.attrs)
        case relay.Tuple():
            return tuple(operands)
        case relay.TupleGetItem():
            return operands[0][expr.index]
    raise NotImplementedError(f"the reference has no value for {expr!r}")


def run(module, inputs):
    """The outputs of `main` for inputs by name, as a list."""
    main = module["main"]
    values = {param: np.asarray(inputs[param.name_hint], param.type_annotation.dtype) for param in main.params}
    result = evaluate(main.body, values, module)
    return list(result) if isinstance(result, tuple) else [result]
