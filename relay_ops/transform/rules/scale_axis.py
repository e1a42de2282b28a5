"""Folding constant scales and shifts, such as those of a batch norm, into the weights and biases of layers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from relay_ops.ir.expr import Call, Constant, Expr, Tuple
from relay_ops.transform.flow import Flow, called, changed, like, name_of, operator_of
from relay_ops.transform.rules.linear import LINEAR, REGROUPED_DTYPES, Linear, linear, private_layer

# For a positive `s`, `f(s * x)` is `s * f(x)`.
_HOMOGENEOUS = ("nn.relu", "nn.leaky_relu")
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


def _affine(flow: Flow, expr: Expr) -> _Affine | None:
    call = called(expr, "add", "subtract", "multiply", "divide", "nn.bias_add")
    if call is None or flow.dtype(call) not in REGROUPED_DTYPES:
        return None
    name, (data, operand) = name_of(call), call.args
    swapped = isinstance(data, Constant) and name in ("add", "subtract", "multiply")
    data, operand = (operand, data) if swapped else (data, operand)
    if not isinstance(operand, Constant) or not operand.data.size or not flow.same_shape(data, call):
        return None
    rank, vector = len(flow.shape(call)), operand.data.ravel().astype("float64")
    axes = [axis for axis, dim in enumerate(operand.data.shape, rank - operand.data.ndim) if dim > 1]
    if name == "nn.bias_add" and axes:
        axes = [call.attrs.axis % rank]
    if len(axes) > 1 or not np.isfinite(vector).all() or (name == "divide" and not vector.all()):
        return None
    if name in ("multiply", "divide"):
        scale, shift = vector if name == "multiply" else 1 / vector, _ZERO
    else:
        scale, shift = (_ONE, vector) if name != "subtract" else (-_ONE, vector) if swapped else (_ONE, -vector)
    return _Affine(data, axes[0] if axes else None, scale, shift)


def _scales(flow: Flow, expr: Expr) -> tuple[_Affine | None, list[str]]:
    """The last two scales before `expr`, of which none but `expr` has another reader, and their names.

    A shift ends them. It may cancel most digits of its data, as a large mean does, so it is done first and as written.
    """
    whole: _Affine | None = None
    names: list[str] = []
    while len(names) < 2 and (not names or flow.is_private(expr)) and called(expr, "multiply", "divide"):
        if (step := _affine(flow, expr)) is None or (whole and not whole.is_along(step.axis)):
            break
        whole, names, expr = whole.after(step) if whole else step, [name_of(expr), *names], step.data
    return whole, names


def _scaled(layer: Linear, affine: _Affine) -> Call | None:
    bias = np.zeros(len(layer.weight)) if layer.bias is None else layer.bias
    return layer.rescaled(layer.data, layer.by_output(affine.scale), bias * affine.scale + affine.shift)


def fold_into_earlier(flow: Flow, call: Call) -> Expr | None:
    """A scale or shift of a layer's result."""
    affine = _affine(flow, call)
    if affine is None:
        return None
    if (layer := private_layer(flow, affine.data)) and affine.is_along(layer.axis):
        is_the_bias = name_of(call) == "nn.bias_add" and layer.bias is None
        return None if is_the_bias else _scaled(layer, affine)
    activation = called(affine.data, *_HOMOGENEOUS)
    if activation and flow.is_private(activation) and (affine.scale > 0).all() and not affine.shift.any():
        layer = private_layer(flow, activation.args[0])
        if layer and affine.is_along(layer.axis) and (scaled := _scaled(layer, affine)):
            return changed(activation, scaled)
    return None


def fold_into_later(flow: Flow, call: Call) -> Expr | None:
    """A scale of a layer's data."""
    if name_of(call) not in LINEAR or not flow.is_private(call.args[0]):
        return None
    activation = called(call.args[0], *_HOMOGENEOUS)
    source = (activation or call).args[0]
    affine, _ = _scales(flow, source) if flow.is_private(source) else (None, [])
    if affine is None or (layer := linear(flow, call)) is None or not affine.is_along(layer.axis):
        return None
    if activation and not (affine.scale > 0).all():
        return None
    data = changed(activation, affine.data) if activation else affine.data
    return layer.rescaled(data, layer.by_input(affine.scale), None)


def _keeps_rounding_errors(flow: Flow, call: Call) -> bool:
    name = name_of(call)
    return operator_of(call).built_in and name not in _EXACT and "_like" not in name and "float" in flow.dtype(call)


def _rounds(flow: Flow, expr: Expr) -> bool:
    """Whether it is a layer whose sums round as its schedule has it."""
    layer = linear(flow, expr)
    return name_of(expr) in LINEAR and not (layer and layer.is_whole)


class Regrouping:
    """The rule that makes one product of a run of scales, and of a division.

    That changes the rounding. So it applies only after a layer that rounds already.
    """

    def __init__(self) -> None:
        self._inexact: set[Expr] = set()

    def __call__(self, flow: Flow, call: Call) -> Expr | None:
        sources = [x for arg in call.args for x in (arg.fields if isinstance(arg, Tuple) else [arg])]
        if not any(self._is_inexact(flow, source) for source in sources) or not _keeps_rounding_errors(flow, call):
            return None
        self._inexact.add(call)
        affine, names = _scales(flow, call)
        if affine is None or names == ["multiply"]:
            return None
        with np.errstate(all="ignore"):
            factor = affine.scale.astype(flow.dtype(call))
        if not np.allclose(factor, affine.scale, rtol=1e-6, atol=0):  # out of the dtype's range
            return None
        dims = [-1, *[1] * (len(flow.shape(call)) - 1 - affine.axis)] if affine.axis is not None else []
        result = like(call, "multiply", affine.data, Constant(factor.reshape(dims)))
        self._inexact.add(result)
        return result

    def _is_inexact(self, flow: Flow, expr: Expr) -> bool:
        # Another rule may have made a layer and its bias at once.
        inner = biased.args[0] if (biased := called(expr, "nn.bias_add")) else expr
        return expr in self._inexact or _rounds(flow, inner)
