"""What detectors do with boxes: pooling the features under them, and dropping those that overlap."""

from relay_ops.dtypes import FLOATS, INTEGERS
from relay_ops.graph.requirements import Range
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.operator import Attrs, Pattern, register
from relay_ops.ir.types import TensorType
from relay_ops.operators.common import require_one_element, same_dims
from relay_ops.operators.nn.windows import POSITIVE

_LAYOUTS = ("NCHW", "NHWC")
_MAX_BOXES = 2**31 - 1


def _align_relation(call: CallSite) -> TensorType:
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
    """
    boxes, scores = (call.type(name, rank=3, dtypes=("float32",)).shape for name in ("boxes", "scores"))
    wanted = (scores[0], scores[2], 4)
    message = "boxes has shape {}; for scores of shape {} it must have shape {}"
    call.require(same_dims(boxes, wanted), message, boxes, scores, wanted)
    call.require(scores[2] <= _MAX_BOXES, "there are {} boxes; the limit is {}", scores[2], _MAX_BOXES)
    for name in ("limit", "iou_threshold", "score_threshold"):
        call.type(name, dtypes=INTEGERS if name == "limit" else ("float32",))
        require_one_element(call, name)
    limit = scalar.maximum(call.value("limit", dtypes=INTEGERS).flat[0], 0)
    shape = (*scores[:2], scalar.minimum(limit, scores[2]))
    call.compute_with("boxes", "scores", "iou_threshold", "score_threshold", shape=shape, **call.attrs)
    return TensorType(shape, "int32")


register(
    "vision.roi_align",
    arguments=("data", "rois"),
    attributes={
        "pooled_size": kinds.list_of(POSITIVE, 2)(),
        "spatial_scale": kinds.finite(),
        # The samples along each axis of a bin. Below 1, as many as it has pixels.
        "sample_ratio": kinds.integer_in(-1, 1024)(-1),
        "layout": kinds.choice(*_LAYOUTS)("NCHW"),
        # `max_term` is not in Relay. It is ONNX's max: the greatest weighted pixel, not the greatest sample.
        "mode": kinds.choice("avg", "max", "max_term")("avg"),
        # Not in Relay. Edges lie between pixels, and a box may be smaller than one.
        "aligned": kinds.flag(False),
    },
    relation=_align_relation,
    compute="relay_ops.topi.vision.detection:roi_align",
    pattern=Pattern.OPAQUE,
    support_level=5,
    layout_rule=lambda attrs, layout: Attrs({**attrs, "layout": layout}) if layout in _LAYOUTS else None,
)
register(
    "vision.pick_boxes",
    arguments=("boxes", "scores", "limit", "iou_threshold", "score_threshold"),
    # Whether only scores above `score_threshold` count. A NaN never does.
    attributes={"thresholded": kinds.flag(True)},
    relation=_pick_relation,
    compute="relay_ops.topi.vision.detection:pick_boxes",
    template="pick_boxes",
    pattern=Pattern.OPAQUE,
    support_level=5,
)
