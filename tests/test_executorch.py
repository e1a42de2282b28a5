import random

import numpy as np
import pytest
import torch

import relay_ops as relay
from tests.support import assert_matches
from tests.test_pytorch import (
    channels_last,
    generic_only,  # noqa: F401 (a fixture)
    is_channels_last,
    noise,
    peak_allocation,
    pytorch,
    tolerance,
)

f32 = np.float32


def nearest(data, sizes=None, scales=None, out=None):
    return relay.executorch.upsample_nearest2d(data, sizes, scales, out)


def bilinear(data, sizes=None, scales=None, out=None, align_corners=False):
    return relay.executorch.upsample_bilinear2d(data, sizes, align_corners, scales, out)


def steps(data, sizes, scales):
    """The length, size and step of each axis, by the rules of ExecuTorch's portable kernels."""
    for number, n in enumerate(data.shape[2:]):
        m, scale = (sizes[number], sizes[number] / n) if sizes else (int(n * scales[number]), scales[number])
        yield n, m, f32(1 / scale)


def expected_nearest(data, sizes=None, scales=None):
    rows, columns = (
        np.minimum(np.arange(m, dtype=f32) * r, n - 1).astype(int) for n, m, r in steps(data, sizes, scales)
    )
    return data[:, :, rows[:, None], columns]


def expected_bilinear(data, sizes=None, scales=None, align_corners=False):
    image = data if data.dtype == "float64" else data.astype(f32)
    for n, m, r in reversed(list(steps(data, sizes, scales))):
        i = np.arange(m, dtype=f32)
        x = f32((n - 1) / max(m - 1, 1)) * i if align_corners else np.maximum(r * (i + 0.5) - 0.5, 0)
        x = i if m == n else x
        low = np.minimum(x.astype(int), n - 1)
        t = np.clip(x - low.astype(f32), 0, 1)
        image = (image[..., low] * (1 - t) + image[..., np.minimum(low + 1, n - 1)] * t).swapaxes(2, 3)
    return image.astype(data.dtype)


def draws(dtype, key):
    generator = random.Random(0)
    for seed in range(60):
        lengths = [generator.choice([1, 2, 26, generator.randint(1, 60)]) for _ in "HW"]
        scales = [generator.choice([0.5, 1, 1.1, 1.5, 2, 22 / 26, generator.uniform(0.2, 4)]) for _ in lengths]
        scales = [scale if length * scale >= 1 else 3.0 for length, scale in zip(lengths, scales, strict=True)]
        sizes = [int(length * scale) for length, scale in zip(lengths, scales, strict=True)]
        shape = (generator.randint(1, 2), generator.randint(2, 5), *lengths)
        if "float" in dtype:
            data = noise(shape, dtype, seed)
        else:
            limits = np.iinfo(dtype)
            data = np.random.default_rng(seed).integers(limits.min // 2, limits.max // 2, shape, dtype)
        yield data, {key: sizes if key == "sizes" else scales}


@pytest.mark.parametrize(("dtype", "key"), [("float32", "sizes"), ("float32", "scales"), ("int64", "scales")])
def test_nearest_follows_the_formula_and_keeps_every_bit(dtype, key):
    for data, target in draws(dtype, key):
        assert_matches(nearest(data, **target), expected_nearest(data, **target))


def test_nearest_has_none_of_pytorchs_shortcuts():
    data = np.arange(4, dtype=f32).reshape(1, 1, 1, 4)
    assert nearest(data, scales=(1, 1.1)).ravel().tolist() == [0, 0, 1, 2]


@pytest.mark.parametrize(("key", "align_corners"), [("sizes", False), ("sizes", True), ("scales", False)])
def test_float_bilinear_agrees_with_pytorch(key, align_corners):
    for data, target in draws("float32", key):
        options = {"size": target.get("sizes"), "scale_factor": target.get("scales"), "align_corners": align_corners}
        expected = pytorch(data, mode="bilinear", **options)
        assert_matches(bilinear(data, **target, align_corners=align_corners), expected, tolerance(data, "bilinear"))


def test_float64_is_weighted_in_float32():
    for data, target in draws("float64", "sizes"):
        assert_matches(bilinear(data, **target), expected_bilinear(data, **target), tolerance(data, "bilinear"))


@pytest.mark.parametrize(
    ("dtype", "key", "align_corners"), [("uint8", "sizes", False), ("int8", "scales", False), ("int32", "sizes", True)]
)
def test_integer_bilinear_is_the_float32_sum_truncated(dtype, key, align_corners):
    for data, target in draws(dtype, key):
        options = {**target, "align_corners": align_corners}
        assert_matches(bilinear(data, **options), expected_bilinear(data, **options))


def test_the_size_is_the_truncated_float64_product():
    assert nearest(noise((1, 1, 90, 50)), scales=(0.7, 2.3)).shape == (1, 1, 62, 114)


@pytest.mark.parametrize("function", [nearest, bilinear])
def test_channels_last_is_kept_and_not_copied(function):
    plain = noise((2, 3, 150, 200))
    data = channels_last(plain)
    assert function(plain, (5, 7)).flags.c_contiguous
    assert is_channels_last(function(torch.from_numpy(data), (5, 7)))
    assert is_channels_last(function(channels_last(plain[:, :, :1, :1]), (5, 7)))
    assert_matches(function(data, (5, 7)), function(plain, (5, 7)), tolerance(data, function.__name__))
    assert peak_allocation(function, data, (5, 7)) < data.nbytes / 10


@pytest.mark.parametrize("order", [np.ascontiguousarray, channels_last])
@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (2, 1, 4, 5), (2, 3, 1, 1)])
def test_out_is_written_in_place(shape, wrap, order):
    data, out = order(noise(shape)), wrap(order(np.zeros((*shape[:2], 9, 7), f32)))
    assert nearest(data, (9, 7), out=out) is out
    assert_matches(np.asarray(out), expected_nearest(data, (9, 7)))


