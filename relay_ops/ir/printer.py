"""Prints functions in Relay's text format, without recursion."""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from relay_ops.dtypes import DTYPES
from relay_ops.ir import attributes
from relay_ops.ir.expr import (
    Call,
    Constant,
    Expr,
    Function,
    GlobalVar,
    If,
    Let,
    Tuple,
    TupleGetItem,
    Var,
    free_vars,
    post_order,
)
from relay_ops.ir.metadata import CONSTANT, write_metadata
from relay_ops.ir.operator import Operator

VERSION = "0.0.5"
LITERAL_SUFFIXES = {"float16": "f16", "float32": "f", "float64": "f64", "int16": "i16", "int32": "", "int64": "i64"}
_PLAIN_NAME = re.compile(r"[A-Za-z_]\w*([./][A-Za-z_]\w*)*", re.ASCII)
_MAX_INDENT = 32  # keeps the text linear in size however deep the program nests

# Text, and nested generators of text that `_joined` runs in their turn.
Pieces = Iterator[Any]
# Gives what is printed after a node, in place of its type.
Annotate = Callable[[Expr], str] | None


def print_functions(functions: Mapping[str, Function], *, show_meta_data: bool, annotate: Annotate = None) -> str:
    constants: dict[Constant, int] = {}
    definitions = [
        _joined(_Printer(function, constants, annotate).function(f"def @{_name(name)}", function, 0)) + "\n"
        for name, function in functions.items()
    ]
    return _document("\n".join(definitions), constants, show_meta_data)


def print_expression(expr: Expr, *, show_meta_data: bool, annotate: Annotate = None) -> str:
    constants: dict[Constant, int] = {}
    whole = Function(free_vars(expr), expr)
    text = _joined(_Printer(whole, constants, annotate).open_body(whole))
    return _document(text.lstrip() + "\n", constants, show_meta_data)


def _document(program: str, constants: Mapping[Constant, int], show_meta_data: bool) -> str:
    text = f'#[version = "{VERSION}"]\n{program}'
    if not constants:
        return text
    if not show_meta_data:
        return text + "\n/* The constants' data is left out; astext() includes it. */\n"
    return f"{text}\n#[metadata]\n{write_metadata([constant.data for constant in constants])}\n"


def _joined(pieces: Pieces) -> str:
    text, running = [], [pieces]
    while running:
        piece = next(running[-1], None)
        if piece is None:
            running.pop()
        elif isinstance(piece, str):
            text.append(piece)
        else:
            running.append(piece)
    return "".join(text)


class _Block:
    """A function's body, a branch or what follows a `let`, with the expressions that are named in it."""

    def __init__(self, parent: _Block | None = None) -> None:
        self.parent: _Block = parent or self
        self.depth: int = parent.depth + 1 if parent else 0
        self.statements: list[Expr] = []
        # Skew-binary jump pointers: lets nest thousands deep, and `enclosing` takes logarithmic time.
        self.jump: _Block = self.parent
        if parent and parent.depth - parent.jump.depth == parent.jump.depth - parent.jump.jump.depth:
            self.jump = parent.jump.jump

    def enclosing(self, other: _Block) -> _Block:
        """The innermost block that holds both."""
        a, b = (self, other) if self.depth >= other.depth else (other, self)
        while a.depth > b.depth:
            a = a.jump if a.jump.depth >= b.depth else a.parent
        while a is not b:
            a, b = (a.parent, b.parent) if a.jump is b.jump else (a.jump, b.jump)
        return a


