"""ONNX's `Resize` and `Upsample`, with ONNX Runtime's order and precision of operations."""

from dataclasses import dataclass
from functools import reduce

from relay_ops.dtypes import DTYPES, FLOATS, INTEGERS
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import TensorType
from relay_ops.operators.common import NUMBERS, checked_axes, checked_axis
from relay_ops.operators.image import resizing
from relay_ops.topi.image.resize_spec import Axis, Convention, Method, Neighbours, Position, Rounding, Summation

_CROP = "tf_crop_and_resize"
_COORDINATE_MODES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    _CROP,
)
# What nearest did before opset 11 gave it a choice: the floor, but the ceiling on an axis that shrinks.
LEGACY_NEAREST = "floor_unless_shrinking"
# ONNX Runtime counts a position within 1e-6 of a half as a tie.
_ROUNDINGS = {
    "round_prefer_floor": (Rounding.HALF_DOWN, 1e-6),
    "round_prefer_ceil": (Rounding.HALF_UP, 1e-6),
    "floor": (Rounding.FLOOR, 0.0),
    "ceil": (Rounding.CEIL, 0.0),
}
# The integers that ONNX Runtime interpolates. It sums them in float32, which would spoil the wider ones.
_ONE_SUM_DTYPES = ("int8", "uint8", "int32")
# That sum has two terms for each axis, multiplied out.
_MAX_ONE_SUM_AXES = 6

# The attributes of the newest `Resize`, with its defaults.
ATTRIBUTES = {
    "mode": kinds.choice("nearest", "linear", "cubic")("nearest"),
    "coordinate_transformation_mode": kinds.choice(*_COORDINATE_MODES)("half_pixel"),
    "nearest_mode": kinds.choice(*_ROUNDINGS)("round_prefer_floor"),
    "cubic_coeff_a": kinds.finite(-0.75),
    "exclude_outside": kinds.flag(False),
    "extrapolation_value": kinds.real(0.0),
    "antialias": kinds.flag(False),
    "axes": kinds.integers(()),
    "keep_aspect_ratio_policy": kinds.choice("stretch", "not_larger", "not_smaller")("stretch"),
}


@dataclass(frozen=True)
class _Change:
    """What happens to one axis. Each condition is a plain bool wherever that can be proved."""

    size: Value
    scale: Value
    same_size: Value
    unscaled: Value


def _float(value: Value) -> Value:
    return scalar.cast(value, "float32")


def _check_size(call: CallSite, index: int, length: Value, size: Value, unscaled: Value, scale: Value = None) -> None:
    """An axis that is left alone may be empty, as a batch of 0 is. One that is resized may not be or become so."""
    if unscaled is not True:
        empty = scalar.all_of(unscaled, scalar.equal(length, 0))
        length, size = (scalar.select(empty, 1, value) for value in (length, size))
        resizing.checked_size(call, str(index), length, size, scale=scale)


def _by_scale(call: CallSite, index: int, length: Value, scale: Value, whole: Value) -> _Change:
    """`whole` is `length * scale`, rounded to a whole float."""
    unscaled = scalar.equal(scale, 1)
    _check_size(call, index, length, whole, unscaled, scale)
    # A whole scale multiplies exactly, which proves dims equal. float32 gives the same up to 2^24 pixels.
    multiple = length * scalar.cast(scalar.minimum(scale, resizing.MAX_AXIS_LENGTH), "int64")
    size = scalar.select(scalar.equal(scalar.floor(scale), scale), multiple, scalar.cast(whole, "int64"))
    return _Change(size, scale, scalar.equal(size, length), unscaled)


def _from_scales(call: CallSite, lengths: dict[int, Value]) -> dict[int, _Change]:
    changes = {}
    scales = call.value("scales", shape=(len(lengths),), dtypes=FLOATS)
    for (index, length), scale in zip(lengths.items(), map(_float, scales), strict=True):
        resizing.checked_scale(call, f"the scale of axis {index}", scale)
        if call.attrs.enlarge_only:
            call.require(scale >= 1, "the scale of axis {} is {}; Upsample needs at least 1", index, scale)
        changes[index] = _by_scale(call, index, length, scale, scalar.floor(_float(length) * scale))
        if scalar.known(scale) and not 1 <= scale < 2:
            changes[index] = _Change(changes[index].size, scale, same_size=False, unscaled=False)
    return changes


def _from_sizes(call: CallSite, lengths: dict[int, Value]) -> dict[int, _Change]:
    changes = {}
    sizes = call.value("sizes", shape=(len(lengths),), dtypes=INTEGERS)
    for (index, length), size in zip(lengths.items(), sizes, strict=True):
        factor = scalar.floor_divide(size, length)
        same = False if scalar.known(factor) and factor > 1 else scalar.equal(size, length)
        _check_size(call, index, length, size, same)
        changes[index] = _Change(size, scalar.select(same, 1, resizing.ratio(size, length)), same, same)
    policy = call.attrs.keep_aspect_ratio_policy
    if policy == "stretch":
        return changes
    pick = scalar.minimum if policy == "not_larger" else scalar.maximum
    scale = reduce(pick, (change.scale for change in changes.values()))
    return {
        index: _by_scale(call, index, length, scale, scalar.round_half_up(_float(length) * scale))
        for index, length in lengths.items()
    }


def _is_given(call: CallSite, name: str) -> bool:
    return not any(scalar.same(dim, 0) for dim in call.type(name).shape)


