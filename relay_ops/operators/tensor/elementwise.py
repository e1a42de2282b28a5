"""Operators that work on each element alone, with NumPy's broadcasting."""

from collections.abc import Callable, Collection, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from relay_ops.dtypes import DTYPES, FLOATS, INTEGERS
from relay_ops.graph.cut import Cut
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr, const
from relay_ops.ir.operator import Pattern, register, register_composite
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import TensorType, dtype_name
from relay_ops.operators.axis_rules import renumbers
from relay_ops.operators.builders import documented
from relay_ops.operators.common import NUMBERS, broadcast_shape, checked_axis, vectors_along_axis
from relay_ops.operators.window_rules import Changes, broadcasting, follow_broadcast, following_first

# Values are 64-bit and do not wrap, so arithmetic on narrow or unsigned integers is left to kernels.
_SYMBOLIC_DTYPES = (*FLOATS, "int32", "int64", "bool")
_BITS = (*INTEGERS, "bool")
# A power with one of these as its exponent is a few products or a square root, which vectorise.
_FIXED_EXPONENTS = (1, 2, 3, 4, -1, -2, 0.5, -0.5)
_DIVISIONS = ("divide", "floor_divide", "trunc_divide", "mod", "floor_mod", "trunc_mod")

_ValueRule = Callable[[CallSite], np.ndarray | None]


def _shape(call: CallSite, arguments: Sequence[str]) -> tuple[Value, ...]:
    return tuple(reduce(partial(broadcast_shape, call), (call.type(argument).shape for argument in arguments)))


def _common_dtype(call: CallSite, arguments: Sequence[str], dtypes: Collection[str]) -> str:
    first, *others = (call.type(argument, dtypes=dtypes) for argument in arguments)
    for other in others:
        if other.dtype != first.dtype:
            call.refuse(f"its arguments are {first} and {other}; they must have one dtype, so cast one")
    return first.dtype


def _relation(
    call: CallSite, *, name: str, arguments: tuple[str, ...], dtypes: Collection[str], result: str
) -> TensorType:
    dtype = _common_dtype(call, [argument for argument in arguments if argument != "condition"], dtypes)
    shape = _shape(call, arguments)
    call.compute_with(*arguments, function=name, shape=shape, **call.attrs)
    if name in _DIVISIONS and dtype in INTEGERS:
        is_empty = scalar.any_of(*(scalar.equal(dim, 0) for dim in shape))
        call.require_nonzero("rhs", "a divisor is 0; an integer cannot be divided by zero", unless=is_empty)
    if name == "reinterpret" and DTYPES[dtype].bits != DTYPES[call.attrs.dtype].bits:
        call.refuse(f"dtype is {call.attrs.dtype}; it must have the {DTYPES[dtype].bits} bits of the data's {dtype}")
    if name == "power" and all(scalar.same(dim, 1) for dim in call.type("rhs").shape):
        exponent = call.value("rhs").flat[0]
        if scalar.known(exponent) and exponent in _FIXED_EXPONENTS and (dtype in FLOATS or exponent > 0):
            call.compute_with("lhs", function="fixed_power", shape=shape, exponent=float(exponent))
    return TensorType(shape, call.attrs.get("dtype") or result or dtype)


def _values(call: CallSite, *, arguments: tuple[str, ...], rule: Callable[..., Value]) -> np.ndarray | None:
    if call.attrs.get("dtype", call.type(arguments[-1]).dtype) not in _SYMBOLIC_DTYPES:
        return None
    with np.errstate(all="ignore"):
        return np.asarray(np.frompyfunc(rule, len(arguments), 1)(*map(call.value, arguments)), dtype=object)


def _register(
    name: str,
    arguments: tuple[str, ...],
    rule: Callable[..., Value] | None = None,
    *,
    dtypes: Collection[str] = NUMBERS,
    result: str = "",
    value_rule: _ValueRule | None = None,
    **attributes: kinds.Attribute,
) -> None:
    register(
        name,
        arguments=arguments,
        attributes=attributes,
        relation=partial(_relation, name=name, arguments=arguments, dtypes=dtypes, result=result),
        compute="relay_ops.topi.tensor.elementwise:elementwise",
        pattern=Pattern.ELEMWISE if len(arguments) == 1 else Pattern.BROADCAST,
        support_level=1,
        layout_rule=(lambda attrs, layout: attrs) if len(arguments) == 1 else None,
        value_rule=partial(_values, arguments=arguments, rule=rule) if rule else value_rule,
        window_rule=broadcasting,
    )


