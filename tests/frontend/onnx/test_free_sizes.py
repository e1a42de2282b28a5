"""Attention, signals and searches with free dims, beside ONNX Runtime. The backend cases all have fixed ones."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import relay_ops as relay
from tests.frontend.onnx.beside import case, constant, faults, model_of, weight
from tests.frontend.onnx.models import imported, random_data

SIZES = [(2, 5), (1, 1), (3, 6)]


def attentions(rng, batch, length):
    def floats(*shape):
        return random_data(rng, shape)

    past, seen = floats(2, batch, 2, length - 1, 4), floats(length, 2 * length - 1) > -0.5
    new = floats(batch, length, 16), *floats(2, batch, length, 8)
    yield case("Attention", *new, seen, *past, outputs=3, q_num_heads=4, kv_num_heads=2, is_causal=1)
    yield case("Attention", *floats(3, 1, batch, 2, length), floats(2, 2), softcap=1.5)
    yield case(
        "RotaryEmbedding", new[0], weight(9, 2), weight(9, 2, low=0), rng.integers(0, 9, (batch, length)), num_heads=4
    )
    yield case("TensorScatter", floats(batch, 9, 2), floats(batch, length, 2), rng.integers(0, 3, batch), opset=24)


def signals(rng, batch, length):
    real, both = (random_data(rng, (batch, length + 4, parts), "float64") for parts in (1, 2))
    yield case("DFT", real, onesided=1)
    yield case("DFT", both, np.array(7), constant(0), inverse=1)
    yield case("DFT", both, inverse=1, onesided=1)
    yield case("DFT", both, np.array(length + 6), inverse=1, onesided=1)
    yield case("STFT", real, constant(2), weight(4, dtype="float64"), onesided=1)
    yield case("STFT", real, np.array(batch), None, np.array(length + 2), onesided=0)
    yield case("HannWindow", np.array(length + 2), periodic=0)
    edges = np.array(20 * batch, "float32"), constant(7600, "float32")
    yield case("MelWeightMatrix", np.array(8 * length), np.array(400), constant(16000), *edges)


def searches(rng, batch, length):
    few = rng.integers(0, 2, (length, batch, 2))
    yield case("Unique", few, outputs=4, sorted=0)
    yield case("Unique", few, outputs=4, axis=0)
    yield case("Compress", few, np.arange(batch + 1) % 2 == 1, axis=1)
    yield case("Det", random_data(rng, (batch, length, length)) + np.eye(length, dtype="float32")[::-1] * 3)
    yield case("Det", np.ones((batch, 3, 3), "float32"))
    scores, labels = random_data(rng, (batch, 3, length)), rng.integers(0, 3, (batch, length))
    yield case("SoftmaxCrossEntropyLoss", scores, labels, weight(3, low=0), outputs=2, ignore_index=1, reduction="sum")
    image, boxes = random_data(rng, (batch, 2, length + 2, 6)), constant([[0, 0, 1, 4, 2], [0, 2, 0, 3, 9]], "float32")
    yield case("MaxRoiPool", image, boxes, pooled_shape=[2, 3], opset=21)
    yield case("DeformConv", image, weight(3, 2, 2, 2), random_data(rng, (batch, 8, length + 1, 5)), weight(3))


@pytest.mark.parametrize("cases", [attentions, searches])
def test_beside_onnx_runtime(cases):
    assert not faults(cases, SIZES)


def test_signals_beside_the_standard():
    """Its reference is NumPy's transform, which has all of float64's precision. ONNX Runtime's has not."""
    assert not faults(signals, SIZES, lambda item: ReferenceEvaluator(model_of(item)).run(None, item.inputs))


X = np.zeros((1, 4, 6), "float32")


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (case("Attention", X, X, X, q_num_heads=4, kv_num_heads=2), "q_num_heads is 4, and Q is .* must divide"),
        (case("Attention", X, X, X, X[0], q_num_heads=2, kv_num_heads=2), "axis 1 of an input has 6 elements"),
        (case("DFT", X), "a last dim of 1 or 2"),
        (case("DFT", X[..., :2], None, constant(-1)), "axis is the last"),
        (case("STFT", X[..., :1], constant(0)), "frame_step is 0"),
        (case("STFT", X[..., :1], constant(1), weight(5)), "the length of the signal is 4"),
        (case("Det", X), "has 6 elements, but must have 4"),
        (case("SoftmaxCrossEntropyLoss", X, X[:, 0]), r"SoftmaxCrossEntropyLoss \(it\): .*float"),
        (case("NegativeLogLikelihoodLoss", X, X[:, 0].astype("int64"), sharpen=1), "sharpen"),
        (case("NegativeLogLikelihoodLoss", X, X[:, 0].astype("int64"), reduction="most"), "reduction is 'most'"),
    ],
)
def test_refusals(item, message):
    with pytest.raises(relay.Error, match=message):
        imported(model_of(item))
