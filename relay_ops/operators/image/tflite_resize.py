"""The resize of LiteRT's reference kernels, which NNAPI and Samsung ONE share."""

from relay_ops.dtypes import INTEGERS, SHORT_FLOATS
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import TensorType
from relay_ops.operators.common import checked_layout, follows_layout
from relay_ops.operators.image import resizing
from relay_ops.topi.image.resize_spec import (
    FIXED_POINT_BITS,
    Axis,
    Convention,
    Method,
    Neighbours,
    Position,
    Rounding,
    Summation,
)

# LiteRT also interpolates int16, with 64-bit sums that our fixed-point arithmetic lacks.
_LINEAR_DTYPES = ("float16", "float32", "uint8", "int8")


def _convention(call: CallSite) -> Convention:
    attrs = call.attrs
    if attrs.method == "nearest_neighbor":
        return Convention(Method.NEAREST, rounding=Rounding.HALF_UP if attrs.align_corners else Rounding.FLOOR)
    if attrs.align_corners and attrs.half_pixel_centers:
        call.refuse("align_corners and half_pixel_centers are both set; a bilinear resize takes at most one")
    dtype = call.type("data", dtypes=_LINEAR_DTYPES).dtype
    if dtype == "int8":
        return Convention(Method.LINEAR, position_dtype="int64", summation=Summation.FIXED_POINT)
    return Convention(
        Method.LINEAR,
        neighbours=Neighbours.FLOOR_AND_CEIL,
        summation=Summation.PIXEL_TIMES_WEIGHTS,
        round_integers=dtype == "uint8" and not attrs.truncate_uint8,
    )


def _size(call: CallSite, axis: str, length: Value, given: Value) -> Value:
    """`given` is the size itself or, if it is a float, NNAPI's scale, which plays no further part."""
    if call.type("size").dtype in INTEGERS:
        return resizing.checked_size(call, axis, length, given)
    scale = resizing.checked_scale(call, f"the scale of axis {axis}", scalar.cast(given, "float32"))
    return resizing.checked_size(call, axis, length, scalar.floor(scalar.cast(length, "float32") * scale), scale=scale)


def _position(call: CallSite, convention: Convention, length: Value, size: Value) -> Position:
    half_pixel = call.attrs.half_pixel_centers
    if call.attrs.align_corners:
        # A single output keeps the plain step, which shows when nearest has both flags.
        length, size = scalar.select(size > 1, length - 1, length), scalar.maximum(size - 1, 1)
    if convention.summation is Summation.FIXED_POINT:
        unit = 1 << FIXED_POINT_BITS
        step = (unit * length + size // 2) // size
        return Position("int64", factors=(step,), shift=step // 2 - unit // 2 if half_pixel else None)
    offset = 0.5 if half_pixel else 0
    after = offset if convention.method is Method.LINEAR else 0
    return Position("float32", offset, (resizing.ratio(length, size),), after=after)


def _relation(call: CallSite) -> TensorType:
    layout, convention = checked_layout(call, "NCHW", whole="HW"), _convention(call)
    given = call.value("size", shape=(2,), dtypes=(*INTEGERS, *SHORT_FLOATS))
    axes = []
    for name, index, value in zip("HW", layout.positions("HW"), given, strict=True):
        length = call.type("data").shape[index]
        size = _size(call, name, length, value)
        axes.append(Axis(index, size, _position(call, convention, length, size)))
    return resizing.resized(call, axes, convention)


resizing.register_resize(
    "image.tflite_resize",
    relation=_relation,
    arguments=("data", "size"),  # height, then width
    attributes={
        "layout": kinds.text("NHWC"),
        "method": kinds.choice("linear", "nearest_neighbor")("linear"),
        "align_corners": kinds.flag(False),
        "half_pixel_centers": kinds.flag(False),
        # As Samsung ONE does, where LiteRT rounds.
        "truncate_uint8": kinds.flag(False),
    },
    layout_rule=follows_layout("NCHW", whole="HW"),
)
