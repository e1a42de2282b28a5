"""Relay's upsampling and resize operators, against the NumPy reference."""

import numpy as np
import pytest

import relay_ops as relay
from tests import reference
from tests.support import assert_matches, both_tiers, free_like, random_data

# Sums of up to 64 terms of data below 100, in float32 or float64.
TOLERANCE = {"float16": 0.07, "float32": 2e-4, "float64": 1e-12}


def check(expr, inputs, exact=False):
    module = relay.IRModule.from_expr(expr)
    (expected,) = reference.run(module, inputs)
    for (result,) in both_tiers(module, inputs):
        assert_matches(result, expected, 0 if exact else TOLERANCE[expected.dtype.name])


@pytest.mark.parametrize(
    ("layout", "shape"),
    [("NCHW16c", (1, 2, 5, 7, 16)), ("HWCN", (5, 7, 3, 2)), ("NHCW", (2, 5, 3, 21)), ("N2nWHC", (2, 2, 7, 5, 3))],
)
def test_any_layout(layout, shape):
    data, scale = random_data(shape), relay.var("s", shape=())
    x = relay.var("x", shape=shape)
    check(relay.nn.upsampling(x, scale, 2.5, layout, "bilinear"), {"x": data, "s": np.float32(1.7)})


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "uint8", "int8", "int32", "int64"])
def test_nearest_keeps_every_bit(dtype):
    data = np.random.default_rng(0).integers(0, 256, (1, 2, 5, 40 * np.dtype(dtype).itemsize), "uint8").view(dtype)
    model = relay.compile(relay.nn.upsampling(free_like(data), 2, 3), specialize=False)
    assert model(data).tobytes() == data.repeat(2, axis=2).repeat(3, axis=3).tobytes()


@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize("method", ["linear", "cubic"])
def test_interpolation_in_other_floats(method, dtype):
    data = random_data((1, 2, 6, 37), dtype)
    check(relay.image.resize2d(free_like(data), (9, 50), method=method), {"x": data})


def test_wide_integers_do_not_pass_through_float32():
    data = np.array([[[2**40 + 1, 2**40 + 5]]], "int64")
    result = relay.compile(relay.image.resize1d(free_like(data), [3], coordinate_transformation_mode="align_corners"))(
        data
    )
    assert (result - 2**40).tolist() == [[[1, 3, 5]]]


def test_integer_results_saturate():
    data = np.array([[[0, 0, 255, 255]]], "uint8")
    resize = lambda dtype: relay.image.resize1d(free_like(data), [16], method="cubic", out_dtype=dtype)  # noqa: E731
    exact, stored = (relay.compile(resize(dtype))(data) for dtype in ("float32", "uint8"))
    assert exact.min() < -1 and exact.max() > 256
    np.testing.assert_allclose(stored, exact.clip(0, 255), atol=1)


@pytest.mark.parametrize(("rank", "method"), [(1, "cubic"), (2, "linear"), (3, "nearest_neighbor"), (3, "cubic")])
def test_crop_and_resize_with_a_run_time_window(rank, method):
    data = random_data((1, 2, 4, 5, 19)[:2] + (4, 5, 19)[-rank:])
    size, roi = relay.var("size", shape=(rank,), dtype="int32"), relay.var("roi", shape=(2 * rank,))
    resize = getattr(relay.image, f"resize{rank}d")
    options = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0, "cubic_exclude": 1}
    inputs = {
        "x": data,
        "size": np.array([6, 1, 23][-rank:], "int32"),
        "roi": np.array([0.1, 0.2, -0.2][-rank:] + [1.3, 0.7, 0.9][-rank:], "float32"),
    }
    check(resize(free_like(data), size, roi, method=method, **options), inputs, exact=method == "nearest_neighbor")


def test_a_dynamic_operator_keeps_its_tie_rule_when_specialised():
    data, scale = random_data((1, 1, 5, 5)), relay.var("s", shape=())
    x = free_like(data)
    results = both_tiers(
        relay.Tuple([relay.nn.upsampling(x, scale, scale), relay.nn.upsampling(x, 2.5, 2.5)]), {"x": data, "s": 2.5}
    )
    assert [[result.shape[2] for result in tier] for tier in results] == [[13, 12], [13, 12]]


