"""What one call of a model does, step by step. Needs no TVM."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from relay_ops.graph.elaborate import Example, elaborate
from relay_ops.graph.nodes import Check, DataCheck, Graph, Nested, Node, Routine, Tensor, flatten, map_nested
from relay_ops.ir import operator, scalar
from relay_ops.ir.module import IRModule, constants_of
from relay_ops.ir.scalar import Scalar, Value
from relay_ops.ir.scalar_text import LEAVES
from relay_ops.plan.families import shared_kernels
from relay_ops.plan.fusion import base_of, fuse, is_view
from relay_ops.plan.kernel import Kernel, describe_group, map_leaves
from relay_ops.plan.loops import Jump, Turn, as_loop, grow_in_place, invariants
from relay_ops.plan.views import read_through_views
from relay_ops.stages import stage

if TYPE_CHECKING:
    from relay_ops.plan.bands.chains import Section


@dataclass(frozen=True)
class Step:
    """Makes `output` when `guard` holds, as one of its other fields says, or else as a view of its input."""

    output: Tensor
    inputs: Sequence[Tensor]
    guard: Value
    kernel: Kernel | None = None
    scalars: Sequence[Value] = ()
    # It picks the first of two inputs where this holds, else the second.
    condition: Value = None
    # It calls this, and its output stands for all the results. Only a call from outside has the routine's plan, whose
    # captured tensors are then the last of its inputs.
    routine: Routine | None = None
    body: Plan | None = None
    # It takes this result of a call.
    field: int | None = None
    # It joins its inputs in this buffer, which already holds the first of them unless it is full.
    store: Tensor | None = None
    # In a loop: it gives the same in every turn, so it runs only in the first that needs it.
    once: bool = False
    # It gives this, which was computed as the module was built.
    data: np.ndarray | None = None
    # It only takes memory, which the next section fills.
    is_reserved: bool = False
    # It runs these chains. The last of its inputs are the tensors that they fill, and its output stands for nothing.
    section: Section | None = None

    @property
    def takes_memory(self) -> bool:
        return bool(self.kernel or self.store or self.is_reserved or self.field is not None)


@dataclass(frozen=True)
class Plan:
    """Of `main`, or of one turn of a `routine`."""

    inputs: Sequence[Tensor]
    # The place of each constant among the module's.
    weights: dict[Tensor, int]
    constant_count: int
    steps: Sequence[Step]
    checks: Sequence[Check]
    result: Nested
    # The tensors whose elements decide a size or a check.
    read_by_value: frozenset[Tensor]
    routine: Routine | None = None
    # The tensors from around the routine that it reads.
    captured: Sequence[Tensor] = ()
    # After the steps, one of these starts another turn, or else the result is returned.
    jumps: Sequence[Jump] = ()
    # The outputs of steps that run once, and that later turns read.
    lasting: frozenset[Tensor] = frozenset()

    @property
    def kernels(self) -> list[Kernel]:
        """Each distinct kernel, also of loops, in order of first use."""
        kernels = (step.kernel for _, step in self.all_steps() if step.kernel)
        return list({repr(kernel): kernel for kernel in kernels}.values())

    def all_steps(self, around: tuple[Step, ...] = ()) -> Iterator[tuple[tuple[Step, ...], Step]]:
        """Its own and those of its loops, each with the calls that it lies within."""
        for step in self.steps:
            yield around, step
            if step.body:
                yield from step.body.all_steps((*around, step))

    @property
    def outliving(self) -> list[Tensor]:
        """The tensors that are still needed after the last step."""
        return [*flatten(self.result), *(tensor for jump in self.jumps for tensor in jump.arguments), *self.lasting]

    def stage(self, value: Value) -> int:
        """As `Scalar.stage`, but 0 for all that is known before the first step."""
        start = self.routine.start if self.routine else 0
        return value.stage if isinstance(value, Scalar) and value.stage > start else 0


@stage("planning")
def make_plan(module: IRModule, examples: Sequence[Example] | None = None) -> Plan:
    """The plan for any inputs, or only for inputs like `examples`."""
    graph = elaborate(module, examples)
    owned: set[Tensor] = set()

    def own(tensor: Tensor) -> Tensor:
        """The caller may change a result, so it must share its memory with nothing."""
        base = base_of(tensor)
        if base.node and base.node.op and base not in owned:
            owned.add(base)
            return tensor
        node = Node(operator.get("copy"), (tensor,), {"function": "copy", "shape": tensor.type.shape}, "copy")
        position = graph.computed[-1].position if graph.computed else 0
        graph.computed.append(Tensor(tensor.type, node=node, position=position + 1))
        return graph.computed[-1]

    graph.result = map_nested(own, graph.result)
    places = {constant: place for place, constant in enumerate(constants_of(module))}
    weights = {tensor: places[constant] for constant, tensor in graph.constants.items()}
    return _Planner(weights, len(places)).plan(graph)


@dataclass
class _Needs:
    """What a graph's results and checks need. `computed` is in order, and the rest may lie outside the graph."""

    computed: list[Tensor]
    wanted: set[Tensor]
    read_by_value: set[Tensor]
    # Those that must reach memory, as sizes or loops read them.
    whole: set[Tensor]