class _Printer:
    """Prints one global function. Each expression appears once, in the innermost block that holds all its uses."""

    def __init__(self, function: Function, constants: dict[Constant, int], annotate: Annotate) -> None:
        order = post_order(function)
        self._comment = annotate or _type_comment
        self._constants = constants
        self._blocks: dict[tuple[Expr, int], _Block] = {}
        self._place(order)
        self._names: dict[Expr, str] = {}
        self._taken: set[str] = set()
        repeats: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))
        for variable in order:  # The parameters come first, so they keep their names.
            if isinstance(variable, Var):
                name = variable.name_hint
                while name in self._taken:
                    name = f"{variable.name_hint}_{next(repeats[variable.name_hint])}"
                self._taken.add(name)
                self._names[variable] = _name(name)
        self._numbers = (name for name in map(str, itertools.count()) if name not in self._taken)

    def _place(self, order: list[Expr]) -> None:
        uses = Counter(child for expr in order for child in expr.children)
        homes = {order[-1]: _Block()}
        unnamed = {order[-1]}
        for expr in reversed(order):
            last = len(expr.children) - 1
            bodies = (1, 2) if isinstance(expr, If) else (last,) if isinstance(expr, Let | Function) else ()
            for index, child in enumerate(expr.children):
                block = homes[expr]
                if index in bodies:
                    block = self._blocks[expr, index] = _Block(block)
                homes[child] = homes.get(child, block).enclosing(block)
                if uses[child] == 1 and (index in bodies or (isinstance(expr, Let) and not isinstance(child, Let))):
                    unnamed.add(child)
        for expr in order:
            if expr not in unnamed and not isinstance(expr, Var | GlobalVar | Constant):
                homes[expr].statements.append(expr)

    def function(self, head: str, function: Function, depth: int) -> Pieces:
        result = "" if function.ret_type is None else f" -> {function.ret_type}"
        items = [*map(self._declaration, function.params), *itertools.starmap(_assignment, function.attrs.items())]
        yield f"{head}({', '.join(items)}){result} "
        yield self._braced(function, len(function.params), depth)

    def open_body(self, function: Function) -> Pieces:
        """The body alone, in which the parameters are free."""
        yield from (f"\nfree_var {self._declaration(param)};" for param in function.params)
        yield self._lines(self._blocks[function, len(function.params)].statements, function.body, 0)

    def _declaration(self, variable: Var) -> str:
        annotation = "" if variable.type_annotation is None else f": {variable.type_annotation}"
        return f"%{self._names[variable]}{annotation}"

    def _braced(self, owner: Expr, index: int, depth: int) -> Pieces:
        yield "{"
        yield self._lines(self._blocks[owner, index].statements, owner.children[index], depth + 1)
        yield _line(depth) + "}"

    def _lines(self, statements: list[Expr], result: Expr, depth: int) -> Pieces:
        while True:
            for expr in statements:
                number = next(self._numbers)
                yield from (f"{_line(depth)}%{number} = ", self._expression(expr, depth), ";")
                self._names[expr] = number
            yield _line(depth)
            if not isinstance(result, Let) or result in self._names:
                yield self._expression(result, depth)
                return
            yield from (f"let {self._declaration(result.var)} = ", self._expression(result.value, depth), ";")
            statements, result = self._blocks[result, 2].statements, result.body

    def _expression(self, expr: Expr, depth: int) -> Pieces:
        if expr in self._names or isinstance(expr, GlobalVar | Constant):
            yield self._atom(expr)
            return
        match expr:
            case Call():
                callee = expr.op.name if isinstance(expr.op, Operator) else self._atom(expr.op)
                yield f"{callee}({', '.join([*map(self._atom, expr.args), *_attributes(expr)])})"
            case Tuple():
                yield f"({', '.join(map(self._atom, expr.fields))}{',' if len(expr.fields) == 1 else ''})"
            case TupleGetItem():
                source = self._atom(expr.tuple_value)
                # `%input.1` would mean the variable of that name, if there is one.
                is_ambiguous = f"{source[1:]}.{expr.index}" in self._taken
                yield f"({source}).{expr.index}" if is_ambiguous else f"{source}.{expr.index}"
            case If():
                yield f"if ({self._atom(expr.cond)}) "
                yield from (self._braced(expr, 1, depth), " else ", self._braced(expr, 2, depth))
            case Let():
                yield from ("(", self._lines([], expr, depth + 1), _line(depth) + ")")
            case Function():
                yield self.function("fn ", expr, depth)
        yield self._comment(expr)

    def _atom(self, expr: Expr) -> str:
        if isinstance(expr, GlobalVar):
            return f"@{_name(expr.name_hint)}"
        if not isinstance(expr, Constant):
            return f"%{self._names[expr]}"
        if literal := _literal(expr.data):
            return literal
        return f"meta[{CONSTANT}][{self._constants.setdefault(expr, len(self._constants))}]{self._comment(expr)}"


def _line(depth: int) -> str:
    return "\n" + "  " * min(depth, _MAX_INDENT)


def _type_comment(expr: Expr) -> str:
    return "" if expr._type is None or isinstance(expr, Function) else f" /* ty={expr._type} */"


def _name(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) else _quoted(name)


def _quoted(text: str) -> str:
    return '"' + text.encode("unicode_escape").decode().replace('"', '\\"') + '"'


def _literal(data: np.ndarray) -> str | None:
    """A constant as a literal, if Relay has one that keeps its every bit."""
    if data.ndim or not np.isfinite(data):
        return None
    if data.dtype.kind == "b":
        return str(bool(data))
    if data.dtype.name not in LITERAL_SUFFIXES:
        return None
    digits = str(data[()])
    # Floats are read as float64 and then narrowed, which can round the shortest digits the wrong way.
    if data.dtype.kind == "f" and data.dtype.type(float(digits)) != data:
        digits = repr(float(data))
    return digits.removesuffix(".0") + LITERAL_SUFFIXES[data.dtype.name]


def _attributes(call: Call) -> Iterator[str]:
    if not isinstance(call.op, Operator):
        return
    for name, value in call.attrs.items():
        declared = call.op.attributes[name]
        if declared.kind is attributes.zero or declared.kind is attributes.empty:
            # The static attributes of a `dyn` operator mean nothing, but Relay's parser demands them.
            yield f"{name}={'0f' if value == 0 else '[]'}"
        elif declared.is_always_printed or repr(value) != repr(declared.default):  # Unlike ==, this tells -0.0 from 0.
            yield _assignment(name, value)


def _assignment(name: str, value: object) -> str:
    return f"{name if name.isidentifier() and name.isascii() else _quoted(name)}={_attribute_value(value)}"


def _attribute_value(value: object) -> str:
    if isinstance(value, str):
        return _quoted(value)
    if isinstance(value, tuple):
        return f"[{', '.join(map(_attribute_value, value))}]"
    if isinstance(value, float):
        too_large = math.isfinite(value) and abs(value) > DTYPES["float32"].max
        return repr(value).removesuffix(".0") + ("f64" if too_large else "f")
    return str(value)
