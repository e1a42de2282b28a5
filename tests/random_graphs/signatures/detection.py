"""Pooling the features under boxes, and dropping the boxes that overlap."""

import numpy as np

import relay_ops as relay
from relay_ops.dtypes import FLOATS
from tests.random_graphs.draft import require
from tests.random_graphs.signatures import signature
from tests.random_graphs.tolerance import epsilon, peak, stored

# A position below 16 is off by about as many roundings, and moves a sample by twice the peak along each axis.
_ROUNDINGS = 128


def _align_error(attrs, operands, errors, result):
    return stored(errors[0] + _ROUNDINGS * epsilon(result.dtype) * peak(operands[0]), result)


@signature("vision.roi_pool", dtypes=FLOATS, ranks=[4], weight=0.05)
@signature("vision.roi_align", dtypes=FLOATS, ranks=[4], weight=0.1, error=_align_error)
def _roi_align(draft, x, name):
    """The boxes lie within the image, so that no rounding decides whether a sample counts."""
    layout, generator, rois = draft.choice(["NCHW", "NHWC"]), np.random.default_rng(draft.getrandbits(64)), []
    for shape in draft.shapes(x):
        require(min(shape) >= 1)
        sizes, count = [min(shape[layout.index(axis)], 16) for axis in "WH"], draft.randint(1, 4)
        edges = np.sort(generator.integers(0, np.multiply(sizes, 4) - 3, (count, 2, 2)), 1).reshape(count, 4) / 2
        rois.append(np.column_stack([generator.integers(0, shape[0], count), edges]).astype("float32"))
    attrs = {"pooled_size": [draft.choice([1, 2, 4]) for _ in "HW"], "spatial_scale": 0.5, "layout": layout}
    if name == "vision.roi_align":
        attrs |= {"sample_ratio": draft.choice([-1, 1, 2]), "mode": draft.choice(["avg", "max"])}
        attrs |= {"aligned": draft.chance()}
    return [x, draft.input(rois, "rois")], attrs


@signature("vision.pick_boxes", dtypes=["float32"], ranks=[3], weight=0.1)
def _pick_boxes(draft, x, name):
    generator = np.random.default_rng(draft.getrandbits(64))
    corners = [np.sort(generator.integers(0, 9, (n, count, 2, 2)), 2) for n, _, count in draft.shapes(x)]
    boxes = draft.input([item.reshape(*item.shape[:2], 4).astype("float32") for item in corners], "boxes")
    limit = draft.operand([draft.randint(1, 9) for _ in draft.runs], "int64", "limit")
    thresholds = [relay.const(draft.choice([0, 0.25, 0.5]), "float32") for _ in range(2)]
    return [boxes, x, limit, *thresholds], {"thresholded": draft.chance()}


@signature("vision.yolo_reorg", ranks=[4], weight=0.05)
def _yolo_reorg(draft, x, name):
    stride = draft.choice([1, 2, 2, 3])
    require(all(np.prod(shape) * stride**4 < 50_000 for shape in draft.shapes(x)))
    return [relay.tile(x, [1, stride**2, stride, stride])], {"stride": stride}


def _small(draft, x):
    """The shapes of `x`, for an operator whose reference takes the boxes one by one."""
    require(all(np.prod(shape) <= 2000 for shape in draft.shapes(x)))
    return draft.shapes(x)


def _quarters(draft, shapes, low, high, name):
    """Multiples of a quarter, which tie often and whose areas are exact."""
    generator = np.random.default_rng(draft.getrandbits(64))
    return draft.input([generator.integers(4 * low, 4 * high, s).astype("float32") / 4 for s in shapes], name)


@signature("vision.get_valid_counts", dtypes=FLOATS, ranks=[3], weight=0.05)
def _get_valid_counts(draft, x, name):
    columns = min(shape[2] for shape in draft.shapes(x))
    require(columns)
    return [x, relay.const(0.25)], {"id_index": draft.randrange(-1, columns), "score_index": draft.randrange(columns)}


