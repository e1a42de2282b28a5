"""Faster methods keep a result's meaning: it depends on its own window alone, and is accurate beside its own terms."""

import functools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import relay_ops as relay
from relay_ops.codegen.choices import Choices
from relay_ops.codegen.lower import offered_knobs

ANY = relay.Any()
CHANNELS, FILTERS = 16, 20


def noise(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype("float32")


def exact_convolution(data, weight, **options):
    return F.conv2d(*(torch.from_numpy(x).double() for x in (data, weight)), **options).numpy()


@functools.cache
def winograd(side, dilation):
    def config(choices, kernel):
        knobs = offered_knobs(kernel, choices.machine) or {}
        return {"winograd": side} if "winograd" in knobs else {}

    x, w = relay.var("x", shape=(1, ANY, ANY, CHANNELS)), relay.var("w", shape=(3, 3, CHANNELS, FILTERS))
    steps = {"padding": (dilation,) * 2, "dilation": (dilation,) * 2}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Choices, "config", config)
        patch.setattr(Choices, "digest", lambda self, kernels: f"side {side}")
        model = relay.compile(
            relay.nn.conv2d(x, w, data_layout="NHWC", kernel_layout="HWIO", **steps), specialize=False
        )
    return lambda data, weight: model(data.transpose(0, 2, 3, 1), weight.transpose(2, 3, 1, 0)).transpose(0, 3, 1, 2)


def _with(data, place, value):
    data[place] = value
    return data


HOLE, SPIKES = np.s_[..., 5:18, 7:21], np.s_[..., 3::11, 2::9]
IMAGES = {
    "hole": lambda x: _with(x * x, HOLE, 0),
    "mask": lambda x: _with(np.ones_like(x), HOLE, 0),
    "shadow": lambda x: _with(x, HOLE, x[HOLE] * 1e-4),
    "sparse": lambda x: x * (x > 2.7),
    "no data": lambda x: _with(x, SPIKES, -9999),
    "no data on flat ground": lambda x: _with(np.full_like(x, 1.1), SPIKES, -9999),
    "no data in one channel": lambda x: _with(x, (0, 3, *SPIKES[1:]), 3000),
    "huge spikes": lambda x: _with(x, SPIKES, 1e30),
    "wide": lambda x: x * np.exp(6 * x[:, :1]),
    "tiny with a hole": lambda x: _with(x * 1e-25, HOLE, 0),
}
WEIGHTS = {
    "dense": lambda w: w / 12,
    "box": lambda w: np.full_like(w, 0.3),
    "tiny": lambda w: w * 1e-10,
    "centre alone": lambda w: w * np.pad([[1]], 1),
    "one channel each": lambda w: w * np.eye(FILTERS, CHANNELS)[..., None, None],
    "pruned": lambda w: w * (np.abs(w) > 1),
}


@pytest.mark.parametrize("image", IMAGES)
@pytest.mark.parametrize(("side", "dilation"), [(4, 1), (2, 1), (4, 3)])
def test_winograd_is_accurate_beside_each_outputs_own_terms(side, dilation, image):
    data, steps = IMAGES[image](noise(1, CHANNELS, 29, 34)), {"padding": dilation, "dilation": dilation}
    for name, shaped in WEIGHTS.items():
        weight = shaped(noise(FILTERS, CHANNELS, 3, 3)).astype("float32")
        error = np.abs(winograd(side, dilation)(data, weight) - exact_convolution(data, weight, **steps))
        assert (error <= 2e-5 * exact_convolution(np.abs(data), np.abs(weight), **steps)).all(), name


def test_winograd_serves_ordinary_data_and_leaves_whole_weights_exact():
    data, weight = np.rint(noise(1, CHANNELS, 29, 34) * 4), np.rint(noise(FILTERS, CHANNELS, 3, 3) * 4)
    np.testing.assert_array_equal(winograd(4, 1)(data, weight), exact_convolution(data, weight, padding=1))
    # A direct sum of sixty-fourths is exact too, so any rounding shows that the transforms ran.
    weight = (2 * weight + 1) / 64
    assert np.mean(winograd(4, 1)(data, weight) != exact_convolution(data, weight, padding=1)) > 0.5


def run(build, data):
    return relay.compile(build(relay.var("x", shape=data.shape)), specialize=False)(data)


def layer(x, weight):
    return relay.nn.conv2d(x, relay.const(weight.astype("float32")))


MEAN, DEVIATION = np.float32(6.4e6), np.float32(70)


