"""Statistics that are merged from bands keep NaN, infinities and digits."""

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.codegen.bands.describe import describe_chains
from relay_ops.plan.bands.plans import plans_for
from relay_ops.plan.bands.settings import Banding, banding
from relay_ops.plan.steps import make_plan
from relay_ops.transform.pipeline import optimized

SHAPE, IMAGE_AXES = (2, 23, 19, 4), (1, 2)
REDUCTIONS = {"max": np.max, "min": np.min, "sum": np.sum, "mean": np.mean, "variance": np.var}


def layer(name, dtype):
    """Every second pixel of an input. A chain starts from it."""
    x = relay.var(name, shape=(relay.Any(), relay.Any(), relay.Any(), 4), dtype=dtype)
    return relay.nn.max_pool2d(x, (1, 1), (2, 2), layout="NHWC")


@pytest.fixture(scope="module")
def run():
    floats, integers = layer("floats", "float32"), layer("integers", "int32")
    results = {name: getattr(relay, name)(floats, IMAGE_AXES) for name in REDUCTIONS}
    results["wrapping"] = relay.sum(integers, IMAGE_AXES)
    with banding(Banding(rows=1, columns=3, holds=False)):
        model = relay.compile(relay.Tuple(list(results.values())), specialize=False)

    def results_of(floats=None, integers=None):
        floats = np.ones(SHAPE) if floats is None else floats
        integers = np.ones(SHAPE) if integers is None else integers
        return dict(
            zip(results, model.run({"floats": np.float32(floats), "integers": np.int32(integers)}), strict=True)
        )

    return results_of


def test_nan_and_infinities_come_through(run):
    image = np.random.default_rng(0).normal(size=SHAPE).astype("float32")
    image[0, 0, 0], image[1, 10, 8] = [np.nan, np.inf, -np.inf, np.inf], [np.nan, np.inf, -np.inf, 0]
    image[0, 22, 18, 3] = -np.inf
    found = run(image)
    for name, function in REDUCTIONS.items():
        with np.errstate(invalid="ignore"):
            expected = function(image[:, ::2, ::2].astype("float64"), IMAGE_AXES)
        np.testing.assert_allclose(found[name], expected, rtol=1e-6, err_msg=name)


def test_a_large_mean_leaves_a_small_variance_its_digits(run):
    image = np.float32(10_000 + np.random.default_rng(0).normal(size=SHAPE) / 10)
    np.testing.assert_allclose(run(image)["variance"], image[:, ::2, ::2].astype("float64").var(IMAGE_AXES), rtol=1e-6)


def test_many_small_bands_are_not_lost_beside_a_large_one(run):
    """Each is under half a float32's step at the total."""
    image = np.full(SHAPE, 0.25, "float32")
    image[:, 0, 0] = 2**24
    found, taken = run(image), image[:, ::2, ::2].astype("float64")
    np.testing.assert_allclose(found["sum"], taken.sum(IMAGE_AXES), rtol=2e-7)
    np.testing.assert_allclose(found["mean"], taken.mean(IMAGE_AXES), rtol=2e-7)


def test_a_sum_of_integers_wraps(run):
    image = np.random.default_rng(0).integers(0, 2**31, SHAPE)
    np.testing.assert_array_equal(run(integers=image)["wrapping"], image[:, ::2, ::2].sum(IMAGE_AXES).astype("int32"))


def test_unbiased_and_flattened_statistics_of_a_tone_curve_need_no_whole_image(monkeypatch):
    """No operator of it has a window."""
    x = relay.var("x", shape=(relay.Any(), 3, relay.Any(), relay.Any()))
    flat = relay.reshape(relay.sqrt(x), [0, 0, -1])
    body = relay.Tuple([relay.variance(flat, 2, unbiased=True), relay.max(flat, 2, keepdims=True)])
    monkeypatch.setenv("RELAY_OPS_MEMORY_LIMIT", "200000")
    model = relay.compile(body, specialize=False)
    for size in (300, 201), (1, 2):
        image = np.random.default_rng(0).random((2, 3, *size), "float32")
        roots = np.sqrt(image).reshape(2, 3, -1)
        variance, greatest = model(image)
        np.testing.assert_allclose(variance, roots.astype("float64").var(2, ddof=1), rtol=1e-6)
        np.testing.assert_array_equal(greatest, roots.max(2, keepdims=True))
    assert np.isnan(model(image[..., :1])[0]).all()


def test_a_statistic_of_a_photo_itself_is_planned():
    x = relay.var("x", shape=(1, relay.Any(), relay.Any(), 3), dtype="uint8")
    wide = relay.cast(x, "float32")
    body = relay.Tuple(
        [
            relay.max(x),
            relay.nn.max_pool2d(relay.cast(x, "float64") / relay.cast(relay.std(wide), "float64"), 3, layout="NHWC"),
        ]
    )
    plans = plans_for(make_plan(optimized(relay.IRModule.from_expr(body))), Banding(), gpu=False)
    assert "mean > variance" in describe_chains(plans)[0]
