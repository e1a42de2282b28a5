"""A module as a list of its nodes in JSON's terms, which is quick to read and loses nothing.

It passes only between processes of one release, so it has no version. Large constants appear by their digests.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from relay_ops.ir import dims, operator
from relay_ops.ir.expr import Call, Constant, Expr, Function, GlobalVar, If, Let, Tuple, TupleGetItem, Var
from relay_ops.ir.module import IRModule, constants_of, expressions_of
from relay_ops.ir.operator import Operator
from relay_ops.ir.spans import Span
from relay_ops.ir.types import FuncType, TensorType, TupleType, Type
from relay_ops.limits import memory_limit
from relay_ops.runtime.weights import bytes_of
from relay_ops.store import weights
from relay_ops.store.cache import Cache, make_key


@dataclass(frozen=True)
class Listing:
    # Each is the numbers of its children, its type, its class, and the fields that its class adds.
    nodes: list[list[Any]]
    functions: dict[str, int]
    operators: Sequence[Operator]

    @staticmethod
    def of(module: IRModule) -> Listing:
        numbers = {expr: number for number, expr in enumerate(expressions_of(module))}
        operators: dict[Operator, int] = {}
        nodes = []
        for expr in numbers:
            children = [numbers[child] for child in expr.children]
            nodes.append([children, _to_json(expr._type), *_fields(expr, operators)])
        return Listing(nodes, {name: numbers[function] for name, function in module.functions.items()}, list(operators))

    def module(self, cache: Cache) -> IRModule | None:
        """None if the cache lacks one of its weights."""
        exprs: list[Expr] = []
        for numbers, type_record, *fields in self.nodes:
            typed = _from_json(type_record)
            if (expr := self._expression(fields, [exprs[number] for number in numbers], typed, cache)) is None:
                return None
            expr._set(_type=typed)
            exprs.append(expr)
        return IRModule({name: exprs[number] for name, number in self.functions.items()})

    def _expression(self, fields: list[Any], children: list[Any], typed: Type | None, cache: Cache) -> Expr | None:
        match fields:
            case "Constant", digest, text:
                return _constant(cache, typed, digest, text)
            case "Var", name, annotation:
                return Var(name, _from_json(annotation))
            case "GlobalVar", name:
                return GlobalVar(name)
            case "Call", span, number, attrs:
                return Call(
                    self.operators[number], children, attrs, span=Span.of(*span) if isinstance(span, list) else span
                )
            case "Call", span:
                return Call(children[0], children[1:], span=span)
            case "TupleGetItem", index:
                return TupleGetItem(children[0], index)
            case "Function", result, attrs:
                return Function(children[:-1], children[-1], _from_json(result), attrs=attrs)
            case ["Let"]:
                return Let(children[1], children[0], children[2])
        return If(*children) if fields == ["If"] else Tuple(children)

    @property
    def is_storable(self) -> bool:
        """Whether its operators' names say all about them. A user's code may change between runs."""
        return all(op.built_in and operator.get(op.name) is op for op in self.operators)

    def to_json(self) -> list[object]:
        return [self.nodes, self.functions, [op.name for op in self.operators]]


def _to_json(declared: object) -> object:
    """Of a type or a dim. Unlike a manifest it keeps the names of dims, which decide checks and sizes."""
    match declared:
        case FuncType():
            return ["function", *map(_to_json, (*declared.arg_types, declared.ret_type))]
        case TupleType():
            return ["tuple", *map(_to_json, declared.fields)]
        case TensorType():
            return ["tensor", declared.dtype, *map(_to_json, declared.shape)]
        case dims.Dim():
            return ["dim", *dims.dim_record(declared)]
        case dims.Any():
            return ["any"]
    return declared if isinstance(declared, int) else None


def _from_json(record: Any) -> Any:
    match record:
        case "tensor", dtype, *shape:
            return TensorType(list(map(_from_json, shape)), dtype)
        case "tuple", *fields:
            return TupleType(map(_from_json, fields))
        case "function", *arguments, result:
            return FuncType(list(map(_from_json, arguments)), _from_json(result))
        case "dim", rows, names:
            return dims.restored_dim(rows, names)
        case ["any"]:
            return dims.Any()
    return record


def _fields(expr: Expr, operators: dict[Operator, int]) -> list[object]:
    match expr:
        case Constant():
            text = None if weights.is_large(expr) else base64.b64encode(bytes_of(expr.data)).decode()
            return ["Constant", expr.digest, text]
        case Var():
            return ["Var", expr.name_hint, _to_json(expr.type_annotation)]
        case GlobalVar():
            return ["GlobalVar", expr.name_hint]
        case Call(op=Operator() as op):
            span = [expr.span, expr.span.sources] if isinstance(expr.span, Span) else expr.span
            return ["Call", span, operators.setdefault(op, len(operators)), expr.attrs]
        case Call():
            return ["Call", expr.span]
        case TupleGetItem():
            return ["TupleGetItem", expr.index]
        case Function():
            return ["Function", _to_json(expr.ret_type), expr.attrs]
    return [next(kind.__name__ for kind in (Let, If, Tuple) if isinstance(expr, kind))]


def _constant(cache: Cache, typed: Type | None, digest: str, text: str | None) -> Constant | None:
    assert isinstance(typed, TensorType)
    stored = weights.find(cache, weights.key_of(digest)) if text is None else base64.b64decode(text)
    if stored is None:
        return None
    constant = Constant.__new__(Constant)  # which makes no copy
    constant._set(data=np.ndarray(typed.shape, typed.dtype, stored), digest=digest)
    return constant


def program_key(**parts: str) -> str:
    """With the rest of what decides how a program is imported or rewritten."""
    replaced = sorted(name for name, op in operator.registered().items() if op.name != name)
    return make_key(**parts, replaced=repr(replaced), memory=str(memory_limit()))


def write_module(cache: Cache, key: str, module: IRModule, notes: object, label: str) -> None:
    """Move its weights to the cache, and if it can be read back whole, store it there with `notes`, which are JSON."""
    is_mapped, listing = weights.move_to_cache(constants_of(module), cache), Listing.of(module)
    if is_mapped and listing.is_storable and not module.defaults:
        cache.write(key, json.dumps([listing.to_json(), notes]).encode(), label)


def read_module(cache: Cache, key: str) -> tuple[IRModule, Any] | None:
    """The module and its notes."""
    if (content := cache.read(key)) is None:
        return None
    (nodes, functions, names), notes = json.loads(content)
    module = Listing(nodes, functions, list(map(operator.get, names))).module(cache)
    return None if module is None else (module, notes)
