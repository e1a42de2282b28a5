"""Finding layer, RMS, instance and group norms, however they are written out."""

from __future__ import annotations

import math
from collections.abc import Sequence

from relay_ops.graph.plain_dims import PlainDims
from relay_ops.ir import scalar
from relay_ops.ir.dataflow_pattern import DFPattern, is_constant, is_op, wildcard
from relay_ops.ir.expr import Call, Constant, Expr, Var
from relay_ops.ir.scalar import Value
from relay_ops.operators.nn.normalization import standardized_by_group
from relay_ops.operators.tensor.reduction import reduced_axes
from relay_ops.transform.flow import Flow, like, name_of
from relay_ops.transform.rule import rule
from relay_ops.transform.rules.simplify import is_filled_with
from relay_ops.transform.rules.strides import is_reshape

# Shorter rows fill no vector, and plain loops take several at once.
_LEAST_LENGTH = 16
# Elements. So many are not read again from the cache, which is all that one kernel gains.
_LARGE_IMAGE = 2**22
_DATA = wildcard("data").has_dtype("float32")


def _is_single(pattern: DFPattern) -> DFPattern:
    return pattern.where(lambda _, constant: constant.data.size == 1)


def _is_scaled(data: DFPattern, spread: DFPattern) -> DFPattern:
    """`data` over the root of the `spread`."""
    padded = spread.named("spread").optional(lambda x: x + _is_single(is_constant("epsilon")))
    root = is_op("sqrt")(padded) | is_op("power")(padded, _is_single(is_filled_with(0.5)))
    inverse = (
        is_op("rsqrt")(padded)
        | _is_single(is_filled_with(1)) / root
        | is_op("power")(padded, _is_single(is_filled_with(-0.5)))
    )
    return data / root | data * inverse


_MEAN = is_op("mean")(_DATA).named("mean")
_VARIANCE = is_op("variance")(_DATA, is_op("mean")(_DATA).named("centre"))
_CENTRED = _is_scaled(_DATA - _MEAN, _VARIANCE)
_MEAN_SQUARE = is_op("mean")(_DATA * _DATA | is_op("power")(_DATA, _is_single(is_filled_with(2))))
# As TensorFlow writes it, with the scale in the factor.
_FACTOR = _is_scaled(wildcard("gamma"), _VARIANCE)
_FOLDED = _DATA * _FACTOR + (wildcard("beta") - _MEAN * _FACTOR)


def _first_axis(flow: Flow, data: Expr, *statistics: Call | None) -> int | None:
    """Where the axes start, if all the statistics are over the same last ones."""
    rank, given = len(flow.shape(data)), [call for call in statistics if call]
    axes = list(reduced_axes(given[0].attrs, rank))
    for call in given:
        if not call.attrs.keepdims or call.attrs.get("unbiased") or list(reduced_axes(call.attrs, rank)) != axes:
            return None
    return axes[0] if axes and axes == list(range(axes[0], rank)) else None


def may_be_a_large_image(dims: Sequence[Value]) -> bool:
    """One kernel would need all of it at once, where a mean and a variance can be gathered band by band."""
    fixed = [dim for dim in dims if scalar.known(dim)]
    return len(dims) - len(fixed) > 1 or (len(dims) > 1 and math.prod(fixed) >= _LARGE_IMAGE)


def _has_no_layers(flow: Flow) -> bool:
    """Or else the norm of an input would be held whole for them."""
    return not any(".conv" in name_of(call) for call in flow.calls())


def _epsilon(constant: Constant | None) -> float:
    return float(constant.data.item()) if constant else 0.0


@rule(_CENTRED | _is_scaled(_DATA, _MEAN_SQUARE) | _FOLDED)
def as_standardize(
    flow: Flow,
    call: Call,
    data: Expr,
    spread: Call,
    mean: Call | None = None,
    centre: Call | None = None,
    epsilon: Constant | None = None,
    gamma: Expr | None = None,
    beta: Expr | None = None,
) -> Expr | None:
    """A norm over the last axes as one kernel, which its scale, its shift and any activation then join."""
    axis, shape = _first_axis(flow, data, spread, mean, centre), flow.shape(data)
    if axis is None or len(flow.shape(call)) != len(shape) or (scalar.known(shape[-1]) and shape[-1] < _LEAST_LENGTH):
        return None
    if may_be_a_large_image(shape[axis:]) and not (isinstance(data, Var) and _has_no_layers(flow)):
        return None
    result = like(call, "nn.standardize", data, axis=axis, epsilon=_epsilon(epsilon), centred=mean is not None)
    return like(call, "add", like(call, "multiply", result, gamma), beta) if gamma and beta else result


def _is_unscaled(data: DFPattern) -> DFPattern:
    """The ones are gone by now, but adding zeros is no idle call."""
    return data.optional(lambda x: x + is_filled_with(0).named("zeros"))


@rule(is_reshape(_is_unscaled(_CENTRED).where(Flow.is_private).named("grouped"), ...))
def by_channel_statistics(
    flow: Flow,
    call: Call,
    data: Expr,
    grouped: Call,
    spread: Call,
    mean: Call,
    centre: Call,
    epsilon: Constant | None = None,
    zeros: Constant | None = None,
) -> Expr | None:
    """A group norm that reshapes its data to [batch, groups, ...] and back, as one that a layout flows through."""
    if not is_reshape(...).match(data, flow) or _first_axis(flow, data, spread, mean, centre) != 2:
        return None
    image, plain, (batch, groups, *_) = data.children[0], PlainDims(), flow.shape(data)
    shape = flow.shape(image)
    if (
        len(shape) < 3
        or not flow.same_shape(grouped, data)
        or not plain.same([*shape, batch], [*flow.shape(call), shape[0]])
    ):
        return None
    if not scalar.known(groups, shape[1]) or not 0 < groups <= shape[1] or shape[1] % groups:
        return None
    result = standardized_by_group(image, "float32", len(shape), 1, (groups, shape[1] // groups), _epsilon(epsilon))
    return result if zeros is None else result + Constant(zeros.data.flat[0])
