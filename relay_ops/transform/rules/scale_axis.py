"""Folding constant scales and shifts, such as those of a batch norm, into the weights and biases of layers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import cast

import numpy as np

from relay_ops.dtypes import FLOATS
from relay_ops.ir.dataflow_pattern import DFPattern, is_constant, is_op, is_op_that, wildcard
from relay_ops.ir.expr import Call, Constant, Expr, tensors_of
from relay_ops.transform.flow import Flow, changed, like, name_of
from relay_ops.transform.rule import Rule, rule
from relay_ops.transform.rules.linear import LINEAR, REGROUPED_DTYPES, Linear, is_layer, is_private_layer, linear

# For a positive `s`, `f(s * x)` is `s * f(x)`.
_is_homogeneous = is_op("nn.relu", "nn.leaky_relu")
# Their results are exact whatever their arguments are, and a quotient of one may decide a size or an index.
_EXACT = ("shape_of", "ndarray_size", "floor", "ceil", "trunc", "round", "round_even", "sign")
_ONE, _ZERO = np.ones(1), np.zeros(1)


@dataclass(frozen=True)
class _Affine:
    """`data * scale + shift`. The two are float64 vectors along `axis`, or of one element."""

    data: Expr
    axis: int | None
    scale: np.ndarray
    shift: np.ndarray

    def is_along(self, axis: int | None) -> bool:
        return self.axis is None or axis is None or self.axis == axis

    def after(self, inner: _Affine) -> _Affine:
        """Of two scales."""
        return _Affine(inner.data, inner.axis if self.axis is None else self.axis, inner.scale * self.scale, _ZERO)


def _is_scale(data: DFPattern) -> DFPattern:
    return (data * is_constant() | data / is_constant()).has_dtype(*REGROUPED_DTYPES)


def _is_affine(data: DFPattern) -> DFPattern:
    shift = is_op("add", "subtract", "nn.bias_add")(data, is_constant()) | (is_constant() - data)
    return _is_scale(data) | shift.has_dtype(*REGROUPED_DTYPES)


def _is_activation(data: DFPattern) -> DFPattern:
    return _is_homogeneous(data).where(Flow.is_private).named("activation")


_SCALE, _LAYER = _is_scale(wildcard()), is_layer(wildcard())


def _affine(flow: Flow, call: Call) -> _Affine | None:
    """Of a call that matches `_is_affine`. None unless its constant is finite, and varies along one axis at most."""
    name, rank = name_of(call), len(flow.shape(call))
    swapped = not isinstance(call.args[1], Constant)
    data, operand = call.args[::-1] if swapped else call.args
    shape = flow.shape(operand)
    axes = [axis for axis, dim in enumerate(shape, rank - len(shape)) if dim > 1]
    if name == "nn.bias_add" and axes:
        axes = [call.attrs.axis % rank]
    if len(axes) > 1 or 0 in shape or not flow.same_shape(data, call):
        return None
    axis, vector = axes[0] if axes else None, np.asarray(flow.known(operand), "float64").ravel()
    if not np.isfinite(vector).all():
        return None
    match name:
        case "multiply":
            return _Affine(data, axis, vector, _ZERO)
        case "divide":
            return _Affine(data, axis, 1 / vector, _ZERO) if vector.all() else None
        case "subtract":
            return _Affine(data, axis, -_ONE, vector) if swapped else _Affine(data, axis, _ONE, -vector)
    return _Affine(data, axis, _ONE, vector)


def _scales(flow: Flow, expr: Expr) -> tuple[_Affine | None, list[str]]:
    """The last two scales before `expr`, of which none but `expr` has another reader, and their names.

    A shift ends them. It may cancel most digits of its data, as a large mean does, so it is done first and as written.
    """
    whole: _Affine | None = None
    names: list[str] = []
    while len(names) < 2 and (not names or flow.is_private(expr)) and _SCALE.match(expr, flow):
        if (step := _affine(flow, cast(Call, expr))) is None or (whole and not whole.is_along(step.axis)):
            break
        whole, names, expr = whole.after(step) if whole else step, [name_of(expr), *names], step.data
    return whole, names


def _scaled(layer: Linear | None, affine: _Affine | None) -> Call | None:
    if layer is None or affine is None or not affine.is_along(layer.axis):
        return None
    bias = np.zeros(len(layer.weight)) if layer.bias is None else layer.bias
    return layer.rescaled(layer.data, layer.by_output(affine.scale), bias * affine.scale + affine.shift)


@rule(_is_affine(is_private_layer()))
def _after_layer(flow: Flow, call: Call, layer: Call, biased: Call | None = None) -> Expr | None:
    is_its_bias = name_of(call) == "nn.bias_add" and biased is None
    return None if is_its_bias else _scaled(linear(flow, layer, biased), _affine(flow, call))


@rule(_is_affine(_is_activation(is_private_layer())))
def _after_activation(flow: Flow, call: Call, activation: Call, layer: Call, biased: Call | None = None) -> Expr | None:
    affine = _affine(flow, call)
    if affine is None or not (affine.scale > 0).all() or affine.shift.any():
        return None
    scaled = _scaled(linear(flow, layer, biased), affine)
    return scaled and changed(activation, scaled)


@rule(is_layer(_SCALE.where(Flow.is_private).named("scale").optional(_is_activation)))
def _before_layer(flow: Flow, call: Call, scale: Call, activation: Call | None = None) -> Expr | None:
    (affine, _), layer = _scales(flow, scale), linear(flow, call)
    if affine is None or layer is None or not affine.is_along(layer.axis):
        return None
    if activation and not (affine.scale > 0).all():
        return None
    data = changed(activation, affine.data) if activation else affine.data
    return layer.rescaled(data, layer.by_input(affine.scale), None)


FOLD_SCALES = (_after_layer, _after_activation, _before_layer)


def _rounds(flow: Flow, expr: Expr) -> bool:
    """Whether it is a layer whose sums round as its schedule has it."""
    layer = linear(flow, cast(Call, expr)) if _LAYER.match(expr, flow) else None
    return not (layer and layer.is_whole)


# Another rule may have made a layer and its bias at once.
_ROUNDING = is_op(*LINEAR)(...).where(_rounds).optional(lambda layer: is_op("nn.bias_add")(layer, ...))
_KEEPS_ERRORS = is_op_that(lambda op: op.name not in _EXACT and "_like" not in op.name)(...).has_dtype(*FLOATS)


def regroup_scales() -> Rule:
    """The rule that makes one product of a run of scales, and of a division.

    That changes the rounding. So it applies only after a layer that rounds already.
    """
    inexact: set[Expr] = set()

    @rule(_KEEPS_ERRORS)
    def regroup(flow: Flow, call: Call) -> Expr | None:
        if not any(source in inexact or _ROUNDING.match(source, flow) for source in tensors_of(call.args)):
            return None
        inexact.add(call)
        affine, names = _scales(flow, call)
        if affine is None or names == ["multiply"]:
            return None
        with np.errstate(all="ignore"):
            factor = affine.scale.astype(flow.dtype(call))
        if not np.allclose(factor, affine.scale, rtol=1e-6, atol=0):  # out of the dtype's range
            return None
        dims = [-1, *[1] * (len(flow.shape(call)) - 1 - affine.axis)] if affine.axis is not None else []
        result = like(call, "multiply", affine.data, Constant(factor.reshape(dims)))
        inexact.add(result)
        return result

    return regroup
