import random
import tracemalloc
from functools import partial

import numpy as np
import pytest
import torch

import relay_ops as relay
from relay_ops.eager import interpolation as _interpolation
from tests import reference
from tests.support import assert_matches, recorded_array, recorded_cases

PEAK = 100


@pytest.fixture(autouse=True)
def generic_only(monkeypatch):
    """Shapes repeat here, and would start builds in the background. The random graphs check that tier."""
    monkeypatch.setattr(_interpolation, "compile", partial(relay.compile, specialize=False))


def pytorch(data, **options):
    return torch.nn.functional.interpolate(torch.from_numpy(data), **options).numpy()


def noise(shape, dtype="float32", seed=0):
    low, high = (0, 256) if dtype == "uint8" else (-PEAK, PEAK)
    return np.random.default_rng(seed).uniform(low, high, shape).astype(dtype)


def channels_last(data):
    return np.moveaxis(np.moveaxis(data, 1, -1).copy(), -1, 1)


def is_channels_last(data):
    return np.moveaxis(data, 1, -1).flags.c_contiguous


def row(*values, dtype="float32"):
    return np.array(values, dtype).reshape(1, 1, -1)


def tolerance(data, mode):
    """PyTorch fuses a multiply-add in a position, which moves it by up to an ulp of the axis's length.

    Pixels differ by up to twice the peak, and summing adds a few roundings. A float16 result may round the other way.
    """
    if mode.startswith("nearest"):
        return 0
    epsilon = np.finfo("float64" if data.dtype == "float64" else "float32").eps
    stored = np.finfo("float16").eps if data.dtype == "float16" else 0
    return PEAK * float(epsilon * (2 * sum(data.shape[2:]) + 16) + stored)


