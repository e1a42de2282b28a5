"""Operators that work on each element alone."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tvm import te, tirx

from topi.arithmetic import (
    Expr,
    cast,
    clamp,
    constant,
    convert,
    divide_integers,
    element_dtype,
    equal,
    fill_value,
    floor_divide_integers,
    index,
    is_negative,
    negative,
    rounded_product,
    static,
    wrapping,
)


def _is_float(x: Expr) -> bool:
    return "float" in element_dtype(x)


def _like(x: Expr, value: float) -> Expr:
    return fill_value(value, element_dtype(x))


def _polynomial(x: Expr, *coefficients: float) -> Expr:
    total = _like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        total = total * x + _like(x, coefficient)
    return total


def _tanh(x: Expr) -> Expr:
    """Below float64, the 13/6 rational approximation of Eigen: it vectorises and errs by under 4e-7."""
    if element_dtype(x) == "float64":
        return tirx.call_pure_extern("float64", "tanh", x)
    z = clamp(convert(x, "float32"), -9, 9)
    square = z * z
    odd = _polynomial(
        square,
        -2.76076847742355e-16,
        2.00018790482477e-13,
        -8.60467152213735e-11,
        5.12229709037114e-08,
        1.48572235717979e-05,
        6.37261928875436e-04,
        4.89352455891786e-03,
    )
    even = _polynomial(square, 1.19825839466702e-06, 1.18534705686654e-04, 2.26843463243900e-03, 4.89352518554385e-03)
    return convert(clamp(z * odd / even, -1, 1), element_dtype(x))


def _sigmoid(x: Expr) -> Expr:
    z = convert(x, "float32") if element_dtype(x) == "float16" else x
    return convert(_like(z, 1) / (_like(z, 1) + tirx.exp(-z)), element_dtype(x))


def _floor_divide(a: Expr, b: Expr) -> Expr:
    return tirx.floor(a / b) if _is_float(a) else floor_divide_integers(a, b)


def _keeping_nan(pick: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    # TIR's min and max give their second operand when either is NaN.
    return lambda a, b: tirx.Select(equal(a, a), pick(a, b), a) if _is_float(a) else pick(a, b)


_FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "add": partial(wrapping, operator.add),
    "subtract": partial(wrapping, operator.sub),
    # Never fused with a neighbour's addition, or fusing operators would change a later floor or cast.
    "multiply": partial(wrapping, rounded_product),
    "divide": lambda a, b: a / b if _is_float(a) else divide_integers(a, b),
    "floor_divide": _floor_divide,
    "floor_mod": lambda a, b: wrapping(operator.sub, a, wrapping(rounded_product, _floor_divide(a, b), b)),
    "maximum": _keeping_nan(tirx.max),
    "minimum": _keeping_nan(tirx.min),
    "equal": equal,
    "greater": operator.gt,
    "less": operator.lt,
    "copy": lambda x: x,
    "negative": negative,
    "abs": lambda x: tirx.abs(x) if _is_float(x) else tirx.Select(is_negative(x), negative(x), x),
    "floor": tirx.floor,
    "ceil": tirx.ceil,
    "tanh": _tanh,
    "sigmoid": _sigmoid,
    "nn.relu": lambda x: tirx.max(_like(x, 0), x),
    "nn.leaky_relu": lambda x, alpha: tirx.Select(x < _like(x, 0), rounded_product(x, _like(x, alpha)), x),
    "clip": lambda x, a_min, a_max: clamp(x, _like(x, a_min), _like(x, a_max)),
    "cast": cast,
}


def _broadcast_index(at: Expr, length: Expr, result_length: Expr) -> Expr:
    if static(length) == 1:
        return index(0)
    if static(length) is not None or length.same_as(result_length):
        return at
    return tirx.Select(equal(length, 1), constant(0, element_dtype(at)), at)


def elementwise(*tensors: te.Tensor, function: str, shape: Sequence[Expr], **attributes: Any) -> te.Tensor:
    """Apply `function` to tensors that broadcast to `shape`. A dim may turn out to be 1 only at run time."""
    lengths = list(map(index, shape))

    def element(*at: Expr) -> Expr:
        operands = []
        for tensor in tensors:
            skipped = len(at) - len(tensor.shape)
            operands.append(tensor(*map(_broadcast_index, at[skipped:], tensor.shape, lengths[skipped:])))
        return _FUNCTIONS[function](*operands, **attributes)

    return te.compute(lengths, element, name=function)


def bias_add(data: te.Tensor, bias: te.Tensor, *, axis: int) -> te.Tensor:
    return te.compute(data.shape, lambda *at: wrapping(operator.add, data(*at), bias(at[axis])), name="bias_add")
