"""Resize and Upsample against live ONNX Runtime. Each model is compiled once and called at many sizes."""

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.graph.elaborate import elaborate
from tests.frontend.onnx.models import compiled, imported, one_node, onnx_runtime, random_data, resize_model
from tests.support import assert_matches, both_tiers

IMAGE = (None, None, None, None)
CROP = "tf_crop_and_resize"
# Both sum at most a few hundred float32 terms on data within 1, in different orders. Positions agree to the bit.
ROUNDING = 4e-6
# Under antialias ONNX Runtime adds a half to each position, which below 64 loses up to 2^-18 of a pixel on each axis.
ANTIALIAS_ROUNDING = 2e-5
# Length 1, exact ties, near ties, and large ratios.
LENGTHS = [(1, 1), (1, 7), (7, 1), (2, 3), (4, 2), (14, 2), (26, 22), (2, 41), (20, 6), (10, 1920), (1, 200_000)]
SCALES = [0.3, 0.5, 0.6, 0.7, 0.75, 1, 1.1, 1.3, 1.5, 1.7, 2, 2.3, 3, 10 / 3]


def draws(operand, *, dtype="float32", crop=False, count=60):
    """Inputs that resize the last two of four axes."""
    rng = np.random.default_rng(0)
    for number in range(count):
        lengths = rng.integers(4, 40, 2)
        if operand == "scales":
            target = np.float32([1, 1, *(rng.choice(SCALES, 2) if number % 2 else rng.uniform(0.3, 4, 2))])
        else:
            target = np.int64([1, 2, *rng.integers(1, 50, 2)])
            if number < len(LENGTHS):
                lengths[number % 2], target[2 + number % 2] = LENGTHS[number]
                lengths[1 - number % 2], target[3 - number % 2] = 2, 3
        inputs = {"x": random_data(rng, (1, 2, *lengths), dtype), operand: target}
        if crop:
            starts, ends = rng.uniform(-0.3, 0.6, 2), rng.uniform(0.4, 1.3, 2)
            inputs["roi"] = np.float32([0, 0, *starts, 1, 1, *ends])
        yield inputs


def assert_agrees(model, all_inputs, atol=0.0):
    ours, theirs = compiled(model), onnx_runtime(model)
    for inputs in all_inputs:
        assert_matches(ours.run(inputs)[0], theirs(inputs), atol)


def spatial(all_inputs):
    """The same inputs for a model with `axes=[2, 3]`."""
    for inputs in all_inputs:
        kept = {"scales": [2, 3], "sizes": [2, 3], "roi": [2, 3, 6, 7]}
        yield {name: value[kept[name]] if name in kept else value for name, value in inputs.items()}


@pytest.mark.parametrize(
    ("coordinates", "nearest_mode", "operand"),
    [
        ("half_pixel", "round_prefer_floor", "sizes"),
        ("half_pixel", "round_prefer_ceil", "scales"),
        ("half_pixel_symmetric", "floor", "scales"),
        ("pytorch_half_pixel", "ceil", "sizes"),
        ("align_corners", "round_prefer_ceil", "sizes"),
        ("asymmetric", "floor", "sizes"),
        ("tf_half_pixel_for_nn", "floor", "scales"),
        (CROP, "round_prefer_floor", "sizes"),
    ],
)
def test_nearest_picks_the_same_pixels(coordinates, nearest_mode, operand):
    crop = coordinates == CROP
    attrs = {"coordinate_transformation_mode": coordinates, "nearest_mode": nearest_mode, "extrapolation_value": -7.0}
    model = resize_model("int32", IMAGE, run_time=[operand, *["roi"] * crop], axes=[2, 3], **attrs)
    assert_agrees(model, spatial(draws(operand, dtype="int32", crop=crop)))  # nearly all are above 2^24


@pytest.mark.parametrize(
    ("coordinates", "operand", "attrs"),
    [
        ("half_pixel", "sizes", {"mode": "linear"}),
        ("half_pixel_symmetric", "scales", {"mode": "linear"}),
        (CROP, "scales", {"mode": "linear", "extrapolation_value": 9.0}),
        ("pytorch_half_pixel", "sizes", {"mode": "cubic"}),
        ("align_corners", "scales", {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1}),
        ("half_pixel", "scales", {"mode": "linear", "antialias": 1}),
        ("asymmetric", "sizes", {"mode": "linear", "antialias": 1, "exclude_outside": 1}),
        ("half_pixel", "sizes", {"mode": "cubic", "antialias": 1}),
    ],
)
def test_interpolation(coordinates, operand, attrs):
    crop = coordinates == CROP
    run_time = [operand, *["roi"] * crop]
    model = resize_model(
        "float32", IMAGE, run_time=run_time, axes=[2, 3], coordinate_transformation_mode=coordinates, **attrs
    )
    assert_agrees(model, spatial(draws(operand, crop=crop)), ANTIALIAS_ROUNDING if "antialias" in attrs else ROUNDING)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_aspect_ratio_policy(policy):
    model = resize_model("float32", IMAGE, run_time=["sizes"], axes=[3, 2], keep_aspect_ratio_policy=policy)
    rng = np.random.default_rng(1)
    inputs = [
        {"x": random_data(rng, (2, 1, *rng.integers(8, 30, 2))), "sizes": rng.integers(4, 40, 2)} for _ in range(99)
    ]
    assert_agrees(model, inputs)


