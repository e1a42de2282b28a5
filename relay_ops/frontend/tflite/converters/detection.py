"""The converter of `TFLite_Detection_PostProcess`, with which SSD and EfficientDet files end."""

import math
import struct
from functools import partial
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from relay_ops.frontend.common import builders as build
from relay_ops.frontend.tflite.node import Node
from relay_ops.frontend.tflite.quantization import real
from relay_ops.ir.expr import Constant, Expr, Tuple

_COUNTS = ("max_detections", "max_classes_per_detection", "detections_per_class", "num_classes")
_SCALES = ("y_scale", "x_scale", "h_scale", "w_scale")
_OPTIONS = (*_COUNTS, *_SCALES, "nms_score_threshold", "nms_iou_threshold", "use_regular_nms")
_DEFAULTS = {"detections_per_class": 100, "use_regular_nms": False}
_MAX_OPTIONS, _MAX_COUNT = 64, 2**20


def _options(node: Node) -> dict[str, Any]:
    """Those whose names begin with an underscore were for the converter."""
    try:
        table = flexbuffers.GetRoot(node.custom_options.tobytes()).AsMap
        names = [table.Keys[number].AsKey for number in range(min(len(table), _MAX_OPTIONS))]
        given = {name: table[name] for name in names if not name.startswith("_")}
        values = {name: item.Value if item.IsNumeric or item.IsBool else None for name, item in given.items()}
    except (ValueError, TypeError, LookupError, OverflowError, struct.error):
        node.refuse("its options are damaged")
    options: dict[str, Any] = _DEFAULTS | values
    for name in sorted({*_OPTIONS, *options}):
        if name not in _OPTIONS:
            node.refuse(f"option {name} is not supported")
        if (value := options.get(name)) is None or not math.isfinite(value):
            node.refuse(f"option {name} is missing, or is no finite number")
        if name in _COUNTS and not (isinstance(value, int) and 1 <= value <= _MAX_COUNT):
            node.refuse(f"option {name} is {value}; it must be a whole number from 1 to {_MAX_COUNT}")
    if not 0 < options["nms_iou_threshold"] <= 1:
        node.refuse(f"option nms_iou_threshold is {options['nms_iou_threshold']}; it must be above 0 and at most 1")
    if options["max_classes_per_detection"] > options["num_classes"]:
        node.refuse("option max_classes_per_detection is greater than num_classes")
    return options


def _columns(node: Node, matrix: Expr, first: int, count: int) -> Expr:
    return node.call("strided_slice", matrix, begin=[first], end=[first + count], axes=[1])


def _matrix(node: Node, position: int, least_columns: int) -> Expr:
    """An operand with a row for each anchor, without its batch of one."""
    data = real(node, position, ["float32"])
    found = node.type_of(data)
    if found.rank != 3 or not isinstance(found.shape[2], int) or found.shape[2] < least_columns:
        node.refuse(f"input {position} is {found}; it must have 3 dims, the last fixed and at least {least_columns}")
    return node.call("squeeze", node.call("ensure_shape", data, shape=[1, -1, -1]), axis=[0])


def _boxes(node: Node, options: dict[str, Any]) -> Expr:
    """The top, left, bottom and right of each, from its offsets to its anchor's centre and size."""
    apply, scales = partial(build.apply, node), Constant(np.array([options[name] for name in _SCALES], "float32"))
    offsets = apply("divide", _columns(node, _matrix(node, 0, 4), 0, 4), scales)
    anchors = node.call("ensure_shape", real(node, 2, ["float32"]), shape=[-1, 4])
    shift, growth = _columns(node, offsets, 0, 2), _columns(node, offsets, 2, 2)
    centre, size = _columns(node, anchors, 0, 2), _columns(node, anchors, 2, 2)
    centre = apply("add", apply("multiply", shift, size), centre)
    half = apply("multiply", apply("multiply", node.call("exp", growth), 0.5), size)
    return node.call("concatenate", Tuple(apply(op, centre, half) for op in ("subtract", "add")), axis=1)