def test_the_size_is_worked_out_in_the_scales_dtype():
    data = random_data((1, 1, 45, 45))
    x, single, double = free_like(data), relay.var("single", shape=()), relay.var("double", shape=(), dtype="float64")
    for (result,) in both_tiers(relay.nn.upsampling(x, single, double), {"x": data, "single": 0.7, "double": 0.7}):
        assert result.shape[2:] == (32, 31)


@pytest.mark.parametrize("name", ["dyn.nn.upsampling", "dyn.nn.upsampling3d"])
def test_records(name):
    record = relay.op.get(name)
    assert (record.support_level, record.pattern) == (2, relay.op.Pattern.INJECTIVE)


def test_the_layout_rule_gives_the_same_pixels_in_the_new_layout():
    data = random_data((1, 8, 5, 6))
    packed = np.ascontiguousarray(data.reshape(1, 2, 4, 5, 6).transpose(0, 1, 3, 4, 2))
    call = relay.nn.upsampling(free_like(data), relay.const(1.5), 2, method="bilinear")
    assert call.op.layout_rule(call.attrs, "NCHW4h") is None
    moved = relay.Call(call.op, [free_like(packed), *call.args[1:]], call.op.layout_rule(call.attrs, "NCHW4c"))
    unpacked = relay.compile(moved)(packed).transpose(0, 1, 4, 2, 3).reshape(1, 8, 8, 12)
    assert_matches(unpacked, relay.compile(call)(data), TOLERANCE["float32"])


def test_an_unchanged_shape_copies_wide_integers_in_both_tiers():
    data = np.full((1, 1, 3, 4), 2**24 + 1, "int32")
    unused, sizes = relay.const(np.zeros(0, "float32")), relay.var("sizes", shape=(4,), dtype="int64")
    call = relay.Call("image.onnx_resize", [free_like(data), unused, unused, sizes], {"mode": "linear"})
    for (result,) in both_tiers(call, {"x": data, "sizes": data.shape}):
        assert_matches(result, data)


def onnx_by_scales(data):
    unused = relay.const(np.zeros(0, "float32"))
    return relay.Call("image.onnx_resize", [free_like(data), unused, relay.var("scales", shape=(4,)), unused])


def test_axes_that_are_not_resized_may_be_empty():
    data = np.zeros((1, 1, 2, 0), "float32")
    for (result,) in both_tiers(onnx_by_scales(data), {"x": data, "scales": [1, 1, 2, 1]}):
        assert result.shape == (1, 1, 4, 0)
    for (result,) in both_tiers(relay.nn.upsampling(free_like(data), 2, 2, "NHWC"), {"x": data}):
        assert result.shape == (1, 2, 4, 0)


def test_the_limit_on_a_row_counts_channels_that_are_copied_at_run_time():
    data = np.zeros((1, 1, 2**30, 3), "uint8")  # Its pages are never touched.
    with pytest.raises(relay.Error, match="hold 3221225472 elements"):
        relay.compile(onnx_by_scales(data))(data, [1, 2, 2**-28, 1])


def test_logic_joins_the_kernels_that_move_bools():
    mask = random_data((1, 4, 6, 38)) > 0
    x = free_like(mask)
    empty, doubled = relay.const(np.zeros(0, "float32")), relay.const(np.float32([1, 1, 2, 2]))
    enlarged = relay.Call("image.onnx_resize", [x, empty, doubled, relay.const(np.zeros(0, "int64"))])
    for moved in (enlarged, relay.nn.depth_to_space(x, 2), relay.transpose(x, (0, 2, 3, 1))):
        check(relay.where(relay.logical_not(moved), relay.const(1.0), relay.const(2.0)), {"x": mask}, exact=True)


def test_a_flat_float64_image_stays_flat():
    data = np.full((1, 1, 4, 14), 1 / 3)
    resized = relay.compile(relay.image.resize2d(free_like(data), (12, 42)), specialize=False)(data)
    np.testing.assert_allclose(resized, 1 / 3, rtol=1e-15)