def draws(rank, count=60):
    """Shapes with sizes or scales, rich in length 1, unchanged axes and ratios that give exact ties."""
    generator = random.Random(rank)
    for _ in range(count):
        lengths = [generator.choice([1, 2, 4, generator.randint(1, 90 // rank**2)]) for _ in range(rank)]
        scales = [generator.choice([0.25, 0.5, 1, 1.1, 1.5, 2, 2.5, 3, generator.uniform(0.2, 4)]) for _ in lengths]
        scales = [scale if length * scale >= 1 else 1.7 for length, scale in zip(lengths, scales, strict=True)]
        sizes = [int(length * scale) for length, scale in zip(lengths, scales, strict=True)]
        shape = (generator.randint(1, 2), generator.choice([1, 3, 5]), *lengths)
        yield shape, sizes, generator.choice([{"size": sizes}, {"scale_factor": scales}])


@pytest.mark.parametrize("case", recorded_cases("torch"))
def test_recorded_outputs(shared, case):
    data, expected, options = recorded_array(case["inputs"]["input"]), recorded_array(case["output"]), case["kwargs"]
    assert_matches(relay.interpolate(data, **options), expected, case["atol"])


@pytest.mark.parametrize("case", recorded_cases("torch"))
def test_the_reference_gives_the_recorded_outputs(shared, case):
    data, attrs = recorded_array(case["inputs"]["input"]), dict(case["kwargs"])
    target = attrs.pop("size") if "size" in attrs else np.float64(attrs.pop("scale_factor"))
    attrs["layout"] = "NC" + "DHW"[5 - data.ndim :]
    result = reference.compute("image.interpolate", [data, np.broadcast_to(target, data.ndim - 2)], attrs)
    assert_matches(result, recorded_array(case["output"]), case["atol"])


@pytest.mark.parametrize(
    ("rank", "dtype", "options"),
    [
        (1, "float32", {"mode": "linear"}),
        (1, "float64", {"mode": "linear"}),
        (1, "float32", {"mode": "area"}),
        (2, "float32", {"mode": "bilinear"}),
        (2, "float32", {"mode": "bilinear", "align_corners": True}),
        (2, "float32", {"mode": "bicubic"}),
        (2, "float32", {"mode": "bicubic", "align_corners": True}),
        (2, "float32", {"mode": "bilinear", "antialias": True}),
        (2, "float32", {"mode": "bilinear", "antialias": True, "align_corners": True}),
        (2, "float32", {"mode": "bicubic", "antialias": True}),
        (2, "float32", {"mode": "lanczos", "antialias": True}),
        (2, "float64", {"mode": "lanczos", "antialias": True}),
        (2, "float64", {"mode": "bilinear", "align_corners": True}),
        (2, "float64", {"mode": "bilinear", "antialias": True}),
        (2, "float64", {"mode": "bicubic"}),
        (2, "float64", {"mode": "bicubic", "antialias": True}),
        (2, "float64", {"mode": "area"}),
        (3, "float64", {"mode": "trilinear"}),
        (2, "float32", {"mode": "area"}),
        (3, "float32", {"mode": "trilinear"}),
        (3, "float32", {"mode": "area"}),
    ],
    ids=str,
)
def test_interpolation_agrees_with_pytorch(rank, dtype, options):
    for shape, sizes, target in draws(rank):
        if options.get("antialias") and sizes[-1] == 1:
            continue  # PyTorch's own fault, which has a test below
        data = noise(shape, dtype)
        actual, expected = (function(data, **target, **options) for function in (relay.interpolate, pytorch))
        assert_matches(actual, expected, tolerance(data, options["mode"]))


@pytest.mark.parametrize(("rank", "dtype"), [(1, "float32"), (1, "float64"), (2, "float32"), (3, "float32")])
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_picks_the_same_pixels(mode, rank, dtype):
    compared = 0
    for shape, sizes, target in draws(rank, 150):
        # Each of PyTorch's two kernels departs from the formula somewhere. Where they agree, neither does.
        data = noise((shape[0], 4, *shape[2:]), dtype)
        expected = pytorch(data, mode=mode, **target)
        if kernels_agree(shape[2:], sizes, target, mode) or dtype == "float64":
            assert_matches(relay.interpolate(data, mode=mode, **target), expected)
            compared += 1
    assert compared > 100


def kernels_agree(lengths, sizes, target, mode):
    [(key, values)] = target.items()
    for length, size, value in zip(lengths, sizes, values, strict=True):
        ramp = row(*range(length))
        plain = pytorch(ramp, mode=mode, **{key: value})
        # One row is too small to leave the second kernel, unless it is long; channels-last always takes it.
        image = channels_last(np.tile(ramp[:, :, None], (1, 4, 2, 1)))
        second = pytorch(image, mode=mode, **{key: (2 if key == "size" else 1, value)})
        if not np.array_equal(plain[0, 0], second[0, 0, 0, :size]):
            return False
    return True


def test_where_pytorch_disagrees_with_itself_the_formula_holds():
    image = np.arange(4, dtype="float32").reshape(1, 1, 1, 4)
    assert relay.interpolate(image, scale_factor=(1, 1.1)).ravel().tolist() == [0, 0, 1, 2]
    assert relay.interpolate(row(0, 1), size=41, mode="nearest-exact")[0, 0, 20] == 0
    assert relay.interpolate(np.arange(26.0).reshape(1, 1, 1, 26), size=(1, 22))[0, 0, 0, 11] == 12
    column = relay.interpolate(image.reshape(1, 1, 4, 1), size=(2, 1), mode="bilinear", antialias=True)
    np.testing.assert_allclose(column.ravel(), [5 / 7, 16 / 7], rtol=1e-6)


def test_float64_nearest_in_one_dimension_takes_pytorchs_float64_step():
    data = row(*range(26), dtype="float64")
    assert_matches(relay.interpolate(data, size=22), pytorch(data, size=22))


@pytest.mark.parametrize(("length", "scale", "size"), [(5, 1.7, 8), (90, 0.7, 62), (50, 2.3, 114)])
def test_the_size_is_the_truncated_float64_product(length, scale, size):
    assert relay.interpolate(noise((1, 1, length)), scale_factor=scale).shape == (1, 1, size)


def test_recompute_scale_factor_takes_the_step_from_the_sizes():
    data = row(0, 1, 2, 3, 4)
    assert relay.interpolate(data, scale_factor=1.7).ravel().tolist() == [0, 0, 1, 1, 2, 2, 3, 4]
    recomputed = relay.interpolate(data, scale_factor=1.7, recompute_scale_factor=True)
    assert recomputed.ravel().tolist() == [0, 0, 1, 1, 2, 3, 3, 4]


@pytest.mark.parametrize(("length", "size"), [(10, 1920), (1920, 10), (1, 200_000), (7, 200_000), (5000, 1)])
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "linear", "area"])
def test_large_ratios(mode, length, size):
    data = noise((1, 2, length))
    assert_matches(relay.interpolate(data, size, mode=mode), pytorch(data, size=size, mode=mode), tolerance(data, mode))


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_long_float16_rows_keep_their_positions(mode):
    for width, size in [(4096, 4099), (4096, 1001), (1500, 4096)]:
        data = noise((1, 1, 3, width), "float16")
        expected = pytorch(data.astype("float32"), size=(5, size), mode=mode).astype("float16")
        assert_matches(relay.interpolate(data, (5, size), mode=mode), expected, tolerance(data, mode))


@pytest.mark.parametrize(
    "options",
    [{"mode": mode} for mode in ("nearest", "bilinear", "bicubic", "area")] + [{"mode": "bilinear", "antialias": True}],
    ids=str,
)
@pytest.mark.parametrize("size", [(24, 160), (8, 150), (7, 29)])
def test_nan_and_infinity_spread_as_far_as_in_pytorch(options, size):
    data = noise((1, 1, 12, 40))
    data[0, 0, [1, 5, 11, 8], [1, 12, 39, 25]] = np.nan, np.inf, -np.inf, np.nan
    actual, expected = relay.interpolate(data, size, **options), pytorch(data, size=size, **options)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance(data, options["mode"]))


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_antialias_leaves_an_infinity_on_an_unchanged_axis_in_its_row(mode):
    data = noise((1, 1, 12, 40))
    data[0, 0, [0, 5, 11], [0, 12, 39]] = np.inf, np.inf, -np.inf
    options = {"size": (12, 29), "mode": mode, "antialias": True}
    actual, expected = relay.interpolate(data, **options), pytorch(data, **options)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance(data, mode))


