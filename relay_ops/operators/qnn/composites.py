"""Quantised operators that are stated through others. A function of 8 bits is a table, and so the same everywhere."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from relay_ops.dtypes import BYTES, DTYPES, FLOATS
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr, Tuple, TupleGetItem, const
from relay_ops.ir.operator import register_composite
from relay_ops.operators.axis_rules import renumbers
from relay_ops.operators.builders import as_tuple, builder
from relay_ops.operators.common import checked_axis
from relay_ops.operators.nn.pooling import sliding_attributes
from relay_ops.operators.nn.windows import Sizes, window_call, window_layout_rule
from relay_ops.operators.qnn import quantization
from relay_ops.operators.qnn.quantization import QUANTIZED, RESCALING
from relay_ops.operators.qnn.tables import levels
from relay_ops.topi.qnn.spec import fixed_point

_UNARY = ("x", "scale", "zero_point", "output_scale", "output_zero_point")
_register = partial(register_composite, support_level=11)


def _constants(call: CallSite) -> tuple[str, float, int, float, int]:
    """The dtype of `x`, then its scale and zero point, then the result's."""
    dtype, values = call.type("x", dtypes=BYTES).dtype, []
    for prefix in ("", "output_"):
        values.append(quantization.scale(call, f"{prefix}scale"))
        values.append(quantization.zero_point(call, f"{prefix}zero_point", dtype))
    if not scalar.known(*values):
        call.refuse("its scales and zero points are known only at run time; they must be constants")
    return dtype, float(values[0]), values[1], float(values[2]), values[3]


def _looked_up(x: Expr, table: np.ndarray, dtype: str) -> Expr:
    entries = np.clip(np.nan_to_num(table), DTYPES[dtype].min, DTYPES[dtype].max).astype(dtype)
    return Call("qnn.look_up", [x, const(entries)])


def _nearest(values: np.ndarray) -> np.ndarray:
    """Ties go away from zero."""
    return np.trunc(values + np.copysign(0.5, values, dtype="float64"))


