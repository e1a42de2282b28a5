"""`relay.Call`, for which a name means the user's own operator if one has replaced the built-in one."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from relay_ops.ir import expr
from relay_ops.ir.operator import Operator, resolve

if TYPE_CHECKING:
    Call = expr.Call
else:

    class _OfEveryCall(type):
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, expr.Call)

    class Call(expr.Call, metaclass=_OfEveryCall):
        __doc__ = expr.Call.__doc__

        def __new__(
            cls,
            op: Operator | expr.Expr | str,
            args: Iterable[expr.Expr],
            attrs: Mapping[str, Any] | None = None,
            type_args: object = None,
            span: str | None = None,
        ) -> expr.Call:
            is_operator = isinstance(op, str) and not isinstance(op, expr.GlobalName)
            return expr.Call(resolve(op) if is_operator else op, args, attrs, span=span)
