"""Converters of the operators on images.

As in LiteRT, resizes and depth operators work on stored values whatever the quantisation of their result,
while the batch operators need it to be that of their input.
"""

from __future__ import annotations

from typing import Any

from relay_ops.frontend.tflite.indexing import require_same_quantization
from relay_ops.frontend.tflite.node import Node
from relay_ops.frontend.tflite.reader import enum_name
from relay_ops.ir.expr import Expr
from relay_ops.ir.types import FLOATS
from relay_ops.ir.types import Any as AnyDim

_PADDED_WITH_ZERO_POINT = ("uint8", "int8", "int16")


def _shaped(node: Node, position: int, name: str, shape: tuple[int, ...]) -> Expr:
    """An integer operand that must have this shape. Dims that the file leaves dynamic are checked at run time."""
    operand = node.operand(position, ("int32", "int64"))
    found = node.type_of(operand)
    if found.rank != len(shape) or any(dim not in (n, AnyDim()) for dim, n in zip(found.shape, shape, strict=True)):
        node.refuse(f"{name} is {found}; for spatial rank {shape[0]} its shape must be {shape}")
    return operand if found.shape == shape else node.call("ensure_shape", operand, shape=shape)


def resize(node: Node, method: str) -> Expr:
    return node.call(
        "image.tflite_resize",
        node.operand(0),
        _shaped(node, 1, "size", (2,)),
        method=method,
        align_corners=node.option("align_corners"),
        half_pixel_centers=node.option("half_pixel_centers"),
        truncate_uint8=node.truncate_uint8,
    )


def depth(node: Node, operator: str) -> Expr:
    return node.call(operator, node.operand(0), block_size=node.option("block_size"), layout="NHWC")


def _batch(node: Node, operator: str, margins_name: str, **attributes: Any) -> Expr:
    require_same_quantization(node, 0)
    data = node.operand(0)
    found = node.type_of(data)
    if found.rank not in (3, 4):
        node.refuse(f"the data is {found}, of rank {found.rank}; it must have rank 3 or 4")
    block = _shaped(node, 1, "block_shape", (found.rank - 2,))
    margins = _shaped(node, 2, margins_name, (found.rank - 2, 2))
    known_block, known_margins = node.known(1), node.known(2)
    if known_block is None or known_margins is None:
        return node.call(f"dyn.{operator}", data, block, margins, **attributes)
    return node.call(operator, data, block_shape=known_block, **{margins_name: known_margins}, **attributes)


def space_to_batch(node: Node) -> Expr:
    """Like Samsung ONE, it holds the result to each dim that the file does not mark as dynamic."""
    output = node.outputs[0]
    quantization = output.quantization if output.dtype in _PADDED_WITH_ZERO_POINT else None
    if quantization and len(quantization.scales) > 1:
        node.refuse(f"{output.name!r} has {quantization}; padding needs one zero point")
    result = _batch(
        node, "nn.space_to_batch_nd", "paddings", pad_value=quantization.zero_points[0] if quantization else 0
    )
    if not (output.shape and node.keeps_shapes):
        return result
    checked = node.call("ensure_shape", result, shape=output.shape)
    return result if node.type_of(checked) == node.type_of(result) else checked


def batch_to_space(node: Node) -> Expr:
    return _batch(node, "nn.batch_to_space_nd", "crops")


def _convolve(node: Node, kernel_layout: str) -> Expr:
    data, weight = node.operand(0, FLOATS), node.operand(1, FLOATS)
    padding = enum_name("Padding", node.option("padding"))
    if padding not in ("SAME", "VALID"):
        node.refuse(f"padding is {padding}; it must be SAME or VALID")
    image, kernel = node.type_of(data), node.type_of(weight)
    if (image.rank, kernel.rank) != (4, 4):
        node.refuse(f"the data is {image} and the filter {kernel}; both must have rank 4")
    channels, per_group = image.shape[3], kernel.shape[kernel_layout.index("I")]
    if not isinstance(per_group, int) or not per_group:
        node.refuse(f"the filter is {kernel}; its shape must be fixed and not empty")
    if not isinstance(channels, int):
        channels = per_group if kernel_layout == "OHWI" else node.refuse(f"the data is {image}; fix its channels")
    result = node.call(
        "nn.conv2d",
        data,
        weight,
        strides=(node.option("stride_h"), node.option("stride_w")),
        dilation=(node.option("dilation_h_factor"), node.option("dilation_w_factor")),
        groups=max(channels // per_group, 1),
        auto_pad="SAME_UPPER" if padding == "SAME" else "",
        data_layout="NHWC",
        kernel_layout=kernel_layout,
    )
    return node.call("nn.bias_add", result, node.operand(2), axis=3) if node.has(2) else result


def convolution(node: Node) -> Expr:
    return _convolve(node, "OHWI")


def depthwise_convolution(node: Node) -> Expr:
    node.option("depth_multiplier")  # LiteRT takes it from the shapes.
    return _convolve(node, "IHWO")
