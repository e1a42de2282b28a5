"""What a converter of any importer can ask of the node that it converts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from relay_ops.errors import ProgramError
from relay_ops.graph.typer import Typer
from relay_ops.ir.expr import Call, Expr, Tuple
from relay_ops.ir.types import TensorType

# A function that a decorator enters in an importer's table, and gives back.
Entry = TypeVar("Entry", bound=Callable[..., object])


@dataclass(frozen=True)
class Node:
    """Builds one node's expressions, and types them. Each importer adds what its format gives a node."""

    name: str
    typer: Typer

    def call(self, op: str, /, *args: Expr, **attrs: object) -> Call:
        """A call that names this node in messages."""
        return Call(op, args, attrs, span=self.name)

    def type_of(self, expr: Expr) -> TensorType:
        return self.typer.type_of(expr)

    def rank(self, expr: Expr) -> int:
        return self.type_of(expr).rank

    def dtype_of(self, expr: Expr) -> str:
        return self.type_of(expr).dtype

    def value_of(self, expr: Expr) -> np.ndarray | None:
        """The data of a tensor, unless it comes only at run time."""
        return self.typer.value_of(expr)


def reason_of(error: ProgramError, name: str) -> str:
    """Why the node of this name was refused. A relation's message begins with its operator and that name."""
    return str(error).split(f" ({name}): ", 1)[-1]


def refusal(count: int, lines: Sequence[str]) -> ProgramError:
    """A walk goes on past a node that it refuses, so that one error can list them all."""
    return ProgramError("\n  ".join([f"{count} of the model's nodes cannot be imported:", *lines]))


def joined(outputs: Sequence[Expr]) -> Expr:
    """A model's outputs, as the body of its function."""
    return outputs[0] if len(outputs) == 1 else Tuple(outputs)
