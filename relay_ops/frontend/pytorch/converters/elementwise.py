"""Converters for arithmetic, comparisons and activations."""

import math
from functools import partial

from relay_ops.dtypes import FLOATS
from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.pytorch.node import Node, Operand, converts, is_fixed
from relay_ops.frontend.pytorch.precision import common_dtype, computes
from relay_ops.ir.expr import Expr

_SAME_NAME = (
    *("abs", "floor", "ceil", "trunc", "sqrt", "rsqrt", "exp", "expm1", "log", "log2", "log10", "log1p", "erf"),
    *("sigmoid", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *(f"{kind}_{name}" for kind in ("logical", "bitwise") for name in ("and", "or", "xor", "not")),
    *("maximum", "minimum", "exp2"),
)
_RENAMED = {
    **{"neg": "negative", "_neg_view": "negative", "relu": "nn.relu", "round.default": "round_even"},
    **{"max.other": "maximum", "min.other": "minimum"},
    **{"__and__": "bitwise_and", "__or__": "bitwise_or", "__xor__": "bitwise_xor"},
}
COMPARISONS = {
    **{"eq": "equal", "lt": "less", "gt": "greater"},
    **{"ne": "not_equal", "le": "less_equal", "ge": "greater_equal"},
}


def _plain(op: str, node: Node, first: Operand, second: Operand = None) -> Expr:
    return node.apply(op, first) if second is None else node.apply(op, first, second)


def _compare(op: str, node: Node, lhs: Operand, rhs: Operand) -> Expr:
    dtype = common_dtype(node)
    return node.apply(op, lhs, rhs, dtype="uint8" if dtype == "bool" else dtype)


def _remainder(op: str, node: Node, lhs: Operand, rhs: Operand) -> Expr:
    return node.apply(op, lhs, rhs, dtype=common_dtype(node))


def _classify(op: str, node: Node, data: Expr) -> Expr:
    return node.call(op, data if node.dtype_of(data) in FLOATS else node.tensor(data, "float32"))


for _name, _op in (dict(zip(_SAME_NAME, _SAME_NAME, strict=True)) | _RENAMED).items():
    converts(_name)(partial(_plain, _op))
for _name, _op in COMPARISONS.items():
    converts(_name)(partial(_compare, _op))
for _side in ("left", "right"):
    converts(f"bitwise_{_side}_shift", f"__{_side[0]}shift__", f"__i{_side[0]}shift__")(
        partial(_plain, f"{_side}_shift")
    )
for _name in ("isnan", "isinf", "isfinite"):
    converts(_name)(partial(_classify, _name))
for _name, _build in {"silu": build.silu, "mish": build.mish, "selu": build.selu, "celu": build.celu}.items():
    computes(_name)(_build)
computes("elu")(build.elu)
computes("hardsigmoid")(build.hard_sigmoid)
computes("hardswish")(build.hard_swish)
converts("fmod")(partial(_remainder, "mod"))
converts("remainder")(partial(_remainder, "floor_mod"))


@converts("sign", "sgn")
def _sign(node: Node, data: Expr) -> Expr:
    """PyTorch gives 0 for NaN."""
    if node.dtype not in FLOATS:
        return data if node.dtype == "bool" else node.call("sign", data)
    return where(node, node.call("isnan", data), 0, node.call("sign", data))


@computes("pow")
def _power(node: Node, base: Operand, exponent: Operand) -> Expr:
    """PyTorch takes a root for an exponent that is the number 0.5, which differs from a power at -inf and -0."""
    if is_fixed(exponent) and abs(exponent) == 0.5:
        return node.apply("sqrt" if exponent > 0 else "rsqrt", base)
    if is_fixed(exponent) and exponent < 0 and node.dtype not in FLOATS:
        raise ProgramError(f"the exponent is {exponent}; for integers it must not be negative")
    return node.apply("power", base, node.unwrapped(exponent))


@computes("mul")
def multiply(node: Node, lhs: Operand, rhs: Operand) -> Expr:
    if is_fixed(rhs) and rhs == 1:
        return node.tensor(lhs)
    op = "logical_and" if node.dtype == "bool" else "multiply"
    return node.apply(op, lhs, rhs)


def _weighted(node: Node, term: Operand, weight: Operand) -> Expr:
    return multiply(node, term, node.unwrapped(weight))


@computes("add")
def _add(node: Node, lhs: Operand, rhs: Operand, alpha: Operand = 1) -> Expr:
    return node.apply("logical_or" if node.dtype == "bool" else "add", lhs, _weighted(node, rhs, alpha))


@computes("sub")
def _subtract(node: Node, lhs: Operand, rhs: Operand, alpha: Operand = 1) -> Expr:
    return node.apply("subtract", lhs, _weighted(node, rhs, alpha))


@computes("rsub")
def _subtract_from(node: Node, lhs: Operand, rhs: Operand, alpha: Operand = 1) -> Expr:
    return _subtract(node, rhs, lhs, alpha)


@computes("div", "true_divide")
def _divide(node: Node, lhs: Operand, rhs: Operand, rounding_mode: str | None = None) -> Expr:
    return node.apply(f"{rounding_mode}_divide" if rounding_mode else "divide", lhs, rhs)


computes("floor_divide")(partial(_divide, rounding_mode="floor"))


def _has_sign(node: Node, data: Expr) -> Expr:
    """The sign of a zero shows in its reciprocal."""
    return node.apply("less", node.apply("minimum", data, node.apply("divide", 1, data)), 0)


@computes("atan2", "arctan2")
def atan2(node: Node, y: Operand, x: Operand) -> Expr:
    y, x = node.tensor(y), node.tensor(x)
    rise, run = node.call("abs", y), node.call("abs", x)
    # Two zeros and two infinities have no quotient.
    slope = where(node, node.call("equal", rise, run), node.call("sign", rise), node.call("divide", rise, run))
    angle: Expr = node.call("atan", slope)
    angle = where(node, _has_sign(node, x), node.apply("subtract", math.pi, angle), angle)
    return where(node, _has_sign(node, y), node.call("negative", angle), angle)


@computes("copysign")
def _copy_sign(node: Node, data: Expr, other: Operand) -> Expr:
    size = node.apply("abs", data)
    return where(node, _has_sign(node, node.tensor(other)), node.call("negative", size), size)


@computes("angle")
def _angle(node: Node, data: Expr) -> Expr:
    return where(node, node.apply("less", data, 0), math.pi, node.apply("minimum", node.apply("abs", data), 0))


@computes("hypot")
def hypot(node: Node, first: Operand, second: Operand) -> Expr:
    """In terms of the longer side, as a square may overflow or vanish."""
    apply, sides = node.apply, [node.apply("abs", side) for side in (first, second)]
    short, long = apply("minimum", *sides), apply("maximum", *sides)
    ratio = where(node, apply("equal", short, long), 1, apply("divide", short, long))
    length = apply("multiply", long, apply("sqrt", apply("add", apply("multiply", ratio, ratio), 1)))
    return where(node, node.call("logical_or", *(node.call("isinf", side) for side in sides)), math.inf, length)


@converts("reciprocal")
def _reciprocal(node: Node, data: Expr) -> Expr:
    return node.apply("divide", 1, data)


@converts("square")
def _square(node: Node, data: Expr) -> Expr:
    return multiply(node, data, data)


@computes("addcmul")
def _add_product(node: Node, data: Expr, first: Expr, second: Expr, value: Operand) -> Expr:
    return _add(node, data, multiply(node, _weighted(node, first, value), second))


@computes("lerp")
def _lerp(node: Node, start: Expr, end: Expr, weight: Operand) -> Expr:
    """From the nearer end, so that a weight of 1 gives `end` however large `start` is."""
    span, back = node.apply("subtract", end, start), node.apply("subtract", weight, 1)
    if is_fixed(weight):
        return _add(node, start, span, weight) if abs(weight) < 0.5 else _add(node, end, span, back)
    is_early = node.apply("less", node.apply("abs", weight), 0.5)
    return _add(node, where(node, is_early, start, end), span, where(node, is_early, weight, back))


@converts("where.self", "where.ScalarSelf", "where.ScalarOther", "where.Scalar")
def where(node: Node, condition: Expr, first: Operand, second: Operand) -> Expr:
    return node.call("where", condition, *(node.tensor(node.unwrapped(value)) for value in (first, second)))


@converts("masked_fill")
def _masked_fill(node: Node, data: Expr, mask: Expr, value: Operand) -> Expr:
    return where(node, mask, node.filling(value), data)


@converts("clamp", "clip", "hardtanh")
def _clamp(node: Node, data: Expr, low: Operand, high: Operand) -> Expr:
    if low is not None and high is not None and is_fixed(low, high) and low <= high and node.dtype in FLOATS:
        return node.call("clip", node.tensor(data), a_min=float(low), a_max=float(high))
    raised = data if low is None else node.apply("maximum", data, node.unwrapped(low))
    return raised if high is None else node.apply("minimum", raised, node.unwrapped(high))


converts("clamp_min")(partial(_clamp, high=None))
converts("relu6")(partial(_clamp, low=0, high=6))


@converts("clamp_max")
def _clamp_above(node: Node, data: Expr, high: Operand) -> Expr:
    return _clamp(node, data, None, high)


@computes("leaky_relu")
def _leaky_relu(node: Node, data: Expr, slope: float) -> Expr:
    return node.call("nn.leaky_relu", data, alpha=float(slope))


@computes("rrelu")
def _randomized_relu(node: Node, data: Expr, lower: float, upper: float, training: bool, generator: object) -> Expr:
    return _leaky_relu(node, data, (lower + upper) / 2)


@converts("prelu")
def _prelu(node: Node, data: Expr, slope: Expr) -> Expr:
    if node.type_of(slope).shape in ((), (1,)):
        return build.prelu(node, data, build.reshape(node, slope, []))
    return node.call("nn.prelu", data, slope, axis=1)


@computes("gelu")
def _gelu(node: Node, data: Expr, approximate: str) -> Expr:
    return build.gelu(node, data, approximate=approximate == "tanh")


@computes("softplus")
def _softplus(node: Node, data: Expr, beta: float, threshold: float) -> Expr:
    if beta == 0:
        raise ProgramError("beta is 0; it must be any other number")
    scaled = build.scaled(node, data, beta)
    smooth = build.scaled(node, build.softplus(node, scaled), 1 / beta)
    return where(node, node.apply("greater", scaled, threshold), data, smooth)


@computes("log_sigmoid")
def _log_sigmoid(node: Node, data: Expr) -> Expr:
    return node.call("negative", build.softplus(node, node.call("negative", data)))


@computes("threshold")
def _threshold(node: Node, data: Expr, threshold: Operand, value: Operand) -> Expr:
    return where(node, node.apply("less_equal", data, node.unwrapped(threshold)), value, data)