def _in_float32(function: Callable[[np.ndarray], np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
    """Correctly rounded, which NumPy's own float32 functions are on no two machines alike."""
    return lambda x: function(x.astype("float64")).astype("float32")


def _tabulated(call: CallSite, x: Expr, *_: Expr, function: Callable[[np.ndarray], np.ndarray]) -> Expr:
    """Every step is in float32, as in Relay."""
    dtype, scale, zero, out_scale, out_zero = _constants(call)
    with np.errstate(all="ignore"):
        steps = function((levels(dtype).astype("int64") - zero).astype("float32") * scale) / out_scale
        return _looked_up(x, _nearest(steps) + out_zero, dtype)


def _unary(name: str, function: Callable[[np.ndarray], np.ndarray]) -> Callable[..., Call]:
    _register(
        name, arguments=_UNARY, expansion=partial(_tabulated, function=function), axis_rule=lambda attrs, move: attrs
    )
    return builder(name, f"The {name.removeprefix('qnn.')} of 8-bit data, from a table.")


absolute = _unary("qnn.abs", np.abs)
erf = _unary("qnn.erf", _in_float32(np.vectorize(math.erf)))
exp = _unary("qnn.exp", _in_float32(np.exp))
hardswish = _unary("qnn.hardswish", lambda x: x * np.clip(x + 3, 0, 6) / 6)
log = _unary("qnn.log", _in_float32(np.log))
rsqrt = _unary("qnn.rsqrt", lambda x: 1 / np.sqrt(x))
sigmoid = _unary("qnn.sigmoid", lambda x: 1 / (1 + _in_float32(np.exp)(-x)))
sqrt = _unary("qnn.sqrt", np.sqrt)
tanh = _unary("qnn.tanh", _in_float32(np.tanh))


def _leaky_relu(call: CallSite, x: Expr, *_: Expr) -> Expr:
    """Relay's fixed point: below zero, `alpha` of the requantised value and `1 - alpha` of its zero point."""
    (dtype, scale, zero, out_scale, out_zero), alpha = _constants(call), call.attrs.alpha
    ties_away, precision = call.attrs.rounding == "TONEAREST", call.attrs.compute_dtype

    def times(value: int, ratio: float, *, tie_down: bool = False) -> int:
        multiplier, shift = fixed_point(ratio)
        return (value * multiplier - tie_down + (1 << (shift - 1))) >> shift

    def requantized(level: int) -> int:
        if precision not in FLOATS:
            return times(level - zero, scale / out_scale, tie_down=ties_away and level < zero) + out_zero
        real = np.array(level - zero, precision) * (scale / out_scale) + out_zero
        return int(np.clip(_nearest(real) if ties_away else np.floor(real + 0.5), -(2**31), 2**31))

    def entry(level: int) -> float:
        same = requantized(level)
        return float(times(same, alpha) + times(out_zero, 1 - alpha) if level < zero else same)

    return _looked_up(x, np.array(list(map(entry, levels(dtype).tolist()))), dtype)


def _shifted_shares(below_peak: Expr, one: int, along: dict[str, object]) -> Expr:
    """Relay's softmax in 128ths, by I-ViT's Shiftmax: e^x is 2^(1.4375 x), and 2^x a line between whole powers.

    `one` is the number of steps in 1.0.
    """
    steps = -np.arange(256)
    exponents = steps + (steps >> 1) - (steps >> 4)
    halvings = np.minimum(-exponents // one, 20)
    lines = ((exponents + halvings * one) >> 1) + one
    line, halved = (Call("take", [const(table, "int64"), below_peak], {"axis": 0}) for table in (lines, halvings))
    powers = Call("left_shift", [line, Call("max", [halved], along) - halved])
    total, whole = Call("maximum", [Call("sum", [powers], along), const(1, "int64")]), const(2**30, "int64")
    # Past 2^30 Relay's reciprocal is 0, or its sum overflows.
    by_reciprocal = Call("right_shift", [whole / total * powers, const(23, "int64")])
    by_division = powers * const(128, "int64") / total
    return Call("where", [Call("less_equal", [total, whole]), by_reciprocal, by_division]).astype("int32")


def _softmax(call: CallSite, x: Expr, _scale: Expr, _zero_point: Expr, *output: Expr) -> Expr:
    """As Relay's, where that takes the data. Else integer exponentials from a table, which add up in any order."""
    dtype, scale, *_ = _constants(call)
    along = {"axis": [checked_axis(call, call.attrs.axis, call.type("x").rank)], "keepdims": True}
    below_peak = Call("max", [x], along).astype("int32") - x.astype("int32")
    if dtype == "int8" and 2**-30 <= scale <= 1:
        shares = _shifted_shares(below_peak, int(_nearest(np.array(1 / np.float32(scale)))), along)
        rescaling = {key: call.attrs[key] for key in RESCALING}
        return Call("qnn.requantize", [shares, const(1 / 128), const(0), *output], {**rescaling, "out_dtype": dtype})
    table = np.rint(np.exp(-np.arange(256) * scale) * 2**24).astype("int64")
    powers = Call("take", [const(table), below_peak], {"axis": 0})
    share = powers.astype("float32") / Call("sum", [powers], along).astype("float32")
    return Call("qnn.quantize", [share, *output], {"out_dtype": dtype})


def _concatenate(call: CallSite, data: Expr, scales: Expr, zero_points: Expr, *output: Expr) -> Expr:
    types = call.field_types("data")
    given = [call.field_values(name) for name in ("input_scales", "input_zero_points")]
    if not types or any(len(values) != len(types) for values in given):
        call.refuse(f"it has {len(types)} tensors, {len(given[0])} scales and {len(given[1])} zero points")
    dtype = types[0].dtype
    if dtype not in QUANTIZED or any(found.dtype != dtype for found in types):
        call.refuse(f"the tensors are {types}; they must have one dtype, {' or '.join(QUANTIZED)}")
    wanted = quantization.scale(call, "output_scale"), quantization.zero_point(call, "output_zero_point", dtype)
    parts: list[Expr] = []
    for number, pair in enumerate(zip(*given, strict=True)):
        part, scale, zero_point = (TupleGetItem(fields, number) for fields in (data, scales, zero_points))
        same = all(own.size == 1 and scalar.same(own.flat[0], new) for own, new in zip(pair, wanted, strict=True))
        attrs = {**call.attrs, "out_dtype": dtype}
        parts.append(part if same else Call("qnn.requantize", [part, scale, zero_point, *output], attrs))
    return Call("concatenate", [Tuple(parts)], {"axis": call.attrs.axis})


def _avg_pool2d(call: CallSite, data: Expr, *parameters: Expr) -> Expr:
    """Relay's order: rescale each pixel, then take a truncated mean. Padding that is counted is the zero point."""
    dtype, out_zero = call.type("data", dtypes=QUANTIZED).dtype, parameters[-1]
    quantization.zero_point(call, "output_zero_point", dtype)
    pooling = {key: value for key, value in call.attrs.items() if key not in RESCALING}
    rescaling = {key: call.attrs[key] for key in RESCALING}
    wide = Call("qnn.requantize", [data, *parameters], {**rescaling, "out_dtype": "int32"})
    if pooling["count_include_pad"] and (any(pooling["padding"]) or pooling["auto_pad"]):
        # In float64 the fraction lasts until the zero point is back, and only then is it cut off.
        zero = out_zero.astype("float64")
        mean = Call("nn.avg_pool2d", [wide.astype("float64") - zero], pooling) + zero
    else:
        mean = Call("nn.avg_pool2d", [wide], pooling)
    return Call("clip", [mean], {"a_min": DTYPES[dtype].min, "a_max": DTYPES[dtype].max}).astype(dtype)


_register(
    "qnn.leaky_relu",
    arguments=_UNARY,
    attributes={"alpha": kinds.finite(0.25), **RESCALING},
    expansion=_leaky_relu,
    axis_rule=lambda attrs, move: attrs,
)
_register(
    "qnn.softmax",
    arguments=_UNARY,
    attributes={"axis": kinds.integer(-1), **RESCALING},
    expansion=_softmax,
    axis_rule=renumbers("axis"),
)
_register(
    "qnn.concatenate",
    arguments=("data", "input_scales", "input_zero_points", "output_scale", "output_zero_point"),
    attributes={"axis": kinds.integer(0), **RESCALING},
    expansion=_concatenate,
    axis_rule=renumbers("axis"),
)
_register(
    "qnn.avg_pool2d",
    arguments=("data", "input_scale", "input_zero_point", "output_scale", "output_zero_point"),
    attributes={name: kind for name, kind in sliding_attributes("avg", 2).items() if name != "divisor"} | RESCALING,
    expansion=_avg_pool2d,
    layout_rule=window_layout_rule(2, "layout"),
)


def leaky_relu(
    x: Expr, alpha: float, input_scale: Expr, input_zero_point: Expr, output_scale: Expr, output_zero_point: Expr
) -> Call:
    """`nn.leaky_relu` of 8-bit data."""
    return Call("qnn.leaky_relu", [x, input_scale, input_zero_point, output_scale, output_zero_point], {"alpha": alpha})


softmax = builder(
    "qnn.softmax", "`nn.softmax` of 8-bit data. For int8 it is Relay's approximation by shifts.", ["axis"]
)


def concatenate(
    data: Sequence[Expr] | Expr,
    input_scales: Sequence[Expr] | Expr,
    input_zero_points: Sequence[Expr] | Expr,
    output_scale: Expr,
    output_zero_point: Expr,
    axis: int,
) -> Call:
    """Join quantised tensors, each with a scale and a zero point of its own."""
    tuples = map(as_tuple, (data, input_scales, input_zero_points))
    return Call("qnn.concatenate", [*tuples, output_scale, output_zero_point], {"axis": axis})


def avg_pool2d(
    data: Expr,
    input_scale: Expr,
    input_zero_point: Expr,
    output_scale: Expr,
    output_zero_point: Expr,
    pool_size: Sizes,
    strides: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: str = "NHWC",
    out_layout: str = "",
) -> Call:
    """`nn.avg_pool2d` of quantised data."""
    return window_call("qnn.avg_pool2d", locals(), rank=2)
