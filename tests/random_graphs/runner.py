"""Runs a case in both tiers, compares it with the reference, and shrinks it if it fails."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np

import relay_ops as relay
from relay_ops.graph.scopes import operands
from relay_ops.graph.typer import Typer
from relay_ops.ir.expr import post_order, substitute
from relay_ops.plan.bands.settings import banding
from tests import bounds, reference
from tests.random_graphs import tolerance
from tests.random_graphs.generator import generate, one_call
from tests.random_graphs.signatures import SIGNATURES

BUILDS = {"checked": bounds.checked, "quick": partial(bounds.checked, optimise=False), "release": nullcontext}


def check_seed(seed, target="cpu", build="checked"):
    """None if the graph of this seed passes, else a report with a small program that fails."""
    case = generate(seed)
    problem = problem_with(case, target, build)
    return problem and report(seed, target, build, *shrunk(case, problem, target, build))


def problem_with(case, target="cpu", build="checked"):
    """The first thing that goes wrong, in words, or None."""
    # Bounds are checked in one table, so no two kernels may run at once.
    takes_turns = case.banding.is_forced and build != "release"
    try:
        with BUILDS[build](), banding(replace(case.banding, shares=True) if takes_turns else case.banding):
            model = relay.compile(case.module, target, specialize=False)
            generic = [model.run(case.inputs(run)) for run in range(len(case.runs))]
            model.specialize(case.inputs(0))
            specialised = model.run(case.inputs(0))
    except Exception as error:  # The program is valid, so any error is a finding.
        return f"{type(error).__name__}: {error}"
    for run, inputs in enumerate(case.runs):
        values = dict(inputs)
        for number, output in enumerate(case.outputs):
            expected, allowed = reference.evaluate(output, values), tolerance.each_bound(output, values)
            comparisons = [("the generic module", generic[run][number], "the reference", expected, allowed)]
            if run == 0:
                ours = ("the specialised module", specialised[number])
                comparisons.append((*ours, "the reference", expected, allowed))
                if expected.dtype.kind != "f":
                    comparisons.append((*ours, "the generic module", generic[run][number], 0))
            for comparison in comparisons:
                if difference := _difference(*comparison):
                    return f"run {run}, output {number}: {difference}"
    return None


def problem_with_calls_of(operator, count):
    """The first problem in `count` calls by each signature of an operator, or None."""
    signatures = [signature for signature in SIGNATURES if signature.operator == operator]
    assert signatures, f"{operator} has no signature"
    problems = (problem_with(one_call(signature, seed)) for signature in signatures for seed in range(count))
    return next(filter(None, problems), None)


def _difference(name, actual, other, expected, allowed):
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return f"{name} gives {actual.dtype}{list(actual.shape)}, and {other} {expected.dtype}{list(expected.shape)}"
    right = np.abs(actual.astype("float64") - expected) <= allowed if np.any(allowed) else actual == expected
    if right.all():
        return None
    at = tuple(np.argwhere(~right)[0].tolist())
    limit = np.broadcast_to(allowed, right.shape)[at]
    return (
        f"{name} gives {actual[at]!s} at {at}, and {other} {expected[at]!s}; "
        f"{np.sum(~right)} of {right.size} elements differ by too much, here over {limit:.3g}"
    )


def shrunk(case, problem, target, build):
    """A case that still fails, and its problem: the earliest expression that is wrong, with the least before it."""
    for expr in _computed(case.body):
        candidate = replace(case, outputs=(expr,))
        if found := problem_with(candidate, target, build):
            case, problem = candidate, found
            break
    while True:
        for expr in reversed(_computed(case.body)):
            candidate = None if expr in case.outputs else _given_as_input(case, expr)
            if found := candidate and problem_with(candidate, target, build):
                case, problem = candidate, found
                break
        else:
            return case, problem


def _computed(root):
    """Those outside the bodies of loops."""
    return [expr for expr in post_order(root, children=operands) if isinstance(expr, relay.Call | relay.If)]


def _given_as_input(case, expr):
    """The case with the reference's value of `expr` as an input in its place."""
    try:
        variable = relay.var(f"given{len(case.runs[0])}", Typer().type_of(expr))
    except relay.Error:
        return None
    runs = tuple({**run, variable: reference.evaluate(expr, dict(run))} for run in case.runs)
    return replace(case, outputs=substitute(relay.Tuple(case.outputs), {expr: variable}).fields, runs=runs)


def report(seed, target, build, case, problem):
    lines = [f"seed {seed} fails: {problem}", case.module.astext().rstrip()]
    for run in range(len(case.runs)):
        shown = (
            f"{name}={array.tolist()}" if array.size <= 16 else f"{name}: {array.dtype}{list(array.shape)}"
            for name, array in case.inputs(run).items()
        )
        lines.append(f"run {run}: {', '.join(shown)}")
    if case.banding.is_forced:
        lines.append(f"with {case.banding}")
    options = f"--seed {seed} --count 1 --target '{target}' --build {build}"
    return "\n".join([*lines, f"again: python -m tests.random_graphs {options}"])