def _batch_norm(x):
    operands = (relay.const(np.full(3, value, "float32")) for value in (1, 0, MEAN, DEVIATION**2))
    return relay.nn.batch_norm(x, *operands, epsilon=0.0)[0]


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize(
    "normalise",
    [
        lambda x: (x - relay.const(MEAN)) / relay.const(DEVIATION),
        lambda x: (relay.const(-MEAN) + x) * relay.const(1 / DEVIATION),
        lambda x: (layer(x, np.eye(3)[..., None, None]) - relay.const(MEAN)) / relay.const(DEVIATION),
        _batch_norm,
    ],
    ids=["divided", "multiplied", "after a copy", "batch norm"],
)
def test_a_large_mean_is_taken_off_before_a_layer(normalise, size):
    data, weight = noise(1, 3, 6, 6) * DEVIATION + MEAN, noise(4, 3, size, size)
    expected = exact_convolution((data.astype("float64") - MEAN) / DEVIATION, weight)
    np.testing.assert_allclose(run(lambda x: layer(normalise(x), weight), data), expected, rtol=0, atol=1e-5)


def test_a_saturated_activation_still_cancels():
    def build(x):
        return relay.sqrt((relay.const(6.0) - relay.clip(layer(x, noise(4, 3, 3, 3)), 0, 6)) / relay.const(6.0))

    found = run(build, noise(1, 3, 9, 9) * 100)
    assert found.min() == 0


def test_a_box_filter_of_a_full_mask_is_one():
    def build(x):
        return layer(x / relay.const(255.0), np.ones((1, 1, 1, 41))) / relay.const(41.0)

    np.testing.assert_array_equal(run(build, np.full((1, 1, 2, 50), 255, "float32")), 1)


def test_a_scale_is_not_folded_into_weights_that_it_would_make_vanish():
    data, weight = noise(1, 3, 5, 5) * 1e30, noise(2, 3, 3, 3) * 1e-20
    found = run(lambda x: layer(x * relay.const(1e-30), weight), data)
    np.testing.assert_allclose(found * 1e20, exact_convolution(data, weight) / 1e10, rtol=0, atol=1e-5)


WINDOWS = {
    "convolution": lambda x: F.conv2d(x, torch.ones(5, 8, 3, 2), padding=1, stride=(1, 2)),
    "depthwise": lambda x: F.conv2d(x, torch.ones(8, 1, 3, 5), padding=2, groups=8),
    "transposed": lambda x: F.conv_transpose2d(x, torch.ones(8, 3, 3, 5), stride=2),
    "transposed to one channel": lambda x: F.conv_transpose2d(x, torch.ones(8, 1, 4, 7), stride=3),
    "mean": lambda x: F.avg_pool2d(x, 5, 1, 2),
    "adaptive mean": lambda x: F.adaptive_avg_pool2d(x, (7, 9)),
    "area": lambda x: F.interpolate(x, (7, 13), mode="area"),
    "linear": lambda x: F.interpolate(x, (31, 97), mode="bilinear"),
    "doubled": lambda x: F.interpolate(x, scale_factor=2.0, mode="bilinear"),
    "cubic": lambda x: F.interpolate(x, (31, 29), mode="bicubic"),
    "antialias": lambda x: F.interpolate(x, (9, 15), mode="bilinear", antialias=True),
    "cubic antialias": lambda x: F.interpolate(x, (13, 67), mode="bicubic", antialias=True),
}


@pytest.mark.parametrize("shape", [(1, 8, 23, 43), (1, 8, None, None)], ids=["static", "generic"])
def test_a_nan_reaches_no_output_that_it_does_not_reach_in_pytorch(shape):
    class Windows(torch.nn.Module):
        def forward(self, x):
            return [function(x) for function in WINDOWS.values()]

    module, params = relay.frontend.from_pytorch(Windows(), [("x", shape)])
    model = relay.compile(module, params=params, specialize=False)
    for place in range(12):
        data = _with(noise(1, 8, 23, 43), (0, place % 8, 2 * place, 42 - 3 * place), np.nan)
        for name, found, expected in zip(WINDOWS, model(data), Windows()(torch.from_numpy(data)), strict=True):
            assert not (np.isnan(found) & ~np.isnan(expected.numpy())).any(), name


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_a_flow_that_is_not_finite_samples_nan(mode):
    data, grid = noise(1, 2, 5, 6), noise(1, 3, 4, 2)
    grid[0, 0, :3, 0] = grid[0, 1, :3, 1] = np.nan, np.inf, -np.inf
    found = run(lambda x: relay.image.grid_sample(x, relay.const(grid.transpose(0, 3, 1, 2)), mode), data)
    expected = F.grid_sample(torch.from_numpy(data), torch.from_numpy(grid), mode, align_corners=True)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)
