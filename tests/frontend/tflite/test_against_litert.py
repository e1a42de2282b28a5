"""Seeded comparisons with LiteRT's reference kernels. Each compiles once and runs at many sizes."""

import numpy as np
import pytest

from tests.frontend.tflite.litert import (
    FREE,
    RESIZES,
    Writer,
    assert_same_outputs,
    compiled,
    one_operator,
    pixels,
    run_litert,
)
from tests.support import assert_matches

BILINEAR, NEAREST = RESIZES
PLAIN, CORNERS, HALF_PIXEL = {}, {"alignCorners": True}, {"halfPixelCenters": True}
FLAGS = pytest.mark.parametrize("flags", [PLAIN, CORNERS, HALF_PIXEL], ids=["plain", "corners", "half_pixel"])
# Lengths of 1, exact ties, a near tie (26 to 22), the same size, and large ratios each way.
LENGTHS = [(1, 1), (1, 7), (7, 1), (2, 3), (4, 2), (2, 4), (3, 5), (26, 22), (9, 9), (10, 1920), (1920, 10)]
LENGTHS += [(1, 200_000), (4096, 4095), (4095, 4096)]
# Four terms of up to 100, with weights of up to 1.5 at a half-pixel edge, summed in another order.
FLOAT_TOLERANCE = 8 * 150 * 2.0**-24


def sizes(random, count=30):
    """Input shapes with output sizes."""
    for length, size in LENGTHS:
        yield (1, length, 2, 1), (size, 3)
        yield (1, 2, length, 3), (3, size)
    for _ in range(count):
        yield (random.integers(1, 3), *random.integers(1, 30, 2), random.integers(1, 20)), random.integers(1, 50, 2)


