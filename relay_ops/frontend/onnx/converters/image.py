"""Converters for the operators on images: resizing, blocks and sampling."""

import numpy as np

from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.onnx.node import Node, converts
from relay_ops.ir import attributes as kinds
from relay_ops.ir.expr import Constant, Expr
from relay_ops.ir.scalar import MAX_DIM
from relay_ops.ir.types import Any
from relay_ops.operators.image import onnx_resize

_EARLY_MODE = kinds.choice("nearest", "linear")("nearest")
_EARLY_RULES = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": onnx_resize.LEGACY_NEAREST}
_BLOCKS = {"blocksize": kinds.integer_in(1, 2**15)(1), "mode": kinds.choice("DCR", "CRD")("DCR")}

# Opset 20 dropped the "bi" from the names.
_SAMPLING_METHODS = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}
_SAMPLING_METHODS |= {name: name for name in _SAMPLING_METHODS.values()}
_SAMPLING = {
    "align_corners": kinds.flag(False),
    "mode": kinds.choice(*_SAMPLING_METHODS)("linear"),
    "padding_mode": kinds.choice("zeros", "border", "reflection")("zeros"),
}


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
    result = _resized(node, data, roi if crops else None, scales, sizes, **node.attrs)
    if not (crops and node.attrs.antialias):
        return result
    # With antialias ONNX Runtime copies an axis that keeps its length, yet fills what a plain crop of it would.
    ones = build.broadcast_to(node, Constant(np.ones((), "uint8")), build.dims(node, data))
    plain = {"mode": "nearest", "antialias": False, "exclude_outside": False, "extrapolation_value": 0.0}
    inside = build.cast(node, _resized(node, ones, roi, scales, sizes, **{**node.attrs, **plain}), "bool")
    fill = build.cast(node, Constant(np.array(node.attrs.extrapolation_value, "float32")), node.dtype_of(data))
    return node.call("where", inside, result, fill)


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


@converts("com.microsoft.GridSample", **_SAMPLING)
@converts("GridSample", **_SAMPLING)
def _grid_sample(node: Node, data: Expr, grid: Expr) -> Expr:
    attrs, rank = node.attrs, node.rank(node.of_rank(grid, "the grid", 4, 5))
    grid = node.call("transpose", grid, axes=(0, rank - 1, *range(1, rank - 1)))
    options = {"padding_mode": attrs.padding_mode, "align_corners": attrs.align_corners}
    layout = "NCHW" if rank == 4 else "NCDHW"
    return node.call("image.grid_sample", data, grid, method=_SAMPLING_METHODS[attrs.mode], layout=layout, **options)


@converts("AffineGrid", align_corners=kinds.flag(False))
def _affine_grid(node: Node, theta: Expr, size: Expr) -> Expr:
    rank = node.length(node.integers("size", size) or ())
    if rank not in (4, 5):
        raise ProgramError(f"size has {rank} items; it must have 4 or 5")
    spatial = node.call("strided_slice", build.cast(node, size, "int64"), begin=[2], end=[rank])
    grid = node.call("dyn.image.affine_grid", theta, spatial, align_corners=node.attrs.align_corners)
    return node.call("transpose", grid, axes=(0, *range(2, rank), 1))


# These three left the standard at opset 10, but the models that were converted from Core ML still hold them.
@converts("ImageScaler", scale=kinds.real(1.0), bias=kinds.list_of(kinds.real)(()))
def _image_scaler(node: Node, data: Expr) -> Expr:
    result, bias = build.scaled(node, node.of_rank(data, "the data", 4), node.attrs.scale), node.attrs.bias
    return node.call("nn.bias_add", result, Constant(np.array(bias, node.dtype_of(data)))) if bias else result


@converts("Affine", alpha=kinds.real(1.0), beta=kinds.real(0.0))
def _affine(node: Node, data: Expr) -> Expr:
    return build.apply(node, "add", build.scaled(node, data, node.attrs.alpha), node.attrs.beta)


@converts("Crop", border=kinds.integers(), scale=kinds.integers(()))
def _crop(node: Node, data: Expr) -> Expr:
    """`scale` is the result's height and width, in place of the bottom and right borders."""
    border, size = node.attrs.border, node.attrs.scale
    if len(border) != 4 or len(size) not in (0, 2) or min(*border, *size) < 0:
        raise ProgramError(f"border is {list(border)} and scale {list(size)}; they must hold 4 sizes, and 2 or none")
    left, top, right, bottom = border
    ends = [top + size[0], left + size[1]] if size else [-margin or MAX_DIM for margin in (bottom, right)]
    result = node.call("strided_slice", node.of_rank(data, "the data", 4), begin=[top, left], end=ends, axes=[2, 3])
    return node.call("ensure_shape", result, shape=[-1, -1, *size]) if size else result
