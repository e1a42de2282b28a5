"""Deformable convolution: each tap samples the image at its own offset, and a 1x1 convolution sums the samples."""

import math
from functools import partial

from relay_ops.dtypes import FLOATS
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.operator import Pattern, register, register_composite
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import TensorType
from relay_ops.operators.common import checked_layout, same_dims
from relay_ops.operators.nn import windows
from relay_ops.operators.nn.convolution import checked_filters, convolution_attributes, implied_weight
from relay_ops.operators.tensor.indexing import transpose
from relay_ops.operators.tensor.layouts import layout_transform
from relay_ops.operators.tensor.reshape import reshape
from relay_ops.operators.twins import takes

_SAMPLING = {
    **{key: kind for key, kind in windows.window_attributes(2).items() if key != "out_layout"},
    "deformable_groups": windows.POSITIVE(1),
}


def _operand_shape(call: CallSite, image: tuple[Value, ...], window: tuple[int, ...], per_tap: int) -> list[Value]:
    """Of the offsets or the mask for an image, both in NHWC."""
    lengths = [slide.length for slide in windows.slides(call, image[1:3], window)]
    return [image[0], *lengths, call.attrs.deformable_groups * math.prod(window) * per_tap]


def _columns_relation(call: CallSite) -> TensorType:
    attrs, data = call.attrs, call.type("data", rank=4, dtypes=FLOATS)
    operands = {"offset": 2, "mask": 1} if takes(call, "mask") else {"offset": 2}
    for name, per_tap in operands.items():
        found, wanted = (
            call.type(name, rank=4, dtypes=FLOATS).shape,
            _operand_shape(call, data.shape, attrs.kernel_size, per_tap),
        )
        message = "{} has a batch, height, width and channels of {}; they must be {}"
        call.require(same_dims(found, wanted), message, name, found, wanted)
    blocks, run = attrs.blocks
    if blocks % attrs.deformable_groups:
        call.refuse(f"{attrs.deformable_groups} deformable groups do not divide {blocks} blocks")
    message = "the data has {} channels, but the weight and groups need {}"
    call.require(scalar.equal(data.shape[3], blocks * run), message, data.shape[3], blocks * run)
    shape = (*wanted[:3], blocks, math.prod(attrs.kernel_size), run)
    call.compute_with(
        "data",
        *operands,
        shape=shape,
        window=attrs.kernel_size,
        before=tuple(slide.before for slide in windows.slides(call, data.shape[1:3], attrs.kernel_size)),
        fades=takes(call, "mask"),
        **{key: attrs[key] for key in ("strides", "dilation", "deformable_groups")},
    )
    return TensorType(shape, data.dtype)


def _expansion(call: CallSite, *operands: Expr, columns: str) -> Expr:
    attrs, (*images, weight) = call.attrs, operands
    layout = checked_layout(call, "NCHW", whole="NCHW", attribute="data_layout").name
    for name in ("offset", "mask")[: len(images) - 1]:
        call.type(name, rank=4)
    filters = checked_filters(call, "HW", transposed=False)
    if filters.channels % attrs.deformable_groups:
        call.refuse(f"{attrs.deformable_groups} deformable groups do not divide {filters.channels} channels")
    # A block of channels lies within one group of each kind.
    blocks, taps = math.lcm(attrs.groups, attrs.deformable_groups), math.prod(filters.window)
    run = filters.channels // blocks
    sampling = {**{key: attrs[key] for key in _SAMPLING}, "kernel_size": filters.window, "blocks": (blocks, run)}
    samples = Call(columns, [layout_transform(image, layout, "NHWC") for image in images], sampling)
    by_block = reshape(layout_transform(weight, attrs.kernel_layout, "OIHW"), [filters.count, -1, run, taps])
    pointwise = [
        reshape(samples, [0, 0, 0, filters.channels * taps]),
        reshape(transpose(by_block, [1, 3, 2, 0]), [1, 1, -1, filters.count]),
    ]
    summing = {"groups": attrs.groups, "data_layout": "NHWC", "kernel_layout": "HWIO", "out_dtype": attrs.out_dtype}
    return layout_transform(Call("nn.conv2d", pointwise, summing), "NHWC", attrs.out_layout or layout)


def _implied(call: CallSite) -> dict[str, TensorType]:
    implied = implied_weight(call)
    if call.attrs.kernel_size is not None:
        data, layout = call.type("data"), checked_layout(call, "NCHW", whole="NCHW", attribute="data_layout")
        image = tuple(data.shape[axis] for axis in layout.positions("NHWC"))
        for name, per_tap in (("offset", 2), ("mask", 1)):
            dims = dict(zip("NHWC", _operand_shape(call, image, call.attrs.kernel_size, per_tap), strict=True))
            implied[name] = TensorType([dims[axis] for axis in layout.axes], data.dtype)
    return implied


def _register(prefix: str, *images: str) -> str:
    columns, name = f"nn.{prefix}deformable_columns", f"nn.{prefix}deformable_conv2d"
    pair = kinds.list_of(windows.POSITIVE, 2)
    register(
        columns,
        arguments=images,
        attributes={**_SAMPLING, "kernel_size": pair(), "blocks": pair()},
        relation=_columns_relation,
        compute="relay_ops.topi.nn.deformable:deformable_columns",
        pattern=Pattern.OPAQUE,
    )
    register_composite(
        name,
        arguments=(*images, "weight"),
        attributes=convolution_attributes(2, transposed=False) | _SAMPLING,
        expansion=partial(_expansion, columns=columns),
        argument_rule=_implied,
        support_level=5,
    )
    return name


_OPTIONS = (
    "strides",
    "padding",
    "dilation",
    "deformable_groups",
    "groups",
    "channels",
    "kernel_size",
    "data_layout",
    "kernel_layout",
    "out_layout",
    "out_dtype",
)
deformable_conv2d = windows.window_builder(
    _register("", "data", "offset"),
    """`conv2d` whose taps are moved. `offset` has a (y, x) for each deformable group and tap, at each result pixel.

    Samples are bilinear. One before the first row or column is 0, and past the last they fade to 0.
    """,
    _OPTIONS,
    2,
)
modulated_deformable_conv2d = windows.window_builder(
    _register("modulated_", "data", "offset", "mask"),
    "Not in Relay: the form of ONNX and torchvision. `mask` scales each sample, and samples fade at every edge.",
    _OPTIONS,
    2,
)
