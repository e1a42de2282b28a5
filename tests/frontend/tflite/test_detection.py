"""The step with which SSD and EfficientDet files end, beside LiteRT."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import relay_ops as relay
from tests.frontend.tflite.litert import Writer, assert_same_outputs, compiled, run_litert

OPTIONS = {
    **{"max_detections": 12, "max_classes_per_detection": 1, "num_classes": 3, "_output_quantized": True},
    **{"nms_score_threshold": 0.5, "nms_iou_threshold": 0.3},
    **{"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0},
}


def detector(options, dtype="float32"):
    w, random, stored = Writer(), np.random.default_rng(0), (1 / 256, 0) if dtype == "uint8" else None
    anchors = random.integers(60, 200, (40, 4)) / (1 if stored else 256)
    inputs = [w.input("boxes", (1, 40, 4), dtype, stored), w.input("scores", (1, 40, 4), dtype, stored)]
    w.node("CUSTOM", [*inputs, w.constant(anchors, dtype, "anchors", stored)], "detections", ())
    w.model.operatorCodes[-1].customCode = "TFLite_Detection_PostProcess"
    w.graph.operators[-1].customOptions = list(options if isinstance(options, bytes) else flexbuffers.Dumps(options))
    return w.finish(*w.more_outputs(3))


@pytest.mark.parametrize(
    ("options", "dtype"),
    [({"max_classes_per_detection": 2}, "uint8"), ({"use_regular_nms": True, "detections_per_class": 5}, "float32")],
)
def test_detections(options, dtype):
    model, random = compiled(file := detector(OPTIONS | options, dtype)), np.random.default_rng(1)
    counts = []
    # Many boxes with equal scores, a few that are just at the threshold, and none.
    for highest in (240, 96, 0):
        boxes, scores = random.integers(0, 256, (1, 40, 4)), random.integers(0, 4, (1, 40, 1)) * 16 - 48 + highest
        scores = np.maximum(scores + random.permuted(np.tile([0, 2, 4, 8], (1, 40, 1)), axis=2), 0)
        scores[0, :9:4, 2] = 128 if highest else 0
        inputs = [(item / (1 if dtype == "uint8" else 256)).astype(dtype) for item in (boxes, scores)]
        *ours, count = model.run(dict(zip(model.inputs, inputs, strict=True)))
        *theirs, their_count = run_litert(file, *inputs)
        assert count.tolist() == their_count.tolist()
        filled = int(count[0]) * options.get("max_classes_per_detection", 1)
        for found, expected in zip(ours, theirs, strict=True):
            assert found.shape == expected.shape and not found[:, filled:].any()
            np.testing.assert_allclose(found[:, :filled], expected[:, :filled], atol=1e-6)
        counts.append(count[0])
    assert counts[0] > counts[1] > counts[2] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (b"\x07\xff\x01", "its options are damaged"),
        (b"", "its options are damaged"),
        (OPTIONS | {"soft": True}, "option soft is not supported"),
        (OPTIONS | {"x_scale": "ten"}, "option x_scale is missing, or is no finite number"),
        (OPTIONS | {"max_detections": -1}, "option max_detections is -1"),
        (OPTIONS | {"num_classes": 2}, "the scores are for 4 classes"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(relay.Error, match=f"TFLite_Detection_PostProcess' node 0 .*: {message}"):
        relay.frontend.from_tflite(detector(options))


def suppressions():
    """V4, V5 with no softening, and V5 with the sigma of an input."""
    writer, outputs = Writer(), []
    boxes, scores = writer.input("boxes", (None, 4)), writer.input("scores", (None,))
    limit, overlap, sigma = writer.input("limit", (), "int32"), writer.input("overlap", ()), writer.input("sigma", ())
    operands = [boxes, scores, limit, overlap, writer.constant(0.2, "float32")]
    for more in ([], [writer.constant(0, "float32")], [sigma]):
        writer.node(f"NON_MAX_SUPPRESSION_V{4 + len(more)}", operands + more, "picks", (None,), "int32")
        results = writer.graph.operators[-1].outputs
        results += [*(writer.tensor("marks", (None,)) for _ in more), writer.tensor("count", (), "int32")]
        outputs += results
    return writer.finish(*outputs)


def test_non_max_suppression():
    """Corners are whole numbers in any order, so that some overlaps equal the threshold."""
    random, calls = np.random.default_rng(0), []
    for count, limit, overlap, sigma in [
        (60, 30, 0.25, 0.5),
        (9, 12, 0.5, 0),
        (9, 3, 0, 1),
        (1, 1, 1, 1),
        (0, 2, 1, 1),
    ]:
        corners = random.integers(0, 4, (count, 2))
        boxes = np.hstack([corners, corners + random.choice([-2, -1, 1, 2], (count, 2))]).astype("float32")
        scores = random.random(count, "float32")
        calls.append([boxes, scores, np.int32(limit), np.float32(overlap), np.float32(sigma)])
    assert_same_outputs(suppressions(), *calls, atol=lambda expected: 1e-6 * (expected.dtype.kind == "f"))
    model, (boxes, scores, limit, *thresholds) = compiled(suppressions()), calls[0]
    assert [output.tolist() for output in model(boxes, scores, limit * 0, *thresholds)] == [[], 0, *[[], [], 0] * 2]
    with pytest.raises(relay.Error, match=r"iou_threshold is 1\.5; it must be from 0 to 1"):
        model(boxes, scores, limit, np.float32(1.5), np.float32(0))
