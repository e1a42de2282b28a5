"""Arithmetic that must be exact, on the CPU and on a GPU."""

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.graph.typer import Typer
from tests import emulator
from tests.support import free_like

EDGES = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 0.1, -0.2, 2, 3, 0.3, 1e9, -1e9, 6.2831855, 1e-7, 6e4]
each_target = pytest.mark.parametrize("target", ["cpu", "cuda"])


def compiled(outputs, target):
    if target == "cuda":
        return emulator.compile_with(relay.Tuple(outputs), target, lambda *_: {})
    return relay.compile(relay.Tuple(outputs), specialize=False)


def assert_same_numbers(found, expected):
    """The sign of a zero counts, and that of a NaN does not."""
    np.testing.assert_array_equal(found, expected, strict=True)
    np.testing.assert_array_equal(np.signbit(found[expected == 0]), np.signbit(expected[expected == 0]))


def pairs(dtype):
    random = np.random.default_rng(0)
    with np.errstate(over="ignore"):
        values = np.concatenate([EDGES, random.standard_normal(60) * 10 ** random.uniform(-8, 12, 60)]).astype(dtype)
    return [grid.ravel() for grid in np.meshgrid(values, values)]


@each_target
def test_remainders_and_floored_quotients_of_floats_are_exact(target):
    functions = {relay.mod: np.fmod, relay.floor_mod: np.remainder, relay.floor_divide: np.floor_divide}
    outputs, inputs, expected = [], [], []
    for dtype in ("float16", "float32", "float64"):
        inputs += (given := pairs(dtype))
        variables = [free_like(array, name + dtype) for array, name in zip(given, "ab", strict=True)]
        outputs += [ours(*variables) for ours in functions]
        with np.errstate(all="ignore"):
            expected += [theirs(*given) for theirs in functions.values()]
    for found, wanted in zip(compiled(outputs, target)(*inputs), expected, strict=True):
        assert_same_numbers(found, wanted)


def test_shape_arithmetic_on_floats_is_exact_too():
    a, b = relay.const([1.0, 1e9, -1.0]), relay.const([0.1, 7.0, np.inf])
    assert Typer().value_of(relay.floor_mod(a, b)).tolist() == np.remainder(a.data, b.data).tolist()
    assert Typer().value_of(relay.floor_divide(a, b)).tolist() == np.floor_divide(a.data, b.data).tolist()


@each_target
def test_powers_of_integers_and_of_two_are_exact(target):
    bases, exponents = (
        np.int64([3, 7, -3, 3_000_000_001, -1, -1, 1, 2, 0]),
        np.int64([39, 22, 39, 2, -3, -2, -9, -1, 0]),
    )
    whole = np.arange(-155, 131, dtype="float32")
    a, b, x = free_like(bases, "a"), free_like(exponents, "b"), free_like(whole)
    outputs = [relay.power(a, b), relay.power(a, relay.const(2, "int64")), relay.exp2(x)]
    outputs.append(relay.power(relay.transpose(relay.stack([a, a, a], 0)), relay.const(5, "int64")))
    powers, squares, twos, fifths = compiled(outputs, target)(bases, exponents, whole)
    assert powers.tolist() == [3**39, 7**22, -(3**39), 3_000_000_001**2, -1, 1, 1, 0, 1]
    assert squares.tolist() == [base**2 for base in bases.tolist()]
    assert fifths[:, 2].tolist() == (bases**5).tolist()
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(twos, np.ldexp(1.0, whole.astype(int)).astype("float32"))


@each_target
def test_nan_is_never_lost(target):
    data = np.float32([np.nan, -1, 2] * 20)
    x, outputs = free_like(data), []
    for y in (x.astype(dtype) for dtype in ("float16", "float32", "float64")):
        one = relay.cast_like(relay.const(1), y)
        results = [relay.sign(y), relay.clip(y, 0, 1), relay.clip(y, 1, 0), relay.nn.relu(y), relay.round(y)]
        results += [relay.nn.leaky_relu(y), relay.exp2(y), relay.sigmoid(y), relay.tanh(y), relay.erf(y)]
        results += [pick(*order) for pick in (relay.maximum, relay.minimum) for order in ((y, one), (one, y))]
        outputs.append(relay.stack(results, 0))
    for found in compiled(outputs, target)(data):
        np.testing.assert_array_equal(np.isnan(found), np.broadcast_to(np.isnan(data), found.shape))


def test_a_range_is_counted_in_the_precision_of_its_bounds():
    bounds = [relay.var(name, shape=()) for name in ("start", "stop", "step")]
    model = relay.compile(relay.arange(*bounds), specialize=False)
    for stop, step in ((1, 0.04), (1, 0.1), (0.6, 0.2), (-7, -0.07), (3, 0.3), (1, -1)):
        count = len(np.arange(*np.float32([0, stop, step])))
        assert len(model(0, stop, step)) == Typer().type_of(relay.arange(0, stop, step)).shape[0] == count
    assert len(model(0, 1, 0.04)) == 25
