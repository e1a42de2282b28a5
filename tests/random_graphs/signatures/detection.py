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


@signature("vision.roi_align", dtypes=FLOATS, ranks=[4], weight=0.1, error=_align_error)
def _roi_align(draft, x, name):
    """The boxes lie within the image, so that no rounding decides whether a sample counts."""
    layout, generator, rois = draft.choice(["NCHW", "NHWC"]), np.random.default_rng(draft.getrandbits(64)), []
    for shape in draft.shapes(x):
        require(min(shape) >= 1)
        sizes, count = [min(shape[layout.index(axis)], 16) for axis in "WH"], draft.randint(1, 4)
        edges = np.sort(generator.integers(0, np.multiply(sizes, 4) - 3, (count, 2, 2)), 1).reshape(count, 4) / 2
        rois.append(np.column_stack([generator.integers(0, shape[0], count), edges]).astype("float32"))
    attrs = {"pooled_size": [draft.choice([1, 2, 4]) for _ in "HW"], "sample_ratio": draft.choice([-1, 1, 2])}
    attrs |= {"spatial_scale": 0.5, "layout": layout, "mode": draft.choice(["avg", "max"]), "aligned": draft.chance()}
    return [x, draft.input(rois, "rois")], attrs


@signature("vision.pick_boxes", dtypes=["float32"], ranks=[3], weight=0.1)
def _pick_boxes(draft, x, name):
    generator = np.random.default_rng(draft.getrandbits(64))
    corners = [np.sort(generator.integers(0, 9, (n, count, 2, 2)), 2) for n, _, count in draft.shapes(x)]
    boxes = draft.input([item.reshape(*item.shape[:2], 4).astype("float32") for item in corners], "boxes")
    limit = draft.operand([draft.randint(1, 9) for _ in draft.runs], "int64", "limit")
    thresholds = [relay.const(draft.choice([0, 0.25, 0.5]), "float32") for _ in range(2)]
    return [boxes, x, limit, *thresholds], {"thresholded": draft.chance()}
