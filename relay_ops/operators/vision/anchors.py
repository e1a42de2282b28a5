"""Boxes that are laid over a feature map, and moved by a network's predictions: SSD's and Faster R-CNN's."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from relay_ops.dtypes import FLOATS
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr, Tuple, TupleWrapper, const
from relay_ops.ir.operator import Attrs
from relay_ops.operators.builders import call_of
from relay_ops.operators.tensor import elementwise as each
from relay_ops.operators.tensor.coordinates import meshgrid, positions
from relay_ops.operators.tensor.creation import arange, broadcast_to_like
from relay_ops.operators.tensor.gather import take
from relay_ops.operators.tensor.indexing import concatenate, stack, transpose
from relay_ops.operators.tensor.lists import NONE, ONE, ZERO, chosen, count_of, entries
from relay_ops.operators.tensor.reduction import argmax, reduce_any, reduce_max
from relay_ops.operators.tensor.reshape import dim_of, expand_dims, reshape, squeeze
from relay_ops.operators.tensor.slicing import strided_slice
from relay_ops.operators.tensor.sort import argsort
from relay_ops.operators.vision.boxes import FLOAT32, column, columns, pick_boxes, register_vision, require_shape

_NUMBERS = kinds.list_of(kinds.finite)


def _require_positive(call: CallSite, *names: str) -> None:
    for name in names:
        if not call.attrs[name] or min(call.attrs[name]) <= 0:
            call.refuse(f"{name} is {list(call.attrs[name])}; it must be one or more positive numbers")


def _cells(data: Expr, dtype: str) -> Expr:
    """The column and the row of each pixel of NCHW data, as [pixels, 1, 2]."""
    rows, across = meshgrid([arange(dim_of(data, axis), dtype="int64") for axis in (2, 3)])
    return expand_dims(reshape(stack([across, rows], 2), [-3, 2]), 1).astype(dtype)


def _multibox_prior(call: CallSite, data: Expr) -> Expr:
    dtype, attrs, number = call.type("data", rank=4, dtypes=FLOATS).dtype, call.attrs, partial(const, dtype="float64")
    _require_positive(call, "sizes", "ratios")
    height, width = (dim_of(data, axis).astype("float64") for axis in (2, 3))
    pairs = zip(attrs.steps[::-1], (width, height), strict=True)
    steps = concatenate([number([step]) if step > 0 else number(1) / length for step, length in pairs], 0)
    centres = (_cells(data, "float64") + number(attrs.offsets[::-1])) * steps
    shapes = [(size, 1) for size in attrs.sizes] + [(attrs.sizes[0], math.sqrt(ratio)) for ratio in attrs.ratios[1:]]
    aspect = concatenate([height / width, number([1])], 0)
    halves = number([(size * wide / 2, size / wide / 2) for size, wide in shapes]) * aspect
    boxes = expand_dims(reshape(concatenate([centres - halves, centres + halves], 2), [-3, 4]), 0)
    return (each.clip(boxes, 0, 1) if attrs.clip else boxes).astype(dtype)


def _multibox_transform_loc(call: CallSite, cls_prob: Expr, loc_pred: Expr, anchor: Expr) -> Expr:
    found, attrs = call.type("cls_prob", rank=3, dtypes=FLOATS), call.attrs
    (images, classes, count), number = found.shape, partial(const, dtype=found.dtype)
    require_shape(call, "loc_pred", (images, count * 4), [found.dtype])
    require_shape(call, "anchor", (1, count, 4), [found.dtype])
    first = 0 if attrs.keep_background else 1
    call.require(classes > first, "cls_prob has {} classes; it must have at least {}", classes, first + 1)
    candidates = strided_slice(cls_prob, [first], [scalar.MAX_DIM], axes=[1])
    scores, labels = reduce_max(candidates, 1), argmax(candidates, 1).astype(found.dtype)
    is_found = scores >= number(attrs.threshold)
    shape = concatenate([dim_of(cls_prob, 0), dim_of(cls_prob, 2), const([4], "int64")], 0)
    moves = reshape(loc_pred, shape, allowzero=True) * number(attrs.variances)
    lows, highs = columns(anchor, 0), columns(anchor, 2)
    centres = columns(moves, 0) * (highs - lows) + (lows + highs) / number(2)
    halves = each.exp(columns(moves, 2)) * (highs - lows) / number(2)
    boxes = concatenate([centres - halves, centres + halves], 2)
    heads = stack([each.where(is_found, labels, number(0)), scores], 2)
    rows = concatenate([heads, each.clip(boxes, 0, 1) if attrs.clip else boxes], 2)
    kept = chosen(each.logical_or(is_found, const(attrs.keep_background)))
    return Tuple([entries(rows, kept, number(-1)), count_of(kept, "int32")])


def _anchor_sizes(attrs: Attrs) -> np.ndarray:
    """Each one's width and height. They are rounded to whole pixels before they are scaled."""
    widths = [math.floor(math.sqrt(math.floor(attrs.feature_stride**2 / ratio)) + 0.5) for ratio in attrs.ratios]
    shapes = [(width, math.floor(width * ratio + 0.5)) for width, ratio in zip(widths, attrs.ratios, strict=True)]
    return np.array([np.multiply(shape, scale) for shape in shapes for scale in attrs.scales], "float32")


