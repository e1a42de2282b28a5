"""Elementwise functions at their edges. Several share a kernel, in which an input chooses one."""

import numpy as np
import pytest

import relay_ops as relay
from tests import reference
from tests.support import free_like, random_data

SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 1 - 2**-24, 0.5 - 2**-25, 2**23 + 1]
DIVISIONS = ["divide", "floor_divide", "mod", "floor_mod"]


def results(names, *arrays):
    """The name, result and reference's result of each operator."""
    variables = [free_like(array, f"x{number}") for number, array in enumerate(arrays)]
    calls = [relay.Call(name, variables[: len(relay.op.get(name).arguments)]) for name in names]
    choice, body = relay.var("choice", shape=(relay.Any(),), dtype="int32"), calls[0]
    for number, call in enumerate(calls[1:], 1):
        body = relay.where(relay.equal(choice, relay.const(number)), call, body)
    model = relay.compile(relay.Function([choice, *variables], body), specialize=False)
    for number, (name, call) in enumerate(zip(names, calls, strict=True)):
        expected = reference.compute(name, arrays[: len(call.args)], {})
        yield name, model(np.full(len(expected), number, "int32"), *arrays), expected


def every_magnitude(dtype):
    """Floats from the whole range, subnormal ones included, and many of ordinary size."""
    with np.errstate(all="ignore"):
        spread = np.arange(0, 2**32, 200_003).astype("uint32").view("float32")
        return np.concatenate([SPECIAL, spread, np.linspace(-105, 90, 9001), np.linspace(-5, 5, 20001)]).astype(dtype)


def assert_within_ulps(name, result, expected, ulps):
    finite, tiny = np.isfinite(expected), np.finfo(expected.dtype).tiny
    np.testing.assert_array_equal(result[~finite], expected[~finite], err_msg=name)
    error = np.abs(result[finite].astype("float64") - expected[finite])
    # A sigmoid is zero where its exponential overflows.
    allowed = ulps * np.spacing(np.abs(expected[finite]) / 2).astype("float64") * 2 + tiny * (name == "sigmoid")
    assert (error <= allowed).all(), f"{name} errs by {np.max(error / allowed) * ulps} units in the last place"


@pytest.mark.parametrize(("dtype", "scale"), [("float32", 1), ("float16", 0), ("float64", 1)])
def test_approximations_are_accurate(dtype, scale):
    ulps = {
        "exp": 1,
        "exp2": 1,
        "expm1": 4,
        "log": 1,
        "log2": 2,
        "log10": 2,
        "log1p": 2,
        "sigmoid": 3,
        "tanh": 6,
        "erf": 6,
        "rsqrt": 1,
    }
    for name, result, expected in results(list(ulps), every_magnitude(dtype)):
        assert_within_ulps(name, result, expected, ulps[name] * scale or 1)


def test_functions_that_level_off_reach_their_limits_exactly():
    x = np.float32([-np.inf, -200, 20, np.inf])
    for name, result, expected in results(["sigmoid", "tanh", "erf"], x):
        assert result.tolist() == expected.tolist(), name


def test_the_trigonometric_functions():
    names = ["sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"]
    for name, result, expected in results(names, every_magnitude("float32")[::7].copy()):
        assert_within_ulps(name, result, expected, 3)


def test_a_fixed_exponent_gives_what_a_power_does():
    x, exponents = every_magnitude("float32"), [2, 3, 0.5, -0.5, -1, 2.2]
    model = relay.compile(
        relay.Tuple([relay.power(a, relay.const(float(e))) for a in [free_like(x)] for e in exponents])
    )
    for exponent, result in zip(exponents, model(x), strict=True):
        with np.errstate(all="ignore"):
            expected = np.power(x.astype("float64"), np.full(x.shape, np.float32(exponent))).astype("float32")
        assert_within_ulps(f"power {exponent}", result, expected, 1)


@pytest.mark.parametrize(
    ("dtype", "names"),
    [
        ("float32", ["round", "round_even", "trunc", "sign", "mod", "trunc_divide", "sqrt"]),
        *((dtype, DIVISIONS) for dtype in ("int8", "int64", "uint64")),
        ("float32", ["not_equal", "greater_equal", "less_equal", "isnan", "isinf", "isfinite"]),
        ("int8", ["sign", "left_shift", "right_shift", "bitwise_xor", "bitwise_not", "power"]),
        ("uint64", ["sign", "power", "left_shift", "right_shift", "bitwise_and", "bitwise_or", "round"]),
        ("bool", ["logical_and", "logical_or", "logical_xor", "logical_not", "bitwise_xor", "bitwise_not"]),
    ],
)
def test_exact_functions_on_every_pair(dtype, names):
    if dtype == "float32":
        values = np.float32(SPECIAL)
    elif dtype == "bool":
        values = np.array([False, True])
    else:
        values = np.concatenate(
            [np.int64([0, 1, 2, 3, 7, 8, 63, 64, -1, -2, -128]).astype(dtype), random_data((9,), dtype)]
        )
    divisors = values[values != 0] if names is DIVISIONS else values
    for name, result, expected in results(names, *(grid.ravel() for grid in np.meshgrid(values, divisors))):
        np.testing.assert_array_equal(result, expected, err_msg=name, strict=True)
