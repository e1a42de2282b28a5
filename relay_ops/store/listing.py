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

from relay_ops.ir import operator
from relay_ops.ir.expr import Call, Constant, Expr, Function, GlobalVar, If, Let, Tuple, TupleGetItem, Var
from relay_ops.ir.module import IRModule, constants_of, expressions_of
from relay_ops.ir.operator import Operator
from relay_ops.ir.types import TensorType, TupleType, type_from_json, type_to_json
from relay_ops.limits import memory_limit
from relay_ops.runtime.weights import bytes_of
from relay_ops.store import weights
from relay_ops.store.cache import Cache, make_key


@dataclass(frozen=True)
class Listing:
    # Each is its class, the numbers of its children, its type, and the fields that its class adds.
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
            nodes.append([type(expr).__name__, children, _optional_type(expr._type), *_fields(expr, operators)])
        return Listing(nodes, {name: numbers[function] for name, function in module.functions.items()}, list(operators))

    def module(self, cache: Cache) -> IRModule | None:
        """None if the cache lacks one of its weights."""
        exprs: list[Expr] = []
        for kind, numbers, type_record, *fields in self.nodes:
            typed = None if type_record is None else type_from_json(type_record)
            if kind != "Constant":
                expr = self._expression(kind, [exprs[number] for number in numbers], typed, fields)
            elif (constant := _constant(cache, typed, *fields)) is None:
                return None
            else:
                expr = constant
            expr._set(_type=typed)
            exprs.append(expr)
        return IRModule({name: exprs[number] for name, number in self.functions.items()})  # type: ignore[misc]

    def _expression(self, kind: str, children: list[Any], typed: Any, fields: list[Any]) -> Expr:
        match kind, fields:
            case "Var", [name]:
                return Var(name, typed)
            case "GlobalVar", [name]:
                return GlobalVar(name)
            case "Call", [span, number, attrs]:
                return Call(self.operators[number], children, attrs, span=span)
            case "Call", [span]:
                return Call(children[0], children[1:], span=span)
            case "TupleGetItem", [index]:
                return TupleGetItem(children[0], index)
            case "Function", [result, attrs]:
                declared = None if result is None else type_from_json(result)
                return Function(children[:-1], children[-1], declared, attrs=attrs)
            case "Let", []:
                return Let(children[1], children[0], children[2])
            case "If", []:
                return If(*children)
        return Tuple(children)

    @property
    def is_storable(self) -> bool:
        """Whether its operators' names say all about them. A user's code may change between runs."""
        return all(op.built_in and operator.get(op.name) is op for op in self.operators)

    def to_json(self) -> list[Any]:
        return [self.nodes, self.functions, [op.name for op in self.operators]]


def _optional_type(declared: Any) -> Any:
    return type_to_json(declared) if isinstance(declared, TensorType | TupleType) else None


def _fields(expr: Expr, operators: dict[Operator, int]) -> list[Any]:
    match expr:
        case Var() | GlobalVar():
            return [expr.name_hint]
        case Constant():
            return [expr.digest, None if weights.is_large(expr) else base64.b64encode(bytes_of(expr.data)).decode()]
        case Call(op=Operator() as op):
            return [expr.span, operators.setdefault(op, len(operators)), expr.attrs]
        case Call():
            return [expr.span]
        case TupleGetItem():
            return [expr.index]
        case Function():
            return [_optional_type(expr.ret_type), expr.attrs]
    return []


def _constant(cache: Cache, typed: Any, digest: str, text: str | None) -> Constant | None:
    assert isinstance(typed, TensorType)
    stored = weights.find(cache, weights.key_of(digest)) if text is None else base64.b64decode(text)
    if stored is None:
        return None
    constant = Constant.__new__(Constant)  # which makes no copy
    constant._set(data=np.ndarray(typed.shape, typed.dtype, stored), digest=digest)
    return constant


def program_key(**parts: str) -> str:
    """With the rest of what decides how a program is imported or rewritten."""
    own = sorted(name for name, op in operator.registered().items() if not op.built_in)
    return make_key(**parts, operators=repr(own), memory=str(memory_limit()))


def write_module(cache: Cache, key: str, module: IRModule, notes: Any, label: str) -> None:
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
