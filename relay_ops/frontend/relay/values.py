"""The parts of the grammar that hold no expressions: numbers, attribute values and types."""

import math
import re

import numpy as np

from relay_ops.dtypes import FLOATS, INTEGERS
from relay_ops.errors import ProgramError
from relay_ops.frontend.relay.lexer import Tokens
from relay_ops.frontend.relay.objects import Opaque
from relay_ops.frontend.relay.saved_json import SYMBOLIC_DIMS
from relay_ops.ir.dims import Dim
from relay_ops.ir.expr import Constant
from relay_ops.ir.printer import LITERAL_SUFFIXES
from relay_ops.ir.types import Any, TensorType, TupleType, Type

_NUMBER = re.compile(r"(inf|nan|[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?)(.*)")
_DTYPES = {suffix: dtype for dtype, suffix in LITERAL_SUFFIXES.items()}
_DTYPES |= {"f32": "float32", "i32": "int32", "i8": "int8"}
_MAX_DIGITS = 20
_WORDS = {"True": True, "False": False, "None": None, "nullptr": None}


def _number(tokens: Tokens) -> tuple[int | float, str]:
    """A number as it is written, and the dtype that it has as a constant."""
    sign = "-" if tokens.accept("-") else ""
    token = tokens.take("number", "a number")
    [(digits, suffix)] = _NUMBER.findall(token.text)
    dtype = _DTYPES.get(suffix if suffix or digits.isdigit() else "f")
    if dtype is None or (dtype in INTEGERS and not digits.isdigit()):
        raise tokens.error(token, f"{token.text[:60]} is not a number; write one as 2, 2i64, 1.5f or 1e-05f64")
    if dtype in FLOATS:
        return float(sign + digits), dtype
    if len(digits) > _MAX_DIGITS:
        raise tokens.error(token, "this integer does not fit in 64 bits")
    value = int(sign + digits)
    return value, dtype if suffix or -(2**31) <= value < 2**31 else "int64"


def literal(tokens: Tokens) -> Constant:
    start = tokens.following if tokens.current.text == "-" else tokens.current
    value, dtype = _number(tokens)
    try:
        with np.errstate(over="ignore"):
            data = np.array(value, dtype)
        if not math.isinf(data) or start.text.startswith("inf"):
            return Constant(data)
    except OverflowError:
        pass
    raise tokens.error(start, f"{start.text[:60]} does not fit in {dtype}")


def whole_number(tokens: Tokens, description: str) -> int:
    token = tokens.current
    if token.kind != "number":
        raise tokens.unexpected(description)
    value, _ = _number(tokens)
    if not isinstance(value, int):
        raise tokens.error(token, f"expected {description}, but found {token.text[:60]!r}")
    return value


def meta_reference(tokens: Tokens) -> tuple[str, int]:
    """`meta[table][index]`."""
    tokens.expect("meta", "[")
    table = tokens.take("word", "a name such as relay.Constant").text
    tokens.expect("]", "[")
    index = whole_number(tokens, "an index")
    tokens.expect("]")
    return table, index


def attribute_value(tokens: Tokens, tables: dict[str, list[object]]) -> object:
    """As in Relay, a float keeps double precision whatever its suffix."""
    token = tokens.current
    if token.kind == "number" or token.text == "-":
        return _number(tokens)[0]
    if token.kind == "string":
        return tokens.value(tokens.advance())
    if token.text in _WORDS:
        return _WORDS[tokens.advance().text]
    if token.text in ("[", "("):
        with tokens.nested():
            closing = "]" if tokens.advance().text == "[" else ")"
            return [attribute_value(tokens, tables) for _ in tokens.items(closing)]
    # No attribute takes a free dim or a missing entry, but reading them lets the error name the attribute.
    if tokens.accept("?"):
        return Any()
    if token.text == "meta":
        table, index = meta_reference(tokens)
        return tables[table][index] if index < len(tables.get(table, ())) else Opaque(f"missing entry of meta[{table}]")
    raise tokens.unexpected('a number, a "string", a [list], True, False or None')


def type_annotation(tokens: Tokens) -> Type | None:
    """A type, or None for one that is left to inference: `_`, and any that holds a function type."""
    start = tokens.current
    if start.text in ("(", "fn"):
        is_function = tokens.accept("fn")
        tokens.expect("(")
        with tokens.nested():
            fields = [type_annotation(tokens) for _ in tokens.items(")")]
            if is_function:
                tokens.expect("->")
                type_annotation(tokens)
        known = [field for field in fields if field is not None]
        return None if is_function or len(known) < len(fields) else TupleType(known)
    if tokens.accept("_"):
        return None
    shape = []
    if is_tensor := tokens.accept("Tensor"):
        tokens.expect("[", "(")
        shape = [_dim(tokens) for _ in tokens.items(")")]
        tokens.expect(",")
    dtype = tokens.take("word", "a dtype" if is_tensor else "a type such as Tensor[(1, ?), float32]").text
    if is_tensor:
        tokens.expect("]")
    try:
        return TensorType(shape, dtype)
    except ProgramError as error:
        raise tokens.error(start, error) from None


def _dim(tokens: Tokens) -> int | Any:
    """A sum of products, as a formula of named dims is printed."""
    total = _dim_product(tokens)
    while tokens.current.text in ("+", "-"):
        total = total + _dim_product(tokens) if tokens.advance().text == "+" else total - _dim_product(tokens)
    return total


def _dim_product(tokens: Tokens) -> int | Any:
    product = _dim_factor(tokens)
    while tokens.accept("*"):
        product = product * _dim_factor(tokens)
    return product


def _dim_factor(tokens: Tokens) -> int | Any:
    start = tokens.current
    if tokens.accept("?"):
        return Any()
    if start.text in ("(", "floordiv"):
        is_quotient = tokens.accept("floordiv")
        tokens.expect("(")
        with tokens.nested():
            inner = _dim(tokens)
            if is_quotient:
                tokens.expect(",")
                inner = inner // divisor if (divisor := _dim(tokens)) != 0 else Any()
        tokens.expect(")")
        return inner
    if start.kind in ("word", "string") and start.text != "meta":
        return Dim(tokens.value(tokens.advance()) if start.kind == "string" else tokens.advance().text)
    if start.text != "meta":
        return whole_number(tokens, "a dim (a whole number, a name or ?)")
    table, _ = meta_reference(tokens)
    if table not in SYMBOLIC_DIMS:
        raise tokens.error(start, f"a dim is a {table}; it must be a whole number or ?")
    return Any()