def _unary(name: str, summary: str, rule: Callable[..., Value] | None = None, **options: Any) -> Callable[[Expr], Call]:
    _register(name, ("data",), rule, **options)

    def build(data: Expr) -> Call:
        return Call(name, [data])

    return documented(build, name, summary)


def _binary(
    name: str, summary: str, rule: Callable[..., Value] | None = None, **options: Any
) -> Callable[[Expr, Expr], Call]:
    _register(name, ("lhs", "rhs"), rule, **options)

    def build(lhs: Expr, rhs: Expr) -> Call:
        return Call(name, [lhs, rhs])

    return documented(build, name, summary)


def _absolute(x: Value) -> Value:
    return scalar.maximum(x, -x) + 0  # The sum makes -0.0 positive.


def _floor_divide(a: Value, b: Value) -> Value:
    # The normal form cancels a symbol that may turn out to be zero.
    return scalar.select(scalar.equal(b, 0), 0, scalar.floor_divide(a, b))


def _divide(a: Value, b: Value) -> Value:
    if scalar.dtype_of(a) != "int64":
        return scalar.divide(a, b)
    quotient = _floor_divide(a, b)
    inexact = scalar.negate(scalar.equal(quotient * b, a))
    return scalar.select(scalar.all_of(inexact, quotient < 0), quotient + 1, quotient)


def _division_values(of_floats: np.ufunc, of_integers: Callable[[Value, Value], Value]) -> _ValueRule:
    """Scalars have no exact remainder of floats, so those are left to a kernel unless they are known."""

    def values(call: CallSite) -> np.ndarray | None:
        if call.type("lhs").dtype not in FLOATS:
            return _values(call, arguments=("lhs", "rhs"), rule=of_integers)
        is_known = scalar.known(*call.value("lhs").flat, *call.value("rhs").flat)
        return _values(call, arguments=("lhs", "rhs"), rule=of_floats) if is_known else None

    return values


_mod_values = _division_values(np.fmod, lambda a, b: a - _divide(a, b) * b)


def _truncate(x: Value) -> Value:
    return scalar.select(scalar.less(x, 0), scalar.ceil(x), scalar.floor(x))


def _round(x: Value) -> Value:
    return scalar.select(scalar.less(x, 0), -scalar.round_half_up(-x), scalar.round_half_up(x))


def _sign(x: Value) -> Value:
    return scalar.select(scalar.less(0, x), 1, scalar.select(scalar.less(x, 0), -1, x))


def _not_equal(a: Value, b: Value) -> Value:
    return scalar.negate(scalar.equal(a, b))


