"""The CUDA resize gives what its definition gives: integers to the bit, floats but for the order of their sums."""

import numpy as np
import pytest

import relay_ops as relay
from tests.cuda.templates import check, var
from tests.support import random_data

# Sums of data below 100, in another order. A float16 result is rounded once more.
FLOAT32, FLOAT16 = 2e-4, 0.13
NOTHING = relay.const(np.zeros(0, "float32"))


def sizes(*values):
    return relay.const(np.int64(values))


def interpolate(x, size, mode="bilinear", layout="NHWC", **attrs):
    return relay.Call("image.interpolate", [x, size], {"layout": layout, "mode": mode, **attrs})


def tflite(x, size):
    return relay.Call("image.tflite_resize", [x, size], {"half_pixel_centers": True})


def onnx(x, size, roi=NOTHING, **attrs):
    return relay.Call("image.onnx_resize", [x, roi, NOTHING, size], attrs)


def images(size, *variables):
    """Rows of every alignment, that grow and shrink, and of more than one warp, band and tile."""
    cases = [
        ((2, 1, 7, 1), (3, 1)),
        ((2, 5, 13, 3), (11, 41)),
        ((1, 9, 70, 1), (4, 267)),
        ((1, 4, 9, 16), (19, 5)),
        ((1, 40, 333, 3), (6, 20)),
        ((1, 6, 32, 2), (6, 48)),
    ]
    return [{size: np.int64(new)} | dict.fromkeys(variables, shape) for shape, new in cases]


@pytest.mark.parametrize("seed", [None, 1])
def test_bytes_of_any_size(seed):
    x, signed, size = var(*[None] * 4, dtype="uint8"), var(*[None] * 4, dtype="int8"), var(2, dtype="int64")
    results = [interpolate(x, size), interpolate(x, size, "bicubic", antialias=True), interpolate(x, size, "nearest")]
    check(results if seed else [*results, tflite(x, size), tflite(signed, size)], images(size, x, signed), seed=seed)


def test_floats_of_any_size():
    x, size = var(*[None] * 4), var(2, dtype="int64")
    cubic = relay.image.resize2d(x, size, layout="NHWC", method="cubic", cubic_exclude=1)
    results = [cubic, relay.nn.relu(interpolate(x, size)), interpolate(x, size, "area")]
    check(results, images(size, x), seed=2, tolerance=FLOAT32)


@pytest.mark.parametrize("seed", [None, 3])
def test_fixed_sizes(seed):
    def photo(channels, dtype="uint8"):
        return var(2, 11, 37, channels, dtype=dtype)

    planar, gains = var(2, 3, 9, 17), relay.const(np.float32([0.5, -1, 0.25]).reshape(3, 1, 1))
    results = [
        interpolate(planar, sizes(35, 129), layout="NCHW", align_corners=True) * gains + var(2, 3, 35, 129),
        interpolate(planar, sizes(18, 36), "nearest", "NCHW"),
        interpolate(var(2, 2, 3, 4, 7), sizes(5, 9, 13), "trilinear", "NCDHW"),
        interpolate(var(2, 5, 31), sizes(50), "linear", "NCW"),
        interpolate(photo(3), sizes(17, 55)),
        interpolate(photo(4), sizes(7, 50), "bicubic"),
        relay.cast(interpolate(photo(3), sizes(20, 21)), "float32"),
        interpolate(var(1, 50, 1200, 4, dtype="uint8"), sizes(9, 70), antialias=True),
        onnx(var(1, 50, 1200, 4, dtype="uint8"), sizes(1, 9, 70, 4), mode="linear", antialias=True),
        interpolate(photo(2, "float64"), sizes(5, 50)),
        onnx(photo(3), sizes(2, 20, 45, 3), mode="linear"),
    ]
    check(results, seed=seed, tolerance=FLOAT32)


def test_halves_and_the_widest_stores():
    half = [interpolate(var(1, 5, 21, channels, dtype="float16"), sizes(9, 43)) for channels in (3, 8)]
    check([*half, interpolate(var(1, 7, 150, 3, dtype="uint8"), sizes(17, 233))], tolerance=FLOAT16, lanes=16)


@pytest.mark.parametrize("antialias", [False, True])
def test_any_axes_and_a_region_that_runs_backwards_and_outside(antialias):
    x, size, roi = var(*[None] * 4, dtype="uint8"), var(4, dtype="int64"), var(8)
    attrs = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7, "antialias": antialias}
    calls = [
        {x: (2, 3, 9, 40), size: np.int64([2, 3, 5, 17]), roi: np.float32([0, 0, 0.9, 1.2, 1, 1, 0.1, -0.1])},
        {x: (1, 9, 20, 3), size: np.int64([1, 14, 9, 3]), roi: np.float32([0, 0.2, 0.1, 0, 1, 0.7, 1.3, 1])},
        {x: (2, 3, 4, 5), size: np.int64([3, 2, 7, 3]), roi: np.float32([0, 0, 0, 0, 1, 1, 1, 1])},
    ]
    check([onnx(x, size, roi, mode="cubic", **attrs)], calls)


def test_forms_that_take_an_element_a_thread():
    exact = relay.image.resize3d(var(1, 2, 3, 4, 5, dtype="int16"), (5, 7, 4))
    too_wide_for_a_tile = interpolate(var(1, 3, 4000, 1, dtype="uint8"), sizes(2, 3), "area")
    x, size = var(None, None, dtype="int32"), var(2, dtype="int64")
    calls = [{x: (5, 7), size: np.int64(new)} for new in ([5, 7], [9, 4])]
    check([exact, too_wide_for_a_tile, onnx(x, size, mode="linear")], calls)


def test_an_arg_max_after_it():
    x, size = var(None, None, None, 21, dtype="uint8"), var(2, dtype="int64")
    scores = interpolate(var(1, 4, 5, 7), sizes(13, 17), align_corners=True)
    results = [relay.argmax(tflite(x, size), axis=3), relay.argmax(scores * var(7), axis=3, keepdims=True)]
    check(results, [{x: (2, 5, 4, 21), size: np.int64([19, 23])}])


def test_what_is_not_finite_spreads_no_further_than_on_a_cpu():
    x, data = var(1, 2, 9, 14), random_data((1, 2, 9, 14))
    data[0, 0, 4, 5], data[0, 1, 0, 13] = np.nan, np.inf
    results = [interpolate(x, sizes(18, 29), layout="NCHW"), interpolate(x, sizes(4, 5), layout="NCHW", antialias=True)]
    check(results, [{x: data}], tolerance=FLOAT32)
