"""Quantisation that stays in floats, so that the dtype, the scales and the zero points may all change between calls."""

from functools import partial

import numpy as np

from relay_ops.dtypes import DTYPES, FLOATS
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr, const
from relay_ops.ir.operator import register_composite
from relay_ops.operators.common import checked_axis, require_one_element
from relay_ops.operators.tensor.reshape import reshape

# By Relay's codes. Any other code disables it too.
_SIMULATED = ("disable", "int8", "uint8", "int32")
_QUANTIZE, _DEQUANTIZE = (
    ("out_dtype", "output_scale", "output_zero_point"),
    ("in_dtype", "input_scale", "input_zero_point"),
)


def _along_axis(call: CallSite, name: str, vector: Expr, dtype: str) -> Expr:
    data, length = call.type("data"), scalar.product(call.type(name, dtypes=[dtype]).shape)
    if scalar.same(length, 1):
        return reshape(vector, []).astype(data.dtype)
    axis = checked_axis(call, call.attrs.axis, data.rank)
    fits = scalar.any_of(scalar.equal(length, 1), scalar.equal(length, data.shape[axis]))
    call.require(fits, "{} has {} elements, but axis {} of the data has {}", name, length, axis, data.shape[axis])
    return reshape(vector, [-1, *[1] * (data.rank - 1 - axis)]).astype(data.dtype)


def _simulated(call: CallSite, data: Expr, code: Expr, scale: Expr, zero: Expr, *, names: tuple[str, ...]) -> Expr:
    dtype = call.type("data", dtypes=FLOATS).dtype
    require_one_element(call, names[0])
    call.type(names[0], dtypes=["int32"])
    code = reshape(code, [])
    scale, zero = _along_axis(call, names[1], scale, "float32"), _along_axis(call, names[2], zero, "int32")
    if names is _QUANTIZE:
        limits = np.array([(DTYPES[name].min, DTYPES[name].max) for name in _SIMULATED[1:]]).T
        low, high = (Call("take", [const(row).astype(dtype), code - const(1)], {"mode": "clip"}) for row in limits)
        result = Call("maximum", [Call("minimum", [Call("round", [data / scale]) + zero, high]), low])
    else:
        result = (data - zero) * scale
    is_on = Call("logical_and", [Call("less", [const(0), code]), Call("less", [code, const(len(_SIMULATED))])])
    return Call("reshape_like", [Call("where", [is_on, result, data]), data])


for _name, _names in (("qnn.simulated_quantize", _QUANTIZE), ("qnn.simulated_dequantize", _DEQUANTIZE)):
    register_composite(
        _name,
        arguments=("data", *_names),
        attributes={"axis": kinds.integer(-1)},
        expansion=partial(_simulated, names=_names),
        support_level=11,
    )


def _call(name: str, data: Expr, dtype: str | Expr, *parameters: Expr, axis: int) -> Call:
    if not isinstance(dtype, Expr):
        dtype = const(_SIMULATED.index(kinds.checked(name, "its dtype", kinds.choice(*_SIMULATED), dtype)))
    return Call(name, [data, dtype, *parameters], {"axis": axis})


def simulated_quantize(
    data: Expr, output_scale: Expr, output_zero_point: Expr, axis: int = -1, out_dtype: str | Expr = "int8"
) -> Call:
    """The values of `quantize`, as floats. `out_dtype` is disable, int8, uint8 or int32, or their code from 0 to 3."""
    return _call("qnn.simulated_quantize", data, out_dtype, output_scale, output_zero_point, axis=axis)


def simulated_dequantize(
    data: Expr, input_scale: Expr, input_zero_point: Expr, axis: int = -1, in_dtype: str | Expr = "int8"
) -> Call:
    """`dequantize` of what `simulated_quantize` gives."""
    return _call("qnn.simulated_dequantize", data, in_dtype, input_scale, input_zero_point, axis=axis)