def _keeping_nan(pick: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda a, b: scalar.select(scalar.equal(b, b), pick(a, b), b)


add = _binary("add", "Sum.", scalar.add)
subtract = _binary("subtract", "Difference.", scalar.subtract)
multiply = _binary("multiply", "Product.", scalar.multiply)
divide = _binary("divide", "Quotient. Integers are truncated, and a zero divisor of theirs is refused.", _divide)
floor_divide = _binary(
    "floor_divide", "The exact quotient, rounded down.", value_rule=_division_values(np.floor_divide, _floor_divide)
)
floor_mod = _binary(
    "floor_mod",
    "The exact remainder that has the sign of `rhs`, as in Python.",
    value_rule=_division_values(np.remainder, lambda a, b: a - _floor_divide(a, b) * b),
)
trunc_divide = _binary("trunc_divide", "Quotient, rounded towards zero.", lambda a, b: _truncate(_divide(a, b)))
mod = _binary("mod", "The exact remainder that has the sign of `lhs`, as in C.", value_rule=_mod_values)
trunc_mod = _binary("trunc_mod", "The same as `mod`.", value_rule=_mod_values)
power = _binary("power", "`lhs ** rhs`. Integers are exact and wrap, and a fraction of theirs is 0.")
maximum = _binary("maximum", "The greater, or NaN if either is.", _keeping_nan(scalar.maximum))
minimum = _binary("minimum", "The lesser, or NaN if either is.", _keeping_nan(scalar.minimum))
equal = _binary("equal", "`lhs == rhs`, as bool.", scalar.equal, dtypes=DTYPES, result="bool")
greater = _binary("greater", "`lhs > rhs`, as bool.", lambda a, b: scalar.less(b, a), result="bool")
less = _binary("less", "`lhs < rhs`, as bool.", scalar.less, result="bool")
not_equal = _binary("not_equal", "`lhs != rhs`, as bool.", _not_equal, dtypes=DTYPES, result="bool")
greater_equal = _binary("greater_equal", "`lhs >= rhs`, as bool.", lambda a, b: scalar.less_equal(b, a), result="bool")
less_equal = _binary("less_equal", "`lhs <= rhs`, as bool.", scalar.less_equal, result="bool")
logical_and = _binary("logical_and", "Whether both hold.", scalar.all_of, dtypes=["bool"])
logical_or = _binary("logical_or", "Whether either holds.", scalar.any_of, dtypes=["bool"])
logical_xor = _binary("logical_xor", "Whether just one holds.", _not_equal, dtypes=["bool"])
logical_not = _unary("logical_not", "Whether it does not hold.", scalar.negate, dtypes=["bool"])
bitwise_and = _binary("bitwise_and", "`lhs & rhs`.", dtypes=_BITS)
bitwise_or = _binary("bitwise_or", "`lhs | rhs`.", dtypes=_BITS)
bitwise_xor = _binary("bitwise_xor", "`lhs ^ rhs`.", dtypes=_BITS)
bitwise_not = _unary("bitwise_not", "`~data`.", dtypes=_BITS)
left_shift = _binary("left_shift", "`lhs << rhs`. A count outside the width shifts every bit out.", dtypes=INTEGERS)
right_shift = _binary("right_shift", "`lhs >> rhs`, which keeps the sign.", dtypes=INTEGERS)
copy = _unary("copy", "The same data.", lambda x: x, dtypes=DTYPES)
negative = _unary("negative", "`-data`.", lambda x: -x)
absolute = _unary("abs", "Absolute value.", _absolute)
floor = _unary("floor", "Round down.", scalar.floor)
ceil = _unary("ceil", "Round up.", scalar.ceil)
trunc = _unary("trunc", "Round towards zero.", _truncate)
round_away = _unary("round", "Round to the nearest, and ties away from zero.", _round)
round_even = _unary("round_even", "Round to the nearest, and ties to even, as NumPy does.", scalar.round_half_even)
sign = _unary("sign", "-1, 0 or 1; NaN for NaN.", _sign)
isnan = _unary("isnan", "Whether it is NaN.", dtypes=FLOATS, result="bool")
isinf = _unary("isinf", "Whether it is infinite.", dtypes=FLOATS, result="bool")
isfinite = _unary("isfinite", "Whether it is neither infinite nor NaN.", dtypes=FLOATS, result="bool")
sqrt = _unary("sqrt", "Square root.", scalar.sqrt, dtypes=FLOATS)
rsqrt = _unary("rsqrt", "`1 / sqrt(data)`.", dtypes=FLOATS)
exp = _unary("exp", "`e ** data`.", dtypes=FLOATS)
exp2 = _unary("exp2", "`2 ** data`, exact for whole numbers.", dtypes=FLOATS)
expm1 = _unary("expm1", "`exp(data) - 1`, accurate near 0.", dtypes=FLOATS)
log = _unary("log", "Natural logarithm.", dtypes=FLOATS)
log2 = _unary("log2", "Logarithm to base 2.", dtypes=FLOATS)
log10 = _unary("log10", "Logarithm to base 10.", dtypes=FLOATS)
log1p = _unary("log1p", "`log(1 + data)`, accurate near 0.", dtypes=FLOATS)
erf = _unary("erf", "The error function.", dtypes=FLOATS)
sigmoid = _unary("sigmoid", "`1 / (1 + exp(-data))`.", dtypes=FLOATS)
sin = _unary("sin", "Sine.", dtypes=FLOATS)
cos = _unary("cos", "Cosine.", dtypes=FLOATS)
tan = _unary("tan", "Tangent.", dtypes=FLOATS)
asin = _unary("asin", "Inverse sine.", dtypes=FLOATS)
acos = _unary("acos", "Inverse cosine.", dtypes=FLOATS)
atan = _unary("atan", "Inverse tangent.", dtypes=FLOATS)
sinh = _unary("sinh", "Hyperbolic sine.", dtypes=FLOATS)
cosh = _unary("cosh", "Hyperbolic cosine.", dtypes=FLOATS)
tanh = _unary("tanh", "Hyperbolic tangent.", dtypes=FLOATS)
asinh = _unary("asinh", "Inverse hyperbolic sine.", dtypes=FLOATS)
acosh = _unary("acosh", "Inverse hyperbolic cosine.", dtypes=FLOATS)
atanh = _unary("atanh", "Inverse hyperbolic tangent.", dtypes=FLOATS)
relu = _unary("nn.relu", "`max(data, 0)`.")
_register("nn.leaky_relu", ("data",), dtypes=FLOATS, alpha=kinds.real(0.25))
_register("clip", ("data",), a_min=kinds.real(), a_max=kinds.real())
_register("cast", ("data",), lambda x: x, dtypes=DTYPES, dtype=kinds.dtype())
_register("reinterpret", ("data",), dtype=kinds.choice(*NUMBERS)())
_register("where", ("condition", "x", "y"), lambda c, x, y: scalar.select(scalar.cast(c, "bool"), x, y), dtypes=DTYPES)
register_composite(
    "cast_like",
    arguments=("data", "dtype_like"),
    expansion=lambda call, data, like: data.astype(call.type("dtype_like").dtype),
    support_level=3,
)


def _fixed_point_multiply(call: CallSite, data: Expr) -> Expr:
    call.type("data", dtypes=["int32"])
    dropped = 31 - call.attrs.shift
    product = data.astype("int64") * const(call.attrs.multiplier, "int64") + const((1 << dropped) >> 1, "int64")
    return right_shift(product, const(dropped, "int64")).astype("int32")


register_composite(
    "fixed_point_multiply",
    attributes={"multiplier": kinds.integer_in(-(2**31), 2**31 - 1)(), "shift": kinds.integer_in(-31, 31)()},
    expansion=_fixed_point_multiply,
)


def fixed_point_multiply(data: Expr, multiplier: int, shift: int) -> Call:
    """int32 data times `multiplier * 2 ** (shift - 31)`, rounded to the nearest and ties upwards."""
    return Call("fixed_point_multiply", [data], {"multiplier": multiplier, "shift": shift})


def reinterpret(data: Expr, dtype: str) -> Call:
    """The same bits, read as another dtype of the same width."""
    return Call("reinterpret", [data], {"dtype": dtype_name(dtype)})


def device_copy(data: Expr, src_device: object, dst_device: object) -> Call:
    """The same data, as a model runs on one device."""
    return copy(data)


def leaky_relu(data: Expr, alpha: float = 0.01) -> Call:
    """`data` where it is positive, else `alpha * data`."""
    return Call("nn.leaky_relu", [data], {"alpha": alpha})


def clip(a: Expr, a_min: float, a_max: float) -> Call:
    """Limit each element to a range."""
    return Call("clip", [a], {"a_min": a_min, "a_max": a_max})


def cast(data: Expr, dtype: str) -> Call:
    """Convert to `dtype`. Floats are truncated and saturate on the way to integers."""
    return Call("cast", [data], {"dtype": dtype_name(dtype)})


def cast_like(data: Expr, dtype_like: Expr) -> Call:
    """Convert to the dtype of `dtype_like`."""
    return Call("cast_like", [data, dtype_like])


def where(condition: Expr, x: Expr, y: Expr) -> Call:
    """`x` where `condition` is not zero, else `y`. All three broadcast."""
    return Call("where", [condition, x, y])


def _bias_add_relation(call: CallSite) -> TensorType:
    data = call.type("data", dtypes=NUMBERS)
    (length,) = call.type("bias", rank=1, dtypes=[data.dtype]).shape
    axis = checked_axis(call, call.attrs.axis, data.rank)
    message = "the bias has {} elements, but axis {} of the data has {}"
    call.require(
        scalar.same(length, 1) or scalar.equal(length, data.shape[axis]), message, length, axis, data.shape[axis]
    )
    call.compute_with("data", "bias", axis=axis)
    return data


def _bias_add_window_rule(cut: Cut) -> Changes:
    if cut.axis == cut.parameters["axis"]:
        follow_broadcast(cut, 1, 0)
    return following_first(cut)


register(
    "nn.bias_add",
    arguments=("data", "bias"),
    attributes={"axis": kinds.integer(1)},
    relation=_bias_add_relation,
    compute="relay_ops.topi.tensor.elementwise:bias_add",
    window_rule=_bias_add_window_rule,
    pattern=Pattern.BROADCAST,
    support_level=1,
    axis_rule=renumbers("axis"),
    argument_rule=vectors_along_axis("bias"),
)


def bias_add(data: Expr, bias: Expr, axis: int = 1) -> Call:
    """Add a vector along `axis`. One of a single element is added everywhere."""
    return Call("nn.bias_add", [data, bias], {"axis": axis})
