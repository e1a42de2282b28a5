"""What a module becomes once its functions, lets and tuples are resolved."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from relay_ops.ir import scalar
from relay_ops.ir.expr import Constant
from relay_ops.ir.operator import Operator
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import TensorType

# Tensors up to this size can be read as values. The paddings of a tensor of the highest rank fit.
MAX_VALUE_ELEMENTS = 32
# The result of an operator with this compute is a view of its argument, and needs no kernel.
RESHAPE = "relay_ops.topi.tensor.transform:reshape"
# The caller gives the limit with each call, so that a compiled module suits any machine.
MEMORY_LIMIT = scalar.leaf("memory_limit", "int64", None, 0)


def value_array(values: Iterable[Value], shape: tuple[int, ...] | None = None) -> np.ndarray:
    """Values in a NumPy array of objects, so that NumPy can slice, join and broadcast them."""
    items = list(values)
    array = np.empty(len(items), dtype=object)
    for index, item in enumerate(items):
        array[index] = item
    return array if shape is None else array.reshape(shape)


def known_values(data: np.ndarray) -> np.ndarray:
    return value_array((scalar.cast(item, data.dtype.name) for item in data.flat), data.shape)


@dataclass(eq=False)
class Tensor:
    """An input (`name`), a constant (`data`) or the result of a `node`. Its dims are values."""

    type: TensorType
    name: str | None = None
    data: np.ndarray | None = None
    node: Node | None = None
    position: int = 0
    derived_values: np.ndarray | None = None
    # Whether those come from some tensor's dims. Arithmetic on them does not wrap, as that on data does.
    follows_dims: bool = False

    @property
    def is_small(self) -> bool:
        return scalar.known(*self.type.shape) and math.prod(self.type.shape) <= MAX_VALUE_ELEMENTS

    def values(self) -> np.ndarray:
        """The elements of a small tensor: worked out where possible, else read from it at run time."""
        if self.derived_values is not None:
            return self.derived_values
        if self.data is not None:
            return known_values(self.data)
        dtype = scalar.carrier(self.type.dtype)
        indices = range(math.prod(self.type.shape))
        return value_array(
            (scalar.leaf("element", dtype, self, index, stage=self.position) for index in indices),
            self.type.shape,
        )


# A tensor, or a tuple of these.
Nested: TypeAlias = Any


def flatten(value: Nested) -> list[Tensor]:
    return [leaf for item in value for leaf in flatten(item)] if isinstance(value, tuple) else [value]


def map_nested(function: Callable[[Any], Any], value: Nested) -> Nested:
    return tuple(map_nested(function, item) for item in value) if isinstance(value, tuple) else function(value)


@dataclass(eq=False)
class Node:
    """One operator's work, done when `guard` holds: `op.compute(*inputs, **parameters)`.

    With no `op` it is control flow: a call of a `routine`, result number `parameters["field"]` of such a call, or the
    result of an `if`, which is the first input where `parameters["condition"]` holds, else the second.
    """

    op: Operator | None
    inputs: tuple[Nested, ...]
    parameters: Mapping[str, Any]
    label: str
    guard: Value = True
    # The name of a built-in template, or a user's own.
    template: Any = None
    routine: Routine | None = None


@dataclass(frozen=True)
class Check:
    """A condition to test at run time. The message is `parts` with `values` between them."""

    condition: Value
    parts: tuple[str, ...]
    values: tuple[Value, ...]

    @property
    def scalars(self) -> list[scalar.Scalar]:
        """What must be worked out at run time."""
        return [value for value in (self.condition, *self.values) if isinstance(value, scalar.Scalar)]


@dataclass(frozen=True)
class DataCheck:
    """Two ways to check a tensor's elements: through a kernel's summary, and for a small one by its values."""

    by_kernel: list[Check]
    by_value: list[Check] | None


@dataclass
class Graph:
    inputs: list[Tensor] = field(default_factory=list)
    constants: dict[Constant, Tensor] = field(default_factory=dict)
    computed: list[Tensor] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    data_checks: list[DataCheck] = field(default_factory=list)
    result: Nested = ()


@dataclass(eq=False)
class Routine:
    """A recursive function, as one call of it is typed. Its graph's inputs are the tensors that it carries.

    The graph also reads tensors from around the call, all of whose positions are before `start`. Its guards count from
    the top of a turn.
    """

    name: str
    start: int
    graph: Graph = field(default_factory=Graph)