def test_nearest_scales_any_axis():
    rng = np.random.default_rng(2)
    shapes, scales = rng.integers(4, 8, (40, 4)), rng.choice(np.float32(SCALES), (40, 4))
    inputs = [{"x": random_data(rng, shape), "scales": scale} for shape, scale in zip(shapes, scales, strict=True)]
    assert_agrees(resize_model("float32", IMAGE, run_time=["scales"]), inputs)


def test_linear_scales_all_four_axes_as_two_pairs_would():
    model = resize_model("float32", IMAGE, run_time=["scales"], mode="linear")
    x, theirs = random_data(np.random.default_rng(3), (3, 4, 5, 6)), onnx_runtime(model)
    half = theirs({"x": x, "scales": np.float32([1, 1, 0.7, 2])}).transpose(2, 3, 0, 1).copy()
    expected = theirs({"x": half, "scales": np.float32([1, 1, 1.5, 0.5])}).transpose(2, 3, 0, 1)
    assert_matches(compiled(model)(x, np.float32([1.5, 0.5, 0.7, 2])), expected, ROUNDING)


@pytest.mark.parametrize(("op_type", "opset"), [("Resize", 10), ("Upsample", 9)])
def test_early_opsets(op_type, opset):
    model = one_node(op_type, {"x": ("float32", IMAGE), "scales": ("float32", [4])}, opset=opset)
    assert_agrees(model, (i for i in draws("scales") if op_type == "Resize" or min(i["scales"]) >= 1))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32"])
def test_integer_linear_truncates_the_same_sum(dtype):
    model = resize_model(dtype, IMAGE, run_time=["sizes"], axes=[2, 3], mode="linear")
    both_resized = (i for i in spatial(draws("sizes", dtype=dtype)) if all(i["sizes"] != i["x"].shape[2:]))
    assert_agrees(model, both_resized)


def test_antialias_keeps_negative_int8_which_onnx_runtime_clips_to_0():
    model = resize_model("int8", (None, None), {"scales": [0.5, 0.5]}, mode="linear", antialias=1)
    x = np.full((4, 4), -100, "int8")
    assert not onnx_runtime(model)({"x": x}).any()
    assert_matches(compiled(model)(x), x[:2, :2])


def test_integer_antialias_is_within_the_step_that_onnx_runtime_loses_between_passes():
    model = resize_model("uint8", IMAGE, run_time=["sizes"], axes=[2, 3], mode="linear", antialias=1)
    assert_agrees(model, spatial(draws("sizes", dtype="uint8")), atol=1)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_long_rows_in_float16(mode):
    model = resize_model("float16", IMAGE, run_time=["sizes"], axes=[2, 3], mode=mode)
    x = random_data(np.random.default_rng(4), (1, 1, 2, 4096), "float16")
    # Each rounds a float32 sum once, so they differ by at most one step of float16 below 1.
    atol = 0 if mode == "nearest" else 2.0**-11
    assert_agrees(model, [{"x": x, "sizes": np.int64([3, width])} for width in (4095, 4097, 8192, 1000)], atol)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_nan_and_infinity_reach_the_same_pixels(mode):
    model = resize_model("float32", IMAGE, run_time=["sizes"], mode=mode)
    inputs = [i for i in draws("sizes") if all(i["sizes"][2:] != i["x"].shape[2:])]
    for number, x in enumerate(item["x"] for item in inputs):
        x.flat[np.random.default_rng(number).integers(0, x.size, 3)] = [np.nan, np.inf, -np.inf]
    assert_agrees(model, inputs, 0 if mode == "nearest" else ROUNDING)


@pytest.mark.parametrize(("dtype", "mode"), [("float32", "cubic"), ("uint8", "linear")])
def test_an_unchanged_shape_is_copied_whatever_the_scales(dtype, mode):
    x = random_data(np.random.default_rng(5), (4, 4), dtype)
    module = imported(resize_model(dtype, (None, None), run_time=["scales"], mode=mode))
    for (output,) in both_tiers(module, {"x": x, "scales": np.float32([1.1, 1.2])}):
        assert_matches(output, x)