def test_nearest_keeps_every_bit():
    data = np.random.default_rng(0).integers(0, 2**64, (1, 2, 300), "uint64").view("float64")
    data[0, 0, :3] = 2**53 - 1, -0.0, np.nan
    assert_matches(relay.interpolate(data, size=900), np.repeat(data, 3, 2))


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "bilinear"},
        {"mode": "bicubic"},
        {"mode": "bilinear", "antialias": True},
        {"mode": "bicubic", "antialias": True},
        {"mode": "lanczos", "antialias": True},
        {"mode": "bilinear", "align_corners": True},
    ],
    ids=str,
)
def test_uint8_has_pytorchs_own_pixels(options):
    sizes = [(67, 100), (17, 33), (30, 90), (9, 41), (15, 2**15)]  # The last has weights that tie.
    targets = [*({"size": size} for size in sizes), {"scale_factor": 1.7}, {"scale_factor": (1.01, 0.3)}]
    for shape in [(1, 3, 30, 41), (2, 4, 90, 120), (1, 5, 4, 6)]:
        data = channels_last(noise(shape, "uint8"))
        data[:, 0] = np.where(data[:, 0] < 128, 0, 255)  # edges, at which a cubic overshoots
        for target in targets:
            assert_matches(relay.interpolate(data, **target, **options), pytorch(data, **target, **options))


def test_the_area_of_uint8_is_the_float_result_rounded():
    options = {"mode": "area"}
    for shape, size in [((1, 3, 30, 41), (67, 100)), ((2, 4, 90, 120), (17, 33)), ((1, 3, 1, 5), (4, 9))]:
        data = channels_last(noise(shape, "uint8"))
        actual, exact = relay.interpolate(data, size, **options), pytorch(data.astype("float32"), size=size, **options)
        assert actual.dtype == "uint8"
        # Half a step, and the float32 error of PyTorch's own result.
        assert np.abs(actual - exact.clip(0, 255)).max() <= 0.5 + tolerance(exact, "linear") * 255 / PEAK


@pytest.mark.parametrize(("shape", "mode"), [((2, 3, 150, 200), "bilinear"), ((2, 4, 20, 30, 40), "trilinear")])
def test_channels_last_is_kept_and_not_copied(shape, mode):
    data, size = channels_last(noise(shape)), [5] * (len(shape) - 2)
    assert_matches(relay.interpolate(data, size, mode=mode), pytorch(data, size=size, mode=mode), tolerance(data, mode))
    assert peak_allocation(relay.interpolate, data[..., ::-1], size, mode=mode) >= data.nbytes
    for tensor in (data, torch.from_numpy(data)):
        assert is_channels_last(relay.interpolate(tensor, size, mode=mode))
        assert peak_allocation(relay.interpolate, tensor, size, mode=mode) < data.nbytes / 10


def peak_allocation(function, *arguments, **options):
    tracemalloc.start()
    try:
        function(*arguments, **options)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


