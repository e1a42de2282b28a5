"""Computing on integers what a model computes on floats between a `qnn.dequantize` and a `qnn.quantize`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from relay_ops.dtypes import DTYPES
from relay_ops.errors import ProgramError
from relay_ops.ir import operator
from relay_ops.ir.dataflow_pattern import is_op
from relay_ops.ir.expr import Call, Constant, Expr, Tuple, const, post_order
from relay_ops.transform.flow import Flow, changed, like, name_of, operator_of
from relay_ops.transform.rule import rule
from relay_ops.transform.sequential import FlowPass


class _Unconvertible(Exception):
    pass


@dataclass(frozen=True)
class _Quantized:
    """Stands for `(data - zero) * scale`. The scale is one number, or lies along `axis`."""

    data: Expr
    scale: np.ndarray
    zero: int
    dtype: str
    axis: int = -1
    # Whether it is clipped to the range of the region's result already, so that no more arithmetic may follow.
    is_clipped: bool = False

    @property
    def parameters(self) -> tuple[Expr, Expr]:
        return const(self.scale, "float32"), const(self.zero, "int32")


def _require(condition: object, reason: str) -> None:
    if not condition:
        raise _Unconvertible(reason)


def _counterpart(call: Call, name: str, operands: Sequence[Expr], **changes: object) -> Call:
    """A call of the integer operator `name`, with the attributes of `call`."""
    own, defaults = operator.get(name).attributes, operator_of(call).attributes
    for key in call.attrs.keys() - own.keys():
        _require(call.attrs[key] == defaults[key].default, f"{name} has no attribute {key}")
    return like(call, name, *operands, **{key: value for key, value in call.attrs.items() if key in own} | changes)


class _Region:
    """All that one `qnn.quantize` reads, as far back as constants and `qnn.dequantize`."""

    def __init__(self, flow: Flow, root: Call) -> None:
        self._flow, self._root = flow, root
        self._wanted = self._described(root, root)
        self._values: dict[Expr, _Quantized] = {}

    def converted(self) -> Expr:
        _require(self._wanted.scale.size == 1, "its result has a scale for each channel")
        source = self._root.args[0]
        for expr in post_order(source, children=_float_operands):
            if name_of(expr) == "qnn.dequantize":
                self._values[expr] = self._described(expr, expr.children[0])
            elif isinstance(expr, Call) and name_of(expr) in _CONVERTERS:
                self._values[expr] = _CONVERTERS[name_of(expr)](self, expr)
            else:
                _require(isinstance(expr, Constant | Tuple), f"{name_of(expr) or 'an input'} has no integer form")
        return self._as_result(self._value(source)).data

    def _described(self, call: Any, data: Expr) -> _Quantized:
        scale, zero = (arg.data if isinstance(arg, Constant) else None for arg in call.args[1:])
        if scale is None or zero is None or not (scale > 0).all() or len(np.unique(zero)) != 1:
            raise _Unconvertible(f"{name_of(call)} needs constant, positive scales and one zero point")
        axis = call.attrs.axis % max(len(self._flow.shape(call)), 1)
        scales = np.array(scale, "float64").reshape(-1 if scale.size > 1 else ())
        return _Quantized(data, scales, int(zero.flat[0]), self._flow.dtype(data), axis)

    def _value(self, expr: Expr) -> _Quantized:
        _require(expr in self._values, "an operand is not quantised")
        return self._values[expr]

    def _operand(self, expr: Expr, channels: int | None = None) -> _Quantized:
        """For arithmetic, which may take a scale for each index along `channels`."""
        value = self._value(expr)
        _require(not value.is_clipped, "a sum or a product is used again before it is quantised")
        _require(value.scale.size == 1 or value.axis == channels, "an operand has a scale for each channel")
        return value

    def _as_result(self, value: _Quantized) -> _Quantized:
        wanted = self._wanted
        if value.scale.size == 1 and (value.scale, value.zero, value.dtype) == (
            wanted.scale,
            wanted.zero,
            wanted.dtype,
        ):
            return value
        operands = value.data, *value.parameters, *wanted.parameters
        data = like(self._root, "qnn.requantize", *operands, axis=value.axis, out_dtype=wanted.dtype)
        return replace(wanted, data=data, is_clipped=True)

    def moved(self, call: Call) -> _Quantized:
        """For an operator that only picks elements."""
        value = self._value(call.args[0])
        value = value if value.scale.size == 1 else self._as_result(value)
        return replace(value, data=changed(call, value.data))

    def relu(self, call: Call) -> _Quantized:
        value = self._value(call.args[0])
        return replace(value, data=like(call, "maximum", value.data, const(value.zero, value.dtype)))

    def clip(self, call: Call) -> _Quantized:
        # The bounds are exact only on the result's own steps.
        value, limits = self._as_result(self._value(call.args[0])), DTYPES[self._wanted.dtype]
        bounds = np.round(np.array([call.attrs.a_min, call.attrs.a_max]) / value.scale) + value.zero
        low, high = np.clip(bounds, limits.min, limits.max)
        return replace(value, data=changed(call, value.data, a_min=low, a_max=high), is_clipped=True)

    def concatenate(self, call: Call) -> _Quantized:
        _require(isinstance(call.args[0], Tuple), "concatenate takes a tuple that is not written out")
        parts = map(self._in_steps_of_result, call.args[0].children)
        return replace(self._wanted, data=changed(call, Tuple(parts)), is_clipped=True)

    def layer(self, call: Call) -> _Quantized:
        name, attrs = name_of(call), call.attrs
        is_convolution = "kernel_layout" in attrs
        filters = attrs.kernel_layout.find("O") if is_convolution else 0 if name == "nn.dense" else None
        if name == "nn.conv2d_transpose" and attrs.groups > 1:
            filters = None  # Its groups share the indices along that axis.
        data, weight = self._operand(call.args[0]), self._operand(call.args[1], filters)
        _require({data.dtype, weight.dtype} <= {"int8", "uint8"}, f"{name} takes more than bytes")
        (data_scale, data_zero), (weight_scale, weight_zero) = data.parameters, weight.parameters
        operands = data.data, weight.data, data_zero, weight_zero, data_scale, weight_scale
        sums = _counterpart(call, f"q{name}", operands, out_dtype="int32")
        rank = len(self._flow.shape(call))
        axis = (attrs.out_layout or attrs.data_layout).find("C") if is_convolution else rank - 1
        return _Quantized(sums, data.scale * weight.scale, 0, "int32", axis)

    def bias_add(self, call: Call) -> _Quantized:
        """The bias is rounded to the steps of the sums."""
        sums = self._operand(call.args[0], call.attrs.axis % len(self._flow.shape(call)))
        _require(sums.dtype == "int32", "nn.bias_add follows no layer")
        bias = call.args[1]
        if isinstance(bias, Constant):
            steps = np.round(bias.data / sums.scale)
            _require((abs(steps) < 2**30).all(), "a bias is too large for the scale of its layer")
            return replace(sums, data=changed(call, sums.data, const(steps, "int32")))
        given = self._operand(bias, 0)
        if np.allclose(given.scale, sums.scale, rtol=1e-6, atol=0):
            return replace(sums, data=changed(call, sums.data, given.data.astype("int32")), zero=sums.zero + given.zero)
        rescaled = like(call, "qnn.dequantize", given.data, *given.parameters, axis=0)
        steps = like(call, "qnn.quantize", rescaled, sums.parameters[0], const(0), axis=0, out_dtype="int32")
        return replace(sums, data=changed(call, sums.data, steps))

    def unary(self, call: Call) -> _Quantized:
        value = self._operand(call.args[0])
        _require(value.dtype == self._wanted.dtype and DTYPES[value.dtype].bits == 8, f"{name_of(call)} needs bytes")
        name = "qnn." + name_of(call).removeprefix("nn.")
        data = _counterpart(call, name, [value.data, *value.parameters, *self._wanted.parameters])
        return replace(self._wanted, data=data, is_clipped=True)

    def picked(self, call: Call) -> _Quantized:
        """For an operator that picks from several tensors. Quantising keeps their order, so it may come first."""
        return replace(self._wanted, data=changed(call, *map(self._in_steps_of_result, call.args)), is_clipped=True)

    def _in_steps_of_result(self, expr: Expr) -> Expr:
        return changed(self._root, expr) if isinstance(expr, Constant) else self._as_result(self._value(expr)).data

    def binary(self, call: Call) -> _Quantized:
        left, right = map(self._operand, call.args)
        _require(left.dtype == right.dtype == self._wanted.dtype, f"the operands of {name_of(call)} differ in dtype")
        name = "qnn." + name_of(call).replace("multiply", "mul")
        data = like(call, name, left.data, right.data, *left.parameters, *right.parameters, *self._wanted.parameters)
        return replace(self._wanted, data=data, is_clipped=True)


_MOVERS = (
    *("reshape", "squeeze", "expand_dims", "transpose", "strided_slice", "copy", "nn.batch_flatten"),
    *("nn.depth_to_space", "nn.space_to_depth", "nn.max_pool1d", "nn.max_pool2d", "nn.max_pool3d"),
    *("nn.global_max_pool2d", "max", "min", "take"),
)
_CONVERTERS: dict[str, Callable[[_Region, Call], _Quantized]] = {
    **dict.fromkeys(_MOVERS, _Region.moved),
    **dict.fromkeys(("nn.conv2d", "nn.conv2d_transpose", "nn.dense", "nn.batch_matmul"), _Region.layer),
    **dict.fromkeys(("add", "subtract", "multiply"), _Region.binary),
    **dict.fromkeys(("abs", "erf", "exp", "log", "rsqrt", "sigmoid", "sqrt", "tanh"), _Region.unary),
    **dict.fromkeys(("nn.leaky_relu", "nn.avg_pool2d"), _Region.unary),
    **dict.fromkeys(("minimum", "maximum", "nn.pad"), _Region.picked),
    "nn.bias_add": _Region.bias_add,
    "nn.relu": _Region.relu,
    "clip": _Region.clip,
    "concatenate": _Region.concatenate,
}


def _float_operands(expr: Expr) -> Sequence[Expr]:
    if name_of(expr) in _MOVERS:
        return expr.children[:1]
    return expr.children if isinstance(expr, Tuple) or name_of(expr) in _CONVERTERS else ()


class FakeQuantizationToInteger(FlowPass):
    """Replace float operators between `qnn.dequantize` and `qnn.quantize` by integer ones, which may differ by a step.

    It knows layers, biases, `+ - *`, activations, pools, pads, concatenation and reshapes. A region with anything else
    stays in floats, or with `hard_fail` is an error. A part that no `qnn.quantize` follows stays in floats, whatever
    `use_qat` and `optional_qnn_ops` say.
    """

    _needs_own_flow = True

    def __init__(
        self, hard_fail: bool = False, use_qat: bool = False, optional_qnn_ops: Sequence[str] | None = None
    ) -> None:
        self._hard_fail = hard_fail

    def _rewrite(self, flow: Flow) -> None:
        flow.rewrite(rule(is_op("qnn.quantize")(...))(self._converted))

    def _converted(self, flow: Flow, call: Call) -> Expr | None:
        if not any(name_of(expr) == "qnn.dequantize" for expr in post_order(call.args[0], children=_up_to_integers)):
            return None
        try:
            return _Region(flow, call).converted()
        except _Unconvertible as reason:
            if self._hard_fail:
                raise ProgramError(
                    f"FakeQuantizationToInteger cannot convert {call.span or 'a region'}: {reason}"
                ) from None
            return None


def _up_to_integers(expr: Expr) -> Sequence[Expr]:
    return () if name_of(expr).startswith("qnn.") else expr.children
