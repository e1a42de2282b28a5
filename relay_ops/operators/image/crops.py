"""Boxes cut from a batch of images, and resized to one size."""

from collections.abc import Sequence

from relay_ops.dtypes import FLOATS, INTEGERS
from relay_ops.graph.requirements import Range
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.operator import Pattern, register
from relay_ops.ir.types import TensorType, dtype_name
from relay_ops.operators.builders import call_of
from relay_ops.operators.common import NUMBERS, checked_layout, follows_layout, same_dims
from relay_ops.operators.image.resizing import MAX_AXIS_LENGTH, checked_size

_ARGUMENTS = ("data", "boxes", "box_indices")


def _relation(call: CallSite) -> TensorType:
    attrs, data = call.attrs, call.type("data", dtypes=NUMBERS)
    batch, *spatial = checked_layout(call, "NCHW", whole="NHW").positions("NHW")
    boxes, indices = call.type("boxes", rank=2, dtypes=FLOATS), call.type("box_indices", rank=1, dtypes=INTEGERS)
    wanted = (*indices.shape, 4)
    call.require(same_dims(boxes.shape, wanted), "boxes has shape {}; it must have {}", boxes.shape, wanted)
    allowed = Range(0, data.shape[batch] - 1, "a box's index is {}; it must be from {} to {}")
    call.require_within("box_indices", [allowed])
    shape, dtype = list(data.shape), attrs.out_dtype or data.dtype
    shape[batch] = boxes.shape[0] if scalar.known(boxes.shape[0]) else indices.shape[0]
    for name, axis, size in zip("HW", spatial, attrs.crop_size, strict=True):
        shape[axis] = checked_size(call, name, shape[axis], size)
    call.compute_with(
        *_ARGUMENTS,
        shape=tuple(shape),
        axes=(batch, *spatial),
        nearest=attrs.method == "nearest_neighbor",
        outside=attrs.extrapolation_value,
        dtype=dtype,
    )
    return TensorType(shape, dtype)


register(
    "image.crop_and_resize",
    arguments=_ARGUMENTS,
    attributes={
        "crop_size": kinds.list_of(kinds.integer_in(1, MAX_AXIS_LENGTH), 2)(),
        "layout": kinds.text("NCHW"),
        "method": kinds.choice("bilinear", "linear", "nearest_neighbor")("bilinear"),
        "extrapolation_value": kinds.real(0.0),
        "out_dtype": kinds.choice("", *NUMBERS)(""),
    },
    relation=_relation,
    compute="relay_ops.topi.image.crops:crop_and_resize",
    pattern=Pattern.OPAQUE,
    support_level=5,
    layout_rule=follows_layout("NCHW", whole="NHW"),
)


def crop_and_resize(
    data: Expr,
    boxes: Expr,
    box_indices: Expr,
    crop_size: Sequence[int],
    layout: str,
    method: str = "bilinear",
    extrapolation_value: float = 0,
    out_dtype: str | None = None,
) -> Call:
    """Resize each box (y1, x1, y2, x2), given in fractions of the image that its index names."""
    out_dtype = dtype_name(out_dtype) if out_dtype else ""
    return call_of("image.crop_and_resize", locals())
