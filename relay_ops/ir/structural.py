"""Comparing programs by their structure: the names of bound variables, spans and inferred types do not count."""

from __future__ import annotations

import hashlib
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from relay_ops.errors import Error
from relay_ops.ir.expr import Call, Constant, Expr, Function, GlobalVar, Tuple, TupleGetItem, TupleWrapper, Var, binders
from relay_ops.ir.labels import LABELS
from relay_ops.ir.module import IRModule
from relay_ops.ir.operator import Operator


class MismatchError(Error, ValueError):
    """Two programs differ in structure."""


def structural_equal(lhs: object, rhs: object, map_free_vars: bool = False) -> bool:
    """Whether two expressions, types, modules or lists of them are the same program, with the same nodes shared.

    A free variable equals only itself, unless `map_free_vars` lets it stand for one of the same type.
    """
    return _difference(lhs, rhs, map_free_vars) is None


def assert_structural_equal(lhs: object, rhs: object, map_free_vars: bool = False) -> None:
    """Raise a `ValueError` that shows the first difference, unless `structural_equal` holds."""
    if difference := _difference(lhs, rhs, map_free_vars):
        raise MismatchError(f"the programs differ: {difference}\n\n{str(lhs)[:4000]}\n\n{str(rhs)[:4000]}")


def structural_hash(node: object, map_free_vars: bool = False) -> int:
    """A number that is the same for whatever is `structural_equal`."""
    whole = hashlib.blake2b(digest_size=8)
    for token in _tokens(node, map_free_vars):
        whole.update(repr((token.name_hint, id(token)) if isinstance(token, Var) else token).encode())
    return int.from_bytes(whole.digest(), signed=True)


def _difference(lhs: object, rhs: object, map_free_vars: bool) -> str | None:
    # A token says how many parts follow it, so neither stream can end before a difference.
    for left, right in zip(_tokens(lhs, map_free_vars), _tokens(rhs, map_free_vars), strict=True):
        if left != right:
            return f"the first has {_worded(left)} where the second has {_worded(right)}"
    return None


def _worded(token: object) -> str:
    return " ".join(map(str, token)) if isinstance(token, tuple) else f"the free variable {token}"


def _tokens(root: object, map_free_vars: bool) -> Iterator[object]:
    """A description of `root`, parents first, that is equal for equal programs. It does not recurse."""
    numbers: dict[Expr, int] = {}
    bound: set[Var] = set()
    stack = [root]
    while stack:
        item = stack.pop()
        item = item.astuple() if isinstance(item, TupleWrapper) else item
        if isinstance(item, Var) and not map_free_vars and item not in bound:
            yield item
        elif isinstance(item, Expr) and item in numbers:
            yield "a second use of node", numbers[item]
        else:
            if isinstance(item, Expr) and (item.children or isinstance(item, Var)):
                numbers[item] = len(numbers)
                bound.update(binders(item))
            token, parts = _described(item)
            yield token
            stack += reversed(parts)


def _as_written(value: object) -> object:
    """An attribute that was read from a float32 constant equals the number that the constant was made of."""
    if not isinstance(value, float):
        return value
    is_single = not value.is_integer() and abs(value) < 2**24 and float(np.float32(value)) == value
    return str(np.float32(value)) if is_single else repr(value)


def _described(item: Any) -> tuple[tuple[object, ...], list[Any]]:
    """What `item` itself is, and its parts."""
    match item:
        case Var():
            return ("a variable of type", item._type), []
        case GlobalVar():
            return ("the function", item.name_hint), []
        case Constant():
            return ("a constant", item.checked_type, reprlib.repr(item.data.flat[:4].tolist()), item.digest), []
        case Call(op=Operator() as op):
            return ("a call of", op.name, {name: _as_written(value) for name, value in item.attrs.items()}), list(
                item.args
            )
        case TupleGetItem():
            return ("field", item.index), [item.tuple_value]
        case Function():
            result = item._type.ret_type if item._type else item.ret_type
            attrs = {name: value for name, value in item.attrs.items() if name not in LABELS}
            return ("a function of", len(item.params), "giving", result), [attrs, *item.children]
        case Call():
            return ("a call of a function on", len(item.args)), list(item.children)
        case Tuple():
            return ("a tuple of", len(item)), list(item.fields)
        case Expr():
            return ("a", type(item).__name__), list(item.children)
        case IRModule():
            return ("a module",), [item.functions, item.attrs]
        case Mapping():
            keys = sorted(item, key=str)
            return ("the keys", *map(str, keys)), [item[key] for key in keys]
        case list() | tuple():
            return ("a list of", len(item)), list(item)
        case bool() | np.bool_():
            return (int(item),), []
        case np.generic():
            return (item.item(),), []
    return _described(Constant(item)) if hasattr(item, "__array__") else ((item,), [])
