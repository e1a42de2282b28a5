"""One kernel for the many parts of a wide split or concatenation, which differ only in their offsets and lengths."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

from relay_ops.graph.nodes import Tensor
from relay_ops.plan.fusion import FAN_IN
from relay_ops.plan.kernel import Kernel, Parameter, Slot

# Up to so many kernels of a family keep their own numbers, and so their speed.
_MAX_KERNELS = 16
_SLICE, _CONCATENATE = "relay_ops.topi.tensor.transform:strided_slice", "relay_ops.topi.tensor.transform:concatenate"
# The computes whose only sizes are their tensors' dims and a keyword `shape`.
_RESIZABLE = (_SLICE, _CONCATENATE, "relay_ops.topi.tensor.elementwise:elementwise")


def _map_numbers(function: Callable[[int], Any], kernel: Kernel) -> Kernel:
    """Over the numbers that could as well come at run time: where slices start, and in a simple kernel every dim."""
    resizable = all(operation.op.compute in _RESIZABLE for operation in kernel.operations)

    def each(values: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(value if isinstance(value, Parameter) else function(value) for value in values)

    def slot(old: Slot) -> Slot:
        return Slot(each(old.shape), old.dtype) if resizable else old

    operations = []
    for old in kernel.operations:
        names = ["starts"] * (old.op.compute == _SLICE) + ["shape"] * resizable
        variable = {name: each(old.parameters[name]) for name in names}
        operations.append(replace(old, parameters={**old.parameters, **variable}, result=slot(old.result)))
    return replace(kernel, inputs=tuple(map(slot, kernel.inputs)), operations=tuple(operations))


def _numbers(kernel: Kernel) -> tuple[int, ...]:
    found: list[int] = []
    _map_numbers(found.append, kernel)
    return tuple(found)


def _family(kernel: Kernel, inputs: Sequence[Tensor]) -> Hashable:
    """Kernels that slice the same tensors are a family, as are the full groups of concatenations. Else None."""
    if not all(operation.op.built_in for operation in kernel.operations):
        return None
    read = [operation.inputs[0] for operation in kernel.operations if operation.op.compute == _SLICE]
    sliced = tuple(inputs[number] for number in read if number < len(inputs))
    is_group = kernel.operations[-1].op.compute == _CONCATENATE and len(kernel.operations[-1].inputs[0]) == FAN_IN
    return (sliced, repr(_map_numbers(lambda number: 0, kernel))) if sliced or is_group else None


def shared_kernels(calls: Sequence[tuple[Kernel, Sequence[Tensor]]]) -> dict[int, tuple[Kernel, list[int]]]:
    """For the calls that share a kernel, by their place: that kernel, and the numbers that follow their scalars."""
    families: dict[Hashable, dict[int, tuple[int, ...]]] = defaultdict(dict)
    for place, (kernel, inputs) in enumerate(calls):
        if (family := _family(kernel, inputs)) is not None:
            families[family][place] = _numbers(kernel)
    shared: dict[int, tuple[Kernel, list[int]]] = {}
    for members in families.values():
        if len(set(members.values())) > _MAX_KERNELS:
            columns = list(zip(*members.values(), strict=True))
            kernel, varying = _generalised(calls[min(members)][0], columns)
            shared |= {place: (kernel, [column[n] for column in varying]) for n, place in enumerate(members)}
    return shared


def _generalised(kernel: Kernel, columns: Sequence[tuple[int, ...]]) -> tuple[Kernel, list[tuple[int, ...]]]:
    """`columns` holds what each of its numbers is across the family. Equal ones become one parameter."""
    varying = dict.fromkeys(column for column in columns if len(set(column)) > 1)
    parameters = {column: Parameter(n, "int64") for column, n in zip(varying, itertools.count(len(kernel.scalars)))}
    remaining = iter(columns)
    general = _map_numbers(lambda number: parameters.get(next(remaining), number), kernel)
    return replace(general, scalars=(*kernel.scalars, *parameters.values())), list(varying)
