"""Sine and cosine are accurate at every magnitude, near their zeros too."""

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.codegen.target import supported_targets


@pytest.mark.parametrize("target", supported_targets())
def test_sine_and_cosine_err_by_under_two_units(target):
    rng, x = np.random.default_rng(0), relay.var("x", shape=(relay.Any(),))
    model = relay.compile(relay.Tuple([relay.sin(x), relay.cos(x)]), target, specialize=False)
    any_bits = rng.integers(0, 2**32, 100_000, "uint32").view("float32")
    near_zeros, special = (
        np.arange(-9000, 9000) * (np.pi / 2),
        [0, -0.0, np.inf, -np.inf, np.nan, 8192, 16367173 * 2.0**72],
    )
    angles = np.concatenate([any_bits, rng.uniform(-9, 9, 100_000), near_zeros, special], dtype="float32")
    for found, function in zip(model.run({"x": angles}), (np.sin, np.cos), strict=True):
        with np.errstate(invalid="ignore"):
            exact = function(angles.astype("float64"))
        is_number = ~np.isnan(exact)
        np.testing.assert_array_equal(np.isnan(found), ~is_number)
        found, exact = found[is_number], exact[is_number]
        assert (np.abs(found - exact) / np.spacing(np.abs(exact).astype("float32"))).max() < 2
        np.testing.assert_array_equal(np.signbit(found), np.signbit(exact))
        assert np.abs(found).max() == 1
