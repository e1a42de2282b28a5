"""What Relay's passes build nodes with, beside their classes."""

from __future__ import annotations

from typing import Any

from relay_ops.ir.expr import Call, Expr, Function
from relay_ops.ir.operator import Attrs

BaseFunc, RelayExpr, DictAttrs = Function, Expr, Attrs


def make_node(type_key: str, **fields: Any) -> Attrs:
    """Attributes for a call or a function. The call that takes them checks them."""
    return Attrs(fields)


class SourceName(str):
    @property
    def name(self) -> str:
        return str(self)


class Span(str):
    """A span here is the text by which messages name a node."""

    source_name: SourceName

    def __new__(cls, source_name: str, line: int = 0, end_line: int = 0, column: int = 0, end_column: int = 0) -> Span:
        span = super().__new__(cls, source_name)
        vars(span).update(line=line, end_line=end_line, column=column, end_column=end_column)
        span.source_name = SourceName(source_name)
        return span


def _given(new: Any, old: Any) -> Any:
    return old if new is None else new


def FunctionWithFields(
    function: Function,
    params: Any = None,
    body: Any = None,
    ret_type: Any = None,
    ty_params: Any = None,
    attrs: Any = None,
    span: str | None = None,
) -> Function:
    """`function`, but for the fields that are given."""
    parts = _given(params, function.params), _given(body, function.body), _given(ret_type, function.ret_type)
    return Function(*parts, ty_params, _given(attrs, function.attrs), _given(span, function.span))


def CallWithFields(
    call: Call, op: Any = None, args: Any = None, attrs: Any = None, type_args: Any = None, span: str | None = None
) -> Call:
    """`call`, but for the fields that are given."""
    return Call(_given(op, call.op), _given(args, call.args), _given(attrs, call.attrs), span=_given(span, call.span))
