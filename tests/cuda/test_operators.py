"""Every operator, a user's too, and a whole model give on the emulated GPU what they should."""

import numpy as np
import pytest
from tvm import te

import relay_ops as relay
from benchmarks.runtimes import source_runtime
from relay_ops.ir import operator
from relay_ops.ir.expr import substitute
from tests import emulator, reference
from tests.models.agreement import TRAINED, assert_floats_agree
from tests.models.samples import SAMPLES
from tests.random_graphs import tolerance
from tests.random_graphs.generator import Case, generate, one_call
from tests.random_graphs.runner import problem_with
from tests.random_graphs.signatures import SIGNATURES
from tests.support import assert_matches, free_like, random_data

PARTS = 6


def together(signatures, seed=0):
    return joined(one_call(signature, seed) for signature in signatures)


def joined(cases):
    """One program with the last output of each, as each build costs more than several kernels."""
    outputs, runs = [], ({}, {})
    for number, case in enumerate(cases):
        renamed = {old: relay.var(f"{old.name_hint}_{number}", old.type_annotation) for old in case.runs[0]}
        outputs.append(substitute(case.outputs[-1], renamed))
        for run, values in zip(runs, case.runs, strict=True):
            run.update({renamed[old]: value for old, value in values.items()})
    return Case(tuple(outputs), runs)


@pytest.mark.parametrize("part", range(PARTS))
def test_every_operator_matches_the_reference(part):
    signatures = SIGNATURES[part::PARTS]
    case = together(signatures)
    model = emulator.compile_with(case.module, "cuda", lambda kernel, knobs: {})
    for run, inputs in enumerate(case.runs):
        for signature, output, result in zip(signatures, case.outputs, model.run(case.inputs(run)), strict=True):
            values = dict(inputs)
            expected, allowed = reference.evaluate(output, values), tolerance.bound(output, values)
            assert (result.shape, result.dtype) == (expected.shape, expected.dtype), signature.operator
            if allowed:
                assert np.all(np.abs(result.astype("float64") - expected) <= allowed), signature.operator
            else:
                np.testing.assert_array_equal(result, expected, signature.operator)


def test_specialised_modules_match_the_reference(gpu):
    assert problem_with(together(SIGNATURES[::16], seed=1), "cuda", "release") is None


@pytest.mark.parametrize("first", [100, 108])
def test_random_graphs_match_the_reference(gpu, first):
    """The emulator checks the bounds."""
    assert problem_with(joined(map(generate, range(first, first + 8))), "cuda", "release") is None


def test_integers_and_halves_at_their_edges_keep_the_cpu_s_bits():
    floats = [0.0, -0.0, np.inf, -np.inf, np.nan, 0.5, -1.5, 2.5, 300, -7e4, 3e9, 1e-7, 1e19]
    integers = [0, 1, 2, 7, 63, 64, -1, -2, -128, 127, -(2**31), -(2**63), 2**63 - 1]
    results, inputs = [], []
    for dtype in ("float16", "float32", "int8", "uint16", "int32", "int64"):
        with np.errstate(over="ignore"):
            values = np.array(floats if "float" in dtype else integers).astype(dtype)
        a, b = (grid.ravel() for grid in np.meshgrid(values, values))
        x, y = (relay.var(f"{name}_{dtype}", shape=a.shape, dtype=dtype) for name in "xy")
        names = ["add", "multiply", "divide", "floor_divide", "mod", "maximum", "minimum"]
        names += [] if "float" in dtype else ["left_shift", "right_shift", "floor_mod"]
        casts = [x.astype(other).astype(dtype) for other in ("bool", "uint8", "int32", "float16")]
        divisor = y if "float" in dtype else relay.where(y, y, relay.const(3, dtype))
        calls = [relay.Call(name, [x, divisor if "divide" in name or "mod" in name else y]) for name in names]
        results.append(relay.concatenate([*calls, *casts], 0))
        inputs += [a, b]
    emulator.check(relay.Tuple(results), [inputs])


def test_a_user_s_operator_gets_plain_loops_in_place_of_its_template_for_a_cpu(monkeypatch):
    monkeypatch.setattr(operator, "_operators", dict(operator.registered()))

    def compute(data):
        k = te.reduce_axis((0, data.shape[1]))
        squares = te.compute(data.shape[:1], lambda i: te.sum(data[i, k] * data[i, k], axis=k))
        return te.compute(data.shape, lambda i, j: data[i, j] / te.sqrt(squares[i]))

    def for_a_cpu(loops, config):
        raise AssertionError

    relation, template = lambda call: call.type("data"), relay.op.template(for_a_cpu, knobs={"unused": [1]})
    relay.op.register("my.unit", relation=relation, compute=compute, pattern="opaque", template=template)
    data = random_data((5, 333))
    model = emulator.compile_with(relay.Call("my.unit", [free_like(data)]), "cuda", lambda kernel, knobs: {})
    assert_matches(model(data), data / np.linalg.norm(data, axis=1, keepdims=True), 1e-6)


def test_espcn_matches_onnx_runtime_in_both_tiers(shared, gpu):
    sample = next(sample for sample in SAMPLES if sample.file == "espcn_x2.onnx")
    path = shared / "models" / sample.file
    model, peer = relay.compile(relay.load(path), "cuda", specialize=False), source_runtime(path, threads=1)
    photo = next(sample.images(shared))
    inputs = [dict.fromkeys(model.inputs, photo[:, 20 : 20 + h, 40 : 40 + w].copy()) for h, w in [(13, 18), (3, 37)]]
    model.specialize(inputs[0])
    for each in inputs:
        assert_floats_agree(model.run(each), peer.run(each), TRAINED)
    assert (model.stats.hits, model.stats.misses) == (1, 1)


def test_sine_and_cosine_of_small_and_large_angles():
    x, angles = relay.var("x", shape=(6,)), np.float32([0, 1.5, -700, 9000, 3e30, np.nan])
    module = relay.IRModule.from_expr(relay.sin(x) + relay.cos(x))
    [result] = emulator.compile_with(module, "cuda", lambda kernel, knobs: {}).run({"x": angles})
    assert_matches(result, np.sin(angles) + np.cos(angles), 3e-7)
