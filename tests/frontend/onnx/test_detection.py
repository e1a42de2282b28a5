"""What detectors do with boxes, beside ONNX Runtime and on the emulated GPU."""

import numpy as np
import pytest

import relay_ops as relay
from tests import emulator
from tests.frontend.onnx.models import compiled_together, imported, one_node, onnx_runtime
from tests.support import assert_matches

BOXES = {"boxes": ("float32", [None, None, 4]), "scores": ("float32", [None] * 3), "limit": ("int64", [1])}
REGIONS = {"x": ("float32", [None, 3, None, None]), "rois": ("float32", [None, 4]), "images": ("int64", [None])}
POOLING = {"output_height": 2, "output_width": 4, "spatial_scale": 0.5}


def boxes(count, limit):
    """With equal scores, and boxes that are flipped, empty or the same."""
    random = np.random.default_rng(count)
    corners, scores = random.integers(0, 12, (2, count, 4)), random.integers(0, 16, (2, 3, count)) / 16
    return [corners.astype("float32"), scores.astype("float32"), np.array([limit])]


def regions(count):
    """Some are empty, and some reach out of the image."""
    random = np.random.default_rng(count)
    edges = np.sort(random.integers(-8, 36, (count, 2, 2)), 1).reshape(count, 4)
    return [random.normal(size=(2, 3, 11, 14)).astype("float32"), edges.astype("float32"), random.integers(0, 2, count)]


def test_beside_onnx_runtime():
    models = [
        one_node("NonMaxSuppression", BOXES, {"iou": np.float32(0.25), "least": np.float32(0.5)}),
        one_node("NonMaxSuppression", BOXES, {"iou": np.float32(0.5)}, center_point_box=1),
        one_node("RoiAlign", REGIONS, **POOLING),
        one_node("RoiAlign", REGIONS, opset=11, mode="max", sampling_ratio=2, **POOLING),
    ]
    run = compiled_together(models)
    for count, limit in ((70, 2**62), (33, 4), (5, 0), (0, 3)):
        inputs = [boxes(count, limit)] * 2 + [regions(count)] * 2
        for model, values, [output] in zip(models, inputs, run(inputs), strict=True):
            expected = onnx_runtime(model)({item.name: x for item, x in zip(model.graph.input, values, strict=True)})
            assert_matches(output, expected, 2e-6 if output.dtype == "float32" else 0)


def test_on_the_gpu():
    emulator.check(
        imported(one_node("NonMaxSuppression", BOXES, {"iou": np.float32(0.25)})), [boxes(70, 99), boxes(5, 2)]
    )


def test_boxes_that_do_not_match_their_scores():
    inputs = {"boxes": ("float32", [1, 5, 4]), "scores": ("float32", [1, 2, 6])}
    with pytest.raises(relay.Error, match=r"NonMaxSuppression \(it\): boxes has shape \(1, 5, 4\); .* \(1, 6, 4\)"):
        imported(one_node("NonMaxSuppression", inputs))
