"""What a converter sees of one operator of the file."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NoReturn

import numpy as np

from relay_ops.errors import ProgramError
from relay_ops.frontend.tflite.reader import Operator, Tensor, default_options
from relay_ops.graph.elaborate import Typer
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.types import TensorType


class Node:
    """Gives a converter its operands and options, and notes which options it has read.

    `keeps_shapes` says that the inputs have shapes that the file allows, so that its other shapes hold too.
    """

    def __init__(
        self,
        operator: Operator,
        label: str,
        values: Mapping[Tensor, Expr],
        typer: Typer,
        *,
        options_table: str,
        keeps_shapes: bool,
        truncate_uint8: bool,
    ) -> None:
        self.inputs, self.outputs = operator.inputs, operator.outputs
        self.keeps_shapes, self.truncate_uint8 = keeps_shapes, truncate_uint8
        self._label, self._values, self._typer = label, values, typer
        self._unread = dict(operator.options)
        self._options = {**default_options(options_table), **operator.options}
        if operator.options and operator.options_table != options_table:
            self.refuse(f"it has {operator.options_table} ({', '.join(operator.options)}), which are not its own")

    def refuse(self, reason: str) -> NoReturn:
        raise ProgramError(f"{self._label}: {reason}")

    def option(self, name: str) -> Any:
        self._unread.pop(name, None)
        return self._options[name]

    def refuse_unread_options(self) -> None:
        if self._unread:
            self.refuse("; ".join(f"option {name} = {value} is not supported" for name, value in self._unread.items()))

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None

    def tensor(self, position: int) -> Tensor:
        return self.inputs[position] or self.refuse(f"input {position} is missing")

    def operand(self, position: int, dtypes: Collection[str] | None = None) -> Expr:
        tensor = self.tensor(position)
        if dtypes is not None and tensor.dtype not in dtypes:
            kind = f"quantised {tensor.dtype}" if tensor.quantization else tensor.dtype
            self.refuse(f"input {tensor.name!r} is {kind}; it must be {' or '.join(dtypes)}")
        return self._values[tensor]

    def type_of(self, expr: Expr) -> TensorType:
        return self._typer.type_of(expr)

    def known(self, position: int) -> np.ndarray | None:
        """The data of an integer operand, unless it comes only at run time."""
        return self._typer.value_of(self.operand(position, ("int32", "int64")))

    def constant(self, position: int, name: str) -> list[int]:
        data = self.known(position)
        if data is None:
            self.refuse(f"{name} is computed at run time; it must be a constant")
        return data.ravel().tolist()

    def call(self, operator: str, *arguments: Expr, **attributes: Any) -> Call:
        try:
            return Call(operator, arguments, attributes, span=self._label)
        except ProgramError as error:
            self.refuse(str(error))
