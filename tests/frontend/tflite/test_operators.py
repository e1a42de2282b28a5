"""Arithmetic, reductions and data movement against LiteRT's reference kernels. A file has many outputs."""

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.plan.steps import make_plan
from tests.frontend.tflite.litert import Writer, assert_same_outputs, pixels

REDUCER = {"table": "ReducerOptions"}


def last_digits(expected):
    """Two libraries' functions, or sums in two orders, agree to a few float32 ulps of the largest value."""
    return 2e-6 * np.abs(expected).max() if expected.dtype.kind == "f" else 0


def stacked(w, parts, dtype="float32"):
    """One output costs less to compile than many."""
    names = " ".join(w.graph.tensors[part].name for part in parts)
    return w.node("PACK", parts, names, [], dtype, valuesCount=len(parts))


def test_float_arithmetic():
    w = Writer()
    x, y = w.input("x", (None, 5)), w.constant([0.5, -1.5, 2, 3, -0.25], "float32")
    positive = w.node("ADD", [w.node("ABS", [x], "abs", []), w.constant(0.5, "float32")], "positive", [])
    unary = ["EXP", "SIN", "COS", "ROUND", "SIGN", "SQUARE", "HARD_SWISH", "ELU", "RELU_0_TO_1"]
    binary = ["PRELU", "SQUARED_DIFFERENCE", "FLOOR_MOD", "MAXIMUM"]
    comparisons = [w.node(name, [x, y], name, [], "bool") for name in ("LESS", "GREATER_EQUAL", "EQUAL", "NOT_EQUAL")]
    comparisons += [w.node(name, [x, y], name, [], "bool") for name in ("GREATER", "LESS_EQUAL")]
    comparisons += [w.node(name, comparisons[1:3], name, [], "bool") for name in ("LOGICAL_AND", "LOGICAL_OR")]
    comparisons.append(w.node("LOGICAL_NOT", comparisons[2:3], "LOGICAL_NOT", [], "bool"))
    outputs = [
        stacked(w, [w.node(name, [x], name, []) for name in unary]),
        stacked(w, [w.node(name, [positive], name, []) for name in ("LOG", "SQRT", "RSQRT")]),
        stacked(w, [w.node(name, [x, y], name, []) for name in binary]),
        stacked(w, [w.node("GELU", [x], "GELU", [], approximate=flag) for flag in (False, True)]),
        stacked(w, [w.node("CAST", [part], w.graph.tensors[part].name, []) for part in comparisons]),
        w.node("POW", [positive, y], "POW", []),
        w.node("ADD_N", [x, positive, x], "ADD_N", []),
        w.node("SELECT_V2", [comparisons[0], x, y], "SELECT_V2", []),
        w.node("SELECT", [w.input("rows", [None], "bool"), x, positive], "SELECT", []),
    ]
    data = np.linspace(-3.5, 3.75, 30, dtype="float32").reshape(6, 5)
    data[0] = 0.5, -1.5, 2.5, 0, -0.25
    assert_same_outputs(w.finish(*outputs), [data, np.arange(6) % 3 == 0], atol=last_digits)


