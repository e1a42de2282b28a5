"""Damaged files."""

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.frontend.tflite import from_tflite
from tests.frontend.tflite.litert import FREE, Writer


def small_model():
    w, quantized = Writer(), ("uint8", (0.5, 3))
    x = w.input("x", (1, None, None, 4), *quantized)
    size = w.node(
        "STRIDED_SLICE", [w.node("SHAPE", [x], "s", [4], "int32"), [1], [3], [1]], "hw", [2], "int32", endMask=0
    )
    y = w.node("RESIZE_BILINEAR", [x, size], "resized", FREE, *quantized, alignCorners=True)
    y = w.node("DEPTH_TO_SPACE", [y], "spread", FREE, *quantized, blockSize=2)
    w.node("SPACE_TO_BATCH_ND", [y, [2, 2], [[1, 1], [0, 2]]], "y", (4, None, None, 1), *quantized)
    return w


def test_every_truncation_is_reported():
    file = small_model().finish()
    for length in range(len(file)):
        with pytest.raises(relay.Error, match="damaged or truncated"):
            from_tflite(file[:length])


def test_truncations_of_a_converted_model_are_reported(shared):
    file = (shared / "models" / "espcn_x2.tflite").read_bytes()
    for length in [*range(0, len(file), 997), *range(len(file) - 200, len(file))]:
        with pytest.raises(relay.Error, match="damaged or truncated"):
            from_tflite(file[:length])


def test_a_changed_byte_gives_a_module_or_an_error():
    file, random, damaged = small_model().finish(), np.random.default_rng(0), 0
    for position in range(len(file)):
        changed = bytearray(file)
        changed[position] ^= random.choice([1, 4, 0x80, 0xFF])
        try:
            relay.transform.InferType()(from_tflite(changed)[0])
        except relay.Error as error:
            damaged += "damaged or truncated" in str(error)
    # The rest fall on padding, names and values, or are refused for what the file now says.
    assert damaged > len(file) // 3


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda w: w.graph.operators.reverse(), "'spread' is used, but has no data and nothing computes it before"),
        (lambda w: w.graph.operators.append(w.graph.operators[0]), "'s' has two sources"),
        (lambda w: w.graph.operators[0].inputs.append(99), "refers to tensor 99"),
        (lambda w: w.model.operatorCodes.pop(), "refers to operator code 4"),
        (lambda w: setattr(w.model.buffers[1], "data", [1, 0, 0]), r"int32 of shape \(1,\), but holds 3 bytes"),
        (lambda w: setattr(w.model, "version", 2), "schema version is 2"),
    ],
)
def test_inconsistent_files(damage, message):
    w = small_model()
    damage(w)
    with pytest.raises(relay.Error, match=f"damaged or truncated: .*{message}"):
        from_tflite(w.finish())


def test_weights_after_the_tables():
    w = Writer()
    w.node("ADD", [w.input("x", [2]), w.constant([0, 0], "float32")], "y", [2])
    w.model.buffers[1].data, w.model.buffers[1].offset, w.model.buffers[1].size = None, 1024, 8
    file = w.finish().ljust(1024, b"\0") + np.float32([1, 2]).tobytes()
    assert from_tflite(file)[0]["main"].body.args[1].data.tolist() == [1, 2]
    with pytest.raises(relay.Error, match="damaged or truncated"):
        from_tflite(file[:-1])