def _proposed(attrs: Attrs, cls_prob: Expr, bbox_pred: Expr, im_info: Expr) -> tuple[Expr, Expr]:
    """Each anchor's box and score, as [images, pixels, anchors, ...]. A box holds the pixels of both its edges."""
    sizes, stride, one, half = _anchor_sizes(attrs), const(float(attrs.feature_stride)), const(1.0), const(0.5)
    cells = _cells(cls_prob, "float32")
    centres = cells * stride + (stride - one) * half
    moves = reshape(transpose(bbox_pred, [0, 2, 3, 1]), [0, -3, len(sizes), 4])
    if attrs.iou_loss:
        reach = (const(sizes) - one) * half
        ends = centres - reach + columns(moves, 0), centres + reach + columns(moves, 2)
    else:
        centres = columns(moves, 0) * const(sizes) + centres
        reach = (each.exp(columns(moves, 2)) * const(sizes) - one) * half
        ends = centres - reach, centres + reach
    info = expand_dims(Call("ensure_dim", [im_info, bbox_pred], {"axis": 0, "like_axis": 0}), 1, 2)
    image, least = take(info, const([1, 0]), 3), take(info, const([2]), 3) * const(float(attrs.rpn_min_size))
    lows, highs = (each.maximum(each.minimum(end, image - one), const(0.0)) for end in ends)
    is_small = reduce_any(highs - lows + one < least, 3, keepdims=True)
    is_padding = reduce_any(cells >= each.trunc(image / stride), 3, keepdims=True)
    margin = each.where(is_small, least * half, const(0.0))
    scores = transpose(strided_slice(cls_prob, [len(sizes)], [2 * len(sizes)], axes=[1]), [0, 2, 3, 1])
    scores = each.where(each.logical_or(is_small, is_padding), const(-1.0), reshape(scores, [0, -3, len(sizes), 1]))
    return concatenate([lows - margin, highs + margin], 3), scores


