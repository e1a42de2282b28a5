"""The CUDA templates of convolution, matmul, pooling, long sums and softmax, against their definitions."""

from functools import partial

import numpy as np
import pytest

import relay_ops as relay
from tests import emulator
from tests.cuda import templates
from tests.cuda.templates import var, whole_numbers
from tests.support import random_data

check = partial(templates.check, data=whole_numbers)
SAME = {"padding": (1, 1)}
PLANAR = {"data_layout": "NCHW", "kernel_layout": "OIHW"}


def layer(name, x, weight, weight_dtype=None, **attrs):
    operands = [x, var(*weight, dtype=weight_dtype or x.type_annotation.dtype)]
    if name.startswith("qnn."):
        zero_points = [-3 if x.type_annotation.dtype == "int8" else 3, 121]
        operands += [*map(relay.const, np.int32(zero_points)), *map(relay.const, np.float32([1, 1]))]
    layouts = {"data_layout": "NHWC", "kernel_layout": "HWIO"} if "conv" in name else {}
    return relay.Call(name, operands, layouts | attrs)


@pytest.mark.parametrize("seed", [None, 1])
def test_convolutions(seed):
    results = [
        relay.nn.relu(layer("nn.conv2d", var(2, 5, 7, 8), (3, 3, 8, 20), **SAME) + var(20)) + var(2, 5, 7, 20),
        layer("nn.conv2d", var(1, 9, 8, 6), (3, 2, 2, 9), padding=(2, 1), dilation=(2, 1), strides=(1, 2), groups=3),
        layer("nn.conv2d", var(2, 4, 6, 7), (5, 4, 3, 3), **PLANAR, **SAME) + var(5, 1, 1),
        layer("qnn.conv2d", var(1, 5, 6, 8, dtype="uint8"), (3, 3, 8, 10), "int8", **SAME),
    ]
    check(results, seed=seed)


def test_other_layouts_and_dtypes():
    blocked = {"data_layout": "NCHW4c", "kernel_layout": "OIHW4i4o"}
    results = [
        layer("nn.conv2d", var(1, 2, 5, 6, 4), (3, 2, 2, 2, 4, 4), **blocked, **SAME),
        layer("nn.conv2d", var(1, 5, 6, 6, dtype="float16"), (10, 2, 3, 6), kernel_layout="OHWI"),
        layer("qnn.conv2d", var(1, 5, 6, 7, dtype="int8"), (7, 5, 3, 3), "uint8", **PLANAR, **SAME),
        layer("nn.conv2d", var(1, 3, 4, 7), (1, 1, 7, 1)),
        layer("nn.conv2d", var(2, 4, 1, 1), (3, 4, 3, 3), **PLANAR, **SAME),
    ]
    check(results, seed=2)


@pytest.mark.parametrize("tile", [(128, 128, 8, 8), (64, 128, 4, 8)])
def test_the_largest_tiles(tile):
    check([layer("nn.conv2d", var(1, 10, 13, 12), (1, 1, 12, 250))], tile=tile)


def test_images_of_any_size():
    x = var(None, None, None, 4)
    results = [
        layer("nn.conv2d", x, (3, 3, 4, 6), strides=(2, 2), auto_pad="SAME_UPPER"),
        layer("nn.conv2d_transpose", x, (3, 3, 4, 5), strides=(2, 2), output_padding=(1, 1), **SAME) + var(5),
        layer("nn.conv2d", x, (3, 3, 1, 4), groups=4, **SAME) + var(4),
    ]
    check(results, [{x: (*size, 4)} for size in [(1, 1, 1), (2, 5, 3), (1, 9, 17)]])


def test_transposed_convolutions():
    name, spread = "nn.conv2d_transpose", {"strides": (3, 4), "dilation": (2, 2), "padding": (1, 2)}
    results = [
        layer(name, var(1, 3, 4, 6), (4, 3, 6, 2), groups=2, **spread),
        layer(name, var(2, 3, 4, 5), (3, 2, 2, 2), strides=(2, 2), data_layout="NCHW", kernel_layout="IOHW"),
        layer(f"q{name}", var(1, 3, 4, 3, dtype="int8"), (4, 5, 3, 4), strides=(2, 1), **SAME),
    ]
    check(results, seed=3)


