"""Convolution."""

from __future__ import annotations

from collections.abc import Sequence

from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.operator import Pattern, register
from relay_ops.ir.types import FLOATS, TensorType
from relay_ops.operators.common import checked_layout, follows_layout

_POSITIVE = kinds.integer_in(1, 2**20)


def _relation(call: CallSite) -> TensorType:
    attrs = call.attrs
    layout = checked_layout(call, "NCHW", whole="NCHW", attribute="data_layout")
    kernel_layout = checked_layout(call, "OIHW", whole="OIHW", argument="weight", attribute="kernel_layout")
    data = call.type("data", dtypes=FLOATS)
    weight = call.type("weight", dtypes=[data.dtype])
    image = dict(zip(layout.axes, data.shape, strict=True))
    kernel = dict(zip(kernel_layout.axes, weight.shape, strict=True))
    if attrs.out_layout not in ("", layout.name):
        call.refuse(f"out_layout is {attrs.out_layout!r}; it must be empty or the data's layout, {layout.name}")
    if not scalar.known(*weight.shape) or 0 in weight.shape:
        call.refuse(f"weight is {weight}; its shape must be fixed and not empty")
    if attrs.channels not in (None, kernel["O"]) or attrs.kernel_size not in (
        None,
        (kernel["H"], kernel["W"]),
    ):
        call.refuse(f"weight is {weight}, but channels is {attrs.channels} and kernel_size {attrs.kernel_size}")
    if attrs.auto_pad and any(attrs.padding):
        call.refuse(f"it has both auto_pad {attrs.auto_pad} and padding {list(attrs.padding)}; give one")
    call.require(kernel["O"] % attrs.groups == 0, "{} groups do not divide {} filters", attrs.groups, kernel["O"])
    channels = kernel["I"] * attrs.groups
    message = "the data has {} channels, but the weight and groups need {}"
    call.require(scalar.equal(image["C"], channels), message, image["C"], channels)

    padding = attrs.padding * (4 // len(attrs.padding))
    result, before = {"N": image["N"], "C": kernel["O"]}, []
    for number, name in enumerate("HW"):
        stride, reach = attrs.strides[number], (kernel[name] - 1) * attrs.dilation[number] + 1
        first, total = padding[number], padding[number] + padding[number + 2]
        if attrs.auto_pad:
            result[name] = (image[name] + stride - 1) // stride
            total = scalar.maximum((result[name] - 1) * stride + reach - image[name], 0)
            first = total // 2 if attrs.auto_pad == "SAME_UPPER" else total - total // 2
        else:
            result[name] = (image[name] + total - reach) // stride + 1
        message = "axis {} has {} pixels and {} of padding, too few for a filter that spans {}"
        call.require(scalar.all_of(image[name] >= 1, result[name] >= 1), message, name, image[name], total, reach)
        before.append(first)
    shape, dtype = tuple(result[name] for name in layout.axes), attrs.out_dtype or data.dtype
    call.compute_with(
        "data",
        "weight",
        shape=shape,
        before=tuple(before),
        out_dtype=dtype,
        **{name: attrs[name] for name in ("strides", "dilation", "groups", "data_layout", "kernel_layout")},
    )
    return TensorType(shape, dtype)


register(
    "nn.conv2d",
    arguments=("data", "weight"),
    attributes={
        "strides": kinds.list_of(_POSITIVE, 2)((1, 1)),
        "padding": kinds.list_of(kinds.integer_in(0, 2**20), 1, 2, 4)((0, 0)),
        "dilation": kinds.list_of(_POSITIVE, 2)((1, 1)),
        "groups": _POSITIVE(1),
        "channels": kinds.optional(kinds.integer)(None),
        "kernel_size": kinds.optional(kinds.list_of(kinds.integer, 2))(None),
        "data_layout": kinds.text("NCHW"),
        "kernel_layout": kinds.text("OIHW"),
        "out_layout": kinds.text(""),
        "out_dtype": kinds.choice("", *FLOATS)(""),
        # Not in Relay. With a stride, the padding of ONNX's and TFLite's SAME depends on the size.
        "auto_pad": kinds.choice("", "SAME_UPPER", "SAME_LOWER")(""),
    },
    relation=_relation,
    compute="topi.convolution:conv2d",
    template="conv2d",
    pattern=Pattern.OUT_ELEMWISE_FUSABLE,
    support_level=2,
    layout_rule=follows_layout("NCHW", whole="NCHW", attribute="data_layout"),
)


def conv2d(
    data: Expr,
    weight: Expr,
    strides: Sequence[int] | int = (1, 1),
    padding: Sequence[int] | int = (0, 0),
    dilation: Sequence[int] | int = (1, 1),
    groups: int = 1,
    channels: int | None = None,
    kernel_size: Sequence[int] | int | None = None,
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    out_layout: str = "",
    out_dtype: str = "",
) -> Call:
    """Convolve float data. `padding` is one number, (top, left), or (top, left, bottom, right)."""
    pairs = {"strides": strides, "padding": padding, "dilation": dilation, "kernel_size": kernel_size}
    attrs = {name: (value, value) if isinstance(value, int) else value for name, value in pairs.items()}
    layouts = {"data_layout": data_layout, "kernel_layout": kernel_layout, "out_layout": out_layout}
    return Call(
        "nn.conv2d",
        [data, weight],
        {**attrs, **layouts, "groups": groups, "channels": channels, "out_dtype": out_dtype},
    )