@signature("vision.non_max_suppression", dtypes=["float32"], ranks=[2], weight=0.05)
def _non_max_suppression(draft, x, name):
    shapes = _small(draft, x)
    ids, boxes = (_quarters(draft, [(*s, count) for s in shapes], -1, 2, "boxes") for count in (1, 4))
    data = relay.concatenate([relay.floor(ids), relay.expand_dims(x, 2), boxes], 2)
    counts = draft.input([np.array([draft.randint(n // 2, n) for _ in range(images)], "int32") for images, n in shapes])
    indices = _quarters(draft, shapes, -1, 9, "indices").astype("int32")
    limit = draft.operand([draft.choice([-1, -1, 0, 3]) for _ in shapes], "int32", "limit")
    attrs = {key: draft.chance() for key in ("force_suppress", "return_indices", "invalid_to_bottom")}
    attrs |= {"top_k": draft.choice([-1, 5]), "id_index": draft.choice([-1, 0, 0])}
    return [data, counts, indices, limit, relay.const(draft.choice([0.0, 0.125, 0.25, 0.5]))], attrs


@signature("vision.all_class_non_max_suppression", dtypes=["float32"], ranks=[3], weight=0.05)
def _all_classes(draft, x, name):
    boxes = _quarters(draft, [(n, count, 4) for n, _, count in _small(draft, x)], 0, 2, "boxes")
    limit = draft.operand([draft.choice([-1, 2, 5]) for _ in draft.runs], "int64", "limit")
    thresholds = [relay.const(draft.choice([0.0, 0.25, 0.25, 0.5])) for _ in range(2)]
    return [boxes, x, limit, *thresholds], {"output_format": draft.choice(["onnx", "tensorflow"])}


@signature("vision.regular_non_max_suppression", dtypes=["float32"], ranks=[3], weight=0.05)
def _regular(draft, x, name):
    shapes = _small(draft, x)
    require(classes := min(shape[2] for shape in shapes))
    attrs = {"max_detections_per_class": draft.randint(1, 4), "max_detections": draft.randint(1, 12)}
    attrs |= {"num_classes": draft.randint(1, classes), "iou_threshold": 0.125, "score_threshold": 0.0}
    return [_quarters(draft, [(n, count, 4) for n, count, _ in shapes], 0, 2, "boxes"), x], attrs


def _box_error(attrs, operands, errors, result):
    """An edge is a few sums of numbers no greater than the greatest edge, or than the anchors."""
    boxes = result[0] if isinstance(result, tuple) else result
    return np.inf if any(errors) else stored(16 * epsilon(boxes.dtype) * max(peak(boxes), 8), boxes)


@signature("vision.multibox_prior", dtypes=FLOATS, ranks=[4], weight=0.05, error=_box_error)
def _multibox_prior(draft, x, name):
    attrs = {"sizes": [0.3, 0.7], "ratios": [1.0, 2.0, 0.4][: draft.randint(1, 3)], "offsets": [0.5, 0.25]}
    return [x], attrs | {"steps": [draft.choice([-1.0, 0.1]) for _ in "HW"], "clip": draft.chance()}


@signature("vision.multibox_transform_loc", dtypes=["float32"], ranks=[3], weight=0.05, error=_box_error)
def _multibox_transform_loc(draft, x, name):
    shapes = _small(draft, x)
    require(all(classes >= 2 for _, classes, _ in shapes))
    moves = _quarters(draft, [(n, 4 * count) for n, _, count in shapes], -2, 2, "moves")
    anchors = _quarters(draft, [(1, count, 4) for *_, count in shapes], 0, 1, "anchors")
    return [x, moves, anchors], {"clip": draft.chance(), "threshold": 0.5, "keep_background": draft.chance()}


@signature("vision.proposal", dtypes=["float32"], ranks=[4], weight=0.05)
def _proposal(draft, x, name):
    """With `iou_loss` the edges are exact, so that no rounding decides a pick."""
    shapes = _small(draft, x)
    require(all(c >= 1 and n * h * w <= 150 for n, c, h, w in shapes))
    scores = relay.take(x, relay.const(np.arange(8)), 1, mode="wrap")
    moves = _quarters(draft, [(n, 16, h, w) for n, _, h, w in shapes], -3, 3, "moves")
    infos = draft.input([np.tile(np.float32([4 * h - 1, 4 * w + 1, 1.5]), (n, 1)) for n, _, h, w in shapes], "info")
    attrs = {"scales": [1.0, 2.0], "ratios": [0.5, 2.0], "feature_stride": 4, "threshold": 0.25, "rpn_min_size": 2}
    attrs |= {"rpn_pre_nms_top_n": draft.choice([-1, 20]), "rpn_post_nms_top_n": 12, "iou_loss": True}
    return [scores, moves, infos], attrs