def test_reductions_and_normalisations():
    w = Writer()
    x = w.input("x", (2, None, 3, 6))
    signs = w.node("GREATER", [x, w.constant(0, "float32")], "signs", [], "bool")
    outputs = [
        w.node("MEAN", [x, [1, 2]], "MEAN", [], keepDims=True, **REDUCER),
        w.node("SUM", [x, [-1, 3, 0]], "SUM, of an axis named twice", [], keepDims=False, **REDUCER),
        w.node("SUM", [x, []], "SUM, of no axis", [], keepDims=False, **REDUCER),
        *(w.node(name, [x, [2]], name, [], keepDims=False, **REDUCER) for name in ("REDUCE_MAX", "REDUCE_MIN")),
        w.node("REDUCE_PROD", [x, [2]], "REDUCE_PROD", [], keepDims=True, **REDUCER),
        *(w.node(name, [signs, [2]], name, [], "bool", keepDims=0, **REDUCER) for name in ("REDUCE_ANY", "REDUCE_ALL")),
        w.node("ARG_MAX", [x, [-1]], "ARG_MAX", [], "int64", outputType=4),
        w.node("ARG_MIN", [x, [1]], "ARG_MIN", [], "int32", outputType=2),
        w.node("CUMSUM", [x, w.constant(1)], "CUMSUM", [], exclusive=True, reverse=True),
        w.node("SOFTMAX", [x], "SOFTMAX", [], beta=0.7),
        w.node("LOG_SOFTMAX", [x], "LOG_SOFTMAX", []),
        w.node("L2_NORMALIZATION", [x], "L2", [], table="L2NormOptions", fusedActivationFunction=0),
    ]
    data = np.random.default_rng(0).integers(-4, 5, (2, 4, 3, 6)).astype("float32") / 2  # with ties
    data[0, 0, 0] = 0
    assert_same_outputs(w.finish(*outputs), [data], atol=last_digits)


def test_local_response_normalisation():
    """LiteRT's reference kernel leaves out the last element of each window. Its default one follows TensorFlow."""
    w = Writer()
    w.node(
        "LOCAL_RESPONSE_NORMALIZATION", [w.input("x", (1, 2, 3, 6))], "y", [], radius=2, bias=1.5, alpha=0.3, beta=0.6
    )
    data = np.linspace(-2, 2, 36, dtype="float32").reshape(1, 2, 3, 6)
    assert_same_outputs(w.finish(), [data], atol=last_digits, xnnpack=True)


def test_what_detectors_pick_their_boxes_with():
    w = Writer()
    x = w.input("x", (2, None))
    best = w.node("TOPK_V2", [x, w.constant(3)], "best", [2, 3])
    w.graph.operators[-1].outputs.append(places := w.tensor("places", [2, 3], "int32"))
    signs = w.node("GREATER", [x, w.constant(0, "float32")], "signs", [], "bool")
    found = w.node("WHERE", [signs], "found", [], "int64")
    summed = w.node("SCATTER_ND", [[[2], [2]], best, [4, 3]], "summed", [4, 3])
    assert_same_outputs(w.finish(best, places, found, summed), [np.float32([[1, 5, -2, 5, 0], [-1, 3, 2, -7, 2]])])


def test_data_movement():
    w = Writer()
    x, margins = w.input("x", (2, None, 6)), [[0, 1], [2, 1], [1, 2]]
    picks, run_time_margins = w.input("picks", (2, 2), "int32"), w.input("margins", (3, 2), "int32")
    seven = w.constant(7, "float32")
    outputs = [
        w.node("PAD", [x, margins], "PAD", []),
        w.node("PADV2", [x, run_time_margins, seven], "PADV2", []),
        w.node("MIRROR_PAD", [x, margins], "reflect", [], mode=0),
        w.node("MIRROR_PAD", [x, run_time_margins], "symmetric", [], mode=1),
        w.node("TILE", [x, [1, 2, 3]], "TILE", []),
        w.node("REVERSE_V2", [x, [1, 2]], "REVERSE_V2", []),
        w.node("GATHER", [x, picks], "GATHER", [], axis=1),
        w.node("GATHER_ND", [x, picks], "GATHER_ND", []),
        w.node("ONE_HOT", [picks, w.constant(3), seven, w.constant(-1, "float32")], "ONE_HOT", [], axis=1),
    ]
    w.node("SPLIT", [w.constant(-1), x], "SPLIT", [], numSplits=2)
    outputs += w.more_outputs(1)
    w.node("SPLIT_V", [x, [1, -1, 2], w.constant(1)], "SPLIT_V", [], numSplits=3)
    outputs += w.more_outputs(2)
    random, others = np.random.default_rng(1), [np.int32([[1, 2], [0, 1]]), np.int32([[1, 0], [0, 3], [2, 2]])]
    assert_same_outputs(w.finish(*outputs), *([pixels(random, (2, n, 6), "float32"), *others] for n in (4, 7)))


