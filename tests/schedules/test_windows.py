"""The templates of depthwise convolution, pooling, long sums and transposes, against their definitions."""

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.codegen import build, lower
from relay_ops.codegen.target import supported_targets
from tests.schedules import test_templates
from tests.support import random_data

ANY = relay.Any()
SIZES = [(1, 9, 9), (2, 13, 70), (1, 40, 11), (1, 10, 1100)]


def check(expr, target, calls, **options):
    """A CPU without AVX-512 runs the wide form in pairs of vectors, with no intrinsics."""
    with pytest.MonkeyPatch.context() as patch:
        if target == "x86-avx512" and target not in supported_targets():
            target, make_key = "x86-avx2", build.make_key
            patch.setattr(
                build, "lower", lambda kernel, _, *rest: lower.lower(kernel, test_templates.WIDE_MACHINE, *rest)
            )
            patch.setattr(build, "make_key", lambda **parts: make_key(**parts, form="wide"))
        test_templates.check(expr, target, calls, **options)


def small(shape, dtype="float32"):
    return random_data(shape, dtype) if "int" in dtype else (random_data(shape) / 100).astype(dtype)


@pytest.mark.parametrize(
    ("target", "channels", "window", "strides", "dilation", "padding"),
    [
        ("x86-avx512", 24, (3, 3), (1, 1), (1, 1), (1, 1)),
        ("x86-avx512", 7, (5, 5), (2, 2), (1, 1), (1, 2, 2, 0)),
        ("x86-avx512", 96, (3, 3), (1, 1), (4, 3), (4, 3)),
        ("x86-avx2", 19, (7, 7), (1, 1), (1, 1), (3, 3)),
        ("x86-avx2", 16, (3, 2), (2, 3), (3, 2), (9, 9)),
        ("x86-avx2", 3, (5, 3), (4, 2), (6, 2), (9, 1)),
        ("portable", 6, (1, 3), (3, 1), (1, 1), (0, 0)),
    ],
)
def test_depthwise(target, channels, window, strides, dilation, padding):
    x = relay.var("x", shape=(ANY, ANY, ANY, channels))
    weight, bias = (relay.const(small(shape)) for shape in ((*window, 1, channels), (channels,)))
    y = relay.nn.conv2d(x, weight, strides, padding, dilation, channels, data_layout="NHWC", kernel_layout="HWIO")
    check(relay.nn.relu(y + bias), target, [[small((*size, channels))] for size in SIZES])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_depthwise_at_a_known_size(dtype):
    x, weight = relay.var("x", shape=(2, 35, 33, 12), dtype=dtype), relay.const(small((12, 1, 3, 3), dtype))
    y = relay.nn.conv2d(x, weight, padding=12, dilation=12, groups=12, data_layout="NHWC", kernel_layout="OIHW")
    check(y + x, "x86-avx2", [[small((2, 35, 33, 12), dtype)]])


def test_depthwise_in_blocks_of_channels():
    x = relay.var("x", shape=(2, 3, 7, 21, 8))
    weight, bias = (relay.const(small(shape)) for shape in ((3, 1, 3, 3, 1, 8), (3, 1, 1, 8)))
    y = relay.nn.conv2d(x, weight, padding=1, groups=24, data_layout="NCHW8c", kernel_layout="OIHW1i8o")
    check(y + bias, "x86-avx2", [[small((2, 3, 7, 21, 8))]])


@pytest.mark.parametrize(
    ("target", "dtype", "depth"),
    [("x86-avx512", "uint8", 21), ("x86-avx2", "int8", 21), ("x86-avx2", "uint8", 3), ("portable", "uint8", 2)],
)
def test_quantised_depthwise_is_exact(target, dtype, depth):
    x, weight = relay.var("x", shape=(ANY, ANY, ANY, depth), dtype=dtype), relay.const(small((3, 3, 1, depth), dtype))
    numbers = map(relay.const, (100, 120, 1.0, 1.0))
    layouts = {"data_layout": "NHWC", "kernel_layout": "HWIO"}
    y = relay.qnn.conv2d(x, weight, *numbers, (3, 3), depth, padding=(1, 1), groups=depth, **layouts)
    check(relay.cast(y, "int64"), target, [[small((*size, depth), dtype)] for size in SIZES])