def int8_reads_inside(length, size, flags):
    """Whether LiteRT's fixed-point step keeps it within the axis. Past that, it reads other memory."""
    n, m = (length - 1, size - 1) if flags is CORNERS and size > 1 else (length, size)
    step = (1024 * n + m // 2) // m
    return (np.arange(size) * step + (step // 2 - 512 if flags is HALF_PIXEL else 0)) // 1024 < length


@FLAGS
@pytest.mark.parametrize("dtype", ["float32", "uint8", "int8"])
def test_bilinear(dtype, flags):
    file, random = one_operator(BILINEAR, dtype, [(2,)], **flags), np.random.default_rng(1)
    model = compiled(file)
    for shape, size in sizes(random):
        if dtype == "int8" and not all(
            int8_reads_inside(*pair, flags).all() for pair in zip(shape[1:3], size, strict=True)
        ):
            continue
        x, size = pixels(random, shape, dtype), np.int32(size)
        assert_matches(model(x, size), run_litert(file, x, size)[0], FLOAT_TOLERANCE if dtype == "float32" else 0)


@pytest.mark.parametrize(("length", "size"), [(1, 55), (10, 1800), (3, 6000)])
def test_int8_repeats_the_edge_where_litert_reads_past_it(length, size):
    file = one_operator(BILINEAR, "int8", [(2,)])
    # LiteRT is asked for rows that are followed by enough others for it to stay within the tensor.
    x, inside = pixels(np.random.default_rng(2), (8, 1, length, 2), "int8"), int8_reads_inside(length, size, PLAIN)
    actual, expected = compiled(file)(x[:1], np.int32([1, size])), run_litert(file, x, [1, size])[0][:1]
    assert not inside.all()
    assert_matches(actual[:, :, inside], expected[:, :, inside])
    assert (actual[:, :, ~inside] == x[:1, :, -1:]).all()


@FLAGS
def test_nan_and_infinity_spread_as_in_litert(flags):
    file, random = one_operator(BILINEAR, "float32", [(2,)], **flags), np.random.default_rng(3)
    model = compiled(file)
    for size in [(5, 7), (10, 14), (9, 13), (3, 4), (1, 1), (15, 40), (5, 21)]:
        x = pixels(random, (2, 5, 7, 3), "float32")
        x.flat[random.choice(x.size, 12, replace=False)] = [np.nan, np.inf, -np.inf] * 4
        assert_matches(model(x, np.int32(size)), run_litert(file, x, size)[0], FLOAT_TOLERANCE)


@pytest.mark.parametrize(
    ("dtype", "flags"),
    [
        *(("float32", flags) for flags in (PLAIN, CORNERS, HALF_PIXEL, CORNERS | HALF_PIXEL)),
        ("float16", HALF_PIXEL),
        ("uint8", PLAIN),
        ("int8", CORNERS),
        ("int16", PLAIN),
        ("int32", HALF_PIXEL),
        ("bool", PLAIN),
    ],
)
def test_nearest_keeps_every_bit(dtype, flags):
    file, random = one_operator(NEAREST, dtype, [(2,)], **flags), np.random.default_rng(4)
    model = compiled(file)
    for shape, size in sizes(random):
        x, size = pixels(random, shape, dtype), np.int32(size)
        if "float" in dtype:
            x.flat[random.integers(0, x.size, 4)] = np.nan, np.inf, -np.inf, -0.0
        assert_matches(model(x, size), run_litert(file, x, size)[0])


@pytest.mark.parametrize(
    ("dtype", "rank", "quantization"),
    [("float32", 4, None), ("uint8", 4, (0.5, 200)), ("int8", 3, (0.5, -7)), ("int64", 4, None), ("int32", 3, (1, 9))],
)
def test_batch_operators(dtype, rank, quantization):
    spatial, random = rank - 2, np.random.default_rng(5)
    files = [
        one_operator(name, dtype, [(spatial,), (spatial, 2)], rank=rank, quantization=quantization)
        for name in ("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
    ]
    to_batch, to_space = map(compiled, files)
    for _ in range(25):
        lengths, block = random.integers(1, 12, spatial), random.integers(1, 5, spatial, "int32")
        margins = random.integers(0, 4, (spatial, 2), "int32")
        margins[:, 1] += -(lengths + margins.sum(1)) % block
        x = pixels(random, (random.integers(1, 4), *lengths, random.integers(1, 20)), dtype)
        stacked = to_batch(x, block, margins)
        assert_matches(stacked, run_litert(files[0], x, block, margins)[0])
        stacked = pixels(random, stacked.shape, dtype)
        assert_matches(to_space(stacked, block, margins), run_litert(files[1], stacked, block, margins)[0])


@pytest.mark.parametrize(("dtype", "block"), [("float32", 2), ("uint8", 3), ("int8", 1), ("int64", 4)])
def test_depth_operators(dtype, block):
    files = [one_operator(name, dtype, blockSize=block) for name in ("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")]
    models, random = list(map(compiled, files)), np.random.default_rng(6)
    for _ in range(15):
        x = pixels(random, random.integers(1, 7, 4) * (1, block, block, 1), dtype)
        for file, model in zip(files, models, strict=True):
            (expected,) = run_litert(file, x)
            assert_matches(model(x), expected)
            x = expected


@pytest.mark.parametrize(
    ("name", "operands", "options"), [(BILINEAR, [[3, 5]], {}), ("DEPTH_TO_SPACE", [], {"blockSize": 2})]
)
def test_stored_values_are_not_rescaled_to_the_output(name, operands, options):
    quantizations = {"quantization": (0.5, 3), "output_quantization": (0.1, 90)}
    file = one_operator(name, "uint8", map(np.shape, operands), **quantizations, **options)
    inputs = [pixels(np.random.default_rng(7), (1, 4, 4, 4), "uint8"), *map(np.int32, operands)]
    assert_matches(compiled(file)(*inputs), run_litert(file, *inputs)[0])


def test_samsung_one_truncates_uint8():
    file, x = one_operator(BILINEAR, "uint8", [(2,)]), np.uint8([127, 128]).reshape(1, 1, 2, 1)
    assert compiled(file)(x, np.int32([1, 4])).ravel().tolist() == [127, 128, 128, 128]
    assert compiled(file, truncate_uint8=True)(x, np.int32([1, 4])).ravel().tolist() == [127, 127, 128, 128]


def images(*shapes):
    return [[pixels(np.random.default_rng(8), shape, "float32")] for shape in shapes]


def test_size_from_shape_arithmetic():
    w = Writer()
    x = w.input("x", FREE)
    shape = w.node("SHAPE", [x], "shape", [4], "int32", outType=2)
    size = w.node("CAST", [w.node("STRIDED_SLICE", [shape, [1], [3], [1]], "hw", [2], "int32")], "real", [2])
    size = w.node("MUL", [size, w.constant(1.7, "float32")], "scaled", [2])
    size = w.node("CAST", [w.node("CEIL", [size], "whole", [2])], "size", [2], "int32")
    height = w.node("GATHER", [size, [0]], "height", [1], "int32")
    width = w.node("SLICE", [size, [1], [-1]], "width", [1], "int32")
    width = w.node("MAXIMUM", [w.node("FLOOR_DIV", [width, [2]], "half", [1], "int32"), [3]], "wide", [1], "int32")
    y = w.node(NEAREST, [x, w.node("CONCATENATION", [height, width], "both", [2], "int32")], "y", FREE)
    flat = w.node("RESHAPE", [y, w.node("CONCATENATION", [[-1], width], "dims", [2], "int32")], "flat", [None] * 2)
    assert_same_outputs(w.finish(y, flat), *images((1, 5, 10, 2), (2, 1, 1, 1), (1, 30, 7, 3)))


def test_dilated_convolution_with_paddings_computed_as_tensorflow_does():
    w, random = Writer(), np.random.default_rng(9)
    x = w.input("x", (1, None, None, 2))
    shape = w.node("SHAPE", [x], "shape", [4], "int32", outType=2)
    dims = [w.node("STRIDED_SLICE", [shape, [i], [i + 1], [1]], "dim", [], "int32", shrinkAxisMask=1) for i in (1, 2)]
    size = w.node("PACK", dims, "size", [2], "int32", valuesCount=2)
    extra = w.node("FLOOR_MOD", [w.node("SUB", [[0, 0], size], "less", [2], "int32"), [3, 3]], "extra", [2], "int32")
    after = w.node("ADD", [extra, [3, 3]], "after", [2], "int32")
    paddings = w.node("PACK", [[3, 3], after], "paddings", [2, 2], "int32", valuesCount=2, axis=1)
    crops = w.node("PACK", [[0, 0], extra], "crops", [2, 2], "int32", valuesCount=2, axis=-1)
    y = w.node("SPACE_TO_BATCH_ND", [x, [3, 3], paddings], "stacked", (9, None, None, 2))
    weights = [w.constant(random.uniform(-0.1, 0.1, shape), "float32") for shape in ((4, 3, 3, 2), 4, (1, 3, 2, 8), 8)]
    options = {"table": "Conv2DOptions", "strideH": 1, "strideW": 1, "padding": 1, "fusedActivationFunction": 3}
    y = w.node(
        "BATCH_TO_SPACE_ND", [w.node("CONV_2D", [y, *weights[:2]], "c", FREE, **options), [3, 3], crops], "y", FREE
    )
    options = {
        "table": "DepthwiseConv2DOptions",
        "strideH": 2,
        "strideW": 1,
        "dilationWFactor": 2,
        "depthMultiplier": 2,
    }
    w.node("DEPTHWISE_CONV_2D", [y, *weights[2:]], "z", FREE, **options)
    # Sums of 18 terms below 10, in another order.
    assert_same_outputs(w.finish(), *images((1, 6, 7, 2), (1, 11, 3, 2)), atol=1e-4)


def test_slices_and_rearrangements():
    w = Writer()
    x = w.input("x", (2, None, 5))

    def sliced(begin, end, strides, **masks):
        return w.node("STRIDED_SLICE", [x, begin, end, strides], "slice", [], **masks)

    outputs = [
        sliced([0, 1, -1], [9, -1, 0], [1, 2, -2]),
        sliced([1, 1, 1], [0, 0, 0], [1, -1, 1], beginMask=2, endMask=7),
        sliced([-1, 0, 2], [0, 3, 3], [1, 1, 1], shrinkAxisMask=5),
        sliced([0, 1], [0, 4], [1, 1], ellipsisMask=1),
        sliced([1, 0, 1], [2, 0, 3], [1, 1, 1], newAxisMask=2),
        w.node("TRANSPOSE", [x, [2, 0, 1]], "transposed", []),
        w.node("SQUEEZE", [w.node("EXPAND_DIMS", [x, [-2]], "expanded", [])], "squeezed", [], squeezeDims=[2]),
        w.node("RESHAPE", [x], "reshaped", [], newShape=[-1, 10]),
    ]
    w.node("UNPACK", [x], "unpacked", [], num=2, axis=-3)
    outputs += w.more_outputs(1)
    assert_same_outputs(w.finish(*outputs), *images((2, 4, 5), (2, 7, 5)))


def test_elementwise_operators():
    w = Writer()
    x, other = w.input("x", [None]), w.constant([3.0], "float32")
    unary = ["NEG", "ABS", "FLOOR", "TANH", "LOGISTIC", "RELU", "RELU6", "RELU_N1_TO_1"]
    outputs = [w.node(name, [x], name, [None]) for name in unary]
    outputs += [w.node("LEAKY_RELU", [x], "leaky", [None], alpha=0.2), w.node("MINIMUM", [x, other], "least", [None])]
    for code, name in enumerate(["DIV", "ADD", "SUB", "MUL"]):
        outputs.append(w.node(name, [x, other], name, [None], fusedActivationFunction=code))
    # Two libraries' tanh and exp, each within 4e-7.
    assert_same_outputs(w.finish(*outputs), [np.linspace(-8, 8, 101, dtype="float32")], atol=1e-6)