def test_operands_that_come_from_shapes():
    w = Writer()
    x = w.input("x", (None, None))
    shape = w.node("SHAPE", [x], "shape", [2], "int32", outType=2)
    half = w.node("FLOOR_DIV", [shape, [2]], "half", [2], "int32")
    back = w.node("NEG", [half], "back", [2], "int32")
    count = w.node("REDUCE_PROD", [shape, [0]], "count", [], "int32", keepDims=False, **REDUCER)
    wide = w.node("BROADCAST_ARGS", [shape, [2, 1, 1]], "wide", [3], "int32")
    outputs = [
        w.node("SLICE", [x, half, [-1, 1]], "from the middle", []),
        w.node("SLICE", [x, [0, 1], half], "half", []),
        w.node("STRIDED_SLICE", [x, back, shape, [1, 2]], "strided", [], beginMask=2),
        w.node("STRIDED_SLICE", [x, back, shape, [1, 1]], "row", [], shrinkAxisMask=1),
        w.node("FILL", [half, w.constant(3, "float32")], "FILL", []),
        w.node("ZEROS_LIKE", [x], "ZEROS_LIKE", []),
        w.node("BROADCAST_TO", [x, wide], "BROADCAST_TO", []),
        w.node("TILE", [x, half], "TILE", []),
        w.node("RANGE", [w.node("RANK", [x], "rank", [], "int32"), count, w.constant(3)], "RANGE", [], "int32"),
    ]
    random = np.random.default_rng(2)
    assert_same_outputs(w.finish(*outputs), *([pixels(random, size, "float32")] for size in [(3, 4), (6, 7)]))


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_quantised_operators_are_within_a_step(dtype):
    w, middle = Writer(), 128 if dtype == "uint8" else 0
    given, other, unit = (0.04, middle - 11), (0.031, middle + 20), (1 / 256, middle - 128)
    x = w.input("x", (1, 5, 6, 8), dtype, given)
    slope = w.constant(middle + np.arange(-80, 80, 20), dtype, quantization=(0.01, middle))
    window = {"table": "Pool2DOptions", "filterHeight": 3, "filterWidth": 2, "strideH": 2, "strideW": 2}

    def node(name, inputs, quantization, **options):
        return w.node(name, inputs, name, [], dtype, quantization, **options)

    rescaled, real = node("QUANTIZE", [x], other), w.node("DEQUANTIZE", [x], "real", [])
    outputs = [
        node("LOGISTIC", [x], unit),
        node("SOFTMAX", [x], unit, beta=1.0),
        node("HARD_SWISH", [x], other),
        node("PRELU", [x, slope], other),
        node("RELU6", [x], other),
        node("MEAN", [x, [1, 2]], other, keepDims=True, **REDUCER),
        node("QUANTIZE", [real], other),
        w.node("QUANTIZE", [x], "other sign", [], "int8" if middle else "uint8", (0.04, 128 - middle - 11)),
        # LiteRT rescales only the uint8 parts of a concatenation.
        node("CONCATENATION", [x if middle else rescaled, rescaled], other, axis=3),
    ]
    on_stored_values = [
        node("AVERAGE_POOL_2D", [x], given, fusedActivationFunction=2, **window),
        node("MAX_POOL_2D", [x], given, **window),
        node("PAD", [x, [[0, 0], [1, 0], [0, 2], [0, 0]]], given),
    ]
    inputs = [pixels(np.random.default_rng(3), (1, 5, 6, 8), dtype)]
    assert_same_outputs(w.finish(*outputs), inputs, atol=1)
    assert_same_outputs(w.finish(*on_stored_values), inputs)


def test_paddings_and_crops_computed_from_shapes_cost_no_kernel(shared):
    plan = make_plan(relay.load(shared / "models" / "can24_l0smooth.tflite"))
    assert {step.output.type.dtype for step in plan.steps if step.kernel} == {"float32"}
    assert not plan.read_by_value