def test_out_may_be_the_input():
    data = noise((1, 2, 9, 9))
    expected = expected_nearest(data, scales=(1.1, 1.1))
    assert_matches(nearest(data, scales=(1.1, 1.1), out=data), expected)


IMAGE = noise((1, 2, 4, 4))
OUT = np.ones((1, 2, 8, 8), f32)


@pytest.mark.parametrize("function", [nearest, bilinear])
@pytest.mark.parametrize(
    ("data", "sizes", "scales", "message"),
    [
        (IMAGE[0], (8, 8), None, "must have rank 4"),
        (IMAGE[None], (8, 8), None, "must have rank 4"),
        (IMAGE.swapaxes(2, 3), (8, 8), None, "the input .* must be contiguous or channels-last"),
        (IMAGE[..., ::2], (8, 8), None, "the input .* must be contiguous or channels-last"),
        (IMAGE, None, None, "give exactly one"),
        (IMAGE, (8, 8), (2.0, 2.0), "give exactly one"),
        (IMAGE, 8, None, "output_size is 8"),
        (IMAGE, (8,), None, "each of 2 axes"),
        (IMAGE, (8.0, 8.0), None, "one integer"),
        (IMAGE, None, (2.0, 2.0, 2.0), "each of 2 axes"),
        (IMAGE, (0, 8), None, "axis H would go from 4 to 0"),
        (IMAGE, (8, -1), None, "axis W would go from 4 to -1"),
        (IMAGE, None, (0.0, 2.0), "positive and finite"),
        (IMAGE, None, (2.0, -1.0), "positive and finite"),
        (IMAGE, None, (2.0, np.nan), "positive and finite"),
        (IMAGE, None, (2.0, 0.2), "axis W would go from 4 to 0"),
        (IMAGE[:, :, :0], (8, 8), None, "empty on axis H"),
        (IMAGE.astype("bool"), (8, 8), None, "dtype bool"),
    ],
)
def test_a_refused_call_leaves_out_untouched(function, data, sizes, scales, message):
    out = OUT.astype(data.dtype)
    for destination in (None, out):
        with pytest.raises(relay.Error, match=f"upsample_{function.__name__}2d.*{message}"):
            function(data, sizes, scales, destination)
    assert (out == 1).all()


@pytest.mark.parametrize("function", [nearest, bilinear])
@pytest.mark.parametrize(
    ("data", "out", "message"),
    [
        (IMAGE, OUT.astype("float64"), "dtype float64"),
        (IMAGE, OUT[0], "rank 3"),
        (IMAGE, OUT[:, :1], r"shape \(1, 1, 8, 8\)"),
        (IMAGE, channels_last(OUT), "one dim order"),
        (channels_last(IMAGE), OUT, "one dim order"),
        (IMAGE, OUT.swapaxes(2, 3), "out .* must be contiguous or channels-last"),
        (IMAGE, np.broadcast_to(OUT, OUT.shape), "read-only"),
    ],
)
def test_an_unfit_out_is_refused_and_untouched(function, data, out, message):
    with pytest.raises(relay.Error, match=message):
        function(data, (8, 8), out=out)
    assert (out == 1).all()