VIEWS = {
    "contiguous": lambda data: data,
    "cropped": lambda data: data[:, :, 1:, 2:-1],
    "every other": lambda data: data[..., ::2],
    "transposed": lambda data: data.swapaxes(2, 3),
    "fortran": np.asfortranarray,
    "cropped channels-last": lambda data: channels_last(data)[:, :3, 1:, 2:-1],
    "a channels-last pixel": lambda data: channels_last(data[:, :, :1, :1]),
    "a contiguous pixel": lambda data: data[:, :, :1, :1].copy(),
}


@pytest.mark.parametrize("view", VIEWS)
def test_any_strides_give_pytorchs_values_and_memory_format(view):
    data = VIEWS[view](noise((2, 4, 6, 9)))
    actual, expected = relay.interpolate(data, (7, 5), mode="bilinear"), pytorch(data, size=(7, 5), mode="bilinear")
    assert_matches(actual, expected, tolerance(data, "bilinear"))
    assert actual.strides == expected.strides


def test_flipped_broadcast_read_only_and_byte_swapped_arrays():
    data = noise((1, 3, 4, 5))
    for view in (data[:, ::-1, ::-1], np.broadcast_to(data[:, :1], data.shape), data.astype(">f4")):
        assert_matches(relay.interpolate(view, (9, 7)), pytorch(np.array(view, "float32", order="C"), size=(9, 7)))


def test_tensors_and_numpy_numbers_serve_as_arguments():
    data = noise((1, 3, 4, 5))
    expected = pytorch(data, size=(8, 10))
    assert_matches(relay.interpolate(torch.from_numpy(data).requires_grad_(), torch.Size([8, 10])), expected)
    assert_matches(relay.interpolate(data, [np.int32(8), torch.tensor(10)]), expected)
    assert_matches(relay.interpolate(data, np.array([8, 10])), expected)
    assert_matches(relay.interpolate(data, scale_factor=np.float32(2)), expected)


def test_an_empty_batch_is_accepted():
    assert relay.interpolate(noise((0, 3, 4, 5)), (8, 10)).shape == (0, 3, 8, 10)


def test_new_shapes_and_scales_need_no_build(monkeypatch):
    relay.interpolate(noise((1, 1, 2, 2)), scale_factor=2)
    monkeypatch.setattr(_interpolation, "compile", None)
    for length in range(2, 9):
        assert relay.interpolate(noise((2, length, length, 3)), scale_factor=length).shape[2:] == (
            length**2,
            3 * length,
        )


OUTS = {
    "contiguous": lambda shape: np.zeros(shape, "float32"),
    "channels-last": lambda shape: channels_last(np.zeros(shape, "float32")),
    "strided": lambda shape: np.zeros((*shape, 2), "float32")[..., 1],
    "unaligned": lambda shape: np.zeros(4 * np.prod(shape) + 1, "uint8")[1:].view("float32").reshape(shape),
    "tensor": torch.zeros,
}


@pytest.mark.parametrize("kind", OUTS)
@pytest.mark.parametrize("order", [np.ascontiguousarray, channels_last])
def test_out_is_written_in_place(order, kind):
    data, out = order(noise((2, 3, 4, 5))), OUTS[kind]((2, 3, 9, 7))
    assert relay.interpolate(data, (9, 7), mode="bilinear", out=out) is out
    assert_matches(np.asarray(out), pytorch(data, size=(9, 7), mode="bilinear"), tolerance(data, "bilinear"))


def test_out_is_checked_against_a_scale_as_a_scale():
    data = noise((1, 1, 3, 3))
    for target in ({"size": 2}, {"scale_factor": 2}, {"scale_factor": 1.7}):
        expected = pytorch(data, **target)
        assert_matches(relay.interpolate(data, **target, out=np.zeros_like(expected)), expected)


def test_out_may_overlap_the_input():
    out = noise((1, 2, 40, 60))
    data = out.ravel()[: 2 * 20 * 30].reshape(1, 2, 20, 30)
    expected = pytorch(data, size=(40, 60))
    assert_matches(relay.interpolate(data, (40, 60), out=out), expected)