@pytest.mark.parametrize(
    ("target", "name", "dtype", "attributes"),
    [
        (
            "x86-avx512",
            "max",
            "float32",
            {"pool_size": (3, 3), "strides": (2, 2), "padding": (1, 1), "ceil_mode": True},
        ),
        ("x86-avx512", "max", "uint8", {"pool_size": (2, 2), "strides": (2, 2)}),
        ("x86-avx2", "max", "float32", {"pool_size": (7, 4), "dilation": (1, 2), "padding": (2, 3)}),
        ("x86-avx512", "avg", "float32", {"pool_size": (3, 3), "padding": (1, 1), "count_include_pad": True}),
        ("x86-avx2", "avg", "int8", {"pool_size": (4, 3), "strides": (1, 2), "padding": (2, 1)}),
        ("portable", "avg", "float32", {"pool_size": (2, 5), "strides": (3, 2), "padding": (1, 2), "ceil_mode": True}),
    ],
)
@pytest.mark.parametrize(("rows_first", "depths"), [(False, (1, 16, 70, 5)), (True, (1, 16, 70, 5)), (True, [21] * 4)])
def test_pooling(target, name, dtype, attributes, rows_first, depths):
    x = relay.var("x", shape=(ANY, ANY, ANY, ANY if len(set(depths)) > 1 else depths[0]), dtype=dtype)
    images = [small((*size, channels), dtype) for size, channels in zip(SIZES, depths, strict=True)]
    if name == "max" and dtype == "float32":
        images[1][0, 3, 3], images[1][1, :5] = np.nan, -np.inf
    y = relay.Call(f"nn.{name}_pool2d", [x], {**attributes, "layout": "NHWC"})
    check(y, target, [[data] for data in images], rows_first=rows_first)


@pytest.mark.parametrize(
    ("target", "layout", "channels", "dtype"),
    [
        ("x86-avx512", "NHWC", 24, "float32"),
        ("x86-avx512", "NHWC", 70, "uint8"),
        ("x86-avx2", "NHWC", 3, "int8"),
        ("x86-avx2", "NCHW", 5, "float32"),
    ],
)
def test_the_average_of_a_whole_image(target, layout, channels, dtype):
    def shape(*size):
        return [dict(zip("NHWC", (*size, channels), strict=True))[axis] for axis in layout]

    y = relay.nn.global_avg_pool2d(relay.var("x", shape=shape(ANY, ANY, ANY), dtype=dtype), layout)
    check(y, target, [[small(shape(*size), dtype)] for size in [*SIZES, (1, 1, 1), (1, 301, 203)]])


@pytest.mark.parametrize(
    ("target", "shape", "axes", "dtype"),
    [
        ("x86-avx512", (ANY, 3, ANY, ANY), (0, 2, 3, 1), "float32"),
        ("x86-avx2", (ANY, ANY, ANY, 3), (0, 3, 1, 2), "uint8"),
        ("x86-avx512", (ANY,) * 4, (0, 3, 1, 2), "float32"),
        ("portable", (ANY,) * 4, (2, 3, 0, 1), "int64"),
    ],
)
def test_transposes(target, shape, axes, dtype):
    shapes = [(1, 1, 1, 1), (2, 9, 7, 21), (1, 70, 33, 67), (3, 8, 2, 8)]
    fitted = [[size if dim is ANY else dim for dim, size in zip(shape, sizes, strict=True)] for sizes in shapes]
    y = relay.transpose(relay.var("x", shape=shape, dtype=dtype), axes)
    check(y, target, [[random_data(sizes, dtype)] for sizes in fitted], exact=True)


@pytest.mark.parametrize(("function", "axes"), [("sum", [3]), ("mean", [1, 2]), ("variance", [0, 1, 2])])
def test_long_sums(function, axes):
    y = getattr(relay, function)(relay.var("x", shape=(ANY,) * 4), axes)
    shapes = [(1, 1, 1, 1), (2, 3, 50, 7), (1, 200, 190, 3), (2, 5, 1, 1001), (1, 9, 9, 40)]
    check(y, "x86-avx2", [[small(shape) + 1] for shape in shapes])


@pytest.mark.parametrize(("target", "name"), [("x86-avx512", "softmax"), ("portable", "log_softmax")])
def test_softmax(target, name):
    rows = [random_data(shape) / 4 for shape in ((1, 1), (5, 21), (3, 16), (2, 1000))]
    rows[1][0, 3], rows[1][1, 20], rows[1][2] = np.nan, -np.inf, -np.inf
    check(getattr(relay.nn, name)(relay.var("x", shape=(ANY, ANY))), target, [[data] for data in rows])


@pytest.mark.parametrize("length", [1, 3, 21])
def test_softmax_of_many_short_rows(length):
    check(relay.nn.softmax(relay.var("x", shape=(ANY, length))), "x86-avx2", [[random_data((2049, length)) / 4]])
