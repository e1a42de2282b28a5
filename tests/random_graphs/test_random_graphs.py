import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.ir.expr import post_order
from relay_ops.ir.operator import registered
from relay_ops.plan.bands.plans import plans_for
from relay_ops.plan.steps import make_plan
from relay_ops.transform.pipeline import optimized
from tests import reference
from tests.random_graphs import runner, tolerance
from tests.random_graphs.generator import FIRST_CHAIN, Case, generate, one_call
from tests.random_graphs.isolation import reports
from tests.random_graphs.signatures import SIGNATURES

BUILT_IN = {name for name, operator in registered().items() if operator.built_in}


@pytest.mark.parametrize("seed", range(100))
def test_a_random_graph_matches_the_reference(seed):
    if failure := runner.check_seed(seed, build="checked" if seed >= 25 else "release"):
        pytest.fail(failure, pytrace=False)


@pytest.mark.parametrize("seed", range(FIRST_CHAIN, FIRST_CHAIN + 10))
def test_a_random_chain_matches_the_reference_in_bands(seed):
    if failure := runner.check_seed(seed, build="quick" if seed % 3 else "release"):
        pytest.fail(failure, pytrace=False)


def test_most_random_chains_really_pass_rows_from_kernel_to_kernel():
    def longest_chain(case):
        banded = plans_for(make_plan(optimized(case.module)), case.banding, gpu=False).banded
        sections = [step.section for step in banded.steps if step.section] if banded else []
        return max((len(chain.links) for section in sections for chain in section.chains), default=0)

    cases = [generate(FIRST_CHAIN + number) for number in range(12)]
    assert sum(longest_chain(case) > 1 for case in cases) >= 9
    assert any(case.banding.rows == 1 for case in cases)
    assert any(case.banding.columns for case in cases)


def test_every_operator_has_a_signature_and_a_reference():
    assert {signature.operator for signature in SIGNATURES} == BUILT_IN
    assert set(reference.OPERATORS) == BUILT_IN


@pytest.mark.parametrize("signature", SIGNATURES, ids=lambda signature: signature.operator)
def test_every_signature_draws_a_well_typed_call_that_survives_printing(signature):
    module = relay.transform.InferType()(one_call(signature).module)
    assert signature.operator in {expr.op.name for expr in post_order(module["main"]) if isinstance(expr, relay.Call)}
    assert relay.parse(module.astext()) == module


def test_the_generator_reaches_branches_loops_and_packed_layouts():
    missing = {"if", "loop", "packed"}
    for seed in range(500):
        for expr in post_order(generate(seed).body):
            if isinstance(expr, relay.Call) and expr.attrs.get("layout", "").endswith("c"):
                missing -= {"packed"}
            missing -= {"if" if isinstance(expr, relay.If) else "loop" if isinstance(expr, relay.Let) else None}
        if not missing:
            break
    assert not missing


def test_a_seed_fixes_the_program_and_its_inputs():
    first, second = generate(7), generate(7)
    assert first.module == second.module != generate(8).module
    np.testing.assert_equal(first.inputs(1), second.inputs(1))


def test_no_bound_holds_for_a_floor_of_an_inexact_value():
    x = relay.var("x", shape=(1, 1, 2))
    picked, blended = (relay.image.resize1d(x, [5], method=method) for method in ("nearest_neighbor", "linear"))
    values = {x: np.float32([[[1, 2]]])}
    outputs = [relay.floor(picked), blended, relay.floor(blended)]
    reference.evaluate(relay.Tuple(outputs), values)
    exact, small, none = (tolerance.bound(output, values) for output in outputs)
    assert (exact, none) == (0, np.inf)
    assert 0 < small < 1e-5


@pytest.fixture
def shuffle():
    """A depth_to_space between two operators that play no part in its faults."""
    x = relay.var("x", shape=(1, 8, relay.Any(), 3), dtype="uint8")
    arrays = [np.arange(24 * rows, dtype="uint8").reshape(1, 8, rows, 3) for rows in (2, 5)]
    return Case((relay.abs(relay.nn.depth_to_space(relay.negative(x), 2)),), tuple({x: array} for array in arrays))


def test_a_wrong_reference_is_caught_and_shrunk_to_a_program_that_fails(shuffle, monkeypatch):
    assert runner.problem_with(shuffle) is None
    right = reference.OPERATORS["nn.depth_to_space"]
    monkeypatch.setitem(reference.OPERATORS, "nn.depth_to_space", lambda *arguments: right(*arguments)[..., ::-1])
    monkeypatch.setattr(runner, "generate", lambda seed: shuffle)
    first, *lines = runner.check_seed(41).splitlines()
    assert first.startswith("seed 41 fails: run 0, output 0: the generic module gives")
    assert "--seed 41 --count 1" in lines[-1]
    program = relay.parse("\n".join(lines[:-3]))
    calls = [expr.op.name for expr in post_order(program["main"]) if isinstance(expr, relay.Call)]
    assert calls == ["nn.depth_to_space"]


def test_a_kernel_that_is_wrong_in_one_element_of_one_tier_is_caught(shuffle, monkeypatch):
    class Faulty(relay.compile(shuffle.module, specialize=False).__class__):
        def run(self, inputs):
            [result] = super().run(inputs)
            result.flat[-1] ^= bool(self._tiers.specialised)
            return [result]

    monkeypatch.setattr("relay_ops.compiler.model.Model", Faulty)
    problem = runner.problem_with(shuffle)
    assert "the specialised module gives" in problem
    assert "1 of 48 elements" in problem


def dies_on_seed_3(seed, target, build):
    if seed == 3:
        os._exit(1)


def test_a_crash_is_reported_with_its_seed_and_the_rest_still_run():
    before, crash, after = reports([2, 3, 4], "cpu", "checked", dies_on_seed_3)
    assert (before, after) == (None, None)
    assert crash.startswith("seed 3 fails: the process crashed")
    assert generate(3).module.astext().strip() in crash


def test_the_command_takes_a_seed_a_count_and_a_target():
    def command(*options):
        arguments = [sys.executable, "-m", "tests.random_graphs", "--seed", "3", *options]
        return subprocess.run(arguments, capture_output=True, text=True, cwd=Path(__file__).parents[2])

    passed, failed = command("--count", "1"), command("--count", "1", "--target", "abacus")
    assert (passed.returncode, passed.stdout) == (0, "seeds 3 to 3 on cpu: 0 failed\n")
    assert failed.returncode == 1
    assert re.match("seed 3 fails: .*abacus", failed.stdout)
