"""What a converter sees of one node, and the table of converters."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.fx.node import Target

from relay_ops.dtypes import INTEGERS
from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common import node as common
from relay_ops.frontend.common.draws import Draws
from relay_ops.frontend.pytorch.complex_tensor import is_complex
from relay_ops.ir import scalar
from relay_ops.ir.expr import Constant, Expr
from relay_ops.ir.types import dtype_name

# A Python number, or an expression. A size that is known only at run time is an int64 tensor of rank 0.
Operand: TypeAlias = Any
Converter: TypeAlias = Callable[..., Operand]

_FOLDS = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "floor_divide": operator.floordiv}
_NUMBER_DTYPES = {"bool": (bool, torch.SymBool), "int64": (int, torch.SymInt), "float64": (float, torch.SymFloat)}


def dtype_of(example: Any) -> str:
    """The dtype of a traced tensor or number."""
    for name, classes in _NUMBER_DTYPES.items():
        if isinstance(example, classes):
            return name
    return dtype_name(str(example.dtype).removeprefix("torch."))


@dataclass(frozen=True)
class Node(common.Node):
    """`example` and `examples` are its result and arguments as traced."""

    # The conditions to check at run time, each with its message.
    conditions: list[tuple[Expr, str]]
    example: Any = None
    examples: Sequence[Any] = ()
    # That in which the node is worked out, where it is not the result's.
    working_dtype: str = ""
    # The model's random keys. The body of a loop has none, as each turn would draw the same.
    draws: Draws | None = None

    def axis(self, data: Expr, dim: int) -> int:
        return dim % max(self.rank(data), 1)

    @property
    def dtype(self) -> str:
        """That of the first result, or of its parts if it is complex. The walk casts each result to its own."""
        if self.working_dtype:
            return self.working_dtype
        first = self.example[0] if isinstance(self.example, tuple | list) else self.example
        return dtype_of(torch.empty(0, dtype=first.dtype.to_real()) if is_complex(first) else first)

    def working_in(self, dtype: str) -> "Node":
        return replace(self, working_dtype=dtype)

    def tensor(self, operand: Operand, dtype: str = "") -> Expr:
        """An operand as a tensor of `dtype`, which is by default the result's."""
        if isinstance(operand, Expr):
            return build.cast(self, operand, dtype or self.dtype)
        with np.errstate(over="ignore"):
            return Constant(np.array(operand).astype(dtype or self.dtype))

    def filling(self, value: Operand) -> Expr:
        """A value to store in the result. PyTorch refuses a number that the dtype cannot hold."""
        if is_fixed(value):
            try:
                torch.full((2,), value, dtype=getattr(torch, self.dtype))
            except (RuntimeError, OverflowError):
                raise ProgramError(f"the value {value} does not fit in {self.dtype}") from None
        return self.tensor(value)

    def unwrapped(self, setting: Operand) -> Operand:
        """A bound, a factor or an exponent. Like a fill, it is refused if the result's integers cannot hold it."""
        if is_fixed(setting) and self.dtype in INTEGERS:
            self.filling(setting)
        return setting

    def apply(self, op: str, *operands: Operand, dtype: str = "") -> Expr:
        """An elementwise call, with every operand in one dtype."""
        return self.call(op, *(self.tensor(operand, dtype) for operand in operands))

    def count(self, op: str, *sizes: Operand) -> Operand:
        """Arithmetic on sizes, which stays in Python where they are known."""
        if op in _FOLDS and is_fixed(*sizes):
            return _FOLDS[op](*sizes)
        return self.folded(self.apply(op, *sizes, dtype="int64"))

    def product(self, sizes: Iterable[Operand]) -> Operand:
        return reduce(partial(self.count, "multiply"), sizes, 1)

    def positions(self, length: Operand) -> Expr:
        return build.positions(self, *self.dims([length]))

    def folded(self, number: Expr) -> Operand:
        """A tensor of one element as a Python number, if that is known now."""
        value = self.value_of(number)
        return number if value is None else value.item()

    def size(self, data: Expr, dim: int) -> Operand:
        length = self.type_of(data).shape[dim]
        if isinstance(length, int):
            return length
        shape = self.call("shape_of", data, dtype="int64")
        return self.call("take", shape, self.tensor(self.axis(data, dim), "int64"), axis=0)

    def sizes(self, data: Expr) -> list[Operand]:
        return [self.size(data, dim) for dim in range(self.rank(data))]

    def dims(self, sizes: Sequence[Operand]) -> list[build.Dim]:
        """Sizes in the form that the shared builders take."""
        return [self.call("expand_dims", size, axis=0) if isinstance(size, Expr) else size for size in sizes]

    def vector(self, sizes: Sequence[Operand]) -> Expr:
        return build.shape_tensor(self, self.dims(sizes))

    def same_shape(self, first: Expr, second: Expr) -> bool:
        """Whether two tensors are sure to have one shape."""
        a, b = (self.typer.evaluate(item).type.shape for item in (first, second))
        return len(a) == len(b) and all(map(scalar.same, a, b))

    def require(self, condition: Operand, message: str) -> None:
        """Refuse the inputs for which `condition` is false."""
        if isinstance(condition, Expr):
            self.conditions.append((condition, f"{self.name}: {message}"))
        elif not condition:
            raise ProgramError(message)


def is_fixed(*sizes: Operand) -> bool:
    return not any(isinstance(size, Expr) for size in sizes)


def per_axis(values: Operand | Sequence[Operand], rank: int) -> list[Operand]:
    """PyTorch lets one number stand for every axis."""
    listed = list(values) if isinstance(values, Sequence) else [values]
    return listed * rank if len(listed) == 1 else listed


CONVERTERS: dict[str, Converter] = {}
# For the nodes that take or give a complex tensor.
COMPLEX_CONVERTERS: dict[str, Converter] = {}


def converts(*names: str, table: dict[str, Converter] = CONVERTERS) -> Callable[[common.Entry], common.Entry]:
    """Enter a function in the table: for one overload (`max.dim`), or for the others of an operator (`max`).

    It takes the `Node` and then the arguments of the operator's schema, with defaults filled in, and gives the first
    result or a list of the first few. It also serves the in-place form. Operators that are not ATen's go by
    `namespace::name`.
    """

    def enter(convert: common.Entry) -> common.Entry:
        table.update(dict.fromkeys(names, convert))
        return convert

    return enter


converts_complex = partial(converts, table=COMPLEX_CONVERTERS)


def name_of(target: Target) -> str:
    """The name of a node's operator, with its overload."""
    if hasattr(target, "_schema"):
        return f"{target._schema.name.removeprefix('aten::')}.{target._schema.overload_name or 'default'}"
    is_python = getattr(target, "__module__", "") in ("_operator", "math", "builtins", "torch")
    return f"{'python' if is_python else getattr(target, 'namespace', target.__module__)}::{target.__name__}"


def find_converter(target: Target, table: dict[str, Converter] = CONVERTERS) -> Converter | None:
    name, _, overload = name_of(target).partition(".")
    if any(argument.is_out for argument in getattr(getattr(target, "_schema", None), "arguments", ())):
        return None
    # An operator of our own traces has the name of the one that it stands for.
    out_of_place = name.removesuffix("_").removeprefix("relay_ops::")
    keys = f"{name}.{overload}", name, f"{out_of_place}.{overload}", out_of_place
    return next((table[key] for key in keys if key in table), None)
