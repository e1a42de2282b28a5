"""A fused group of operators, described with no reference to the graph, so that equal ones are built once."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from relay_ops.graph.nodes import Nested, Tensor, flatten, map_nested
from relay_ops.ir.operator import Operator
from relay_ops.ir.scalar import Scalar


@dataclass(frozen=True)
class Parameter:
    """Stands for the kernel's scalar argument number `index`."""

    index: int
    dtype: str


@dataclass(frozen=True)
class Slot:
    """The type of a tensor in a kernel. Dims are integers or parameters."""

    shape: tuple[Any, ...]
    dtype: str


@dataclass(frozen=True)
class Operation:
    """`inputs` count the kernel's inputs first, then the results of its operations."""

    op: Operator = field(repr=False)
    template: Any = field(repr=False)
    compute: str
    inputs: tuple[Nested, ...]
    parameters: Mapping[str, Any]
    result: Slot


@dataclass(frozen=True)
class Kernel:
    """Called with its inputs, its output, its scalars, a number of threads and the bytes that its scratch may take.

    Its repr identifies it.
    """

    inputs: tuple[Slot, ...]
    operations: tuple[Operation, ...]
    scalars: tuple[Parameter, ...]
    # The inputs that are constants and have no reader but the template, which may ask for them packed.
    constants: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        return " + ".join(operation.op.name for operation in self.operations)

    @property
    def anchor(self) -> Operation | None:
        """The operation whose template schedules the kernel."""
        return next((operation for operation in self.operations if operation.template), None)


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply `function` to each scalar or parameter within tuples, mappings and dataclasses."""
    if isinstance(value, Scalar | Parameter):
        return function(value)
    if isinstance(value, tuple | list):
        return tuple(map_leaves(function, item) for item in value)
    if isinstance(value, Mapping):
        return {key: map_leaves(function, item) for key, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = (item.name for item in dataclasses.fields(value))
        return dataclasses.replace(value, **{name: map_leaves(function, getattr(value, name)) for name in names})
    return value


def describe_group(members: Sequence[Tensor]) -> tuple[Kernel, list[Tensor], list[Scalar]]:
    """The kernel that computes the last of `members`, and the tensors and scalars to call it with."""
    nodes = [member.node for member in members if member.node]
    inside = set(members)
    inputs = list(dict.fromkeys(t for node in nodes for t in flatten(node.inputs) if t not in inside))
    numbers = {tensor: number for number, tensor in enumerate([*inputs, *members])}
    parameters: dict[Scalar, Parameter] = {}

    def abstract(value: Any) -> Any:
        return map_leaves(lambda s: parameters.setdefault(s, Parameter(len(parameters), s.dtype)), value)

    def slot(tensor: Tensor) -> Slot:
        return Slot(abstract(tensor.type.shape), tensor.type.dtype)

    slots = tuple(map(slot, inputs))
    operations = tuple(
        Operation(
            node.op,
            node.template,
            f"{node.op.compute} by {node.template}" if node.op.built_in else node.op.name,
            map_nested(numbers.__getitem__, node.inputs),
            abstract(node.parameters),
            slot(member),
        )
        for member, node in zip(members, nodes, strict=True)
        if node.op
    )
    reads = Counter(tensor for node in nodes for tensor in flatten(node.inputs))
    templated = [tensor for node in nodes if node.template for tensor in flatten(node.inputs)]
    constants = tuple(numbers[tensor] for tensor in templated if tensor.data is not None and reads[tensor] == 1)
    return Kernel(slots, operations, tuple(parameters.values()), constants), inputs, list(parameters)
