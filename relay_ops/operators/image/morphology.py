"""Greyscale dilation."""

from collections.abc import Sequence

from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.operator import register_composite
from relay_ops.operators.builders import call_of
from relay_ops.operators.common import NUMBERS, checked_layout
from relay_ops.operators.nn import windows
from relay_ops.operators.nn.padding import pad
from relay_ops.operators.tensor.indexing import sliding_window
from relay_ops.operators.tensor.layouts import layout_transform
from relay_ops.operators.tensor.reshape import expand_dims
from relay_ops.operators.tensor.slicing import strided_slice

_STEPS = kinds.list_of(windows.POSITIVE, 2, 4)((1, 1))


def _spatial_steps(call: CallSite, name: str, layout: str) -> list[int]:
    """TensorFlow gives a step for every axis."""
    steps = dict(zip(layout if len(call.attrs[name]) == 4 else "HW", call.attrs[name], strict=True))
    if max(steps.get("N", 1), steps.get("C", 1)) > 1:
        call.refuse(f"{name} is {list(call.attrs[name])}; for the batch and the channels of {layout} it must be 1")
    return [steps["H"], steps["W"]]


def _dilation2d(call: CallSite, data: Expr, weight: Expr) -> Expr:
    attrs, layout = call.attrs, checked_layout(call, "NCHW", whole="NCHW", attribute="data_layout")
    kernel = checked_layout(call, "IHW", whole="IHW", argument="weight", attribute="kernel_layout")
    image, element = call.type("data", dtypes=NUMBERS), call.type("weight", dtypes=NUMBERS)
    count, *window = (element.shape[axis] for axis in kernel.positions("IHW"))
    if not scalar.known(*window) or 0 in window:
        call.refuse(f"weight is {element}; its height and width must be fixed and at least 1")
    channels = image.shape[layout.axes.index("C")]
    call.require(scalar.equal(channels, count), "the data has {} channels, but the weight {}", channels, count)

    strides, gaps = (_spatial_steps(call, name, layout.name) for name in ("strides", "dilations"))
    reach = [(taps - 1) * gap + 1 for taps, gap in zip(window, gaps, strict=True)]
    top, left, bottom, right = windows.get_pad_tuple2d(attrs.padding)
    padded = pad(layout_transform(data, layout.name, "NCHW"), [(0, 0), (0, 0), (top, bottom), (left, right)])
    under = strided_slice(sliding_window(padded, 2, reach, strides), [0, 0], reach, gaps, axes=[4, 5])
    heights, dtype = expand_dims(layout_transform(weight, kernel.name, "IHW"), 1, 2), attrs.out_dtype or image.dtype
    greatest = Call("max", [under.astype(dtype) + heights.astype(dtype)], {"axis": [4, 5]})
    return layout_transform(greatest, "NCHW", layout.name)


register_composite(
    "image.dilation2d",
    arguments=("data", "weight"),
    attributes={
        "strides": _STEPS,
        "padding": windows.window_attributes(2)["padding"],
        "dilations": _STEPS,
        "data_layout": kinds.text("NCHW"),
        "kernel_layout": kinds.text("IHW"),
        "out_dtype": kinds.choice("", *NUMBERS)(""),
    },
    expansion=_dilation2d,
    support_level=2,
)


def dilation2d(
    data: Expr,
    weight: Expr,
    strides: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0),
    dilations: Sequence[int] = (1, 1),
    data_layout: str = "NCHW",
    kernel_layout: str = "IHW",
    out_dtype: str = "",
) -> Call:
    """The greatest sum of a pixel and its weight under each window, channel by channel. The padding is zeros."""
    return call_of("image.dilation2d", locals())
