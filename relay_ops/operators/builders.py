"""What the functions that build calls share."""

import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from relay_ops.ir import operator
from relay_ops.ir.attributes import REQUIRED
from relay_ops.ir.expr import Call, Expr, Tuple, TupleWrapper, const


def as_expr(value: object, dtype: str) -> Expr:
    """A Python value that stands beside a run-time one becomes a constant."""
    return value if isinstance(value, Expr) else const(value, dtype)


def as_tuple(data: Sequence[Expr] | Expr) -> Expr:
    if isinstance(data, TupleWrapper):
        return data.astuple()
    return data if isinstance(data, Expr) else Tuple(data)


def as_list(value: object) -> object:
    """One integer stands for a list of it."""
    return [value] if isinstance(value, numbers.Integral) else value


def call_of(name: str, given: Mapping[str, Any]) -> Call:
    """A call from the `locals()` of a builder, whose parameters have the names of the arguments and attributes."""
    op = operator.get(name)
    attrs = {key: value for key, value in given.items() if key in op.attributes and key not in op.arguments}
    return Call(op, [given[key] for key in op.arguments], attrs)


def documented(build: Callable[..., Call], name: str, summary: str) -> Callable[..., Call]:
    """A builder that was made for the operator `name`, named after it."""
    build.__name__ = build.__qualname__ = name.rpartition(".")[2]
    build.__doc__ = summary
    return build


def builder(
    name: str,
    summary: str,
    options: Sequence[str] = (),
    make: Callable[[str, Mapping[str, Any]], Call] = call_of,
    **defaults: object,
) -> Callable[..., Call]:
    """The builder of one of a family of operators. It takes the arguments, and then the attributes in `options`.

    Those have the operator's defaults, unless `defaults` has others. `make` is given what `call_of` takes.
    """
    op, parameter = operator.get(name), partial(inspect.Parameter, kind=inspect.Parameter.POSITIONAL_OR_KEYWORD)
    defaults = {key: defaults.get(key, op.attributes[key].default) for key in options}
    parameters = [parameter(key, annotation=Expr) for key in op.arguments]
    for key, default in defaults.items():
        parameters.append(parameter(key) if default is REQUIRED else parameter(key, default=default))
    signature = inspect.Signature(parameters, return_annotation=Call)

    def build(*args: object, **keywords: object) -> Call:
        return make(name, defaults | signature.bind(*args, **keywords).arguments)

    vars(build)["__signature__"] = signature
    return documented(build, name, summary)
