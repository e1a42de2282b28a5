"""Random operators: their distributions, and which calls repeat."""

import numpy as np
import onnx.parser
import pytest

import relay_ops as relay
from relay_ops.cli import main
from tests.frontend.onnx.models import compiled, imported

COUNT = 40_000
MODEL = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 19]>
    g (float[N] p) => (seeded, normal, twin, uniform, coin, classes, dropped)
    <float[1, 3] logits = {0, 1, -1}, float ratio = {0.2}, bool training = {1}> {
        seeded = RandomNormal <shape = [2, 8], seed = 7.0> ()
        normal = RandomNormalLike <mean = 2.0, scale = 3.0> (p)
        twin = RandomNormalLike <mean = 2.0, scale = 3.0> (p)
        uniform = RandomUniformLike <low = -1.0, high = 3.0, dtype = 11> (p)
        coin = Bernoulli(p)
        classes = Multinomial <sample_size = 40000> (logits)
        dropped = Dropout(p, ratio, training)
    }""")
CHANCES = np.full(COUNT, 0.3, "float32")
STATE = {"_random_state": np.uint64([0, 1])}


@pytest.fixture(scope="module")
def model():
    return compiled(MODEL)


def test_distributions(model):
    _, normal, twin, uniform, coin, classes, dropped = model.run({"p": CHANCES, **STATE})
    odds = np.exp([0, 1, -1]) / np.exp([0, 1, -1]).sum()
    events = [
        (normal < 2, 0.5),
        (np.abs(normal - 2) < 3, 0.6827),
        (np.abs(normal - 2) > 6, 0.0455),
        ((normal < 2) == (twin < 2), 0.5),
        (uniform < 0, 0.25),
        (coin == 1, 0.3),
        (dropped == 0, 0.2),
        *((classes == number, chance) for number, chance in enumerate(odds)),
    ]
    for happened, chance in events:
        assert abs(happened.mean() - chance) < 5 * np.sqrt(chance * (1 - chance) / COUNT)
    assert (uniform.dtype, classes.dtype) == ("float64", "int32")
    assert -1 <= uniform.min() < uniform.max() < 3
    np.testing.assert_allclose(np.unique(dropped), [0, 0.3 / 0.8], rtol=1e-6)


def test_each_call_draws_anew_and_a_seed_repeats_the_series(model, tmp_path):
    model.export(tmp_path / "folder")
    first, second = compiled(MODEL), relay.runtime.load(tmp_path / "folder")
    assert list(first.inputs) == list(second.inputs) == ["p"]
    series = [[each(CHANCES[:9]), each.run({"p": CHANCES[:9]})] for each in (first, second)]
    for ours, theirs in zip(*series, strict=True):
        np.testing.assert_array_equal(ours[0], theirs[0])
        assert (ours[1] != theirs[1]).all()
    assert (series[0][0][0] != series[0][1][0]).all()


def test_a_state_that_is_given_repeats_every_draw(model):
    for first, second in zip(*(model.run({"p": CHANCES[:9], **STATE}) for _ in range(2)), strict=True):
        np.testing.assert_array_equal(first, second)


def test_the_command_needs_no_state(tmp_path):
    onnx.save(MODEL, tmp_path / "model.onnx")
    main(["run", str(tmp_path / "model.onnx"), "--input", "p=[0,1]", "--output", str(tmp_path / "out.npz")])
    assert list(np.load(tmp_path / "out.npz").values())[4].tolist() == [0, 1]


@pytest.mark.parametrize("kind", ["graph", "vm"])
def test_executors_need_no_state(kind):
    results = relay.create_executor(kind, imported(MODEL)).evaluate()(np.float32([0, 1]))
    assert results[4].numpy().tolist() == [0, 1]
