"""What every framework's resize operator shares: checks on sizes, and the call of the one resize."""

from collections.abc import Iterable
from functools import partial

from relay_ops.graph.site import CallSite
from relay_ops.ir import scalar
from relay_ops.ir.operator import Pattern, register
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import TensorType
from relay_ops.operators.image.resize_windows import resize_window_rule
from relay_ops.topi.image.resize_spec import Axis, Convention, Position, Resize, Summation

# Kernels index a row, which is a resized axis and all the axes after it, in 32 bits.
MAX_AXIS_LENGTH = 2**31 - 1

register_resize = partial(
    register,
    compute="relay_ops.topi.image.resize:resize",
    template="resize",
    pattern=Pattern.INJECTIVE,
    window_rule=resize_window_rule,
)


def checked_scale(call: CallSite, name: str, scale: Value) -> Value:
    positive = scalar.all_of(scalar.less(0, scale), scalar.is_finite(scale))
    call.require(positive, "{} is {}; it must be positive and finite", name, scale)
    return scale


def checked_size(call: CallSite, axis: str, length: Value, size: Value, *, scale: Value = None) -> Value:
    """The output length of an axis as an integer. `size` may be a float that is already whole."""
    call.require(length >= 1, "the data is empty on axis {}, so there is nothing to resize", axis)
    call.require(length <= MAX_AXIS_LENGTH, "axis {} has {} pixels; the limit is 2^31 - 1", axis, length)
    origin: tuple[Value, ...] = ("", "") if scale is None else (" by scale ", scale)
    in_range = scalar.all_of(size >= 1, scalar.cast(size, "int64") <= MAX_AXIS_LENGTH)
    message = "axis {} would go from {} to {} pixels{}{}; the size must be from 1 to 2^31 - 1"
    call.require(in_range, message, axis, length, size, *origin)
    return scalar.cast(size, "int64")


def ratio(length: Value, size: Value, dtype: str = "float32") -> Value:
    """The step from one output to the next when it comes from the sizes."""
    return scalar.cast(length, dtype) / scalar.cast(size, dtype)


def corner_ratio(length: Value, size: Value, dtype: str = "float32") -> Value:
    """The step that lines up the first and the last pixels. A single output lies at 0."""
    return scalar.select(size > 1, ratio(length - 1, scalar.maximum(size - 1, 1), dtype), 0)


def crop_position(call: CallSite, length: Value, size: Value, start: Value, end: Value) -> Position:
    """`tf_crop_and_resize`: the outputs span a window given as fractions; a single one lies at its middle."""
    start, end = scalar.cast(start, "float32"), scalar.cast(end, "float32")
    span = scalar.cast(length - 1, "float32")
    finite = scalar.is_finite((end - start) * span * scalar.cast(size, "float32") + start * span)
    call.require(finite, "roi runs from {} to {}; it must be finite", start, end)
    return Position(
        "float32",
        factors=(end - start, span),
        divisor=scalar.cast(scalar.maximum(size - 1, 1), "float32"),
        shift=scalar.select(size > 1, start * span, (start + end) * 0.5 * span),
    )


def resized(
    call: CallSite, axes: Iterable[Axis], convention: Convention, *, out_dtype: str = "", dynamic: bool = False
) -> TensorType:
    """The type of `data` resized on `axes`. With `dynamic`, users see those dims as `Any`."""
    data = call.type("data")
    shape, axes = list(data.shape), sorted(axes, key=lambda axis: axis.index)
    for axis in axes:
        shape[axis.index] = call.dynamic(axis.size) if dynamic else axis.size
    moved = [axis for axis in axes if not (scalar.known(axis.copied) and axis.copied)]
    if moved and convention.summation is Summation.BYTE_PASSES:  # Its kernels make both passes.
        moved = axes
    for number, axis in enumerate(moved):
        # Later axes that turn out to be copied, such as ONNX's channels, become part of this one's rows.
        is_last = scalar.all_of(*(later.copied for later in moved[number + 1 :]))
        is_row = scalar.all_of(is_last, number >= len(moved) - 2 or scalar.negate(axis.copied))
        longest = scalar.cast(scalar.maximum(data.shape[axis.index], axis.size), "float64")
        row = scalar.product([longest, *(scalar.cast(dim, "float64") for dim in shape[axis.index + 1 :])])
        message = "the last resized axis and those after it hold {} elements; the limit is 2^31 - 1"
        call.require(scalar.any_of(scalar.negate(is_row), row <= MAX_AXIS_LENGTH), message, row)
    call.compute_with("data", spec=Resize(tuple(moved), convention, out_dtype or data.dtype))
    return TensorType(shape, out_dtype or data.dtype)
