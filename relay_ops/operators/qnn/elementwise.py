"""Quantised operators that work on each element alone: changes of scale, and arithmetic."""

from collections.abc import Callable
from functools import partial

from relay_ops.dtypes import BYTES
from relay_ops.graph.cut import Cut
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call
from relay_ops.ir.operator import Pattern, register
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import TensorType
from relay_ops.operators.axis_rules import renumbers
from relay_ops.operators.builders import builder
from relay_ops.operators.common import broadcast_shape
from relay_ops.operators.qnn import quantization
from relay_ops.operators.qnn.quantization import QUANTIZED, RESCALING, Parameters
from relay_ops.operators.window_rules import Changes, follow_broadcast
from relay_ops.topi.qnn.spec import PerChannel

_INPUT, _OUTPUT = ("input_scale", "input_zero_point"), ("output_scale", "output_zero_point")
_AXIS = kinds.integer(-1)
# TOEVEN is not in Relay: a float product, rounded as XNNPACK and ONNX do.
_ROUNDING = kinds.choice("None", "UPWARD", "TONEAREST", "TOEVEN")("None")


def _arithmetic(call: CallSite) -> dict[str, str]:
    rounding, precision = call.attrs.rounding, call.attrs.compute_dtype
    if (rounding, precision) == ("TOEVEN", "int64"):
        call.refuse("rounding is 'TOEVEN', so compute_dtype must be 'float32' or 'float64', not 'int64'")
    default = "float32" if rounding == "TOEVEN" else "int64"
    return {"rounding": rounding.replace("None", "UPWARD"), "precision": precision.replace("None", default)}


def _output_pair(call: CallSite, dtype: str) -> tuple[Value, Value]:
    return quantization.scale(call, "output_scale"), quantization.zero_point(call, "output_zero_point", dtype)


def _quantize(call: CallSite) -> TensorType:
    data = call.type("data", dtypes=["float32", "float16"])
    dtype, given = call.attrs.out_dtype, Parameters(call, "data")
    pairs = [given.pair(*_OUTPUT, dtype, "data", "axis")]
    return given.result("qnn.quantize", data.shape, dtype, pairs, rounding=call.attrs.rounding)


def _dequantize(call: CallSite) -> TensorType:
    data, given = call.type("data", dtypes=QUANTIZED), Parameters(call, "data")
    pairs = [given.pair(*_INPUT, data.dtype, "data", "axis")]
    return given.result("qnn.dequantize", data.shape, call.attrs.out_dtype, pairs)


def _requantize(call: CallSite) -> TensorType:
    data = call.type("data", dtypes=(*QUANTIZED, "int64"))
    dtype, given = call.attrs.out_dtype, Parameters(call, "data")
    pairs = [given.pair(*_INPUT, data.dtype, "data", "axis"), _output_pair(call, dtype)]
    return given.result("qnn.requantize", data.shape, dtype, pairs, **_arithmetic(call))


def _binary_relation(call: CallSite, *, name: str) -> TensorType:
    arithmetic, given = _arithmetic(call), Parameters(call, "lhs", "rhs")
    joint = call.attrs.rounding == "JOINT"
    lhs = call.type("lhs", dtypes=BYTES if joint else QUANTIZED)
    rhs = call.type("rhs", dtypes=[lhs.dtype])
    pairs = [given.pair(f"{x}_scale", f"{x}_zero_point", lhs.dtype, x, f"{x}_axis") for x in ("lhs", "rhs")]
    pairs.append(_output_pair(call, lhs.dtype))
    if joint:
        scales = [scale for scale, _ in pairs]
        if arithmetic["precision"] != "int64":
            call.refuse(f"rounding is 'JOINT', so compute_dtype must be 'int64', not {arithmetic['precision']!r}")
        if len(given.tensors) > 2 or not scalar.known(*scales):
            call.refuse("rounding is 'JOINT', so each scale must be one constant, and each zero point one number")
        message = "the scales are {}; an operand's must be under 2^19 times the result's"
        call.require(max(scales[:2]) < scales[2] * 2**19, message, scales)
    return given.result(name, broadcast_shape(call, lhs.shape, rhs.shape), lhs.dtype, pairs, **arithmetic)


def _window_rule(cut: Cut) -> Changes:
    vectors = {v.tensor: v.axis for pair in cut.parameters["pairs"] for v in pair if isinstance(v, PerChannel)}
    axis = cut.axis - cut.result.rank
    for number, given in enumerate(cut.inputs):
        if vectors.get(number, axis) == axis:
            follow_broadcast(cut, number, 0 if number in vectors else axis + given.rank)
    return {}


_register = partial(
    register,
    compute="relay_ops.topi.qnn.elementwise:quantized",
    pattern=Pattern.BROADCAST,
    support_level=11,
    window_rule=_window_rule,
)
_register(
    "qnn.quantize",
    arguments=("data", *_OUTPUT),
    attributes={
        "out_dtype": kinds.choice(*QUANTIZED)("int8"),
        "axis": _AXIS,
        # Not in Relay, whose ties go away from zero. ONNX's go to even.
        "rounding": kinds.choice("TONEAREST", "TOEVEN")("TONEAREST"),
    },
    relation=_quantize,
    axis_rule=renumbers("axis"),
)
_register(
    "qnn.dequantize",
    arguments=("data", *_INPUT),
    attributes={"axis": _AXIS, "out_dtype": kinds.choice("float32", "float16")("float32")},
    relation=_dequantize,
    axis_rule=renumbers("axis"),
)
_register(
    "qnn.requantize",
    arguments=("data", *_INPUT, *_OUTPUT),
    attributes={
        "axis": _AXIS,
        **RESCALING,
        "rounding": _ROUNDING,
        "out_dtype": kinds.choice(*QUANTIZED)("int8"),
    },
    relation=_requantize,
    axis_rule=renumbers("axis"),
)


def _binary(name: str, summary: str, rounding: kinds.Attribute) -> Callable[..., Call]:
    _register(
        name,
        arguments=("lhs", "rhs", "lhs_scale", "lhs_zero_point", "rhs_scale", "rhs_zero_point", *_OUTPUT),
        attributes={"lhs_axis": _AXIS, "rhs_axis": _AXIS, **RESCALING, "rounding": rounding},
        relation=partial(_binary_relation, name=name),
    )
    return builder(name, summary, ("lhs_axis", "rhs_axis"))


# JOINT is not in Relay, which rounds each operand to the result's scale. It rounds once, as XNNPACK does.
_SUM_ROUNDING = kinds.choice("None", "UPWARD", "TONEAREST", "JOINT")("None")
add = _binary("qnn.add", "The sum of two quantised tensors, which broadcast.", _SUM_ROUNDING)
subtract = _binary("qnn.subtract", "The difference of two quantised tensors, which broadcast.", _SUM_ROUNDING)
mul = _binary("qnn.mul", "The product of two quantised tensors, which broadcast.", _ROUNDING)


quantize = builder(
    "qnn.quantize",
    "`round(data / scale) + zero_point`, saturated. Either parameter may be a vector along `axis`.",
    ("axis", "out_dtype"),
)
dequantize = builder(
    "qnn.dequantize",
    "`(data - zero_point) * scale`. Either parameter may be a vector along `axis`.",
    ("axis", "out_dtype"),
)
requantize = builder(
    "qnn.requantize",
    """The same values at another scale and zero point. The input's may be vectors along `axis`.

    `rounding` is UPWARD (the default) or TONEAREST, in fixed point unless `compute_dtype` is a float; or TOEVEN.
    """,
    ("axis", "rounding", "compute_dtype", "out_dtype"),
)
