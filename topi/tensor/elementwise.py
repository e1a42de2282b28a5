"""Operators that work on each element alone."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from tvm import te, tirx

from relay_ops.dtypes import DTYPES, FLOATS, UNSIGNED
from relay_ops.topi import division, transcendental, trigonometry
from relay_ops.topi.arithmetic import (
    Expr,
    cast,
    clamp,
    constant,
    convert,
    element_dtype,
    equal,
    fill_value,
    floor_divide_integers,
    index,
    is_float,
    is_negative,
    negative,
    rounded_product,
    static,
    widened,
    wrapping,
)
from relay_ops.topi.transcendental import from_library


def _like(x: Expr, value: float) -> Expr:
    return fill_value(value, element_dtype(x))


def _on_floats(function: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    """A rounding, which leaves integers as they are."""
    return lambda x: function(x) if is_float(x) else x


def round_half_away(x: Expr) -> Expr:
    # Not trunc(x + 0.5), which is wrong for the float just below a half.
    whole = tirx.trunc(x)
    return tirx.Select(tirx.abs(x - whole) >= _like(x, 0.5), whole + _sign(x), whole)


def _sign(x: Expr) -> Expr:
    return tirx.Select(x > _like(x, 0), _like(x, 1), tirx.Select(is_negative(x), _like(x, -1), x))


def _rsqrt(x: Expr) -> Expr:
    z = widened(x)
    return convert(_like(z, 1) / tirx.sqrt(z), element_dtype(x))


def _by_squaring(base: Expr, exponent: Expr) -> Expr:
    """A loop over the exponent's bits, the highest first. Its steps do not commute, so its stage must be inlined."""
    dtype, times = element_dtype(base), partial(wrapping, operator.mul)
    bits, one = DTYPES[dtype].bits, constant(1, dtype)
    step = te.reduce_axis((index(0), index(bits)))
    is_set = equal((exponent >> convert(bits - 1 - step.var, dtype)) & one, 1)
    squaring = te.comm_reducer(lambda total, factor: times(times(total, total), factor), lambda _: one, name="power")
    return squaring(tirx.Select(is_set, base, one), axis=step)


def _integer_power(base: Expr, exponent: Expr, product: Expr) -> Expr:
    """As in PyTorch, a negative exponent leaves only 1 and -1 other than 0, and their `product` is right."""
    if element_dtype(base) in UNSIGNED:
        return product
    vanishes = tirx.all(is_negative(exponent), _not_equal(base, 1), _not_equal(base, -1))
    return tirx.Select(vanishes, _like(base, 0), product)


def _fixed_power(x: Expr, exponent: float) -> Expr:
    """For a small whole exponent, or a half."""
    z = widened(x)
    if abs(exponent) == 0.5:
        result = tirx.Select(equal(z, -math.inf), _like(z, math.inf), tirx.abs(tirx.sqrt(z)))
    else:
        result = reduce(partial(wrapping, rounded_product), [z] * int(abs(exponent)))
    return convert(result if exponent > 0 else _like(z, 1) / result, element_dtype(x))


def _shift(a: Expr, count: Expr, *, left: bool) -> Expr:
    """As in NumPy, a count that is negative or past the width shifts every bit out."""
    last = _like(a, DTYPES[element_dtype(a)].bits - 1)
    beyond = tirx.any(is_negative(count), count > last)
    count = tirx.Select(beyond, last, count)
    shifted = a << count if left else a >> count
    return tirx.Select(beyond, _like(a, 0), shifted) if left or element_dtype(a) in UNSIGNED else shifted


def _bitwise(on_integers: Callable[..., Expr], on_bools: Callable[..., Expr]) -> Callable[..., Expr]:
    return lambda *operands: (on_bools if element_dtype(operands[0]) == "bool" else on_integers)(*operands)


def _not_equal(a: Expr, b: Expr) -> Expr:
    # TIR's own is false for NaN.
    return tirx.Not(equal(a, b))


