"""Converters for the operators that resize, shuffle, pad and sample images."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from relay_ops.frontend.common import builders as build
from relay_ops.frontend.pytorch.converters import views
from relay_ops.frontend.pytorch.node import Node, Operand, converts, is_fixed
from relay_ops.ir.expr import Constant, Expr, Tuple

_RESIZES = {
    **{f"upsample_nearest{rank}d": ("nearest", False) for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": ("nearest-exact", False) for rank in (1, 2, 3)},
    **{f"upsample_{name}": (name[:-2], False) for name in ("linear1d", "bilinear2d", "bicubic2d", "trilinear3d")},
    **{f"_upsample_{mode}2d_aa": (mode, True) for mode in ("bilinear", "bicubic", "lanczos")},
}
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _resize(
    mode: str, antialias: bool, node: Node, data: Expr, sizes: Sequence[Operand] | None, *rest: Operand
) -> Expr:
    """One overload takes sizes or a list of scales. The other takes sizes, and then the scales that gave them."""
    rank = node.rank(data) - 2
    align_corners, *scales = (None, *rest) if mode.startswith("nearest") else rest
    scales = list(scales[0]) if isinstance(scales[0], list | tuple) else scales
    attrs = {"layout": "NC" + "DHW"[-rank:], "mode": mode, "align_corners": align_corners, "antialias": antialias}
    if sizes is not None and (align_corners or all(scale is None for scale in scales)):
        return node.call("image.interpolate", data, node.vector(sizes), **attrs)
    node.require(None not in scales, "it has a scale for only some of its axes")
    if is_fixed(*scales):
        target: Expr = Constant(np.array(scales, "float64"))
    else:
        target = node.call("stack", Tuple(node.tensor(scale, "float64") for scale in scales), axis=0)
    result = node.call("image.interpolate", data, target, **attrs)
    for size, found in zip(sizes or (), node.sizes(result)[2:], strict=False):
        node.require(node.count("equal", size, found), "it has both sizes and scales, and they disagree")
    return result


for _name, _form in _RESIZES.items():
    converts(_name)(partial(_resize, *_form))


def _shuffle(op: str, node: Node, data: Expr, factor: int) -> Expr:
    if node.rank(data) == 4:
        return node.call(op, data, block_size=factor, mode="CRD")
    images = views.unsqueeze(node, data, 0) if node.rank(data) == 3 else views.flatten(node, data, 0, -4)
    result = _shuffle(op, node, images, factor)
    return views.reshape(node, result, [*node.sizes(data)[:-3], *node.sizes(result)[1:]])


converts("pixel_shuffle")(partial(_shuffle, "nn.depth_to_space"))
converts("pixel_unshuffle")(partial(_shuffle, "nn.space_to_depth"))


@converts("channel_shuffle", "native_channel_shuffle")
def _channel_shuffle(node: Node, data: Expr, groups: int) -> Expr:
    batch, channels, *image = node.sizes(data)
    grouped = views.reshape(node, data, [batch, groups, node.count("floor_divide", channels, groups), *image])
    return views.reshape(node, views.move_axes(node, grouped, 1, 2), node.sizes(data))


@converts("pad")
def pad(node: Node, data: Expr, sides: Sequence[Operand], mode: str, value: Operand = None) -> Expr:
    """`sides` holds a pair for each of the last axes, starting with the very last."""
    rank, fill = node.rank(data), node.filling(0 if value is None else value)
    given = list(zip(sides[::2], sides[1::2], strict=True))
    pairs = [(0, 0)] * (rank - len(given)) + given[::-1]
    if is_fixed(*sides):
        return node.call("nn.pad", data, fill, pad_width=pairs, pad_mode=_PAD_MODES[mode]) if any(sides) else data
    widths = build.reshape(node, node.vector([side for pair in pairs for side in pair]), [rank, 2])
    return node.call("dyn.nn.pad", data, widths, fill, pad_mode=_PAD_MODES[mode])


@converts("constant_pad_nd")
def _constant_pad(node: Node, data: Expr, sides: Sequence[Operand], value: Operand) -> Expr:
    return pad(node, data, sides, "constant", value)


converts(*(f"reflection_pad{rank}d" for rank in (1, 2, 3)))(partial(pad, mode="reflect"))
converts(*(f"replication_pad{rank}d" for rank in (1, 2, 3)))(partial(pad, mode="replicate"))
converts("_pad_circular")(partial(pad, mode="circular"))


@converts("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def _grid_sample(node: Node, data: Expr, grid: Expr, method: int, padding: int, align_corners: bool) -> Expr:
    return node.call(
        "image.grid_sample",
        data,
        views.move_axes(node, grid, -1, 1),
        method=("bilinear", "nearest", "bicubic")[method],
        layout="NC" + "DHW"[2 - node.rank(data) :],
        padding_mode=("zeros", "border", "reflection")[padding],
        align_corners=align_corners,
    )


@converts("affine_grid_generator")
def _affine_grid(node: Node, matrices: Expr, shape: Sequence[Operand], align_corners: bool) -> Expr:
    grid = node.call("dyn.image.affine_grid", matrices, node.vector(shape[2:]), align_corners=align_corners)
    return views.move_axes(node, grid, 1, -1)
