"""Reads a module, a function or an expression that Relay's `tvm.ir.save_json` wrote."""

import json
import re
import typing

from relay_ops.errors import ProgramError
from relay_ops.frontend.relay.objects import MAX_NESTING, Objects, refusing_damage
from relay_ops.ir import attributes, operator
from relay_ops.ir.expr import Call, Expr, Function, GlobalVar, If, Let, Tuple, TupleGetItem, Var, refuse_external
from relay_ops.ir.module import IRModule
from relay_ops.ir.operator import Operator
from relay_ops.ir.types import Any, TensorType, TupleType, Type

SYMBOLIC_DIMS = ("tir.Any", "tir.SizeVar", "tir.Var")
# The fields of each kind of expression that hold its children, or lists of them.
_CHILDREN = {
    "relay.Var": (),
    "GlobalVar": (),
    "relay.Constant": (),
    "relay.Call": ("op", "args"),
    "relay.Tuple": ("fields",),
    "relay.TupleGetItem": ("tuple_value",),
    "relay.Let": ("var", "value", "body"),
    "relay.If": ("cond", "true_branch", "false_branch"),
    "relay.Function": ("params", "body"),
}
_LISTS = ("args", "fields", "params")
# The single numbers that Relay keeps as objects, so that their field holds a position. Any other holds the number.
_BOXED = {
    *("batch_axis", "batch_dims", "channels", "exclusive", "index_rank", "k"),
    *("lhs_end", "repeats", "rhs_end", "seq_axis", "units"),
}
_BOXED_AXIS = {
    f"relay.attrs.{name}Attrs" for name in ("Gather", "Repeat", "Reverse", "Scanop", "ScatterElements", "Stack", "Take")
}
_START = re.compile(r'\ufeff?\s*+\{\s*+"')
_INTEGER = re.compile(r"-?[0-9]+")


def is_json(text: str) -> bool:
    return bool(_START.match(text))


def read_json(text: str) -> IRModule:
    """The module, not yet typed."""
    try:
        with refusing_damage("this is not Relay JSON as tvm.ir.save_json writes it"):
            return _Reader(Objects(text.removeprefix("\ufeff"))).module()
    except json.JSONDecodeError as error:
        raise ProgramError(f"line {error.lineno}, column {error.colno}: this is not valid JSON: {error.msg}") from None


