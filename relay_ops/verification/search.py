"""Telling a fault from rounding, and finding the node at which it begins.

A network may magnify a rounding without limit: a quantised one does, and so does an arg-max. So no bar on its outputs
both passes every sound model and catches every fault. Here the source runtime instead computes each piece of the
network from our inputs to that piece, where nothing has had room to grow. The first pieces are our own kernels, so
that what is checked is the code that users run, fused as it is. A kernel that differs is cut into its nodes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from relay_ops.compiler.model import Model
from relay_ops.graph.nodes import MAX_VALUE_ELEMENTS
from relay_ops.ir.module import IRModule
from relay_ops.plan.sources import source_nodes
from relay_ops.plan.steps import make_plan
from relay_ops.runtime.random_state import RANDOM_STATE
from relay_ops.verification.agreement import agrees, error_of, is_as_near, says_little
from relay_ops.verification.network import Graph, Node, Part, Program
from relay_ops.verification.runtimes import Inputs

_Arrays = Sequence[np.ndarray]
_Cuts = Mapping[Node, Sequence[str]]
# A few of a float32's last bits.
_NUDGE = 2.0**-21
# The most that a lone node's own sensitivity excuses. A nudge moves a floor by far more, and would hide a fault in it.
_MAX_EXCUSED = 0.02


@dataclass(frozen=True)
class Finding:
    """The first node that differs, and the smallest program found in which it does."""

    node: str
    nodes: Sequence[str]
    program: Program
    inputs: Inputs
    found: _Arrays
    expected: _Arrays


class Search:
    """In one graph. It keeps what it compiles, for other sizes."""

    def __init__(self, graph: Graph, model: Model, compile: Callable[[IRModule], Model]) -> None:
        self.graph, self._compile = graph, compile
        self._models: dict[tuple[Part, bool], Model] = {}
        self._types = dict(zip(graph.whole.inputs, model.inputs.values(), strict=True))
        self._whole = graph.whole.making(graph.whole.outputs, graph.whole.inputs)
        self._kernel_ends = _kernel_ends(self._whole.cuts(), self._whole.outputs, model)
        self._specialised = False

    def finding(
        self, inputs: Inputs, found: _Arrays, references: Sequence[_Arrays], specialised: bool
    ) -> Finding | None:
        """None if rounding explains how `found` differs from the first of `references`."""
        self._specialised, outputs = specialised, self.graph.whole.outputs
        values = dict(zip(self.graph.whole.inputs, inputs.values(), strict=True))
        ours, *theirs = (dict(zip(outputs, arrays, strict=True)) for arrays in (found, *references))
        first = self._first(self._whole, self._kernel_ends, values, ours, theirs)
        return first and self._smallest(*first)

    def _first(
        self, part: Part, cuts: _Cuts, given: Inputs, found: Inputs, references: Sequence[Inputs]
    ) -> tuple[Node, Inputs] | None:
        """The first node that differs, and the values that are known by then."""
        exposed = part.making([*part.outputs, *(key for keys in cuts.values() for key in keys)], part.inputs)
        values = {**given, **self._ours(exposed, given)}
        for node, keys in cuts.items():
            piece = part.making(keys, values)
            unlike = self._unlike(piece, values, values)
            may_hide = all(key in part.outputs and says_little(values[key]) for key in keys)
            if (unlike or may_hide) and len(inner := piece.cuts()) > 1 and cuts != part.cuts():
                own = {key: values[key] for key in piece.inputs}
                if first := self._first(piece, inner, own, values, unlike or [values]):
                    return first[0], {**values, **first[1]}
            elif unlike and not self._is_excused(piece, values, unlike[0]):
                return node, values
        # Each piece is sound, so `values` show how far rounding alone takes the outputs. But the cuts changed the code.
        samples = [values, *references[1:], *self._nudged(part, given)]
        far = [key for key in part.outputs if not is_as_near(found[key], references[0][key], (s[key] for s in samples))]
        suspect = next((node for node, keys in cuts.items() if not set(keys).isdisjoint(far)), None)
        return (self._bisected(part, cuts, suspect, values), values) if suspect else None

    def _bisected(self, part: Part, cuts: _Cuts, suspect: Node, values: Inputs) -> Node:
        """For a fault that a cut hides: the first node such that the program which ends with it differs."""

        def up_to(node: Node) -> Part:
            return part.making(cuts[node], part.inputs)

        open_nodes = [node for node in up_to(suspect).nodes if node in cuts and node is not suspect]
        while open_nodes:
            start = up_to(middle := open_nodes[len(open_nodes) // 2])
            found, expected = self._ours(start, values), self._references(start, values)[0]
            is_sound = all(is_as_near(found[key], expected[key], [values[key]]) for key in start.outputs)
            suspect, before = suspect if is_sound else middle, set(start.nodes)
            open_nodes = [node for node in open_nodes if node is not middle and (node in before) != is_sound]
        return suspect

    def _smallest(self, node: Node, values: Inputs) -> Finding:
        """A fault may need the nodes before it, so the program grows backwards until it shows."""
        outputs, given, steps = self._whole.cuts()[node], dict(values), 1
        while True:
            part = self._whole.making(outputs, given)
            found = self._ours(part, values)
            if self._unlike(part, values, found):
                break
            if set(part.inputs) <= set(self._whole.inputs):
                found = self._ours(part := self._whole, values)
                break
            for _ in range(steps):
                inner = set(self._whole.making(outputs, given).inputs).difference(self._whole.inputs)
                given = {key: value for key, value in given.items() if key not in inner}
            steps *= 2
        expected, names = self._references(part, values)[0], list(dict.fromkeys(each.name for each in part.cuts()))
        inputs = dict(
            zip(self._models[part, self._specialised].inputs, map(values.__getitem__, part.inputs), strict=True)
        )
        return Finding(node.name, names, self._program(part, values), inputs, [*found.values()], [*expected.values()])

    def _program(self, part: Part, values: Inputs) -> Program:
        return self.graph.program(part, self._types, values)

    def _ours(self, part: Part, values: Inputs) -> dict[str, np.ndarray]:
        # A model that has been specialised cannot be made to run its generic code at those sizes again.
        if (model := self._models.get((part, self._specialised))) is None:
            model = self._models[part, self._specialised] = self._compile(self._program(part, values).load())
            self._types = dict(zip(part.outputs, model.outputs.values(), strict=True)) | self._types
        inputs = dict(zip(model.inputs, map(values.__getitem__, part.inputs), strict=True))
        if self._specialised:
            model.specialize(inputs)
        return dict(zip(part.outputs, model.run(inputs), strict=True))

    def _each_reference(self, part: Part, values: Inputs) -> Iterator[dict[str, np.ndarray]]:
        results = self._program(part, values).references({key: values[key] for key in part.inputs})
        return (dict(zip(part.outputs, arrays, strict=True)) for arrays in results)

    def _references(self, part: Part, values: Inputs) -> list[dict[str, np.ndarray]]:
        return list(self._each_reference(part, values))

    def _unlike(self, part: Part, values: Inputs, found: Inputs) -> list[Inputs]:
        """The source runtime's results in each of its modes; or none, if those of one agree with `found`."""
        references: list[Inputs] = []
        for each in self._each_reference(part, values):
            if all(agrees(found[key], each[key], quantised=self.graph.is_quantised) for key in part.outputs):
                return []
            references.append(each)
        return references

    def _nudged(self, part: Part, values: Inputs) -> list[Inputs]:
        """The source runtime's results where the data is off in its last bits. Small inputs may decide sizes."""
        generator, nudged = np.random.default_rng(0), {key: values[key] for key in part.inputs}
        for key, array in nudged.items():
            if array.dtype.kind == "f" and array.size > MAX_VALUE_ELEMENTS:
                nudged[key] = (array * generator.uniform(1 - _NUDGE, 1 + _NUDGE, array.shape)).astype(array.dtype)
        return [next(self._each_reference(part, nudged))]

    def _is_excused(self, piece: Part, values: Inputs, expected: Inputs) -> bool:
        """Whether a lone node draws random numbers, or magnifies a rounding as much in the source runtime."""
        if any(param.name_hint == RANDOM_STATE for param in self._program(piece, values).load()["main"].params):
            return True
        [nudged] = self._nudged(piece, values)
        return all(
            error_of(values[key], expected[key]) <= _MAX_EXCUSED * (expected[key].dtype.kind == "f")
            and is_as_near(values[key], expected[key], [nudged[key]])
            for key in piece.outputs
        )


def _kernel_ends(cuts: _Cuts, outputs: Sequence[str], model: Model) -> _Cuts:
    """Those of `cuts` whose tensors reach memory anyway. A node that no kernel names, such as a reshape, is not one."""
    places = {node.name: place for place, node in enumerate(cuts)}
    steps = (step for step in make_plan(model._job.program.module).steps if step.kernel or step.body)
    ends = {max((places[name] for name in source_nodes(step) if name in places), default=-1) for step in steps}
    return {node: keys for n, (node, keys) in enumerate(cuts.items()) if n in ends or not set(keys).isdisjoint(outputs)}
