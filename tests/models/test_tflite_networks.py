"""One network with the blocks of mobile models, in each form that TFLite's converter writes, against LiteRT."""

import math

import numpy as np

from tests.frontend.tflite.litert import FREE, Writer, compiled, run_litert
from tests.models.agreement import assert_floats_agree, assert_tflite_layers_agree

VALID, RELU6 = 1, 3
PROBABILITY = (1 / 256, -128)
OPTIONS = {"CONV_2D": "Conv2DOptions", "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions"}


class Layers:
    """`weights` is int8 with a scale for each filter, or the float32 that this stands for."""

    def __init__(self, data, weights):
        self.writer, self.random, self.data, self.weights = Writer(), np.random.default_rng(0), data, weights
        self.scales = {}

    def node(self, name, inputs, quantization=None, shape=FREE, **options):
        """With no quantisation, it keeps that of its first input."""
        quantization = quantization or self.scales[inputs[0]]
        stored = quantization if self.data == "int8" else None
        result = self.writer.node(name, inputs, name, shape, self.data, stored, **options)
        self.scales[result] = quantization
        return result

    def constants(self, x, shape, axis):
        values, count = self.random.integers(-127, 128, shape), shape[axis]
        scales = np.float32(self.random.uniform(1, 2, count) / 100 / math.sqrt(values.size / count))
        bias, steps = self.random.uniform(-0.3, 0.3, count), scales * np.float32(self.scales[x][0])
        real = np.moveaxis(np.moveaxis(values, axis, -1) * scales, -1, axis)
        kernel = (values, "int8", "kernel", (scales, 0, axis)) if self.weights == "int8" else (real, "float32")
        bias = (np.rint(bias / steps), "int32", "bias", (steps, 0)) if self.data == "int8" else (bias, "float32")
        return [self.writer.constant(*kernel), self.writer.constant(*bias)]

    def conv(self, x, shape, stride=1, quantization=(0.0213, -3), name="CONV_2D", **options):
        constants = self.constants(x, shape, 0 if name == "CONV_2D" else 3)
        options |= {"strideH": stride, "strideW": stride, "table": OPTIONS[name]}
        return self.node(name, [x, *constants], quantization, **options)


def network(data, weights):
    n, clamped = Layers(data, weights), {"quantization": (6 / 255, -128), "fusedActivationFunction": RELU6}
    x = n.writer.input("x", (1, None, None, 3))
    n.scales[x] = (1 / 127.5, -1)
    x = n.node("QUANTIZE", [x]) if data == "int8" else x
    x = n.conv(n.node("PAD", [x, [[0, 0], [0, 1], [0, 1], [0, 0]]]), (16, 3, 3, 3), 2, padding=VALID)
    skip = n.node("HARD_SWISH", [x], (0.0117, -96))
    x = n.conv(skip, (40, 1, 1, 16), **clamped)
    x = n.conv(x, (1, 5, 5, 40), name="DEPTHWISE_CONV_2D", depthMultiplier=1, **clamped)
    pooled = n.node("MEAN", [x, [1, 2]], (0.0071, -128), table="ReducerOptions", keepDims=True)
    gate = n.node("LOGISTIC", [n.conv(pooled, (40, 1, 1, 40))], PROBABILITY)
    x = n.conv(n.node("MUL", [x, gate], (0.0093, -128)), (16, 1, 1, 40))
    x = n.node("ADD", [x, skip], (0.0213, -3))
    coarse = n.node("MAX_POOL_2D", [x], table="Pool2DOptions", strideH=2, strideW=2, filterHeight=3, filterWidth=3)
    shape = n.writer.node("SHAPE", [x], "shape", [4], "int32", outType=2)
    size = n.writer.node("SLICE", [shape, [1], [2]], "size", [2], "int32")
    enlarged = n.node("RESIZE_NEAREST_NEIGHBOR", [coarse, size], halfPixelCenters=True)
    mask = n.conv(n.node("CONCATENATION", [x, enlarged], axis=3), (5, 3, 3, 32))
    features = n.node("MEAN", [x, [1, 2]], (0.0113, -20), (1, 16))
    logits = n.node("FULLY_CONNECTED", [features, *n.constants(features, (10, 16), 0)], (0.0113, 2), (1, 10))
    outputs = [n.node("SOFTMAX", [mask], PROBABILITY, beta=1.0), logits]
    if data == "int8":
        outputs = [
            n.writer.node("DEQUANTIZE", [y], "y", [None] * rank) for y, rank in zip(outputs, (4, 2), strict=True)
        ]
    return n.writer.finish(*outputs)


IMAGES = [np.random.default_rng(0).uniform(-1, 1, (1, *size, 3)).astype("float32") for size in ((32, 32), (45, 23))]


def test_full_integer():
    file = network("int8", "int8")
    assert_tflite_layers_agree(file, compiled(file), IMAGES)


def test_dynamic_range():
    """LiteRT rounds the data of such a model to 8 bits, so it is given that model's weights as floats."""
    model, reference = compiled(network("float32", "int8")), network("float32", "float32")
    for x in IMAGES:
        assert_floats_agree(model(x), run_litert(reference, x, xnnpack=True))