class _Reader:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._operators = operator.registered()
        self._built: dict[int, Expr] = {}
        self._variables: dict[int, Var] = {}
        self._called: list[str] = []
        # A faulty call does not stop the reading, so that every missing operator can be listed.
        self._missing_operators: dict[str, str] = {}
        self._faults: list[ProgramError] = []

    def module(self) -> IRModule:
        objects = self._objects
        if objects.kind(objects.root) == "IRModule":
            entries = objects.items(objects.field(objects.root, "functions"))
            saved = dict(zip(map(self._name, entries[::2]), entries[1::2], strict=True))
        else:
            saved = {"main": objects.root}
        # Importers leave Relay's prelude in a module, so only what `main` needs is read.
        functions: dict[str, Expr] = {}
        self._called += ["main"] if "main" in saved else saved
        while self._called:
            if (name := self._called.pop()) not in saved:
                raise ProgramError(f"@{name[:200]} is not defined")
            if name not in functions:
                functions[name] = self._expression(saved[name])
        if self._missing_operators:
            listed = (f"{name} ({span})" for name, span in self._missing_operators.items())
            raise ProgramError(f"these operators are not supported: {', '.join(listed)}")
        if self._faults:
            raise self._faults[0]
        return IRModule({name: IRModule.from_expr(functions[name])["main"] for name in saved if name in functions})

    def _name(self, position: int) -> str:
        return self._objects.text(self._objects.field(position, "name_hint"))

    def _children(self, position: int) -> list[int]:
        objects, kind = self._objects, self._objects.kind(position)
        if kind not in _CHILDREN:
            raise ProgramError(f"node {position} is a {kind[:80] or 'null'}; that is not supported as an expression")
        children = []
        for name in _CHILDREN[kind]:
            child = objects.field(position, name)
            if name in _LISTS:
                children += objects.items(child)
            elif objects.kind(child) != "Op" or name != "op":
                children.append(child)
        return children

    def _expression(self, root: int) -> Expr:
        """Without recursion, as a graph may be thousands of nodes deep."""
        waiting: dict[int, list[int]] = {}
        pending = [root]
        while pending:
            position = pending[-1]
            if position in self._built:
                pending.pop()
            elif position in waiting:
                self._built[position] = self._build(position, [self._built[child] for child in waiting.pop(position)])
            else:
                waiting[position] = self._children(position)
                if any(child in waiting for child in waiting[position]):
                    raise ProgramError(f"node {position} is part of itself")
                pending += reversed(waiting[position])
        return self._built[root]

    def _build(self, position: int, children: list[typing.Any]) -> Expr:
        objects = self._objects
        match objects.kind(position):
            case "relay.Var":
                # Typing copies a variable, and its copies share an id.
                identity = objects.field(position, "vid")
                variable = Var(self._name(identity), self._type(objects.field(position, "type_annotation")))
                return self._variables.setdefault(identity, variable)
            case "GlobalVar":
                self._called.append(self._name(position))
                return GlobalVar(self._called[-1])
            case "relay.Constant":
                return objects.constant(position)
            case "relay.Tuple":
                return Tuple(children)
            case "relay.TupleGetItem":
                return TupleGetItem(children[0], objects.field(position, "index"))
            case "relay.Let":
                return Let(*children)
            case "relay.If":
                return If(*children)
            case "relay.Function":
                attrs = objects.field(position, "attrs")
                table = objects.table(objects.field(attrs, "__dict__")) if attrs else {}
                labels = {name: objects.value(item) for name, item in table.items()}
                refuse_external(labels)
                declared = self._type(objects.field(position, "ret_type"))
                return Function(children[:-1], children[-1], declared, attrs=labels)
        return self._call(position, children)

    def _call(self, position: int, children: list[Expr]) -> Expr:
        objects, span = self._objects, self._span(position)
        callee = objects.field(position, "op")
        if objects.kind(callee) != "Op":
            return Call(children[0], children[1:], span=span)
        name = objects.text(callee)
        op = self._operators.get(name)
        if op is None:
            self._missing_operators.setdefault(name[:200], span)
            return Tuple(())
        attrs = objects.field(position, "attrs")
        try:
            given = {key: self._attribute(op, attrs, key) for key in objects.fields(attrs)}
            return Call(op, children, given, span=span)
        except ProgramError as error:
            self._faults.append(ProgramError(f"{span}: {error}"))
            return Tuple(())

    def _attribute(self, op: Operator, attrs: int, name: str) -> object:
        text = self._objects.fields(attrs)[name]
        boxed = name in _BOXED or (name == "axis" and self._objects.kind(attrs) in _BOXED_AXIS)
        if name not in op.attributes or op.attributes[name].kind is attributes.restated:
            return text
        if op.attributes[name].kind.is_number and not boxed:
            return int(text) if _INTEGER.fullmatch(text) else float(text)
        return self._objects.value(int(text)) if _INTEGER.fullmatch(text) else text

    def _span(self, position: int) -> str:
        """The name of the framework's node that the call came from, where the importer kept it."""
        objects = self._objects
        span = int(objects.fields(position).get("span", 0))
        if objects.kind(span) != "Span":
            return f"node {position}"
        return objects.text(objects.field(span, "source_name"))[:200]

    def _type(self, position: int, depth: int = 0) -> Type | None:
        """None for one that is left to inference, as is any that holds a function's."""
        objects = self._objects
        match kind := objects.kind(position):
            case "" | "IncompleteType" | "FuncType":
                return None
            case "relay.TensorType":
                dims = objects.items(objects.field(position, "shape"))
                shape = [Any() if objects.kind(dim) in SYMBOLIC_DIMS else objects.value(dim) for dim in dims]
                return TensorType(shape, objects.fields(position)["dtype"])
            case "TupleType" if depth < MAX_NESTING:
                fields = [self._type(item, depth + 1) for item in objects.items(objects.field(position, "fields"))]
                known = [field for field in fields if field is not None]
                return TupleType(known) if len(known) == len(fields) else None
        raise ProgramError(f"node {position} is a {kind[:80]}; a type must be a tensor's, or a tuple of those")
