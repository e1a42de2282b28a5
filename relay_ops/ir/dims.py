"""The dims that a program writes in its types: whole numbers, `Any`, and formulas of names."""

from __future__ import annotations

import json
import numbers
import re
from collections.abc import Callable, Sequence

from relay_ops.errors import ProgramError
from relay_ops.ir import scalar, scalar_text
from relay_ops.ir.scalar import Scalar, Value

# What a formula is made of, beside its names.
FORMULA_OPS = ("sum", "product", "floor_divide")
_MAX_OPERANDS = 64
# Words that mean something else in Relay's text.
_RESERVED = re.compile(r"meta|floordiv|(inf|nan)(f[0-9]*)?")


class IntImm(int):
    """A fixed dim of a type. It is an `int`, which Relay's programs also read as `.value`."""

    dtype = "int64"

    def __new__(cls, dtype: str, value: int) -> IntImm:
        return super().__new__(cls, value)

    def __getnewargs__(self) -> tuple[str, int]:  # type: ignore[override]
        return self.dtype, int(self)

    @property
    def value(self) -> int:
        return int(self)


def _arithmetic(function: Callable[[Value, Value], Value]) -> tuple[Callable[..., Value], Callable[..., Value]]:
    """An operator's method, and its reflection."""

    def method(first: object, second: object) -> Value:
        if not all(isinstance(side, Any | numbers.Real) for side in (first, second)):
            return NotImplemented
        a, b = map(_as_scalar, (first, second))
        if a is None or b is None:
            return Any()
        if not is_modest(result := function(a, b)):
            raise ProgramError(f"a dim's formula may have {_MAX_OPERANDS} operands, and numbers up to 2^40")
        return Dim.of(result)

    return method, lambda first, second: method(second, first)


def admits(dim: Value, *sizes: int) -> bool:
    """Whether a declared dim is free, or one of these sizes."""
    return isinstance(dim, Any) or dim in sizes


def is_modest(formula: Value) -> bool:
    """Whether it is short enough to be a dim of a type."""
    operands = [item for step in scalar.post_order([formula]) if step.op != "dim" for item in step.operands]
    return len(operands) <= _MAX_OPERANDS and all(
        abs(item) <= scalar.MAX_DIM for item in operands if scalar.known(item)
    )


def _as_scalar(dim: Value) -> Value | None:
    if isinstance(dim, Any):
        return dim.formula if isinstance(dim, Dim) else None
    return int(dim) if isinstance(dim, numbers.Integral) or float(dim).is_integer() else None


class Any:
    """A dim that is known only at run time. Two of them need not have the same size."""

    __array_ufunc__ = None  # NumPy scalars defer to the reflected operators.
    __add__, __radd__ = _arithmetic(scalar.add)
    __sub__, __rsub__ = _arithmetic(scalar.subtract)
    __mul__, __rmul__ = _arithmetic(scalar.multiply)
    __floordiv__, __rfloordiv__ = _arithmetic(scalar.floor_divide)
    __mod__, __rmod__ = _arithmetic(scalar.modulo)

    def __eq__(self, other: object) -> bool:
        return type(other) is Any

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return "?"


class Dim(Any):
    """A free dim with a name. The inputs of a model must agree wherever they use one name.

    `+ - * // %` give formulas, which are equal if they simplify alike.

    >>> import relay_ops as relay
    >>> n = relay.Dim("n")
    >>> relay.TensorType((n + n, (n + 3) // 2))
    Tensor[(n * 2, floordiv(n + 1, 2) + 1), float32]
    """

    formula: Scalar

    def __init__(self, name: str, dtype: str = "int64") -> None:
        if not isinstance(name, str) or not name:
            raise ProgramError(f"a dim's name is {name!r}; it must be a string that is not empty")
        self.formula = scalar.leaf("dim", "int64", name, 0)

    @staticmethod
    def of(formula: Value) -> Value:
        """The dim that a number, or a scalar of names, stands for."""
        if scalar.known(formula):
            return formula
        dim = Dim.__new__(Dim)
        dim.formula = formula
        return dim

    @property
    def name(self) -> str:
        """Its name, or its formula as text."""
        return self.formula.operands[0] if self.formula.op == "dim" else repr(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dim) and other.formula is self.formula

    def __hash__(self) -> int:
        return hash(self.formula)

    def __reduce__(self) -> tuple[Value, ...]:
        return restored_dim, dim_record(self)

    def __repr__(self) -> str:
        return _text(self.formula)


def dim_record(dim: Dim) -> tuple[Sequence[Sequence[Value]], Sequence[str]]:
    """The arguments of `restored_dim`, which JSON can hold."""
    table = scalar_text.Table([dim.formula])
    return table.rows, list(table.sources["dim"])


def restored_dim(rows: Sequence[Sequence[Value]], names: Sequence[str]) -> Value:
    return Dim.of(scalar_text.read_rows(rows, lambda op, place, index: Dim(names[place]).formula)[-1])


def _text(formula: Value, *, as_factor: bool = False) -> str:
    """Terms are in the order of their text, so that it is the same in every process."""
    if scalar.known(formula):
        return str(formula)
    operands = formula.operands
    if formula.op == "dim":
        is_plain = re.fullmatch(r"[A-Za-z]\w*", operands[0], re.ASCII) and not _RESERVED.fullmatch(operands[0])
        return operands[0] if is_plain else json.dumps(operands[0])
    if formula.op == "floor_divide":
        return f"floordiv({_text(operands[0])}, {_text(operands[1])})"
    if formula.op == "product":
        return " * ".join(sorted(_text(factor, as_factor=True) for factor in operands))
    pairs = zip(operands[1::2], operands[2::2], strict=True)
    terms = sorted((times < 0, _text(term) + (f" * {abs(times)}" if abs(times) != 1 else "")) for term, times in pairs)
    terms += [(operands[0] < 0, str(abs(operands[0])))] if operands[0] else []
    text = "".join((" - " if negative else " + ") + term for negative, term in terms)
    text = "0" + text if terms[0][0] else text.removeprefix(" + ")
    return f"({text})" if as_factor else text
