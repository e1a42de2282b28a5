"""Extreme values and bad operands. We give what LiteRT gives, and refuse what it refuses."""

import numpy as np
import pytest

import relay_ops as relay
from tests.extremes import KINDS, extreme_data, strays
from tests.frontend.tflite.litert import Writer, assert_same_outputs, compiled, run_litert
from tests.support import assert_matches

SHAPE = (3, 2, 2, 6)
REDUCER = {"table": "ReducerOptions", "keepDims": True}
POOL = {"table": "Pool2DOptions", "filterHeight": 2, "filterWidth": 2, "strideH": 1, "strideW": 1}
f32, i32, i8 = np.float32, np.int32, np.int8


def arithmetic(dtype):
    """A file of two inputs, and each output's name. In those that begin with a `~`, terms of the size of 1 cancel."""
    w, names = Writer(), []
    x, z = (w.input(name, (None, *SHAPE[1:]), dtype) for name in "xz")

    def node(name, *inputs, **options):
        names.append(name)
        return w.node(name.lstrip("~"), list(inputs), name, [], dtype, **options)

    outputs = [
        *(
            node(name, x)
            for name in ("ELU", "~HARD_SWISH", "SIGN", "SQUARE", "RSQRT", "LOGISTIC", "RELU6", "~LOG_SOFTMAX")
        ),
        *(node(name, x, z) for name in ("SQUARED_DIFFERENCE", "FLOOR_MOD", "PRELU", "POW")),
        *(node("~GELU", x, approximate=flag) for flag in (False, True)),
        node("FLOOR_DIV", x, w.constant([0.125, -3, np.inf, -np.inf, 7, 2**-10], dtype)),
        node("LEAKY_RELU", x, alpha=0.3),
        node("ADD_N", x, x, node("NEG", x)),
        node("~SOFTMAX", x, beta=3.0),
        node("L2_NORMALIZATION", x, table="L2NormOptions", fusedActivationFunction=0),
        node("L2_POOL_2D", x, **POOL),
        node("REDUCE_PROD", x, [2], **REDUCER),
    ]
    return w.finish(*outputs), [name for name in names if name != "NEG"]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_arithmetic_on_extreme_values(dtype):
    """float16 must give the float32 result, rounded. LiteRT's two sets of kernels differ on what is not finite."""
    (file, names), (wide, _), faults = arithmetic(dtype), arithmetic("float32"), []
    inputs = [np.concatenate([extreme_data(kind, SHAPE, dtype, seed) for kind in KINDS]) for seed in range(2)]
    model, oracles = compiled(file), [run_litert(wide, *inputs, xnnpack=flag) for flag in (False, True)]
    empties = model(*(x[:0] for x in inputs))
    for name, found, empty, *expected in zip(names, model(*inputs), empties, *oracles, strict=True):
        assert empty.shape == (0, *found.shape[1:])
        wrong = strays(found, expected, 1 if dtype == "float16" else 8, name.startswith("~"))
        # Some of its kernels clamp infinities and NaN to the greatest float.
        wrong &= np.isfinite(found) | (np.abs(expected[0]) != np.finfo(f32).max)
        if wrong.any():
            kinds = {KINDS[row // SHAPE[0]] for row in np.nonzero(wrong)[0]}
            faults.append(f"{name} {kinds}: {found[wrong][:3]}, not {[x[wrong][:3] for x in expected]}")
    assert not faults, "\n".join(faults)


def test_the_length_of_a_float_range():
    w = Writer()
    w.node("RANGE", [w.input(name, ()) for name in ("start", "limit", "delta")], "y", [None])
    steps = np.random.default_rng(0).integers(1, 40, (50, 3))
    calls = [
        f32([a / 10, a / 10 + sign * count * b / 100, sign * b / 100]) for a, b, count in steps for sign in (1, -1)
    ]
    # LiteRT adds the step 40 times over, to values of up to 20.
    assert_same_outputs(w.finish(), f32([0, 1, 0.04]), *calls, atol=40 * 2.0**-20)


def test_refusals_name_the_node_and_the_value():
    w, valid, cases, steps = Writer(), [], [], (0.5, 3)

    def given(value, spoilt=None, message=None, quantization=None):
        """An input, with a value that it cannot have."""
        cases.extend([(len(valid), np.asarray(spoilt, value.dtype), message)] * bool(message))
        valid.append(value)
        return w.input(f"x{len(valid)}", value.shape, value.dtype.name, quantization)

    table, numbers, zero = given(np.arange(8, dtype=f32).reshape(4, 2)), w.constant([7, -8]), w.constant(0)
    outputs = [
        w.node("GATHER", [table, given(i32([3]), [4], "an index is 4")], "past", []),
        w.node("GATHER", [table, given(i32([0]), [-1], "an index is -1")], "before", []),
        w.node("EMBEDDING_LOOKUP", [given(i32([2]), [9], "an index is 9"), table], "token", []),
        w.node("GATHER_ND", [table, given(i32([[3, 1]]), [[4, 0]], "an index is 4")], "pick", []),
        w.node("SCATTER_ND", [given(i32([[1]]), [[3]], "is 3"), w.constant([5], "float32"), [3]], "put", []),
        w.node("SLICE", [table, [1, 0], given(i32([3, -1]), [4, -1], "the size on axis 0 is 4")], "long", []),
        w.node("SLICE", [table, given(i32([3, 0]), [5, 0], "the begin on axis 0 is 5"), [-1, 1]], "late", []),
        w.node("PAD", [table, given(i32([[1, 0], [0, 0]]), [[-1, 0], [0, 0]], "a padding is -1")], "pad", []),
        w.node("POW", [numbers, given(i32([2, 3]), [2, -1], "an exponent is -1")], "power", [], "int32"),
        w.node("RANGE", [zero, w.constant(5), given(i32(2), -2, "delta is -2")], "range", [], "int32"),
        *(
            w.node(name, [numbers, given(i32([2, 3]), [2, 0], "0")], name, [], "int32")
            for name in ("DIV", "FLOOR_DIV", "FLOOR_MOD")
        ),
        w.node("FLOOR_DIV", [table, given(f32([2, 3]), [2, 0], "0")], "floats", []),
        w.node("MIRROR_PAD", [table, given(i32([[3, 0], [0, 1]]), [[3, 0], [0, 2]], "is 1 more")], "back", [], mode=0),
        w.node("MIRROR_PAD", [table, given(i32([[4, 0], [0, 2]]), [[7, 0], [0, 2]], "is 3 more")], "twin", [], mode=1),
        w.node("DIV", [given(i8([5]), [3], "a divisor is 0", steps)] * 2, "ratio", [], "int8", steps),
        w.node("RSQRT", [given(i8([5]), [1], "an element is -1", steps)], "root", [], "int8", steps),
        w.node("TOPK_V2", [table, given(i32(1), -1, "k is -1")], "best", []),
    ]
    w.graph.operators[-1].outputs.append(w.tensor("places", [], "int32"))
    model = compiled(file := w.finish(*outputs))
    for position, spoilt, message in cases:
        inputs = [*valid[:position], spoilt, *valid[position + 1 :]]
        with pytest.raises((RuntimeError, ValueError)):
            run_litert(file, *inputs)
        with pytest.raises(relay.Error, match=rf"node \d+ .*{message}"):
            model(*inputs)
    for found, expected in zip(model(*valid), run_litert(file, *valid), strict=True):
        assert_matches(found, expected)


def test_squeeze_keeps_a_free_dim():
    w = Writer()
    w.node("SQUEEZE", [w.input("x", (None, 1, 3))], "y", [])
    w.graph.operators[-1].builtinOptions = None
    assert compiled(w.finish())(np.zeros((2, 1, 3), f32)).shape == (2, 3)


def test_a_bias_at_the_end_of_int32():
    """LiteRT's kernels wrap here, so the oracle is arithmetic on the real numbers."""
    w, x = Writer(), np.int8([[0, 0], [127, 100], [-128, -100]])
    weight, bias = np.int8([[100, 127], [-100, -127]]), i32([2**31 - 1, -(2**31)])
    data, biases = w.input("x", (1, 1, 3, 2), "int8", (1, 0)), w.constant(bias, "int32", "bias", (2.0**-24, 0))
    matrix, kernel = (w.constant(item, "int8", "w", (2.0**-24, 0)) for item in (weight, weight[:, None, None]))
    outputs = [
        w.node("FULLY_CONNECTED", [data, matrix, biases], "dense", [], "int8", (2, 3)),
        w.node(
            "CONV_2D", [data, kernel, biases], "conv", [], "int8", (2, 3), table="Conv2DOptions", strideH=1, strideW=1
        ),
    ]
    expected = np.int8(np.rint((x @ weight.T.astype("float64") + bias) * 2.0**-25) + 3)
    for found in compiled(w.finish(*outputs))(x[None, None]):
        assert_matches(found.reshape(3, 2), expected)
