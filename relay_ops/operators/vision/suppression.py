"""Relay's forms of non-maximum suppression. Each prepares its boxes for `vision.pick_boxes`, and lays out the picks."""

import math
from collections.abc import Collection

from relay_ops.dtypes import FLOATS, INTEGERS
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr, Tuple, TupleWrapper, const
from relay_ops.operators.builders import as_expr, call_of
from relay_ops.operators.common import NUMBERS, require_one_element
from relay_ops.operators.control.ensure import ensure_range
from relay_ops.operators.tensor import elementwise as each
from relay_ops.operators.tensor.coordinates import positions
from relay_ops.operators.tensor.creation import broadcast_to_like, zeros_like
from relay_ops.operators.tensor.gather import take
from relay_ops.operators.tensor.indexing import concatenate, stack, transpose
from relay_ops.operators.tensor.lists import NONE, ZERO, chosen, count_of, entries, inverted
from relay_ops.operators.tensor.reshape import dim_of, expand_dims, ndarray_size, reshape, squeeze
from relay_ops.operators.tensor.slicing import strided_slice
from relay_ops.operators.tensor.sort import argsort
from relay_ops.operators.vision.boxes import (
    FLOAT32,
    NO_SCORE,
    column,
    columns,
    ordered_corners,
    pick_boxes,
    register_vision,
    require_shape,
)

_COLUMN = kinds.integer_in(0, scalar.MAX_DIM)
_LAST = const(-math.inf, "float32")
# Codes of `reshape`: a dim that is kept, and two that become one.
_KEPT, _MERGED = 0, -3


def _single(call: CallSite, name: str, value: Expr, dtypes: Collection[str], dtype: str) -> Expr:
    call.type(name, dtypes=dtypes)
    require_one_element(call, name)
    return reshape(value, []).astype(dtype)


def _just_below(threshold: Expr) -> Expr:
    """The float before a positive one: to exceed it is to reach the threshold."""
    return each.reinterpret(each.reinterpret(threshold, "int32") - const(1), "float32")


def _require_columns(call: CallSite, **spans: int) -> None:
    """Each attribute names the first of so many columns of the data."""
    count = call.type("data").shape[2]
    for name, span in spans.items():
        call.require(
            call.attrs[name] + span <= count, "{} is {}, but a box has {} columns", name, call.attrs[name], count
        )


def _get_valid_counts(call: CallSite, data: Expr, score_threshold: Expr) -> Expr:
    dtype, attrs = call.type("data", rank=3, dtypes=FLOATS).dtype, call.attrs
    _require_columns(call, id_index=1, score_index=1)
    is_valid = column(data, attrs.score_index) > _single(call, "score_threshold", score_threshold, NUMBERS, dtype)
    if attrs.id_index >= 0:
        is_valid = each.logical_and(is_valid, column(data, attrs.id_index) >= const(0, dtype))
    valid = chosen(is_valid)
    return Tuple([count_of(valid, "int32"), entries(data, valid, const(-1, dtype)), valid.astype("int32")])


def _survivors(call: CallSite, rows: Expr, limit: Expr, overlap: Expr) -> Expr:
    """Which of the sorted rows stay. One whose score is not positive drops none, and only the limit drops it."""
    attrs, scores = call.attrs, column(rows, call.attrs.score_index)
    boxes, is_positive = ordered_corners(rows, attrs.coord_start), scores > const(0.0)
    if attrs.id_index >= 0:
        ids = columns(rows, attrs.id_index, 1)
        group = zeros_like(ids) if attrs.force_suppress else ids
        boxes = concatenate([boxes, group, each.where(ids >= const(0.0), group, NO_SCORE)], 2)
    marks, length = expand_dims(each.where(is_positive, scores, NO_SCORE), 1), dim_of(rows, 1)
    most = each.where(limit < ZERO, length, limit)
    picks = squeeze(pick_boxes(boxes, marks, most, _just_below(overlap), grouped=attrs.id_index >= 0), 1)
    has_room = each.not_equal(count_of(picks, "int64", keepdims=True), limit)
    return each.where(is_positive, inverted(picks, length) >= ZERO, has_room)


