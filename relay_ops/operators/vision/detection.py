"""What detectors do with boxes: pooling the features under them, and dropping those that overlap."""

from functools import partial

from relay_ops.dtypes import FLOATS, INTEGERS
from relay_ops.graph.requirements import Range
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.operator import Attrs, Pattern, register
from relay_ops.ir.types import TensorType
from relay_ops.operators.builders import builder
from relay_ops.operators.common import require_one_element, same_dims
from relay_ops.operators.nn.windows import POSITIVE

_LAYOUTS = ("NCHW", "NHWC")
_MAX_BOXES = 2**31 - 1


def _pooling_relation(call: CallSite) -> TensorType:
    attrs, data = dict(call.attrs), call.type("data", rank=4, dtypes=FLOATS)
    count, columns = call.type("rois", rank=2, dtypes=FLOATS).shape
    call.require(scalar.equal(columns, 5), "rois has {} columns; it must have an image's number and 4 edges", columns)
    image = dict(zip(attrs["layout"], data.shape, strict=True))
    filled = scalar.any_of(scalar.equal(count, 0), scalar.all_of(*(image[name] >= 1 for name in "NHW")))
    call.require(filled, "the data has shape {}; with any box it cannot be empty", data.shape)
    number = Range(0, image["N"] - 1, "the batch index of a box is {}; it must be from {} to {}")
    call.require_within("rois", [number], axis=-1)
    image |= dict(zip("NHW", (count, *attrs.pop("pooled_size")), strict=True))
    shape = tuple(image[name] for name in attrs["layout"])
    call.compute_with("data", "rois", shape=shape, **attrs)
    return TensorType(shape, data.dtype)


def _pick_relation(call: CallSite) -> TensorType:
    """For each image and class, the boxes in the order that they were picked, and then -1.

    `boxes` is [images, boxes, 4], with the two lows of each before its two highs, and `scores` is [images, classes,
    boxes]. A box is picked if no better one overlaps it by more than `iou_threshold`, up to `limit` of them.
    If `grouped`, a box has two more columns: its group, and the only group whose boxes it drops.
    """
    boxes, scores = (call.type(name, rank=3, dtypes=("float32",)).shape for name in ("boxes", "scores"))
    wanted = (scores[0], scores[2], 6 if call.attrs.grouped else 4)
    message = "boxes has shape {}; for scores of shape {} it must have shape {}"
    call.require(same_dims(boxes, wanted), message, boxes, scores, wanted)
    call.require(scores[2] <= _MAX_BOXES, "there are {} boxes; the limit is {}", scores[2], _MAX_BOXES)
    for name in ("limit", "iou_threshold", "score_threshold"):
        call.type(name, dtypes=INTEGERS if name == "limit" else ("float32",))
        require_one_element(call, name)
    limit = scalar.maximum(call.value("limit", dtypes=INTEGERS).flat[0], 0)
    shape = (*scores[:2], scalar.minimum(limit, scores[2]))
    call.compute_with(
        "boxes", "scores", "iou_threshold", "score_threshold", shape=shape, thresholded=call.attrs.thresholded
    )
    return TensorType(shape, "int32")


_POOLING = {"pooled_size": kinds.list_of(POSITIVE, 2)(), "spatial_scale": kinds.finite()}
_LAYOUT = kinds.choice(*_LAYOUTS)("NCHW")
_register_pooling = partial(
    register,
    arguments=("data", "rois"),
    relation=_pooling_relation,
    pattern=Pattern.OPAQUE,
    support_level=5,
    layout_rule=lambda attrs, layout: Attrs({**attrs, "layout": layout}) if layout in _LAYOUTS else None,
)
_register_pooling(
    "vision.roi_pool", attributes={**_POOLING, "layout": _LAYOUT}, compute="relay_ops.topi.vision.detection:roi_pool"
)
_register_pooling(
    "vision.roi_align",
    attributes={
        **_POOLING,
        # The samples along each axis of a bin. Below 1, as many as it has pixels.
        "sample_ratio": kinds.integer_in(-1, 1024)(-1),
        "layout": _LAYOUT,
        # `max_term` is not in Relay. It is ONNX's max: the greatest weighted pixel, not the greatest sample.
        "mode": kinds.choice("avg", "max", "max_term")("avg"),
        # Not in Relay. Edges lie between pixels, and a box may be smaller than one.
        "aligned": kinds.flag(False),
    },
    compute="relay_ops.topi.vision.detection:roi_align",
)
register(
    "vision.pick_boxes",
    arguments=("boxes", "scores", "limit", "iou_threshold", "score_threshold"),
    # Whether only scores above `score_threshold` count. A NaN never does.
    attributes={"thresholded": kinds.flag(True), "grouped": kinds.flag(False)},
    relation=_pick_relation,
    compute="relay_ops.topi.vision.detection:pick_boxes",
    template="pick_boxes",
    pattern=Pattern.OPAQUE,
    support_level=5,
)

roi_align = builder(
    "vision.roi_align",
    "Resample each box of `rois`, a row of an image's number and its left, top, right and bottom, to `pooled_size`.",
    ("pooled_size", "spatial_scale", "sample_ratio", "layout", "mode"),
)
roi_pool = builder(
    "vision.roi_pool",
    "As `roi_align`, but the edges are rounded to pixels, and each bin gives its greatest.",
    ("pooled_size", "spatial_scale", "layout"),
)
