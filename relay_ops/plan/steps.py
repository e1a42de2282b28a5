"""What one call of a model does, step by step. Needs no TVM."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from relay_ops.graph.elaborate import Example, elaborate
from relay_ops.graph.nodes import Check, DataCheck, Nested, Node, Tensor, flatten, map_nested
from relay_ops.ir import operator, scalar
from relay_ops.ir.module import IRModule, constants_of
from relay_ops.ir.scalar import Scalar, Value
from relay_ops.plan.families import shared_kernels
from relay_ops.plan.fusion import fuse, is_view
from relay_ops.plan.kernel import Kernel, describe_group, map_leaves


@dataclass(frozen=True)
class Step:
    """Makes `output` when `guard` holds.

    With a `kernel` it is computed. With a `condition` it is one of two inputs. Else it is a view of one.
    """

    output: Tensor
    inputs: Sequence[Tensor]
    guard: Value
    kernel: Kernel | None = None
    scalars: Sequence[Value] = ()
    condition: Value = None


@dataclass(frozen=True)
class Plan:
    inputs: Sequence[Tensor]
    # The place of each constant among the module's.
    weights: dict[Tensor, int]
    constant_count: int
    steps: Sequence[Step]
    checks: Sequence[Check]
    result: Nested
    # The tensors whose elements decide a size or a check.
    read_by_value: frozenset[Tensor]

    @property
    def kernels(self) -> list[Kernel]:
        """Each distinct kernel, in order of first use."""
        return list({repr(step.kernel): step.kernel for step in self.steps if step.kernel}.values())


def make_plan(module: IRModule, examples: Sequence[Example] | None = None) -> Plan:
    """The plan for any inputs, or only for inputs like `examples`."""
    graph = elaborate(module, examples)
    computed = list(graph.computed)
    owned: set[Tensor] = set()

    def own(tensor: Tensor) -> Tensor:
        """The caller may change a result, so it must share its memory with nothing."""
        base = tensor
        while base.node and is_view(base):
            base = base.node.inputs[0]
        if base.node and base.node.op and base not in owned:
            owned.add(base)
            return tensor
        node = Node(operator.get("copy"), (tensor,), {"function": "copy", "shape": tensor.type.shape}, "copy")
        computed.append(Tensor(tensor.type, node=node, position=len(computed) + 1))
        return computed[-1]

    result = map_nested(own, graph.result)
    checks = _distinct(graph.checks)
    needed, read_by_value = _needed(computed, flatten(result), checks)
    if graph.data_checks:
        # These come first, as a size that follows from bad data would be refused in misleading words.
        checks = _distinct([*(c for each in graph.data_checks for c in _cheaper(each, read_by_value)), *checks])
        needed, read_by_value = _needed(computed, flatten(result), checks)
    steps = _sharing([_step(group) for group in fuse(needed, {*flatten(result), *read_by_value})])
    places = {constant: place for place, constant in enumerate(constants_of(module))}
    weights = {tensor: places[constant] for constant, tensor in graph.constants.items()}
    return Plan(graph.inputs, weights, len(places), steps, checks, result, frozenset(read_by_value))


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


def _needed(
    computed: Sequence[Tensor], results: Sequence[Tensor], checks: Sequence[Check]
) -> tuple[list[Tensor], set[Tensor]]:
    """The tensors that must be computed, and all whose elements are read as values."""
    wanted, read_by_value, seen = set(results), set(), set()

    def use(root: Scalar) -> None:
        pending = [root]
        while pending:
            value = pending.pop()
            if isinstance(value, Scalar) and value not in seen:
                seen.add(value)
                pending += value.operands
                if value.op == "element":
                    read_by_value.add(value.operands[0])

    map_leaves(use, checks)
    needed = []
    for tensor in reversed(computed):
        if tensor.node and (tensor in wanted or tensor in read_by_value):
            needed.append(tensor)
            wanted.update(flatten(tensor.node.inputs))
            map_leaves(use, (tensor.type.shape, tensor.node.parameters, tensor.node.guard))
    return needed[::-1], read_by_value


def _sharing(steps: Sequence[Step]) -> list[Step]:
    calls = [(step, step.kernel) for step in steps if step.kernel]
    new = {}
    for place, (kernel, numbers) in shared_kernels([(kernel, step.inputs) for step, kernel in calls]).items():
        step = calls[place][0]
        new[step.output] = replace(step, kernel=kernel, scalars=[*step.scalars, *numbers])
    return [new.get(step.output, step) for step in steps]


def _step(group: Sequence[Tensor]) -> Step:
    output = group[-1]
    node = output.node
    assert node
    if node.op is None or is_view(output):
        return Step(output, flatten(node.inputs), node.guard, condition=node.parameters.get("condition"))
    kernel, inputs, scalars = describe_group(group)
    return Step(output, inputs, node.guard, kernel, scalars)