def _non_max_suppression(
    call: CallSite, data: Expr, valid_count: Expr, indices: Expr, max_output_size: Expr, iou_threshold: Expr
) -> Expr:
    shape, attrs = call.type("data", rank=3, dtypes=FLOAT32).shape, call.attrs
    _require_columns(call, id_index=1, score_index=1, coord_start=4)
    require_shape(call, "valid_count", shape[:1], INTEGERS)
    limit = _single(call, "max_output_size", max_output_size, INTEGERS, "int64")
    overlap = _single(call, "iou_threshold", iou_threshold, FLOATS, "float32")
    valid_count = Call("ensure_dim", [valid_count, data], {"axis": 0, "like_axis": 0})
    counts = ensure_range(valid_count, 0, dim_of(data, 1), "a valid count").astype("int64")
    at, filler = positions(data, 1, 2), const(-1.0)
    is_valid = at < expand_dims(counts, 1)
    order = argsort(each.where(is_valid, column(data, attrs.score_index), _LAST), is_ascend=False, dtype="int64")
    is_ranked = each.logical_and(is_valid, at < const(attrs.top_k, "int64")) if attrs.top_k > 0 else is_valid
    order = each.where(is_ranked, order, NONE)
    order = each.where(_survivors(call, entries(data, order, filler), limit, overlap), order, NONE)
    # With no positive threshold, Relay neither sorts nor drops.
    order = each.where(overlap > const(0.0), order, each.where(is_valid, at, NONE))
    if attrs.return_indices:
        require_shape(call, "indices", shape[:2], INTEGERS)
        numbers = entries(indices.astype("int64"), order, NONE, rank=2)
        kept = chosen(numbers >= ZERO)
        return Tuple([entries(numbers, kept, NONE, rank=2).astype("int32"), count_of(kept, "int32", keepdims=True)])
    rows = entries(data, order, filler)
    return entries(rows, chosen(column(rows, 0) >= const(0.0)), filler) if attrs.invalid_to_bottom else rows


def _by_image(data: Expr) -> Expr:
    """From [images, classes, picks, ...], one list for each image."""
    return reshape(data, [_KEPT, _MERGED, -2])


def _all_classes(
    call: CallSite,
    boxes: Expr,
    scores: Expr,
    max_output_boxes_per_class: Expr,
    iou_threshold: Expr,
    score_threshold: Expr,
) -> Expr:
    images, _, count = call.type("scores", rank=3, dtypes=FLOAT32).shape
    require_shape(call, "boxes", (images, count, 4))
    limit = _single(call, "max_output_boxes_per_class", max_output_boxes_per_class, INTEGERS, "int64")
    overlap = _single(call, "iou_threshold", iou_threshold, FLOATS, "float32")
    least = _single(call, "score_threshold", score_threshold, FLOATS, "float32")
    marks = each.where(each.logical_and(scores > least, overlap > const(0.0)), scores, NO_SCORE)
    limit = each.where(limit > ZERO, limit, dim_of(scores, 2))
    picks = pick_boxes(ordered_corners(boxes), marks, limit, _just_below(overlap))
    table = _by_image(stack([*(broadcast_to_like(positions(picks, axis, 3), picks) for axis in (0, 1)), picks], 3))
    if call.attrs.output_format == "onnx":
        table = _by_image(expand_dims(table, 0))
        kept = chosen(column(table, 2) >= ZERO, reshape(ndarray_size(scores, "int64"), [1]))
        return Tuple([squeeze(entries(table, kept, ZERO), 0), count_of(kept, "int64")])
    kept = chosen(column(table, 2) >= ZERO, dim_of(scores, 1) * dim_of(scores, 2))
    found = entries(_by_image(take(scores, picks, 2, batch_dims=2)), kept, const(0.0), rank=2)
    return Tuple([entries(columns(table, 1), kept, ZERO), found, count_of(kept, "int64")])


def _regular(call: CallSite, boxes: Expr, scores: Expr) -> Expr:
    (images, count, classes), attrs = call.type("scores", rank=3, dtypes=FLOAT32).shape, call.attrs
    require_shape(call, "boxes", (images, count, 4))
    call.require(classes >= attrs.num_classes, "num_classes is {}, but scores has {}", attrs.num_classes, classes)
    if attrs.iou_threshold < 0:
        call.refuse(f"iou_threshold is {attrs.iou_threshold}; it must be at least 0")
    scores = transpose(strided_slice(scores, [-attrs.num_classes], [scalar.MAX_DIM], axes=[2]), [0, 2, 1])
    candidates = each.where(scores >= const(attrs.score_threshold), scores, NO_SCORE)
    boxes = Call("ensure_shape", [boxes], {"shape": [-1, -1, 4]})
    limit = const(min(attrs.max_detections_per_class, attrs.max_detections), "int64")
    picks = pick_boxes(boxes, candidates, limit, const(attrs.iou_threshold))
    marks = _by_image(each.where(picks >= ZERO, take(scores, picks, 2, batch_dims=2), _LAST))
    order = argsort(marks, is_ascend=False, dtype="int64")
    best = chosen(take(marks, order, 1, batch_dims=1) > _LAST, const([attrs.max_detections], "int64"))
    best, zero = entries(order, best, NONE, rank=2), const(0.0)
    labels = _by_image(broadcast_to_like(positions(picks, 1, 3), picks)).astype("float32")
    found = entries(boxes, entries(_by_image(picks), best, NONE, rank=2), zero)
    return Tuple([found, *(entries(item, best, zero, rank=2) for item in (labels, marks)), count_of(best, "int32")])