def _windows(call: CallSite, indices: list[int]) -> dict[int, tuple[Value, Value]]:
    """Where the region of interest starts and ends on each axis."""
    if call.attrs.coordinate_transformation_mode != _CROP or not _is_given(call, "roi"):
        return dict.fromkeys(indices, (0, 1))
    rank, (count,) = call.type("data").rank, call.type("roi", rank=1).shape
    if len(indices) < rank and scalar.same(count, 2 * rank):
        indices = list(range(rank))
    roi = call.value("roi", shape=(2 * len(indices),), dtypes=FLOATS)
    return {index: (roi[number], roi[len(indices) + number]) for number, index in enumerate(indices)}


def _position(call: CallSite, length: Value, change: _Change, window: tuple[Value, Value]) -> Position:
    mode, size, scale = call.attrs.coordinate_transformation_mode, change.size, change.scale
    if mode == _CROP:
        return resizing.crop_position(call, length, size, *window)
    if mode == "align_corners":
        return Position("float32", factors=(_float(length) - 1,), divisor=scalar.maximum(_float(size) - 1, 1))
    if mode == "half_pixel_symmetric":
        offset = _float(length) / 2 * (1 - _float(size) / (scale * _float(length)))
        return Position("float64", 0.5, divisor=scale, shift=offset, after=0.5)
    if mode == "pytorch_half_pixel":
        scale = scalar.select(size > 1, scale, 1)  # which puts a single output at 0
    before = 0 if mode == "asymmetric" else 0.5
    return Position("float32", before, divisor=scale, after=0.5 if mode.endswith("half_pixel") else 0)


def _convention(call: CallSite, dtype: str) -> Convention:
    attrs, method = call.attrs, Method(call.attrs.mode)
    extrapolation = attrs.extrapolation_value if attrs.coordinate_transformation_mode == _CROP else None
    plain_linear = method is Method.LINEAR and not attrs.antialias
    if attrs.antialias and method is Method.NEAREST:
        call.refuse("antialias is set with mode 'nearest'; it needs 'linear' or 'cubic'")
    if attrs.exclude_outside and (plain_linear or method is Method.NEAREST):
        call.refuse(f"exclude_outside is set with mode {attrs.mode!r}; it needs 'cubic', or 'linear' with antialias")
    if method is Method.NEAREST:
        rounding, tolerance = _ROUNDINGS["floor" if attrs.nearest_mode == LEGACY_NEAREST else attrs.nearest_mode]
        return Convention(method, rounding=rounding, tolerance=tolerance, extrapolation=extrapolation)
    summation = Summation.FIRST_AXIS_FIRST if attrs.antialias else Summation.LAST_AXIS_FIRST
    return Convention(
        method,
        neighbours=Neighbours.CLAMP_POSITION,
        cubic_alpha=attrs.cubic_coeff_a,
        exclude_outside=attrs.exclude_outside,
        extrapolation=extrapolation,
        summation=Summation.WEIGHTS_TIMES_PIXEL if plain_linear and dtype in _ONE_SUM_DTYPES else summation,
        round_integers=not plain_linear,
    )


def _relation(call: CallSite) -> TensorType:
    attrs = call.attrs
    data = call.type("data", dtypes=DTYPES if attrs.mode == "nearest" else NUMBERS)
    convention = _convention(call, data.dtype)
    if data.rank == 0:
        call.refuse("data has rank 0, so there is no axis to resize")
    indices = [checked_axis(call, axis, data.rank, "an entry of axes") for axis in attrs.axes or range(data.rank)]
    checked_axes(call, attrs.axes, data.rank, "axes")
    by_scales = _is_given(call, "scales")
    if by_scales == _is_given(call, "sizes"):
        call.refuse(f"it has {'both scales and' if by_scales else 'neither scales nor'} sizes; give exactly one")
    changes = (_from_scales if by_scales else _from_sizes)(call, {index: data.shape[index] for index in indices})

    # ONNX Runtime copies the data whole if its shape does not change, whatever the scales are.
    same_shape = scalar.all_of(*(change.same_size for change in changes.values()))
    windows, axes = _windows(call, indices), []
    for index, change in changes.items():
        copied = change.same_size
        if not attrs.antialias and copied is not change.unscaled:
            copied = scalar.any_of(change.unscaled, same_shape)
        shrinks = scalar.less(change.scale, 1)
        # On an axis that grows the plain filter is the same but for rounding, which integers must not show.
        stretched = attrs.antialias and (shrinks is not False or data.dtype not in FLOATS)
        position = _position(call, data.shape[index], change, windows[index])
        stretch = scalar.maximum(1 / change.scale, 1) if stretched else None
        rounds_up = shrinks if attrs.nearest_mode == LEGACY_NEAREST else False
        axes.append(Axis(index, change.size, position, stretch=stretch, copied=copied, rounds_up=rounds_up))
    moving = sum(axis.copied is not True for axis in axes)
    if convention.summation is Summation.WEIGHTS_TIMES_PIXEL and moving > _MAX_ONE_SUM_AXES:
        call.refuse(f"it interpolates {data.dtype} on {moving} axes; the limit is {_MAX_ONE_SUM_AXES}")
    return resizing.resized(call, axes, convention)


# As in ONNX, an operand that is not used is an empty tensor.
resizing.register_resize(
    "image.onnx_resize",
    relation=_relation,
    arguments=("data", "roi", "scales", "sizes"),
    attributes={
        **ATTRIBUTES,
        "nearest_mode": kinds.choice(*_ROUNDINGS, LEGACY_NEAREST)("round_prefer_floor"),
        "enlarge_only": kinds.flag(False),
    },
    support_level=5,
)