def keeping_nan(pick: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    # TIR's min and max give their second operand when either is NaN.
    return lambda a, b: tirx.Select(equal(a, a), pick(a, b), a) if is_float(a) else pick(a, b)


_APPROXIMATED = ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sigmoid", "tanh", "erf")
_FROM_LIBRARY = ("tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh")
_FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "add": partial(wrapping, operator.add),
    "subtract": partial(wrapping, operator.sub),
    # Never fused with a neighbour's addition, or fusing operators would change a later floor or cast.
    "multiply": partial(wrapping, rounded_product),
    "divide": division.divide,
    "trunc_divide": lambda a, b: _on_floats(tirx.trunc)(division.divide(a, b)),
    "mod": division.mod,
    "trunc_mod": division.mod,
    "power": from_library("pow"),
    "fixed_power": _fixed_power,
    "floor_divide": floor_divide_integers,
    "floor_mod": division.floor_mod_integers,
    "maximum": keeping_nan(tirx.max),
    "minimum": keeping_nan(tirx.min),
    "equal": equal,
    "not_equal": _not_equal,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "less": operator.lt,
    "less_equal": operator.le,
    "logical_and": tirx.And,
    "logical_or": tirx.Or,
    "logical_xor": _not_equal,
    "logical_not": tirx.Not,
    "bitwise_and": _bitwise(operator.and_, tirx.And),
    "bitwise_or": _bitwise(operator.or_, tirx.Or),
    "bitwise_xor": _bitwise(operator.xor, _not_equal),
    "bitwise_not": _bitwise(operator.invert, tirx.Not),
    "left_shift": partial(_shift, left=True),
    "right_shift": partial(_shift, left=False),
    "where": lambda condition, x, y: tirx.Select(cast(condition, "bool"), x, y),
    "copy": lambda x: x,
    "negative": negative,
    "abs": lambda x: tirx.abs(x) if is_float(x) else tirx.Select(is_negative(x), negative(x), x),
    "sign": _sign,
    "floor": _on_floats(tirx.floor),
    "ceil": _on_floats(tirx.ceil),
    "trunc": _on_floats(tirx.trunc),
    "round": _on_floats(round_half_away),
    "round_even": _on_floats(tirx.nearbyint),
    "isnan": lambda x: _not_equal(x, x),
    "isinf": lambda x: equal(tirx.abs(x), math.inf),
    "isfinite": lambda x: tirx.abs(x) < _like(x, math.inf),
    "sqrt": tirx.sqrt,
    "rsqrt": _rsqrt,
    **{name: getattr(transcendental, name) for name in _APPROXIMATED},
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    **{name: from_library(name) for name in _FROM_LIBRARY},
    "nn.relu": lambda x: tirx.max(_like(x, 0), x),
    "nn.leaky_relu": lambda x, alpha: tirx.Select(x < _like(x, 0), rounded_product(x, _like(x, alpha)), x),
    "clip": lambda x, a_min, a_max: clamp(x, _like(x, a_min), _like(x, a_max)),
    "cast": cast,
    "reinterpret": lambda x, dtype: x if dtype == element_dtype(x) else tirx.reinterpret(dtype, x),
}


def _broadcast_index(at: Expr, length: Expr, result_length: Expr) -> Expr:
    if static(length) == 1:
        return index(0)
    if static(length) is not None or length.same_as(result_length):
        return at
    return tirx.Select(equal(length, 1), constant(0, element_dtype(at)), at)


def broadcast_indices(at: Sequence[Expr], shape: Sequence[Expr], result_shape: Sequence[Expr]) -> list[Expr]:
    """Where a tensor of `shape` holds the element that is broadcast to `at`."""
    skipped = len(at) - len(shape)
    return list(map(_broadcast_index, at[skipped:], shape, result_shape[skipped:]))


def elementwise(*tensors: te.Tensor, function: str, shape: Sequence[Expr], **attributes: Any) -> te.Tensor:
    """Apply `function` to tensors that broadcast to `shape`. A dim may turn out to be 1 only at run time."""
    lengths = list(map(index, shape))

    def operands(at: Sequence[Expr]) -> list[Expr]:
        return [tensor(*broadcast_indices(at, tensor.shape, lengths)) for tensor in tensors]

    def stage(apply: Callable[..., Expr], *earlier: te.Tensor, tag: str = "") -> te.Tensor:
        """`apply` takes the operands, then the element of each earlier stage."""
        return te.compute(lengths, lambda *at: apply(*operands(at), *(t(*at) for t in earlier)), function, tag)

    on_floats = str(tensors[0].dtype) in FLOATS
    if function == "power" and not on_floats:
        return stage(_integer_power, stage(_by_squaring, tag="inline"))
    if function in division.FROM_REMAINDER and on_floats:
        return stage(division.FROM_REMAINDER[function], stage(division.mod))
    return stage(partial(_FUNCTIONS[function], **attributes))


def bias_add(data: te.Tensor, bias: te.Tensor, *, axis: int) -> te.Tensor:
    def element(*at: Expr) -> Expr:
        return wrapping(operator.add, data(*at), bias(index(0) if static(bias.shape[0]) == 1 else at[axis]))

    return te.compute(data.shape, element, name="bias_add")
