"""Padding and cropping."""

from collections.abc import Sequence

from tvm import te, tirx

from relay_ops.topi.arithmetic import Expr, cast, clamp, equal, fill_value, index, static
from relay_ops.topi.tensor.creation import only
from relay_ops.topi.tensor.transform import shifted


def source_index(at: Expr, length: Expr, before: Expr, after: Expr, mode: str) -> Expr:
    """The element of an axis that position `at` of the padded axis repeats. Every mode but `constant` has one."""
    length, before, after = index(length), index(before), index(after)
    i = at - before
    if mode == "edge":
        return clamp(i, 0, length - 1)
    if mode == "wrap":  # Only what the crops leave goes round.
        first = tirx.max(-before, 0)
        outside = first + tirx.floormod(i - first, tirx.max(length + tirx.min(after, 0) - first, 1))
    else:
        repeated = int(mode == "symmetric")
        period = tirx.max(2 * (length - 1 + repeated), 1)
        phase = tirx.floormod(i, period)
        outside = tirx.Select(phase < length, phase, period - repeated - phase)
    # A branch, so that the inside pays for no division.
    return tirx.if_then_else(tirx.all(i >= 0, i < length), i, outside)


def pad(
    data: te.Tensor,
    pad_value: te.Tensor | None = None,
    *,
    widths: Sequence[tuple[Expr, Expr]],
    mode: str,
    shape: Sequence[Expr],
) -> te.Tensor:
    """`widths` holds what each axis gains before and after. A negative width crops. `constant` has a `pad_value`."""
    grows = [any(static(width) is None or width > 0 for width in pair) for pair in widths]

    def element(*at: Expr) -> Expr:
        source = [i - index(before) for i, (before, _) in zip(at, widths, strict=True)]
        axes = [axis for axis in range(len(at)) if grows[axis]]
        if pad_value is not None and axes:
            inside = tirx.all(*(tirx.all(source[axis] >= 0, source[axis] < data.shape[axis]) for axis in axes))
            return tirx.if_then_else(inside, data(*source), cast(only(pad_value), str(data.dtype)))
        for axis in axes:
            source[axis] = source_index(at[axis], data.shape[axis], *widths[axis], mode)
        return data(*source)

    return te.compute(list(map(index, shape)), element, name="pad")


def dilate(
    data: te.Tensor, *, shape: Sequence[Expr], strides: Sequence[int], value: float, starts: Sequence[Expr] = ()
) -> te.Tensor:
    """The elements `strides` apart, with `value` between them. A band leaves out the first `starts` of each axis."""

    def element(*indices: Expr) -> Expr:
        at = shifted(indices, starts)
        source = [tirx.truncdiv(i, index(step)) for i, step in zip(at, strides, strict=True)]
        exact = [equal(j * step, i) for i, j, step in zip(at, source, strides, strict=True) if step > 1]
        return tirx.Select(tirx.all(*exact), data(*source), fill_value(value, str(data.dtype))) if exact else data(*at)

    return te.compute(list(map(index, shape)), element, name="dilate")
