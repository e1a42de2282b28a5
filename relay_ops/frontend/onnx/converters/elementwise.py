"""Converters for the operators that work on each element alone."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np
from onnx import TensorProto

from relay_ops.dtypes import DTYPES, FLOATS
from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.onnx.node import Node, converts
from relay_ops.frontend.onnx.reading import read_dtype
from relay_ops.ir import attributes as kinds
from relay_ops.ir.expr import Expr

_SAME_NAME = (
    *("Abs", "Ceil", "Erf", "Exp", "Expm1", "Floor", "IsNaN", "Log", "Log1p", "Sigmoid", "Sign", "Sqrt"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
)
_UNARY = {
    **{op_type: op_type.lower() for op_type in _SAME_NAME},
    "BitwiseNot": "bitwise_not",
    "Neg": "negative",
    "Not": "logical_not",
    "Relu": "nn.relu",
    "Round": "round_even",
}
_BINARY = {
    "Add": "add",
    "And": "logical_and",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "Div": "divide",
    "Equal": "equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Mul": "multiply",
    "Or": "logical_or",
    "Sub": "subtract",
    "Xor": "logical_xor",
}
_VARIADIC = {"Max": "maximum", "Min": "minimum", "Sum": "add"}
# Each builder takes the attributes as its keywords.
_ACTIVATIONS: dict[str, tuple[Callable[..., Expr], dict[str, float]]] = {
    "Celu": (build.celu, {"alpha": 1.0}),
    "Elu": (build.elu, {"alpha": 1.0}),
    "HardSigmoid": (build.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": (build.hard_swish, {}),
    "Mish": (build.mish, {}),
    "Selu": (build.selu, {"alpha": 1.67326319217681884765625, "gamma": 1.05070102214813232421875}),
    "Softplus": (build.softplus, {}),
    "Softsign": (build.softsign, {}),
    "Swish": (build.silu, {"alpha": 1.0}),
    "com.microsoft.Gelu": (build.gelu, {}),
    "com.microsoft.QuickGelu": (build.silu, {"alpha": 1.702}),
}
_FLOAT32_MAX = float(DTYPES["float32"].max)
# These two only concern 8-bit floats, which are refused as types.
_CAST = {"saturate": kinds.flag(True), "round_mode": kinds.choice("up", "down", "nearest")("up")}


def _unary(op: str, node: Node, data: Expr) -> Expr:
    return node.call(op, data, **node.attrs)


def _binary(op: str, node: Node, lhs: Expr, rhs: Expr) -> Expr:
    return node.call(op, lhs, rhs)


def _variadic(op: str, node: Node, data: Expr, *others: Expr) -> Expr:
    return reduce(partial(node.call, op), others, data)


def _activation(builder: Callable[..., Expr], node: Node, data: Expr) -> Expr:
    if (dtype := node.dtype_of(data)) not in FLOATS:
        raise ProgramError(f"data has dtype {dtype}; it must be {' or '.join(FLOATS)}")
    return builder(node, data, **node.attrs)


for _table, _build in ((_UNARY, _unary), (_BINARY, _binary), (_VARIADIC, _variadic)):
    for _op_type, _op in _table.items():
        converts(_op_type)(partial(_build, _op))
for _op_type, (_builder, _defaults) in _ACTIVATIONS.items():
    _attributes = {name: kinds.real(default) for name, default in _defaults.items()}
    converts(_op_type, **_attributes)(partial(_activation, _builder))
converts("LeakyRelu", alpha=kinds.real(0.01))(partial(_unary, "nn.leaky_relu"))
converts("PRelu", 7)(build.prelu)


@converts("Identity")
def _identity(node: Node, data: Expr) -> Expr:
    return data


@converts("Cast", to=kinds.integer(), **_CAST)
def _cast(node: Node, data: Expr) -> Expr:
    if node.attrs.to == TensorProto.BFLOAT16:
        return _nearest_bfloat16(node, build.cast(node, data, "float32"))
    return build.wrapping_cast(node, data, read_dtype(node.attrs.to, "attribute to"))


def _nearest_bfloat16(node: Node, data: Expr) -> Expr:
    """As a float32, with ties to even."""
    apply, bits = partial(build.apply, node), node.call("reinterpret", data, dtype="uint32")
    half = apply("add", apply("bitwise_and", apply("right_shift", bits, 16), 1), 0x7FFF)
    rounded = node.call("reinterpret", apply("bitwise_and", apply("add", bits, half), 0xFFFF0000), dtype="float32")
    return apply("where", node.call("isnan", data), data, rounded)


@converts("BitCast", 26, to=kinds.integer())
def _bit_cast(node: Node, data: Expr) -> Expr:
    dtype, data = (
        read_dtype(node.attrs.to, "attribute to"),
        build.cast(node, data, "uint8") if node.dtype_of(data) == "bool" else data,
    )
    return build.cast(node, node.call("reinterpret", data, dtype="uint8" if dtype == "bool" else dtype), dtype)


@converts("CastLike", **_CAST)
def _cast_like(node: Node, data: Expr, target: Expr) -> Expr:
    return build.wrapping_cast(node, data, node.dtype_of(target))


@converts("Where")
def _where(node: Node, condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    return node.call("where", condition, if_true, if_false)


@converts("Mean")
def _mean(node: Node, data: Expr, *others: Expr) -> Expr:
    return build.apply(node, "divide", _variadic("add", node, data, *others), 1 + len(others))


@converts("Mod", fmod=kinds.flag(False))
def _mod(node: Node, lhs: Expr, rhs: Expr) -> Expr:
    return node.call("mod" if node.attrs.fmod else "floor_mod", lhs, rhs)


@converts("Pow", 7)
def _pow(node: Node, base: Expr, exponent: Expr) -> Expr:
    found, given, power = node.type_of(base), node.type_of(exponent), node.scalar(exponent)
    if given.rank <= found.rank and power in (1, 2, 3):
        return _variadic("multiply", node, *[base] * int(power))
    # The exponent must keep its value: the last bit of a large one decides a sign.
    if given.dtype == found.dtype or (found.dtype in FLOATS and _holds(node, base, power, given.dtype)):
        dtype = found.dtype
    else:
        dtype = "float64" if {found.dtype, given.dtype} & set(FLOATS) else "int64"
    return build.cast(node, node.call("power", *(build.cast(node, x, dtype) for x in (base, exponent))), found.dtype)


def _holds(node: Node, like: Expr, value: float | None, dtype: str) -> bool:
    """Whether the dtype of `like` holds `value`, or every value of `dtype` if that is not known."""
    if value is None:
        return np.can_cast(dtype, node.dtype_of(like))
    return build.number(node, value, like=like).data.item() == value


@converts("BitShift", direction=kinds.choice("LEFT", "RIGHT")())
def _bit_shift(node: Node, data: Expr, count: Expr) -> Expr:
    return node.call(f"{node.attrs.direction.lower()}_shift", data, count)


@converts("IsInf", detect_negative=kinds.flag(True), detect_positive=kinds.flag(True))
def _is_inf(node: Node, data: Expr) -> Expr:
    if node.attrs.detect_negative and node.attrs.detect_positive:
        return node.call("isinf", data)
    if node.attrs.detect_positive:
        return build.apply(node, "equal", data, math.inf)
    return build.apply(node, "equal", data, -math.inf if node.attrs.detect_negative else math.nan)


@converts("Reciprocal")
def _reciprocal(node: Node, data: Expr) -> Expr:
    return build.apply(node, "divide", 1, data)


@converts("Gelu", approximate=kinds.choice("none", "tanh")("none"))
def _gelu(node: Node, data: Expr) -> Expr:
    return build.gelu(node, data, approximate=node.attrs.approximate == "tanh")


@converts("ThresholdedRelu", alpha=kinds.real(1.0))
def _thresholded_relu(node: Node, data: Expr) -> Expr:
    return build.apply(node, "where", build.apply(node, "greater", data, node.attrs.alpha), data, 0)


@converts("Shrink", bias=kinds.real(0.0), lambd=kinds.real(0.5))
def _shrink(node: Node, data: Expr) -> Expr:
    apply, bias, limit = partial(build.apply, node), node.attrs.bias, node.attrs.lambd
    wide = data if node.dtype_of(data) in FLOATS else build.cast(node, data, "float64")
    above = apply("where", apply("greater", wide, limit), apply("subtract", wide, bias), 0)
    result = apply("where", apply("less", wide, -limit), apply("add", wide, bias), above)
    return build.cast(node, result, node.dtype_of(data))


@converts("Clip", min=kinds.real(-_FLOAT32_MAX), max=kinds.real(_FLOAT32_MAX))
def _clip_by_attributes(node: Node, data: Expr) -> Expr:
    return node.call("clip", data, a_min=node.attrs.min, a_max=node.attrs.max)


@converts("Clip", 11)
def _clip(node: Node, data: Expr, low: Expr | None = None, high: Expr | None = None) -> Expr:
    found = node.type_of(data)
    if found.dtype not in FLOATS:
        data = data if low is None else node.call("maximum", data, low)
        return data if high is None else node.call("minimum", data, high)
    widest = float(DTYPES[found.dtype].max)
    low, high = low or build.number(node, -widest, like=data), high or build.number(node, widest, like=data)
    a_min, a_max = node.scalar(low), node.scalar(high)
    # Shape arithmetic follows `where`. On an image, one `clip` is the cheaper.
    if found.rank > 1 and a_min is not None and a_max is not None and a_min <= a_max:
        return node.call("clip", data, a_min=a_min, a_max=a_max)
    # As in ONNX Runtime, NaN in the data stays, and a bound of NaN holds nothing back.
    data = node.call("where", node.call("less", data, low), low, data)
    return node.call("where", node.call("less", high, data), high, data)
