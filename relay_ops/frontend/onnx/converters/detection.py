"""Converters for what detectors do with boxes."""

import math
from functools import partial

import numpy as np

from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common import checks
from relay_ops.frontend.onnx.node import Node, converts
from relay_ops.ir import attributes as kinds
from relay_ops.ir.expr import Constant, Expr, Tuple
from relay_ops.operators.vision.boxes import columns, ordered_corners

_POOLING = {
    "mode": kinds.choice("avg", "max")("avg"),
    "output_height": kinds.integer(1),
    "output_width": kinds.integer(1),
    "sampling_ratio": kinds.integer(0),
    "spatial_scale": kinds.real(1.0),
}
_COORDINATES = kinds.choice("half_pixel", "output_half_pixel")


@converts("RoiAlign", 10, **_POOLING, coordinate_transformation_mode=_COORDINATES("output_half_pixel"))
@converts("RoiAlign", 16, **_POOLING, coordinate_transformation_mode=_COORDINATES("half_pixel"))
def _roi_align(node: Node, data: Expr, rois: Expr, batch_indices: Expr) -> Expr:
    attrs, dtype = node.attrs, "float64" if node.dtype_of(rois) == "float64" else "float32"
    furthest = node.call("max", build.apply(node, "abs", rois))
    is_finite = build.apply(node, "less", furthest, math.inf)
    rois = checks.provided(node, rois, is_finite, "an edge of a box is {}; it must be finite", furthest)
    parts = node.call("expand_dims", batch_indices, axis=1), rois
    return node.call(
        "vision.roi_align",
        data,
        node.call("concatenate", Tuple(build.cast(node, item, dtype) for item in parts), axis=1),
        pooled_size=(attrs.output_height, attrs.output_width),
        spatial_scale=attrs.spatial_scale,
        sample_ratio=attrs.sampling_ratio,
        mode="max_term" if attrs.mode == "max" else "avg",
        aligned=attrs.coordinate_transformation_mode == "half_pixel",
    )


@converts("MaxRoiPool", pooled_shape=kinds.list_of(kinds.integer, 2)(), spatial_scale=kinds.real(1.0))
def _max_roi_pool(node: Node, data: Expr, rois: Expr) -> Expr:
    attrs = node.attrs
    return node.call("vision.roi_pool", data, rois, pooled_size=attrs.pooled_shape, spatial_scale=attrs.spatial_scale)


def _corners(node: Node, boxes: Expr) -> Expr:
    """The lows and then the highs, from a centre and a size or from any two opposite corners."""
    apply = partial(build.apply, node)
    boxes = node.call("ensure_shape", node.of_rank(boxes, "boxes", 3), shape=[-1, -1, 4])
    if not node.attrs.center_point_box:
        return ordered_corners(boxes)
    ends = [apply(op, columns(boxes, 0), apply("multiply", columns(boxes, 2), 0.5)) for op in ("subtract", "add")]
    return node.call("concatenate", Tuple(ends), axis=2)


def _checked_overlap(node: Node, overlap: Expr) -> Expr:
    apply = partial(build.apply, node)
    is_share = apply("logical_and", apply("less_equal", 0, overlap), apply("less_equal", overlap, 1))
    return checks.provided(node, overlap, is_share, "iou_threshold is {}; it must be from 0 to 1", overlap)


@converts("NonMaxSuppression", 10, center_point_box=kinds.flag(False))
def _non_max_suppression(
    node: Node,
    boxes: Expr,
    scores: Expr,
    max_output_boxes_per_class: Expr | None = None,
    iou_threshold: Expr | None = None,
    score_threshold: Expr | None = None,
) -> Expr:
    limit, overlap, least = map(node.unless_empty, (max_output_boxes_per_class, iou_threshold, score_threshold))
    zero = Constant(np.array(0, "float32"))
    operands = limit or Constant(np.array(0, "int64")), _checked_overlap(node, overlap or zero), least or zero
    if least is None:  # With no threshold to fail, a box whose score is NaN is picked last.
        scores = build.apply(node, "where", node.call("isnan", scores), -math.inf, scores)
    picks = node.call("vision.pick_boxes", _corners(node, boxes), scores, *operands, thresholded=least is not None)
    places = node.call("argwhere", build.apply(node, "less_equal", 0, picks))
    numbers = node.call("gather_nd", picks, node.call("transpose", places), index_mode="clip")
    numbers = node.call("expand_dims", numbers, axis=1)
    owners = node.call("strided_slice", places, begin=[0], end=[2], axes=[1])
    return build.cast(node, node.call("concatenate", Tuple([owners, numbers]), axis=1), "int64")
