"""Relay's pattern language: describe part of a graph, and then find, rewrite or outline it."""

from collections.abc import Mapping, Sequence
from typing import Any

from relay_ops.ir.dataflow_pattern import (
    AltPattern,
    AttrPattern,
    CallPattern,
    ConstantPattern,
    DataTypePattern,
    DFPattern,
    DominatorPattern,
    ExprPattern,
    FunctionPattern,
    IfPattern,
    LetPattern,
    ShapePattern,
    TupleGetItemPattern,
    TuplePattern,
    TypePattern,
    VarPattern,
    WildcardPattern,
    dominates,
    is_constant,
    is_expr,
    is_if,
    is_let,
    is_op,
    is_tuple,
    is_tuple_get_item,
    is_var,
    wildcard,
)
from relay_ops.ir.expr import Expr
from relay_ops.transform.matching import DFPatternCallback, partition, rewrite

__all__ = [
    "AltPattern",
    "AttrPattern",
    "CallPattern",
    "ConstantPattern",
    "DFPattern",
    "DFPatternCallback",
    "DataTypePattern",
    "DominatorPattern",
    "ExprPattern",
    "FunctionPattern",
    "IfPattern",
    "LetPattern",
    "ShapePattern",
    "TupleGetItemPattern",
    "TuplePattern",
    "TypePattern",
    "VarPattern",
    "WildcardPattern",
    "dominates",
    "has_attr",
    "has_dtype",
    "has_shape",
    "has_type",
    "is_constant",
    "is_expr",
    "is_if",
    "is_let",
    "is_op",
    "is_tuple",
    "is_tuple_get_item",
    "is_var",
    "match",
    "partition",
    "rewrite",
    "wildcard",
]


def match(pattern: DFPattern, expr: Expr) -> bool:
    """Whether `pattern` matches `expr` itself."""
    return pattern.match(expr)


def has_type(ttype: Any, pattern: DFPattern | None = None) -> DFPattern:
    """`pattern.has_type(ttype)`, by default of a wildcard."""
    return _or_wildcard(pattern).has_type(ttype)


def has_dtype(dtype: str, pattern: DFPattern | None = None) -> DFPattern:
    """`pattern.has_dtype(dtype)`, by default of a wildcard."""
    return _or_wildcard(pattern).has_dtype(dtype)


def has_shape(shape: Sequence[Any], pattern: DFPattern | None = None) -> DFPattern:
    """`pattern.has_shape(shape)`, by default of a wildcard."""
    return _or_wildcard(pattern).has_shape(shape)


def has_attr(attrs: Mapping[str, object], pattern: DFPattern | None = None) -> DFPattern:
    """`pattern.has_attr(attrs)`, by default of a wildcard."""
    return _or_wildcard(pattern).has_attr(attrs)


def _or_wildcard(pattern: DFPattern | None) -> DFPattern:
    return wildcard() if pattern is None else pattern
