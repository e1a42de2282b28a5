"""Operators that work on each element alone, with NumPy's broadcasting."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np

from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.operator import Attrs, Pattern, register
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import DTYPES, FLOATS, TensorType, dtype_name
from relay_ops.operators.common import NUMBERS, checked_axis

# Values are 64-bit and do not wrap, so arithmetic on narrow or unsigned integers is left to kernels.
_SYMBOLIC_DTYPES = (*FLOATS, "int32", "int64", "bool")


def _broadcast_shape(call: CallSite, a: TensorType, b: TensorType) -> list[Value]:
    shape = []
    for x, y in itertools.zip_longest(a.shape[::-1], b.shape[::-1], fillvalue=1):
        fits = scalar.any_of(scalar.equal(x, y), scalar.equal(x, 1), scalar.equal(y, 1))
        call.require(fits, "shapes {} and {} do not broadcast: {} meets {}", a.shape, b.shape, x, y)
        if scalar.known(y):
            x, y = y, x
        shape.append(scalar.select(scalar.equal(x, 1), y, x))
    return shape[::-1]


def _relation(
    call: CallSite, *, name: str, arguments: tuple[str, ...], dtypes: Collection[str], result: str
) -> TensorType:
    first, *others = (call.type(argument, dtypes=dtypes) for argument in arguments)
    shape = list(first.shape)
    for other in others:
        if other.dtype != first.dtype:
            call.refuse(f"its arguments are {first} and {other}; they must have one dtype, so cast one")
        shape = _broadcast_shape(call, first, other)
    call.compute_with(*arguments, function=name, shape=tuple(shape), **call.attrs)
    return TensorType(shape, call.attrs.get("dtype") or result or first.dtype)


def _values(call: CallSite, *, arguments: tuple[str, ...], rule: Callable[..., Value]) -> Any:
    if call.attrs.get("dtype", call.type(arguments[0]).dtype) not in _SYMBOLIC_DTYPES:
        return None
    with np.errstate(all="ignore"):
        return np.asarray(np.frompyfunc(rule, len(arguments), 1)(*map(call.value, arguments)), dtype=object)


def _any_layout(attrs: Attrs, layout: str) -> Attrs:
    return attrs


def _register(
    name: str,
    arguments: tuple[str, ...],
    rule: Callable[..., Value] | None = None,
    *,
    dtypes: Collection[str] = NUMBERS,
    result: str = "",
    **attributes: kinds.Attribute,
) -> None:
    register(
        name,
        arguments=arguments,
        attributes=attributes,
        relation=partial(_relation, name=name, arguments=arguments, dtypes=dtypes, result=result),
        compute="topi.elementwise:elementwise",
        pattern=Pattern.ELEMWISE if len(arguments) == 1 else Pattern.BROADCAST,
        support_level=1,
        layout_rule=_any_layout if len(arguments) == 1 else None,
        value_rule=partial(_values, arguments=arguments, rule=rule) if rule else None,
    )


def _unary(name: str, summary: str, rule: Callable[..., Value] | None = None, **options: Any) -> Callable[[Expr], Call]:
    _register(name, ("data",), rule, **options)

    def build(data: Expr) -> Call:
        return Call(name, [data])

    build.__name__, build.__qualname__, build.__doc__ = name, name, summary
    return build


def _binary(name: str, summary: str, rule: Callable[..., Value], **options: Any) -> Callable[[Expr, Expr], Call]:
    _register(name, ("lhs", "rhs"), rule, **options)

    def build(lhs: Expr, rhs: Expr) -> Call:
        return Call(name, [lhs, rhs])

    build.__name__, build.__qualname__, build.__doc__ = name, name, summary
    return build


def _absolute(x: Value) -> Value:
    return scalar.maximum(x, -x)


def _floor_divide(a: Value, b: Value) -> Value:
    if scalar.dtype_of(a) != "int64":
        return scalar.floor(scalar.divide(a, b))
    # The normal form cancels a symbol that may turn out to be zero.
    return scalar.select(scalar.equal(b, 0), 0, scalar.floor_divide(a, b))


def _divide(a: Value, b: Value) -> Value:
    if scalar.dtype_of(a) != "int64":
        return scalar.divide(a, b)
    quotient = _floor_divide(a, b)
    inexact = scalar.negate(scalar.equal(quotient * b, a))
    return scalar.select(scalar.all_of(inexact, quotient < 0), quotient + 1, quotient)


def _keeping_nan(pick: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda a, b: scalar.select(scalar.equal(b, b), pick(a, b), b)


add = _binary("add", "Sum.", scalar.add)
subtract = _binary("subtract", "Difference.", scalar.subtract)
multiply = _binary("multiply", "Product.", scalar.multiply)
divide = _binary("divide", "Quotient. Integers are truncated, and give 0 for a zero divisor.", _divide)
floor_divide = _binary("floor_divide", "Quotient, rounded down.", _floor_divide)
floor_mod = _binary("floor_mod", "What `floor_divide` leaves.", lambda a, b: a - _floor_divide(a, b) * b)
maximum = _binary("maximum", "The greater, or NaN if either is.", _keeping_nan(scalar.maximum))
minimum = _binary("minimum", "The lesser, or NaN if either is.", _keeping_nan(scalar.minimum))
equal = _binary("equal", "`lhs == rhs`, as bool.", scalar.equal, dtypes=DTYPES, result="bool")
greater = _binary("greater", "`lhs > rhs`, as bool.", lambda a, b: scalar.less(b, a), result="bool")
less = _binary("less", "`lhs < rhs`, as bool.", scalar.less, result="bool")
copy = _unary("copy", "The same data.", lambda x: x, dtypes=DTYPES)
negative = _unary("negative", "`-data`.", lambda x: -x)
absolute = _unary("abs", "Absolute value.", _absolute)
floor = _unary("floor", "Round down.", scalar.floor)
ceil = _unary("ceil", "Round up.", scalar.ceil)
tanh = _unary("tanh", "Hyperbolic tangent.", dtypes=FLOATS)
sigmoid = _unary("sigmoid", "`1 / (1 + exp(-data))`.", dtypes=FLOATS)
relu = _unary("nn.relu", "`max(data, 0)`.")
_register("nn.leaky_relu", ("data",), dtypes=FLOATS, alpha=kinds.real(0.25))
_register("clip", ("data",), a_min=kinds.real(), a_max=kinds.real())
_register("cast", ("data",), lambda x: x, dtypes=DTYPES, dtype=kinds.dtype())


def leaky_relu(data: Expr, alpha: float = 0.01) -> Call:
    """`data` where it is positive, else `alpha * data`."""
    return Call("nn.leaky_relu", [data], {"alpha": alpha})


def clip(a: Expr, a_min: float, a_max: float) -> Call:
    """Limit each element to a range."""
    return Call("clip", [a], {"a_min": a_min, "a_max": a_max})


def cast(data: Expr, dtype: str) -> Call:
    """Convert to `dtype`. Floats are truncated and saturate on the way to integers."""
    return Call("cast", [data], {"dtype": dtype_name(dtype)})


def _bias_add_relation(call: CallSite) -> TensorType:
    data = call.type("data", dtypes=NUMBERS)
    (length,) = call.type("bias", rank=1, dtypes=[data.dtype]).shape
    axis = checked_axis(call, call.attrs.axis, data.rank)
    message = "the bias has {} elements, but axis {} of the data has {}"
    call.require(scalar.equal(length, data.shape[axis]), message, length, axis, data.shape[axis])
    call.compute_with("data", "bias", axis=axis)
    return data


register(
    "nn.bias_add",
    arguments=("data", "bias"),
    attributes={"axis": kinds.integer(1)},
    relation=_bias_add_relation,
    compute="topi.elementwise:bias_add",
    pattern=Pattern.BROADCAST,
    support_level=1,
)


def bias_add(data: Expr, bias: Expr, axis: int = 1) -> Call:
    """Add a vector along `axis`."""
    return Call("nn.bias_add", [data, bias], {"axis": axis})