_COLUMNS = {"id_index": kinds.integer(0), "score_index": _COLUMN(1)}
_COUNT = kinds.integer_in(0, 2**31 - 1)
register_vision(
    "vision.get_valid_counts",
    arguments=("data", "score_threshold"),
    attributes={"score_threshold": kinds.restated(None), **_COLUMNS},
    expansion=_get_valid_counts,
)
register_vision(
    "vision.non_max_suppression",
    arguments=("data", "valid_count", "indices", "max_output_size", "iou_threshold"),
    attributes={
        "force_suppress": False,
        "top_k": -1,
        "coord_start": _COLUMN(2),
        **_COLUMNS,
        "return_indices": True,
        "invalid_to_bottom": False,
    },
    expansion=_non_max_suppression,
)
register_vision(
    "vision.all_class_non_max_suppression",
    arguments=("boxes", "scores", "max_output_boxes_per_class", "iou_threshold", "score_threshold"),
    attributes={"output_format": kinds.choice("onnx", "tensorflow")("onnx")},
    expansion=_all_classes,
)
register_vision(
    "vision.regular_non_max_suppression",
    arguments=("boxes", "scores"),
    attributes={
        "max_detections_per_class": _COUNT(),
        "max_detections": _COUNT(),
        "num_classes": kinds.integer_in(1, 2**24)(),
        "iou_threshold": kinds.finite(),
        "score_threshold": kinds.finite(),
    },
    expansion=_regular,
)


def get_valid_counts(
    data: Expr, score_threshold: float | Expr, id_index: int = 0, score_index: int = 1
) -> TupleWrapper:
    """Of [images, boxes, columns], the boxes whose score exceeds the threshold and whose id is not negative.

    Gives their count in each image, their rows and their numbers. The last two are filled up with -1.
    """
    score_threshold = as_expr(score_threshold, "float32")
    return TupleWrapper(call_of("vision.get_valid_counts", locals()), 3)


def non_max_suppression(
    data: Expr,
    valid_count: Expr,
    indices: Expr,
    max_output_size: int | Expr = -1,
    iou_threshold: float | Expr = 0.5,
    force_suppress: bool = False,
    top_k: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = 0,
    return_indices: bool = True,
    invalid_to_bottom: bool = False,
) -> Call | TupleWrapper:
    """Sort what `get_valid_counts` gives by score, and drop each box that overlaps a better one by `iou_threshold`.

    Only boxes of one id meet, unless `force_suppress`. Gives the `indices` of those that stay and their count, or
    else the rows, with -1 in those that were dropped.
    """
    max_output_size, iou_threshold = as_expr(max_output_size, "int32"), as_expr(iou_threshold, "float32")
    call = call_of("vision.non_max_suppression", locals())
    return TupleWrapper(call, 2) if return_indices else call


def all_class_non_max_suppression(
    boxes: Expr,
    scores: Expr,
    max_output_boxes_per_class: int | Expr = -1,
    iou_threshold: float | Expr = -1.0,
    score_threshold: float | Expr = -1.0,
    output_format: str = "onnx",
) -> TupleWrapper:
    """Suppress [images, boxes, 4] in each class of [images, classes, boxes]. It needs a positive `iou_threshold`.

    `onnx` gives rows of an image, a class and a box, and their count. `tensorflow` gives for each image rows of a
    class and a box, their scores and their count. Zeros fill the rest.
    """
    max_output_boxes_per_class = as_expr(max_output_boxes_per_class, "int32")
    iou_threshold, score_threshold = as_expr(iou_threshold, "float32"), as_expr(score_threshold, "float32")
    return TupleWrapper(call_of("vision.all_class_non_max_suppression", locals()), 2 if output_format == "onnx" else 3)


def regular_non_max_suppression(
    boxes: Expr,
    scores: Expr,
    max_detections_per_class: int,
    max_detections: int,
    num_classes: int,
    iou_threshold: float,
    score_threshold: float,
) -> TupleWrapper:
    """TFLite's suppression, in the last `num_classes` of [images, boxes, classes].

    Gives each image's best `max_detections` boxes, their classes, their scores and their count. Zeros fill the rest.
    """
    return TupleWrapper(call_of("vision.regular_non_max_suppression", locals()), 4)
