"""Converters for torchvision's operators."""

import math

import numpy as np

from relay_ops.dtypes import INTEGERS
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common import checks
from relay_ops.frontend.pytorch.converters import indexing, views
from relay_ops.frontend.pytorch.node import Node, converts
from relay_ops.frontend.pytorch.precision import computes
from relay_ops.ir.expr import Expr, Tuple

# A class is compared as a float32.
_MAX_CLASS = 2**24


def _picks(node: Node, boxes: Expr, scores: Expr, overlap: float, *, grouped: bool) -> Expr:
    # A float32 exceeds the threshold just when it exceeds the last float32 that does not.
    nearest = np.float32(overlap)
    threshold = np.nextafter(nearest, np.float32(-math.inf)) if float(nearest) > overlap else nearest
    scores = build.apply(node, "where", node.call("isnan", scores), math.inf, scores)
    limit = node.size(scores, 0)
    picks: Expr = node.call(
        "vision.pick_boxes",
        views.unsqueeze(node, boxes, 0),
        views.reshape(node, scores, [1, 1, limit]),
        node.tensor(limit, "int64"),
        *(node.tensor(number, "float32") for number in (threshold, 0)),
        thresholded=False,
        grouped=grouped,
    )
    picks = node.tensor(views.flatten(node, picks))
    return indexing.sliced(node, picks, 0, 0, node.call("sum", node.tensor(node.apply("less_equal", 0, picks))))


@converts("torchvision::nms", "relay_ops::nms")
def _suppress(node: Node, boxes: Expr, scores: Expr, overlap: float) -> Expr:
    return _picks(node, boxes, scores, overlap, grouped=False)


@converts("relay_ops::batched_nms")
def _suppress_by_class(node: Node, boxes: Expr, scores: Expr, classes: Expr, overlap: float) -> Expr:
    """A box drops only those of its own class."""
    if node.dtype_of(classes) in INTEGERS:
        classes = checks.within(node, classes, "a class", -_MAX_CLASS, _MAX_CLASS)
    group = views.unsqueeze(node, node.tensor(classes, node.dtype_of(boxes)), 1)
    return _picks(node, node.call("concatenate", Tuple([boxes, group, group]), axis=1), scores, overlap, grouped=True)


@computes("torchvision::roi_align")
def _roi_align(
    node: Node, data: Expr, rois: Expr, scale: float, rows: int, columns: int, samples: int, aligned: bool
) -> Expr:
    attrs = {"pooled_size": (rows, columns), "spatial_scale": scale, "sample_ratio": max(samples, -1)}
    return node.call("vision.roi_align", data, rois, aligned=aligned, **attrs)


@computes("torchvision::roi_pool")
def _roi_pool(node: Node, data: Expr, rois: Expr, scale: float, rows: int, columns: int) -> Expr:
    return node.call("vision.roi_pool", data, rois, pooled_size=(rows, columns), spatial_scale=scale)


@computes("torchvision::deform_conv2d")
def _deformable(node: Node, data: Expr, weight: Expr, offset: Expr, mask: Expr, bias: Expr, *settings: int) -> Expr:
    *window, groups, offset_groups, has_mask = settings
    if not has_mask:
        batch, channels, *image = node.sizes(offset)
        mask = views.expand(node, node.tensor(1), [batch, node.count("floor_divide", channels, 2), *image])
    attrs = {"strides": window[:2], "padding": window[2:4], "dilation": window[4:], "deformable_groups": offset_groups}
    result = node.call("nn.modulated_deformable_conv2d", data, offset, mask, weight, groups=groups, **attrs)
    return node.call("nn.bias_add", result, bias)