class _Planner:
    def __init__(self, weights: dict[Tensor, int], constant_count: int) -> None:
        self._weights, self._constant_count = weights, constant_count
        # By the call that enters each routine.
        self._bodies: dict[Tensor, Plan] = {}
        self._entered: set[Routine | None] = set()

    def plan(self, graph: Graph, routine: Routine | None = None) -> Plan:
        self._entered.add(routine)
        read_through_views(graph.computed)
        excluded: set[Tensor] = set()
        while True:
            turn = as_loop(routine, excluded) if routine else Turn(graph.computed, graph.result, {})
            checks, needs = self._checks(graph, turn)
            if needs.wanted.isdisjoint(turn.jumps):
                break
            excluded |= needs.wanted.intersection(turn.jumps)  # A check on its result has to wait for such a call.
        jumps = list(turn.jumps.values())
        stores = grow_in_place(graph.inputs, jumps)
        own = {*graph.inputs, *needs.computed}
        captured = sorted(
            (tensor for tensor in needs.wanted if tensor not in own and tensor.data is None),
            key=lambda tensor: (tensor.position, tensor.name or ""),
        )
        outliving = {*flatten(turn.result), *(tensor for jump in jumps for tensor in jump.arguments)}
        kept = outliving | needs.whole
        once, lasting = invariants(graph.inputs, needs.computed, kept, self._sources) if jumps else (set(), set())
        steps = _sharing([self._step(group, stores) for group in fuse(needs.computed, kept | lasting)])
        steps = [replace(step, once=True) if step.output in once else step for step in steps]
        return Plan(
            graph.inputs,
            self._weights,
            self._constant_count,
            _without_views(steps, kept) if jumps else steps,
            checks,
            turn.result,
            frozenset(needs.read_by_value),
            routine,
            captured,
            jumps,
            frozenset(lasting),
        )

    def _checks(self, graph: Graph, turn: Turn) -> tuple[list[Check], _Needs]:
        checks = _distinct(graph.checks)
        needs = self._needs(graph, turn, checks)
        if graph.data_checks:
            # These come first, as a size that follows from bad data would be refused in misleading words.
            on_data = (check for each in graph.data_checks for check in _cheaper(each, needs.read_by_value))
            checks = _distinct([*on_data, *checks])
            needs = self._needs(graph, turn, checks)
        return checks, needs

    def _needs(self, graph: Graph, turn: Turn, checks: Sequence[Check]) -> _Needs:
        needs, seen = _Needs([], set(), set(), set()), set()

        def use(root: Scalar) -> None:
            pending = [root]
            while pending:
                value = pending.pop()
                if isinstance(value, Scalar) and value not in seen:
                    seen.add(value)
                    pending += value.operands
                    if value.op in LEAVES:
                        needs.whole.add(value.operands[0])
                        needs.wanted.add(value.operands[0])
                    if value.op == "element":
                        needs.read_by_value.add(value.operands[0])

        def want(tensors: Sequence[Tensor]) -> None:
            needs.wanted.update(tensors)
            map_leaves(use, [tensor.type.shape for tensor in tensors])

        map_leaves(use, (checks, [jump.guard for jump in turn.jumps.values()]))
        want([*graph.inputs, *flatten(turn.result), *(t for jump in turn.jumps.values() for t in jump.arguments)])
        for tensor in reversed(turn.computed):
            if (node := tensor.node) and tensor in needs.wanted:
                needs.computed.append(tensor)
                if node.routine not in self._entered:
                    self._bodies[tensor] = self.plan(node.routine.graph, node.routine)  # type: ignore[union-attr]
                if body := self._bodies.get(tensor):
                    needs.whole.update(body.captured)
                    needs.read_by_value.update(body.read_by_value.intersection(body.captured))
                want(self._sources(tensor))
                map_leaves(use, (tensor.type.shape, node.parameters, node.guard))
        needs.computed.reverse()
        return needs

    def _sources(self, tensor: Tensor) -> list[Tensor]:
        assert tensor.node
        return [*flatten(tensor.node.inputs), *(self._bodies[tensor].captured if tensor in self._bodies else ())]

    def _step(self, group: Sequence[Tensor], stores: Mapping[Tensor, Tensor]) -> Step:
        output = group[-1]
        node = output.node
        assert node
        if node.op and not is_view(output):
            kernel, inputs, scalars = describe_group(group)
            return Step(output, inputs, node.guard, kernel, scalars)
        return Step(
            output,
            self._sources(output),
            node.guard,
            condition=node.parameters.get("condition"),
            routine=node.routine,
            body=self._bodies.get(output),
            field=node.parameters.get("field"),
            store=stores.get(output),
        )


