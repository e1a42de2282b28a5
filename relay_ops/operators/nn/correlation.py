"""FlowNet's correlation of two images."""

from collections.abc import Sequence

from relay_ops.dtypes import FLOATS
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.operator import Pattern, register, register_composite
from relay_ops.ir.types import TensorType
from relay_ops.operators.common import checked_layout, same_dims
from relay_ops.operators.nn import windows
from relay_ops.operators.nn.padding import pad
from relay_ops.operators.tensor.layouts import layout_transform

_IMAGES = ("data1", "data2")
_SEARCH = {
    "kernel_size": windows.POSITIVE(1),
    "max_displacement": windows.NOT_NEGATIVE(1),
    "stride1": windows.POSITIVE(1),
    "stride2": windows.POSITIVE(1),
    "is_multiply": kinds.flag(True),
}


def _checked_images(call: CallSite) -> TensorType:
    first = call.type("data1", dtypes=FLOATS)
    second = call.type("data2", rank=first.rank, dtypes=[first.dtype])
    call.require(same_dims(first.shape, second.shape), "data1 has shape {}, but data2 {}", first.shape, second.shape)
    return first


def _relation(call: CallSite) -> TensorType:
    attrs, data = call.attrs, _checked_images(call)
    batch, *sizes, _ = call.type("data1", rank=4).shape
    if attrs.kernel_size % 2 == 0:
        call.refuse(f"kernel_size is {attrs.kernel_size}; it must be odd")
    reach = 2 * attrs.max_displacement + attrs.kernel_size
    message = "the padded images have {} pixels, too few for a search that spans {}"
    call.require(scalar.all_of(*(size >= reach for size in sizes)), message, sizes, reach)
    side = 2 * (attrs.max_displacement // attrs.stride2) + 1
    shape = (batch, *((size - reach) // attrs.stride1 + 1 for size in sizes), side * side)
    call.compute_with(*_IMAGES, shape=shape, **attrs)
    return TensorType(shape, data.dtype)


def _padded(call: CallSite, *images: Expr) -> Expr:
    _checked_images(call)
    layout = checked_layout(call, "NCHW", whole="NCHW", argument="data1").name
    top, left, bottom, right = windows.get_pad_tuple2d(call.attrs.padding)
    widths = [(0, 0), (top, bottom), (left, right), (0, 0)]
    padded = [pad(layout_transform(image, layout, "NHWC"), widths) for image in images]
    return layout_transform(
        Call("nn.unpadded_correlation", padded, {key: call.attrs[key] for key in _SEARCH}), "NHWC", layout
    )


register(
    "nn.unpadded_correlation",
    arguments=_IMAGES,
    attributes=_SEARCH,
    relation=_relation,
    compute="relay_ops.topi.nn.correlation:correlation",
    pattern=Pattern.OUT_ELEMWISE_FUSABLE,
)
register_composite(
    "nn.correlation",
    arguments=_IMAGES,
    attributes={**_SEARCH, "padding": windows.window_attributes(2)["padding"], "layout": kinds.text("NCHW")},
    expansion=_padded,
    support_level=2,
)


def correlation(
    data1: Expr,
    data2: Expr,
    kernel_size: int,
    max_displacement: int,
    stride1: int,
    stride2: int,
    padding: Sequence[int] | int,
    is_multiply: bool,
    layout: str,
) -> Call:
    """Compare a patch of `data1`, every `stride1` pixels, with those of `data2` around it, every `stride2`.

    Each displacement has a channel: the mean of the patches' products, or of their absolute differences.
    """
    given = {key: value for key, value in locals().items() if key not in _IMAGES}
    return Call("nn.correlation", [data1, data2], {**given, "padding": windows.get_pad_tuple2d(padding)})
