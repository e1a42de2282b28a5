"""The attention templates against NumPy, with every load and store checked."""

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.codegen.target import supported_targets
from tests import bounds, emulator, reference
from tests.random_graphs.runner import problem_with_calls_of
from tests.schedules.test_templates import compile_with
from tests.support import assert_matches

ANY = relay.Any()
# Heads, queries, keys. They meet single rows, partial vectors and tiles, several groups and several blocks.
SIZES = [(1, 1, 1), (2, 1, 130), (3, 16, 16), (1, 18, 0), (2, 75, 67), (1, 150, 200)]


def layer(dtype, depth, width, **attrs):
    shapes = {"query": (ANY, ANY, depth), "key": (ANY, ANY, depth), "value": (ANY, ANY, width)}
    matrices = [relay.var(name, shape=shape, dtype=dtype) for name, shape in shapes.items()]
    masks = relay.var("seen", shape=(ANY, ANY), dtype="bool"), relay.var("bias", shape=(ANY, ANY, ANY), dtype=dtype)
    last = relay.var("last", shape=(ANY, 1), dtype="int64")
    arguments = [*matrices, relay.Tuple([*masks, last]), relay.const(0.5), relay.const(0.7)]
    return relay.IRModule.from_expr(relay.Call("nn.attention", arguments, {"fills": [-np.inf, 0, -np.inf], **attrs}))


def inputs_of(heads, queries, keys, depth, width, dtype="float32"):
    random = np.random.default_rng(queries)
    bias = [(heads, 1, keys), (1, queries, keys), (1, queries, 1)][queries % 3]
    shapes = {"query": (heads, queries, depth), "key": (heads, keys, depth), "value": (heads, keys, width)}
    inputs = {name: random.standard_normal(shape).astype(dtype) for name, shape in (shapes | {"bias": bias}).items()}
    seen = random.random((queries, keys)) < 0.8
    seen[-2:, :64] = False  # Their first block is hidden, as all are from the first queries of a long sequence.
    return inputs | {"seen": seen, "last": np.arange(keys - queries, keys)[:, None]}


def spoiled(inputs):
    """With infinities, NaNs, and values whose sum overflows unless the weights are divided first."""
    query, key, value = (inputs[name].copy() for name in ("query", "key", "value"))
    query[0, 20, 1], key[1, 3, 0], query[0, 30, 0] = np.nan, np.inf, np.inf
    value[0, 5, 0], value[0, 66, 1], value[0, :, 2] = np.inf, np.nan, np.finfo(value.dtype).max / 2
    return inputs | {"query": query, "key": key, "value": value}


def assert_right(run, module, inputs, tolerance):
    with np.errstate(all="ignore"):
        [expected] = reference.run(module, inputs)
    [result] = run(inputs)
    scale = np.maximum(np.abs(np.nan_to_num(expected, posinf=1, neginf=1)), 1)
    assert_matches(result / scale, expected / scale, tolerance)


@pytest.mark.parametrize(
    ("target", "dtype", "fixed", "config", "attrs"),
    [
        ("cpu", "float32", True, {}, {"zeros": "result", "axes": (1, 0, 2)}),
        ("x86-avx2", "float16", False, {"tiles": 2, "keys": 32}, {"zeros": "nan", "cap": 3.0}),
        ("portable", "float32", False, {}, {}),
    ],
)
def test_the_cpu_template(target, dtype, fixed, config, attrs):
    if target not in ("cpu", *supported_targets()):
        pytest.skip(f"this CPU cannot run {target}")
    module = layer(dtype, *((35, 72) if fixed else (ANY, ANY)), **attrs)
    calls = [inputs_of(*size, 35, 72, dtype) for size in SIZES]
    calls += [spoiled(calls[4]), *([] if fixed else [inputs_of(2, 20, 9, depth, 5, dtype) for depth in (0, 3)])]
    with bounds.checked(optimise=False):
        model = compile_with(module, target, lambda *_: config)
        for inputs in calls:
            assert_right(model.run, module, inputs, 2e-3 if dtype == "float16" else 4e-6)


def test_the_cuda_template():
    module = layer("float32", ANY, ANY, zeros="weights", axes=(1, 0, 2))
    calls = [inputs_of(1, 1, 33, 130, 131), inputs_of(1, 3, 0, 2, 2), spoiled(inputs_of(2, 33, 67, 5, 4))]
    model = emulator.compile_with(module, "cuda", lambda *_: {})
    for inputs in calls:
        assert_right(model.run, module, inputs, 4e-6)


@pytest.mark.parametrize(
    ("dtype", "depth", "width", "attrs"),
    [
        ("float32", 36, 40, {"zeros": "result", "axes": (1, 0, 2)}),
        ("float16", 16, 8, {"zeros": "nan", "cap": 3.0}),
        ("float32", 4, 4, {}),
    ],
)
def test_the_cuda_template_on_tensor_cores(dtype, depth, width, attrs):
    module = layer(dtype, depth, width, **attrs)
    calls = [inputs_of(*size, depth, width, dtype) for size in [(1, 1, 1), (1, 18, 0), (1, 5, 32), (2, 75, 67)]]
    model = emulator.compile_with(module, "cuda", lambda _, knobs: {"split_floats": knobs["split_floats"][1]})
    for inputs in (*calls, spoiled(calls[-1])):
        assert_right(model.run, module, inputs, 2e-3 if dtype == "float16" else 4e-6)


def test_calls_that_the_signature_draws():
    assert problem_with_calls_of("nn.attention", count=1) is None