def test_matmul():
    a, b = var(None, None, None), var(None, None, None)
    results = [
        layer("nn.dense", var(2, 9, 24), (37, 24)) + var(37),
        layer("qnn.dense", var(5, 23, dtype="uint8"), (20, 23)),
        layer("nn.matmul", var(2, 1, 10, 8), (3, 10, 19), transpose_a=True),
        relay.nn.batch_matmul(a, b, transpose_b=False),
        relay.Call(
            "qnn.block_dense", [var(2, 5, 24), var(7, 3, 4, dtype="uint8"), var(7, 3), var(7, 3, dtype="uint8")]
        ),
    ]
    sizes = [(1, 1, 1, 1, 1), (3, 3, 7, 0, 5), (1, 2, 13, 9, 70)]
    check(results, [{a: (p, m, k), b: (q, k, n)} for p, q, m, k, n in sizes], seed=4)


@pytest.mark.parametrize("seed", [None, 5])
def test_depthwise_and_pooling(seed):
    x, data = var(2, 9, 11, 8), whole_numbers((2, 9, 11, 8))
    data[0, 3, 3], data[1, :5] = np.nan, -np.inf
    window = {"pool_size": (3, 3), "strides": (2, 2), "ceil_mode": True, **SAME}
    results = [
        layer("nn.conv2d", var(1, 9, 8, 6), (5, 5, 1, 6), groups=6, strides=(2, 1), padding=(1, 2, 2, 0)),
        layer("nn.conv2d", var(2, 3, 7, 9), (3, 1, 3, 2), groups=3, dilation=(2, 3), padding=(4, 4), **PLANAR),
        layer("qnn.conv2d", var(1, 5, 6, 16, dtype="uint8"), (3, 3, 1, 16), groups=16, **SAME),
        relay.Call("nn.max_pool2d", [x], {**window, "layout": "NHWC"}),
        relay.Call("nn.avg_pool2d", [var(2, 3, 8, 10)], {**window, "count_include_pad": True}),
        relay.Call("nn.avg_pool2d", [var(1, 7, 6, 4, dtype="int8")], {**window, "layout": "NHWC"}),
    ]
    check(results, [{x: data}], seed=seed)


def test_long_sums():
    x = var(None, None, None)
    results = [relay.sum(x, [1]), relay.mean(x, [1, 2]) + var(1), relay.variance(x, [0, 1])]
    # The sums are exact. The squared distances are below 100, and rounded to float32 in runs of eight.
    check(results, [{x: shape} for shape in [(1, 1, 1), (2, 9001, 3), (1, 2050, 37)]], seed=6, tolerance=1e-5)


def test_softmax():
    x, rows = var(None, None), random_data((5, 21)) / 4
    rows[0, 3], rows[1, 20], rows[2] = np.nan, -np.inf, -np.inf
    results = [relay.nn.softmax(x), relay.nn.log_softmax(var(9, 21)), relay.nn.softmax(var(2, 5, 3, 9), axis=1)]
    check(results, [{x: shape} for shape in [(1, 1), (2, 2100), rows]], tolerance=1e-5)


@pytest.mark.parametrize(("kind", "gates", "dtype"), [("lstm", 4, "int8"), ("gru", 3, "float32")])
def test_recurrent_layers(kind, gates, dtype):
    """More columns than a block has threads."""
    random, units, states = np.random.default_rng(0), 180, 1 + (kind == "lstm")

    def floats(*shape):
        return random.uniform(-1, 1, shape).astype("float32")

    inputs = [floats(3, 2, 2, gates * units), floats(states, 2, 2, units), np.array([3, 1], "int32")]
    data, initial, lengths = (relay.var(f"x{n}", shape=x.shape, dtype=x.dtype.name) for n, x in enumerate(inputs))
    weight = (floats(2, units, gates * units) * (127 if dtype == "int8" else 0.05)).astype(dtype)
    vectors = floats(2, gates * units), floats(2, gates * units) / 2000, floats(2, 3 * units)
    bias, scale, peepholes = map(relay.const, vectors)
    zero_point = relay.const(random.integers(-9, 9, (2, gates * units), "int32"))
    arguments = [data, relay.const(weight), bias, initial, lengths, scale, zero_point, peepholes]
    call = relay.Call("nn.recurrence", arguments, {"kind": kind, "direction": "bidirectional"})
    emulator.check(call, [inputs], tolerance=2e-6)