def _distinct(checks: Sequence[Check]) -> list[Check]:
    first: dict[Value, Check] = {}
    for check in checks:
        first.setdefault(check.condition, check)
    return list(first.values())


def _cheaper(check: DataCheck, read_by_value: set[Tensor]) -> list[Check]:
    """Values serve only if sizes read them anyway: an input that is read by value picks the specialised module."""
    if check.by_value is None:
        return check.by_kernel
    values = scalar.post_order(value for each in check.by_value for value in each.scalars)
    is_free = all(value.operands[0] in read_by_value for value in values if value.op == "element")
    return check.by_value if is_free else check.by_kernel


def _without_views(steps: Sequence[Step], kept: Collection[Tensor]) -> list[Step]:
    """A kernel takes its sizes as scalars, so in a loop, where each step counts, it reads a view's own input."""
    bases: dict[Tensor, Tensor] = {}
    direct = []
    for step in steps:
        if is_view(step.output) and not step.once:
            bases[step.output] = bases.get(step.inputs[0], step.inputs[0])
        reads_data = step.kernel or step.store
        direct.append(replace(step, inputs=[bases.get(each, each) for each in step.inputs]) if reads_data else step)
    read, needed = set(kept), []
    for step in reversed(direct):
        if step.output in read or step.output not in bases:
            read.update(step.inputs)
            needed.append(step)
    return needed[::-1]


def _sharing(steps: Sequence[Step]) -> list[Step]:
    calls = [(step, step.kernel) for step in steps if step.kernel]
    new = {}
    for place, (kernel, numbers) in shared_kernels([(kernel, step.inputs) for step, kernel in calls]).items():
        step = calls[place][0]
        new[step.output] = replace(step, kernel=kernel, scalars=[*step.scalars, *numbers])
    return [new.get(step.output, step) for step in steps]
