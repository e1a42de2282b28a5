"""Converters for the operators on images: resizing, blocks and convolution."""

from __future__ import annotations

import numpy as np

from relay_ops.errors import ProgramError
from relay_ops.frontend.onnx.node import OPTIONAL_LIST, Node, converts
from relay_ops.ir import attributes as kinds
from relay_ops.ir.expr import Constant, Expr
from relay_ops.ir.types import Any
from relay_ops.operators import onnx_resize

_EARLY_MODE = kinds.choice("nearest", "linear")("nearest")
_EARLY_RULES = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": onnx_resize.LEGACY_NEAREST}
_BLOCKS = {"blocksize": kinds.integer_in(1, 2**15)(1), "mode": kinds.choice("DCR", "CRD")("DCR")}


def _operand(node: Node, operand: Expr | None, dtype: str, length: int) -> Expr:
    """An operand of `image.onnx_resize`. Where the model leaves its length open, it must turn out to be `length`."""
    if operand is None:
        return Constant(np.empty(0, dtype))
    return node.call("reshape", operand, newshape=[length]) if node.type_of(operand).shape == (Any(),) else operand


def _resized(
    node: Node, data: Expr, roi: Expr | None, scales: Expr | None, sizes: Expr | None, **attrs: object
) -> Expr:
    count = len(node.attrs.get("axes") or node.type_of(data).shape)
    operands = (
        _operand(node, roi, "float32", 2 * count),
        _operand(node, scales, "float32", count),
        _operand(node, sizes, "int64", count),
    )
    return node.call("image.onnx_resize", data, *operands, **attrs)


@converts("Resize", 11, **onnx_resize.ATTRIBUTES)
def _resize(
    node: Node, data: Expr, roi: Expr | None = None, scales: Expr | None = None, sizes: Expr | None = None
) -> Expr:
    crops = node.attrs.coordinate_transformation_mode == "tf_crop_and_resize"
    return _resized(node, data, roi if crops else None, scales, sizes, **node.attrs)


@converts("Resize", 10, mode=_EARLY_MODE)
def _resize_10(node: Node, data: Expr, scales: Expr) -> Expr:
    return _resized(node, data, None, scales, None, mode=node.attrs.mode, **_EARLY_RULES)


@converts("Upsample", 9, mode=_EARLY_MODE)
def _upsample(node: Node, data: Expr, scales: Expr) -> Expr:
    return _resized(node, data, None, scales, None, mode=node.attrs.mode, enlarge_only=True, **_EARLY_RULES)


@converts("Upsample", 7, mode=_EARLY_MODE, scales=kinds.list_of(kinds.real)())
def _upsample_7(node: Node, data: Expr) -> Expr:
    return _upsample(node, data, Constant(np.array(node.attrs.scales, "float32")))


@converts("SpaceToDepth", **_BLOCKS)
def _space_to_depth(node: Node, data: Expr) -> Expr:
    return node.call("nn.space_to_depth", data, block_size=node.attrs.blocksize, mode=node.attrs.mode)


@converts("DepthToSpace", **_BLOCKS)
def _depth_to_space(node: Node, data: Expr) -> Expr:
    return node.call("nn.depth_to_space", data, block_size=node.attrs.blocksize, mode=node.attrs.mode)


@converts(
    "Conv",
    auto_pad=kinds.choice("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")("NOTSET"),
    dilations=OPTIONAL_LIST,
    group=kinds.integer(1),
    kernel_shape=OPTIONAL_LIST,
    pads=OPTIONAL_LIST,
    strides=OPTIONAL_LIST,
)
def _conv(node: Node, data: Expr, weight: Expr, bias: Expr | None = None) -> Expr:
    attrs, found = node.attrs, node.type_of(data)
    if found.rank != 4:
        raise ProgramError(f"the data is {found}; only 2-D convolution, on data of rank 4, is supported")
    if attrs.pads and (len(attrs.pads) != 4 or (attrs.auto_pad != "NOTSET" and any(attrs.pads))):
        raise ProgramError(f"pads is {list(attrs.pads)}; it must have 4 items, and be zero beside an auto_pad")
    result = node.call(
        "nn.conv2d",
        data,
        weight,
        strides=attrs.strides or (1, 1),
        padding=attrs.pads or (0, 0),
        dilation=attrs.dilations or (1, 1),
        groups=attrs.group,
        kernel_size=attrs.kernel_shape or None,
        auto_pad=attrs.auto_pad if attrs.auto_pad.startswith("SAME") else "",
    )
    return result if bias is None else node.call("nn.bias_add", result, bias)