IMAGE = noise((1, 2, 4, 4))
REFUSED_BY_PYTORCH = [
    (IMAGE, {}, "give exactly one"),
    (IMAGE, {"size": 8, "scale_factor": 2}, "give exactly one"),
    (IMAGE, {"size": (8, 8, 8)}, r"size is \(8, 8, 8\).*each of 2 axes"),
    (IMAGE, {"scale_factor": [2]}, r"scale_factor is \[2\].*each of 2 axes"),
    (IMAGE, {"size": 8.0}, "one integer"),
    (IMAGE, {"size": True}, "one integer"),
    (IMAGE, {"size": 2**70}, "one integer"),
    (IMAGE, {"scale_factor": "2"}, "one number"),
    (IMAGE, {"size": (8, 0)}, "axis W would go from 4 to 0"),
    (IMAGE, {"size": (-1, 8)}, "axis H would go from 4 to -1"),
    (IMAGE, {"size": 2**40}, r"from 1 to 2\^31 - 1"),
    (IMAGE, {"scale_factor": 0.2}, "axis H would go from 4 to 0"),
    (IMAGE, {"scale_factor": -2.0}, "positive and finite"),
    (IMAGE, {"scale_factor": (2, np.nan)}, "axis W is nan"),
    (IMAGE, {"scale_factor": np.inf}, "positive and finite"),
    (IMAGE, {"size": 8, "recompute_scale_factor": True}, "recompute_scale_factor needs scales"),
    (IMAGE, {"size": 8, "align_corners": False}, "with mode nearest it must be None"),
    (IMAGE, {"size": 8, "mode": "area", "align_corners": True}, "with mode area it must be None"),
    (IMAGE, {"size": 8, "mode": "bilinear", "align_corners": "yes"}, "align_corners is 'yes'"),
    (IMAGE, {"size": 8, "antialias": True}, "antialias needs mode bilinear, bicubic or lanczos"),
    (
        IMAGE[None],
        {"size": 8, "mode": "trilinear", "antialias": True},
        "antialias needs mode bilinear, bicubic or lanczos",
    ),
    (IMAGE, {"size": 8, "mode": "linear"}, "linear needs data of rank 3"),
    (IMAGE, {"size": 8, "mode": "lanczos"}, "lanczos needs antialias=True"),
    (IMAGE[0], {"size": 8, "mode": "bicubic"}, "bicubic needs data of rank 4"),
    (IMAGE, {"size": 8, "mode": "cubic"}, "mode is 'cubic'.*bicubic"),
    (IMAGE, {"size": 8, "mode": ["nearest"]}, "mode is"),
    (IMAGE[0, 0], {"size": 8}, "rank 3, 4 or 5"),
    (IMAGE[None, None], {"size": 8}, "rank 3, 4 or 5"),
    (IMAGE[:, :0], {"size": 8}, "no channels"),
    (IMAGE[:, :, :0], {"size": 8}, "empty on axis H"),
    *((IMAGE.astype(dtype), {"size": 8}, dtype) for dtype in ("int8", "int32", "int64", "bool", "complex64")),
]


@pytest.mark.parametrize(("data", "options", "message"), REFUSED_BY_PYTORCH)
def test_what_pytorch_refuses_is_refused_with_out_untouched(data, options, message):
    with pytest.raises((ValueError, TypeError, RuntimeError)):
        pytorch(data, **options)
    out = np.ones((*data.shape[:2], *[8] * (data.ndim - 2)), data.dtype)
    for destination in (None, out):
        with pytest.raises(relay.Error, match=message):
            relay.interpolate(data, **options, out=destination)
    assert (out == 1).all()


@pytest.mark.parametrize("order", [np.ascontiguousarray, channels_last])
@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.ones((1, 2, 8, 9), "float32"), r"shape \(1, 2, 8, 9\).*\(1, 2, 8, 8\)"),
        (np.ones((3, 2, 8, 8), "float32"), r"shape \(3, 2, 8, 8\).*\(1, 2, 8, 8\)"),
        (np.ones((2, 8, 8), "float32"), "rank 3"),
        (np.ones((1, 2, 8, 8), "float64"), "dtype float64"),
        (np.broadcast_to(np.float32(1), (1, 2, 8, 8)), "read-only"),
        ([1], "out is a list"),
    ],
)
def test_an_unfit_out_is_refused_and_untouched(order, out, message):
    with pytest.raises(relay.Error, match=message):
        relay.interpolate(order(IMAGE), 8, mode="bilinear", out=out)
    assert np.all(np.equal(out, 1))


@pytest.mark.parametrize("data", [[[[1.0]]], None, torch.ones(1, 1, 2, dtype=torch.bfloat16)])
def test_what_is_no_array_of_numpys_is_refused(data):
    with pytest.raises(relay.Error, match="input"):
        relay.interpolate(data, 4)
