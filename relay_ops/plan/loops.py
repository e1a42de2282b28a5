"""What makes a recursive function a quick loop: tail calls, work that is done once, and tensors that grow in place."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from relay_ops.graph.nodes import Nested, Node, Routine, Tensor, flatten
from relay_ops.graph.values import branch_guard
from relay_ops.ir import scalar
from relay_ops.ir.scalar import Scalar, Value
from relay_ops.ir.scalar_text import LEAVES
from relay_ops.ir.types import TensorType
from relay_ops.plan.fusion import is_view
from relay_ops.plan.kernel import map_leaves


@dataclass(frozen=True)
class Jump:
    """Where `guard` holds, the next turn carries `arguments`."""

    guard: Value
    arguments: Sequence[Tensor]


@dataclass(frozen=True)
class Turn:
    computed: Sequence[Tensor]
    # Where no jump is taken.
    result: Nested
    # By the calls that they replace.
    jumps: dict[Tensor, Jump]


def as_loop(routine: Routine, excluded: Collection[Tensor]) -> Turn:
    """Its graph, with a jump for each call of itself, but for the `excluded`, whose results are its own."""
    graph = routine.graph
    results = flatten(graph.result)
    per_result = [_returned_calls(routine, tensor, field) for field, tensor in enumerate(results)]
    tails = set.intersection(*per_result).difference(excluded) if results else set()
    jumps = {t: Jump(t.node.guard, t.node.inputs) for t in graph.computed if t in tails and t.node}
    # What each tensor comes to where no jump is taken, if that is another. With None, it is not needed there.
    ending: dict[Tensor, Tensor | None] = {}
    computed = []
    for tensor in graph.computed:
        computed.append(tensor)
        node = tensor.node
        assert node
        if node.op is None and "field" in node.parameters and node.inputs[0] in tails:
            ending[tensor] = None
        elif _is_merge(tensor) and any(branch in ending for branch in node.inputs):
            first, second = (ending.get(branch, branch) for branch in node.inputs)
            ending[tensor] = first or second
            if first and second:
                ending[tensor] = computed[-1] = _merged(tensor, first, second)
                computed.append(tensor)
    ends = [ending.get(tensor, tensor) for tensor in results]
    return Turn(computed, tuple(ends) if all(ends) else (), jumps)


def _is_merge(tensor: Tensor) -> bool:
    return bool(tensor.node and tensor.node.op is None and "condition" in tensor.node.parameters)


def _merged(like: Tensor, first: Tensor, second: Tensor) -> Tensor:
    assert like.node
    node = Node(None, (first, second), like.node.parameters, like.node.label, like.node.guard)
    pairs = zip(first.type.shape, second.type.shape, strict=True)
    shape = [scalar.select(node.parameters["condition"], *pair) for pair in pairs]
    return Tensor(TensorType(shape, like.type.dtype), node=node, position=like.position)


def _returned_calls(routine: Routine, result: Tensor, field: int) -> set[Tensor]:
    """The routine's calls of itself whose result number `field` is `result` whenever they are made."""
    calls, pending = set(), list[tuple[Tensor, Value]]([(result, True)])
    while pending:
        tensor, guard = pending.pop()
        node = tensor.node
        if node is None or node.op or node.guard is not guard or tensor.position < routine.start:
            continue
        if _is_merge(tensor):
            guards = (branch_guard(guard, node.parameters["condition"], taken) for taken in (True, False))
            pending += zip(node.inputs, guards, strict=True)
        elif node.parameters.get("field") == field and node.inputs[0].node.routine is routine:
            calls.add(node.inputs[0])
    return calls


def grow_in_place(carried: Sequence[Tensor], jumps: Sequence[Jump]) -> dict[Tensor, Tensor]:
    """Takes the kernel from each concatenation that only lengthens what is carried, and gives it a buffer.

    Every turn writes past the end of what earlier ones gave, so none of that changes.
    """
    stores: dict[Tensor, Tensor] = {}
    for place, tensor in enumerate(carried):
        grown, *others = {jump.arguments[place] for jump in jumps} or [tensor]
        node = grown.node
        if others or not (node and node.op and node.op.name == "concatenate") or grown.position < tensor.position:
            continue
        first, *_ = parts = flatten(node.inputs)
        while first.node and is_view(first):
            first = first.node.inputs[0]
        if first is tensor and all(scalar.same(dim, 1) for dim in grown.type.shape[: node.parameters["axis"]]):
            grown.node = Node(None, tuple(parts), {}, node.label, node.guard)
            store = stores[grown] = Tensor(grown.type, position=tensor.position)
            length = scalar.leaf("dim", "int64", store, 0, stage=store.position)
            store.type = TensorType([length], grown.type.dtype)
    return stores


def invariants(
    carried: Sequence[Tensor],
    computed: Sequence[Tensor],
    kept: Collection[Tensor],
    sources_of: Callable[[Tensor], Sequence[Tensor]],
) -> tuple[set[Tensor], set[Tensor]]:
    """The tensors that are the same in every turn, and those of them that a later turn than their own may read.

    They are not moved before the loop, where they could refuse a call that never reaches them.
    """
    varying, readers = set(carried), defaultdict(list)
    for tensor in computed:
        assert tensor.node
        values: list[Scalar] = []
        map_leaves(values.append, (tensor.type.shape, tensor.node.parameters))
        read = [leaf.operands[0] for leaf in scalar.post_order(values) if leaf.op in LEAVES]
        if not varying.isdisjoint([*sources_of(tensor), *read]):
            varying.add(tensor)
        for source in sources_of(tensor):
            readers[source].append(tensor)
    once = set(computed) - varying

    def is_read_later(tensor: Tensor) -> bool:
        guards = {each.node.guard for each in (tensor, *readers[tensor]) if each.node}
        return tensor in kept or len(guards) > 1 or not varying.isdisjoint(readers[tensor])

    return once, set(filter(is_read_later, once))
