"""Each rule against the NumPy reference: a span depends on nothing but what the rule names, and on the ends of that."""

import random
from collections import defaultdict

import numpy as np
import pytest

from relay_ops.graph.cut import Cut, Span
from relay_ops.graph.elaborate import Example, elaborate
from relay_ops.graph.nodes import flatten
from relay_ops.ir.operator import get
from tests import reference
from tests.random_graphs.generator import one_call
from tests.random_graphs.signatures import SIGNATURES

RULED = sorted({signature.operator for signature in SIGNATURES if get(signature.operator).window_rule})
# Of an end of a span, before it counts as one that is never needed.
ENOUGH_TRIALS = 6


@pytest.fixture(autouse=True)
def banded(monkeypatch):
    monkeypatch.setattr("relay_ops.graph.cut.IS_WHOLE", False)


def along(axis, start, stop):
    return (slice(None),) * axis + (slice(start, stop),)


def disturbed(array, *places):
    """Integers trade places, so that indices stay in range."""
    result = array.copy()
    for place in places:
        others = np.random.default_rng(0).choice(array.ravel(), result[place].shape)
        result[place] = others + 64 * (1 + np.abs(others).max(initial=0) / 64) if array.dtype.kind == "f" else others
    return result


class Drawn:
    """A call, typed for its first inputs."""

    def __init__(self, signature, seed):
        case = one_call(signature, seed)
        [self.expr], self.values = case.outputs, case.runs[0]
        self.variables = {variable.name_hint: variable for variable in case.module["main"].params}
        arrays = [self.values[variable] for variable in self.variables.values()]
        self.tensor = elaborate(
            case.module, [Example(a.shape, a if a.size <= 32 and n else None) for n, a in enumerate(arrays)]
        ).result
        self.expected = reference.evaluate(self.expr, dict(self.values))

    def cuts(self, generator, count):
        """Random spans of each axis, that the rule has accepted."""
        node, result = self.tensor.node, self.tensor.type
        types = [tensor.type for tensor in flatten(node.inputs)]
        for axis, length in enumerate(result.shape):
            whole = Cut(node.parameters, types, result, axis, Span(0, length))
            if length == 1 or whole.changes_by(node.op) is None:
                continue
            for _ in range(count):
                ends = sorted(generator.sample(range(0, length + 1, whole._multiple), 2))
                cut = Cut(node.parameters, types, result, axis, Span(*ends))
                cut.changes_by(node.op)
                yield cut

    def is_changed(self, cut, number, *places):
        """Whether the span of the result depends on these places of an input. None for one that is no variable."""
        if (variable := self.variables.get(flatten(self.tensor.node.inputs)[number].name)) is None:
            return None
        with np.errstate(all="ignore"):
            found = reference.evaluate(self.expr, {**self.values, variable: disturbed(self.values[variable], *places)})
        span = along(cut.axis, *cut.span)
        return not np.array_equal(found[span], self.expected[span], equal_nan=True)


def faults(operator, seeds, spans=2):
    generator, needed = random.Random(0), defaultdict(list)
    for drawn in (Drawn(each, seed) for each in SIGNATURES if each.operator == operator for seed in range(seeds)):
        if drawn.tensor.node.op is not get(operator) or len(set(inputs := flatten(drawn.tensor.node.inputs))) < len(
            inputs
        ):
            continue
        spec = drawn.tensor.node.parameters.get("spec")
        form = getattr(getattr(spec, "convention", None), "method", None)
        for cut in drawn.cuts(generator, spans):
            for number, (axis, (start, stop), ratio) in cut._reads.items():
                if drawn.is_changed(cut, number, along(axis, 0, start), along(axis, stop, None)):
                    yield f"too few: {drawn.expr} at {cut.span} of axis {cut.axis} is given {start}:{stop}"
                ends = {"start": start > 0 and start, "stop": stop < cut.inputs[number].shape[axis] and stop - 1}
                for end, place in ends.items():
                    if place and not ratio and stop - start > 1 and cut.inputs[number].dtype.startswith("float"):
                        needed[form, end].append(drawn.is_changed(cut, number, along(axis, place, place + 1)))
    for key, trials in needed.items():
        if trials.count(False) >= ENOUGH_TRIALS and True not in trials:
            yield f"too many: {key} is never needed"


def is_sliding(operator):
    return get(operator).pattern.name in ("INJECTIVE", "OUT_ELEMWISE_FUSABLE")


@pytest.mark.parametrize("operator", RULED)
def test_a_rule_names_what_a_span_depends_on(operator):
    assert not list(faults(operator, seeds=6 if is_sliding(operator) else 1))


@pytest.mark.parametrize(
    ("earlier", "later", "fault"), [(-1, 0, "too few"), (0, -1, "too few"), (1, 0, "too many"), (0, 1, "too many")]
)
def test_a_rule_that_is_one_row_out_is_caught(earlier, later, fault, monkeypatch):
    read = Cut.read
    monkeypatch.setattr(
        Cut, "read", lambda cut, n, axis, start, stop: read(cut, n, axis, start - earlier, stop + later)
    )
    assert next(faults("nn.conv2d", seeds=6)).startswith(fault)