def test_roi_may_cover_every_axis_when_axes_names_some():
    constants = {"roi": [0, 0, 0.2, 0.1, 1, 1, 0.9, 1.2], "sizes": [5, 7]}
    model = resize_model("float32", IMAGE, constants, axes=[3, 2], coordinate_transformation_mode=CROP)
    assert_agrees(model, [{"x": random_data(np.random.default_rng(6), (1, 2, 9, 8))}])


def test_axes_that_provably_stay_are_dropped_and_keep_their_dims():
    module = imported(resize_model("float32", (None, 3, None, None), {"scales": [1, 1, 2, 0.5]}, mode="linear"))
    axes = elaborate(module).result.node.parameters["spec"].axes
    assert [(axis.index, axis.copied) for axis in axes] == [(2, False), (3, False)]
    assert relay.transform.InferType()(module)["main"].ret_type.shape == (relay.Any(), 3, relay.Any(), relay.Any())


@pytest.mark.parametrize(
    ("constants", "operands"),
    [
        ({"scales": [1, 1, 2, 2]}, {}),
        ({}, {"scales": np.float32([1, 1, 2, 2])}),
        ({}, {"sizes": np.int64([0, 3, 8, 8])}),
    ],
)
def test_an_empty_batch_stays_empty(constants, operands):
    module = imported(resize_model("float32", IMAGE, constants, run_time=list(operands), mode="linear"))
    for (output,) in both_tiers(module, {"x": np.zeros((0, 3, 4, 4), "float32"), **operands}):
        assert output.shape == (0, 3, 8, 8)


@pytest.mark.parametrize(
    ("operand", "values", "message"),
    [
        *[("scales", [1, 1, bad, 2], "scale of axis 2 is .*positive and finite") for bad in (0, -1, np.nan, np.inf)],
        ("scales", [1, 1, 2, 0.1], "axis 3 would go from 4 to 0"),
        ("scales", [1, 1, 1e30, 1], "axis 2 would go from 4 to"),
        ("sizes", [1, 1, 0, 4], "axis 2 would go from 4 to 0"),
        ("sizes", [1, 1, 4, -3], "axis 3 would go from 4 to -3"),
        ("sizes", [1, 1, 2**62, 4], "axis 2 would go from 4 to"),
        ("sizes", [1, 1, 2**30, 2**30], "limit"),
    ],
)
def test_bad_operands_are_refused_when_constant_and_at_run_time(operand, values, message):
    x = np.ones((1, 1, 4, 4), "float32")
    with pytest.raises(relay.Error, match=rf"\(it\): .*{message}"):
        imported(resize_model("float32", x.shape, {operand: values}, mode="linear"))
    model = compiled(resize_model("float32", IMAGE, run_time=[operand], mode="linear"))
    dtype = model.inputs[operand].dtype
    with pytest.raises(relay.Error, match=rf"\(it\): .*{message}"):
        model(x, np.array(values, dtype))
    assert_matches(model(x, np.ones(4, dtype)), x if operand == "scales" else x[:, :, :1, :1])


@pytest.mark.parametrize(
    ("constants", "attrs", "message"),
    [
        ({}, {}, "neither scales nor sizes"),
        ({"scales": [1, 2], "sizes": [4, 4]}, {}, "both scales and sizes"),
        ({"scales": [2]}, {}, r"scales is .* must have shape \(2,\)"),
        ({"scales": [2, 2]}, {"axes": [1, -1]}, "no axis twice"),
        ({"scales": [2]}, {"axes": [2]}, "an entry of axes is 2"),
        ({"scales": [2, 2]}, {"antialias": 1}, "antialias is set with mode 'nearest'"),
        ({"scales": [2, 2]}, {"mode": "linear", "exclude_outside": 1}, "exclude_outside is set"),
        ({"scales": [2, 2], "roi": [0, 1]}, {"coordinate_transformation_mode": CROP}, r"roi is .* shape \(4,\)"),
        ({"scales": [2, 2], "roi": [0, np.nan, 1, 1]}, {"coordinate_transformation_mode": CROP}, "must be finite"),
    ],
)
def test_malformed_resize_is_refused(constants, attrs, message):
    with pytest.raises(relay.Error, match=rf"Resize \(it\): .*{message}"):
        imported(resize_model("float32", (4, 4), constants, **attrs))


def test_upsample_refuses_to_shrink():
    with pytest.raises(relay.Error, match=r"axis 1 is 0\.5; Upsample needs at least 1"):
        imported(one_node("Upsample", {"x": ("float32", (4, 4))}, opset=7, scales=[1.0, 0.5]))


def test_integer_linear_refuses_a_sum_of_too_many_terms():
    with pytest.raises(relay.Error, match="uint8 on 7 axes; the limit is 6"):
        imported(resize_model("uint8", (2,) * 7, run_time=["scales"], mode="linear"))