def _proposal(call: CallSite, cls_prob: Expr, bbox_pred: Expr, im_info: Expr) -> Expr:
    (images, _, *size), attrs = call.type("cls_prob", rank=4, dtypes=FLOAT32).shape, call.attrs
    _require_positive(call, "scales", "ratios")
    if attrs.threshold < 0:
        call.refuse(f"threshold is {attrs.threshold}; it must be at least 0")
    anchors = len(attrs.scales) * len(attrs.ratios)
    require_shape(call, "cls_prob", (images, 2 * anchors, *size))
    require_shape(call, "bbox_pred", (images, 4 * anchors, *size))
    require_shape(call, "im_info", (images, 3))
    boxes, scores = _proposed(attrs, cls_prob, bbox_pred, im_info)
    boxes, scores = reshape(boxes, [0, -3, 4]), squeeze(reshape(scores, [0, -3, 1]), 2)
    order = argsort(scores, is_ascend=False, dtype="int64")
    if attrs.rpn_pre_nms_top_n > 0:
        order = strided_slice(order, [0], [attrs.rpn_pre_nms_top_n], axes=[1])
    boxes, scores = (take(item, order, 1, batch_dims=1) for item in (boxes, scores))
    wanted, areas = const(attrs.rpn_post_nms_top_n, "int64"), boxes + const([0.0, 0.0, 1.0, 1.0])
    picks = squeeze(pick_boxes(areas, expand_dims(scores, 1), wanted, const(attrs.threshold)), 1)
    # Too few picks are repeated.
    count = count_of(picks, "int64", keepdims=True)
    turns = each.where(count > ZERO, each.mod(arange(wanted, dtype="int64"), each.maximum(count, ONE)), NONE)
    boxes = entries(boxes, entries(picks, turns, NONE, rank=2), const(0.0))
    owners = broadcast_to_like(positions(boxes, 0, 2), column(boxes, 0)).astype("float32")
    return reshape(concatenate([expand_dims(owners, 2), boxes], 2), [-3, 5])


register_vision(
    "vision.multibox_prior",
    attributes={
        "sizes": _NUMBERS([1.0]),
        "ratios": _NUMBERS([1.0]),
        "steps": kinds.list_of(kinds.finite, 2)([-1.0, -1.0]),
        "offsets": kinds.list_of(kinds.finite, 2)([0.5, 0.5]),
        "clip": False,
    },
    expansion=_multibox_prior,
)
register_vision(
    "vision.multibox_transform_loc",
    arguments=("cls_prob", "loc_pred", "anchor"),
    attributes={
        "clip": True,
        "threshold": 0.01,
        "variances": kinds.list_of(kinds.finite, 4)([0.1, 0.1, 0.2, 0.2]),
        "keep_background": False,
    },
    expansion=_multibox_transform_loc,
)
register_vision(
    "vision.proposal",
    arguments=("cls_prob", "bbox_pred", "im_info"),
    attributes={
        "scales": _NUMBERS([4.0, 8.0, 16.0, 32.0]),
        "ratios": _NUMBERS([0.5, 1.0, 2.0]),
        "feature_stride": kinds.integer_in(1, 2**16)(16),
        "threshold": kinds.finite(0.7),
        "rpn_pre_nms_top_n": 6000,
        "rpn_post_nms_top_n": kinds.integer_in(1, 2**31 - 1)(300),
        "rpn_min_size": 16,
        "iou_loss": False,
    },
    expansion=_proposal,
)


def multibox_prior(
    data: Expr,
    sizes: Sequence[float] = (1.0,),
    ratios: Sequence[float] = (1.0,),
    steps: Sequence[float] = (-1.0, -1.0),
    offsets: Sequence[float] = (0.5, 0.5),
    clip: bool = False,
) -> Call:
    """SSD's anchors for NCHW data, as [1, anchors, 4]. A pixel has one of each size and each later ratio."""
    return call_of("vision.multibox_prior", locals())


def multibox_transform_loc(
    cls_prob: Expr,
    loc_pred: Expr,
    anchor: Expr,
    clip: bool = True,
    threshold: float = 0.01,
    variances: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    keep_background: bool = False,
) -> TupleWrapper:
    """For each anchor whose best class reaches `threshold`, a row of that class, its score and the moved box.

    Gives [images, anchors, 6], filled up with -1, and the count of rows in each image.
    """
    return TupleWrapper(call_of("vision.multibox_transform_loc", locals()), 2)


def proposal(
    cls_prob: Expr,
    bbox_pred: Expr,
    im_info: Expr,
    scales: Sequence[float],
    ratios: Sequence[float],
    feature_stride: int,
    threshold: float,
    rpn_pre_nms_top_n: int,
    rpn_post_nms_top_n: int,
    rpn_min_size: int,
    iou_loss: bool,
) -> Call:
    """Faster R-CNN's best `rpn_post_nms_top_n` regions of each image, as the rows that `roi_align` takes."""
    return call_of("vision.proposal", locals())
