"""Choosing which operators share a kernel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from relay_ops.dtypes import BYTES
from relay_ops.graph.nodes import RESHAPE, Tensor, flatten
from relay_ops.ir import scalar
from relay_ops.ir.operator import Pattern

# Keeps the time to build a kernel short.
_MAX_OPERATORS = 32
MAX_INPUTS = 64
# A concatenation of more inputs than that joins so many at a time.
FAN_IN = 32


@dataclass(eq=False)
class Group:
    """Tensors of which only the first, the group's result, reaches memory."""

    members: list[Tensor] = field(default_factory=list)
    # The members that are read only at the index of the result's element.
    aligned: set[Tensor] = field(default_factory=set)
    # Those that are read only along the last axis that one of the aligned reduces.
    rows: set[Tensor] = field(default_factory=set)
    has_anchor: bool = False


def is_view(tensor: Tensor) -> bool:
    """Whether its elements are those of its argument, in the same order."""
    node = tensor.node
    if node and node.op and node.op.name == "transpose":
        order = [
            a for a, dim in zip(node.parameters["axes"], tensor.type.shape, strict=True) if not scalar.same(dim, 1)
        ]
        return order == sorted(order)
    return bool(node and node.op and node.op.compute == RESHAPE)


def base_of(tensor: Tensor) -> Tensor:
    """The tensor that it is a view of, or else itself."""
    while tensor.node and is_view(tensor):
        tensor = tensor.node.inputs[0]
    return tensor


def _pattern(tensor: Tensor) -> Pattern:
    node = tensor.node
    if node is None or (op := node.op) is None or is_view(tensor):
        return Pattern.OPAQUE
    # A template writes its own loops, so only what follows it can join it.
    return Pattern.OUT_ELEMWISE_FUSABLE if node.template and op.pattern < Pattern.OPAQUE else op.pattern


def _same_shape(a: Tensor, b: Tensor) -> bool:
    return a.type.rank == b.type.rank and all(map(scalar.same, a.type.shape, b.type.shape))


def _sources(tensor: Tensor) -> list[Tensor]:
    return flatten(tensor.node.inputs) if tensor.node else []


def fuse(needed: Sequence[Tensor], kept: Collection[Tensor]) -> list[list[Tensor]]:
    """Split `needed` into groups, all in order of evaluation. The tensors in `kept` end a group."""
    readers: dict[Tensor, list[Tensor]] = defaultdict(list)  # none for a tensor that is kept
    group_of: dict[Tensor, Group] = {}
    groups: list[Group] = []
    for tensor in reversed(needed):
        for source in _sources(tensor):
            if source not in kept:
                readers[source].append(tensor)
    for tensor in reversed(needed):
        group = group_of[readers[tensor][0]] if readers[tensor] else None
        if group is None or any(group_of[r] is not group for r in readers[tensor]) or not _join(group, tensor, readers):
            group = Group([tensor], {tensor}, has_anchor=_pattern(tensor) > Pattern.INJECTIVE)
            groups.append(group)
        group_of[tensor] = group
    return [group.members[::-1] for group in reversed(groups)]


def _reads_rows(group: Group, reader: Tensor, tensor: Tensor) -> bool:
    """Whether `reader` needs only the row of `tensor`, along its last axis, that the result's element reduces."""
    node = reader.node
    if reader in group.aligned and node and node.op and node.op.built_in and _pattern(reader) is Pattern.COMM_REDUCE:
        return node.parameters.get("axes") == (tensor.type.rank - 1,) and len(node.inputs) == 1
    return reader in group.rows and _pattern(reader) <= Pattern.BROADCAST and _same_shape(reader, tensor)


def _read_once(tensor: Tensor, readers: Sequence[Tensor]) -> bool:
    if _pattern(readers[0]) is Pattern.BROADCAST:
        return len(set(readers)) == 1 and _same_shape(readers[0], tensor)
    return len(readers) == 1


def _ends_an_epilogue(tensor: Tensor, readers: dict[Tensor, list[Tensor]]) -> bool:
    """Whether a group that ended with `tensor` would take in a template, which applies the rest in registers."""
    # Bytes that are dequantised are better stored as they are.
    is_widened = bool(tensor.node and tensor.node.op and tensor.node.op.name == "qnn.dequantize") and any(
        source.type.dtype in BYTES for source in _sources(tensor)
    )
    members = [tensor] if _pattern(tensor) <= Pattern.BROADCAST and not is_widened else []
    for member in members:
        for source in _sources(member):
            if source in members or not 0 < len(readers[source]) <= _MAX_OPERATORS or not _same_shape(source, tensor):
                continue
            if all(reader in members for reader in readers[source]):
                if _pattern(source) is Pattern.OUT_ELEMWISE_FUSABLE:
                    return True
                if _pattern(source) <= Pattern.BROADCAST and len(members) < _MAX_OPERATORS - 1:
                    members.append(source)
    return False


def _join(group: Group, tensor: Tensor, all_readers: dict[Tensor, list[Tensor]]) -> bool:
    """Add `tensor` to the group of its readers, unless that would repeat work."""
    result, readers, pattern = group.members[0], all_readers[tensor], _pattern(tensor)
    assert tensor.node and result.node
    same_guard = scalar.same(tensor.node.guard, result.node.guard)
    if not same_guard or len(group.members) >= _MAX_OPERATORS or max(map(_pattern, readers)) > Pattern.COMM_REDUCE:
        return False
    members = {tensor, *group.members}
    if len({source for member in members for source in _sources(member)} - members) > MAX_INPUTS:
        return False
    aligned = all(r in group.aligned and _pattern(r) <= Pattern.BROADCAST and _same_shape(r, tensor) for r in readers)
    by_rows = all(_reads_rows(group, reader, tensor) for reader in readers)
    if (group.has_anchor or not aligned) and not by_rows and _ends_an_epilogue(tensor, all_readers):
        return False
    if pattern in (Pattern.COMM_REDUCE, Pattern.OUT_ELEMWISE_FUSABLE):
        # A resize hands over whole rows of channels, so an arg-max after it needs no enlarged image.
        if by_rows and tensor.node.template == "resize":
            group.rows.clear()
            group.aligned.clear()
        elif not aligned or group.has_anchor:
            return False
        group.has_anchor, by_rows = True, False
    elif pattern is Pattern.OPAQUE or not (aligned or by_rows or _read_once(tensor, readers)):
        return False
    group.members.append(tensor)
    if aligned:
        group.aligned.add(tensor)
    if by_rows:
        group.rows.add(tensor)
    return True
