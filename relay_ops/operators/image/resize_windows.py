"""The window rule of every resize: the sources of a span of outputs, from the positions that the kernels work out."""

from dataclasses import replace

from relay_ops.graph.cut import Cut
from relay_ops.ir import scalar
from relay_ops.ir.scalar import Value
from relay_ops.operators.window_rules import Changes, following_first
from relay_ops.topi.image.resize_spec import FIXED_POINT_BITS, RADIUS, Axis, Method, Part, Resize, Rounding, Summation


def resize_window_rule(cut: Cut) -> Changes:
    spec: Resize = cut.parameters["spec"]
    axes, [data] = {axis.index: axis for axis in spec.axes}, cut.inputs
    if (axis := axes.get(cut.axis)) is None:
        return following_first(cut)
    length, (start, stop) = data.shape[cut.axis], cut.span
    (first, _), (_, last) = (_sources(spec, axis, length, i, data.dtype) for i in (start, stop - 1))
    if spec.convention.extrapolation is not None:  # A region of interest may run backwards.
        runs_back = scalar.less(_position(spec, axis, axis.size - 1), _position(spec, axis, 0))
        first, last = scalar.select(runs_back, 0, first), scalar.select(runs_back, length - 1, last)
    given = cut.read(0, cut.axis, scalar.select(axis.copied, start, first), scalar.select(axis.copied, stop, last + 1))
    axes[cut.axis] = replace(axis, size=cut.span.length, part=Part(length, axis.size, given.start, start))
    return {"spec": replace(spec, axes=tuple(axes.values()))}


def _position(spec: Resize, axis: Axis, i: Value) -> Value:
    """As `resize_taps.position`, rounding for rounding."""
    rule, dtype = axis.position, axis.position.dtype
    x = scalar.cast(i, dtype) + scalar.cast(rule.before, dtype)
    for factor in rule.factors:
        x = scalar.multiply(x, scalar.cast(factor, dtype))
    if rule.divisor is not None:
        x = scalar.divide(x, scalar.cast(rule.divisor, dtype))
    if rule.shift is not None:
        x = scalar.add(x, scalar.cast(rule.shift, dtype))
    return scalar.cast(x - scalar.cast(rule.after, dtype), spec.convention.position_dtype)


def _sources(spec: Resize, axis: Axis, length: Value, i: Value, dtype: str) -> tuple[Value, Value]:
    """The first and the last pixel that output `i` may read. Any nearest pick is one of the two that linear reads."""
    convention = spec.convention
    if convention.method is Method.AREA:
        return i * length // axis.size, ((i + 1) * length - 1) // axis.size
    x, radius = _position(spec, axis, i), RADIUS.get(convention.method, 1)
    if convention.method is Method.NEAREST and convention.rounding is Rounding.FLOOR and axis.rounds_up is False:
        return (_below(scalar.add(x, convention.tolerance)),) * 2
    if axis.stretch is None:
        below = x // (1 << FIXED_POINT_BITS) if convention.summation is Summation.FIXED_POINT else _below(x)
        return below + 1 - radius, below + radius
    precision = spec.filter_dtype(spec.working_dtype(dtype))
    x, reach = scalar.cast(x, precision), scalar.multiply(scalar.cast(axis.stretch, precision), radius)
    return _below(x - reach) + 1, _below(x + reach)


def _below(x: Value) -> Value:
    return scalar.cast(scalar.floor(x), "int64")
