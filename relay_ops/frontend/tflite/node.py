"""What a converter sees of one operator of the file."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common import node as common
from relay_ops.frontend.tflite.reader import default_options, enum_name
from relay_ops.frontend.tflite.records import Operator, Subgraph, Tensor
from relay_ops.graph.typer import Typer
from relay_ops.ir.expr import Constant, Expr, Var
from relay_ops.ir.types import Any as AnyDim
from relay_ops.ir.types import TensorType

INDICES = ("int32", "int64")


def declared_type(tensor: Tensor) -> TensorType:
    return TensorType([AnyDim() if dim == -1 else dim for dim in tensor.shape], tensor.dtype)


class Values(dict[Tensor, Expr]):
    """The expression of each tensor. Constants are made on first use, once for tensors that share a buffer."""

    def __init__(self, outer: "Values | None" = None) -> None:
        self._constants: dict[object, Constant] = {} if outer is None else outer._constants

    def __missing__(self, tensor: Tensor) -> Expr:
        if tensor.data is None:
            # Its node was refused. A stand-in lets the later nodes be checked too.
            return self.setdefault(tensor, Var(tensor.name, declared_type(tensor)))
        key = (tensor.data.ctypes.data, tensor.data.shape, tensor.dtype)
        if key not in self._constants:
            self._constants[key] = Constant(tensor.data)
        return self._constants[key]


@dataclass
class Context:
    """What the nodes of one subgraph share."""

    truncate_uint8: bool
    subgraphs: Sequence[Subgraph]
    # Gives the outputs of a subgraph that a node of this context runs on these operands.
    run: Callable[["Context", Subgraph, Sequence[Expr]], list[Expr]]
    # How many nodes' subgraphs lie around this one.
    depth: int = 0
    # The inputs have shapes that the file allows, so that its other shapes hold too.
    keeps_shapes: bool = True
    values: Values = field(default_factory=Values)
    typer: Typer = field(default_factory=Typer)
    # The float32 form of each stored value that has been asked for, by that value and its quantisation.
    reals: dict[object, Expr] = field(default_factory=dict)


class Node(common.Node):
    """Gives a converter its operands and options, and notes which options it has read."""

    def __init__(self, operator: Operator, label: str, context: Context, options_table: str) -> None:
        super().__init__(label, context.typer)
        self.inputs, self.outputs, self.custom_options = operator.inputs, operator.outputs, operator.custom_options
        self.context = context
        self._unread = dict(operator.options)
        self._options = {**default_options(options_table), **operator.options}
        if operator.options and operator.options_table != options_table:
            self.refuse(f"it has {operator.options_table} ({', '.join(operator.options)}), which are not its own")

    def refuse(self, reason: str) -> NoReturn:
        raise ProgramError(f"{self.name}: {reason}")

    def option(self, name: str) -> Any:
        self._unread.pop(name, None)
        return self._options[name]

    def choice(self, name: str, enumeration: str, accepted: Collection[str]) -> str:
        """An option by its name in one of the schema's enumerations."""
        found = enum_name(enumeration, self.option(name))
        if found not in accepted:
            self.refuse(f"{name} {found} is not supported; it must be {' or '.join(accepted)}")
        return found

    def refuse_unread_options(self) -> None:
        if self._unread:
            self.refuse("; ".join(f"option {name} = {value} is not supported" for name, value in self._unread.items()))

    def subgraph(self, option: str) -> Subgraph:
        number, graphs = self.option(option), self.context.subgraphs
        if not 0 <= number < len(graphs):
            self.refuse(f"{option} is {number}, but the file has {len(graphs)} subgraphs")
        return graphs[number]

    def run(self, graph: Subgraph, operands: Sequence[Expr]) -> list[Expr]:
        given, taken = [self.dtype_of(operand) for operand in operands], [tensor.dtype for tensor in graph.inputs]
        if given != taken:
            self.refuse(f"its operands are {given}, but a subgraph takes {taken}")
        return self.context.run(self.context, graph, operands)

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None

    def tensor(self, position: int) -> Tensor:
        return self.inputs[position] or self.refuse(f"input {position} is missing")

    def operand(self, position: int, dtypes: Collection[str] | None = None) -> Expr:
        """As it is stored, so integers if it is quantised."""
        tensor = self.tensor(position)
        if dtypes is not None and tensor.dtype not in dtypes:
            kind = f"quantised {tensor.dtype}" if tensor.quantization else tensor.dtype
            self.refuse(f"input {tensor.name!r} is {kind}; it must be {' or '.join(dtypes)}")
        return self.context.values[tensor]

    def known(self, position: int) -> np.ndarray | None:
        """The data of an integer operand, unless it comes only at run time."""
        return self.value_of(self.operand(position, INDICES))

    def constant(self, position: int, name: str) -> list[int]:
        data = self.known(position)
        if data is None:
            self.refuse(f"{name} is computed at run time; it must be a constant")
        return data.ravel().tolist()

    def axis(self, position: int) -> int:
        axes = self.constant(position, "axis")
        return axes[0] if len(axes) == 1 else self.refuse(f"axis is {axes}; it must be one number")

    def dims(self, position: int, name: str) -> list[build.Dim]:
        """The elements of an integer vector, of which only some may be known."""
        if (known := self.known(position)) is not None:
            return known.ravel().tolist()
        vector = build.cast(self, self.operand(position), "int64")
        found = self.type_of(vector)
        if found.rank != 1 or not isinstance(found.shape[0], int) or found.shape[0] > 32:
            self.refuse(f"{name} has shape {found.shape}; it must be a vector with a fixed number of dims")
        items = [build.item(self, vector, index) for index in range(found.shape[0])]
        values = map(self.value_of, items)
        return [item if value is None else value.item() for item, value in zip(items, values, strict=True)]