def _picks(node: Node, options: dict[str, Any], boxes: Expr, scores: Expr, limit: int) -> Expr:
    """For each row of scores, `limit` numbers of anchors, of which the last may be -1."""
    # A score that equals the threshold counts.
    least = np.nextafter(np.float32(options["nms_score_threshold"]), np.float32(-np.inf))
    numbers = np.int64(limit), np.float32(options["nms_iou_threshold"]), least
    batched = (node.call("expand_dims", item, axis=0) for item in (boxes, scores))
    picks = node.call("vision.pick_boxes", *batched, *(Constant(np.array(number)) for number in numbers))
    return _lengthened(node, node.call("squeeze", picks, axis=[0]), limit)


def _lengthened(node: Node, rows: Expr, length: int) -> Expr:
    """Rows cut to `length`, or filled up to it with -1."""
    padded = node.call("nn.pad", rows, build.number(node, -1, like=rows), pad_width=[(0, 0), (0, length)])
    return node.call("ensure_shape", _columns(node, padded, 0, length), shape=[-1, length])


def _by_best_class(node: Node, options: dict[str, Any], boxes: Expr, scores: Expr) -> tuple[Expr, Expr]:
    """The anchors and classes of the detections, where an anchor competes with its best score alone."""
    best = node.call("expand_dims", node.call("max", scores, axis=[1]), axis=0)
    each = options["max_classes_per_detection"]
    anchors = build.reshape(node, _picks(node, options, boxes, best, options["max_detections"]), [-1])
    classes = node.call("argsort", node.call("take", scores, anchors, axis=0), is_ascend=False, count=each)
    return node.call("repeat", anchors, repeats=each, axis=0), build.reshape(node, classes, [-1])


def _by_class(node: Node, options: dict[str, Any], boxes: Expr, scores: Expr) -> tuple[Expr, Expr]:
    """The same, as the best of those that each class picks for itself. The earlier class wins a tie."""
    apply, most = partial(build.apply, node), options["max_detections"]
    limit, scores = min(options["detections_per_class"], most), node.call("transpose", scores)
    picks = _picks(node, options, boxes, scores, limit)
    marks = node.call("gather", scores, picks, axis=1, index_mode="clip")
    marks = apply("where", apply("less", picks, 0), -math.inf, marks)
    count = min(most, limit * options["num_classes"])
    order = node.call("argsort", build.reshape(node, marks, [1, -1]), is_ascend=False, count=count)
    anchors = node.call("take", build.reshape(node, picks, [-1]), order, axis=0)
    classes = apply("floor_divide", order, limit)
    length = most * options["max_classes_per_detection"]
    filled = [build.reshape(node, _lengthened(node, item, length), [-1]) for item in (anchors, classes)]
    return filled[0], filled[1]


def post_process(node: Node) -> list[Expr]:
    """The boxes, classes and scores of the detections, filled up with zeros, and their number."""
    apply, options = partial(build.apply, node), _options(node)
    count = options["num_classes"]
    boxes, scores = _boxes(node, options), _matrix(node, 1, count)
    # The first column may be the background.
    if (background := node.type_of(scores).shape[1] - count) > 1:
        node.refuse(f"the scores are for {count + background} classes, but option num_classes is {count}")
    scores = _columns(node, scores, background, count)
    anchors, classes = (_by_class if options["use_regular_nms"] else _by_best_class)(node, options, boxes, scores)
    found = apply("less_equal", 0, anchors)
    marks = node.call("gather_nd", scores, node.call("stack", Tuple([anchors, classes]), axis=0), index_mode="clip")
    results = [
        apply("where", node.call("expand_dims", found, axis=1), node.call("take", boxes, anchors, axis=0), 0),
        *(apply("where", found, build.cast(node, item, "float32"), 0) for item in (classes, marks)),
    ]
    total = node.call("sum", build.cast(node, found, "float32"))
    total = total if options["use_regular_nms"] else apply("divide", total, options["max_classes_per_detection"])
    return [node.call("expand_dims", item, axis=0) for item in (*results, total)]
