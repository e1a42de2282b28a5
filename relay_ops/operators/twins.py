"""`dyn` operators. Each is the twin of a static one, and takes as arguments what that has as attributes."""

from collections.abc import Collection, Mapping, Sequence

from relay_ops.dtypes import INTEGERS
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import operator
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.scalar import Value
from relay_ops.operators.builders import as_expr

# Relay prints most attributes that have become arguments as an empty list.
EMPTY = kinds.empty(())
_RULES = ("layout_rule", "value_rule", "argument_rule", "window_rule", "statistic_rule")
_SHARED = ("relation", "compute", "pattern", "support_level", "template", *_RULES)


def register_twin(name: str, arguments: Sequence[str], **changes: kinds.Attribute | None) -> None:
    """Add the twin of `name`, with these arguments and changed attributes. One that is changed to None goes."""
    static = operator.get(name)
    attributes = {key: attribute for key, attribute in {**static.attributes, **changes}.items() if attribute}
    record = {field: getattr(static, field) for field in _SHARED}
    operator.register(f"dyn.{name}", arguments=arguments, attributes=attributes, **record)


def takes(call: CallSite, name: str) -> bool:
    """Whether the operator has an argument of this name, by which a relation tells the twins apart."""
    return name in call._arguments


def integers_of(call: CallSite, name: str, dtypes: Collection[str] = INTEGERS) -> list[Value]:
    """The argument of this name, or else the attribute that stands for it."""
    if not takes(call, name):
        return list(call.attrs[name])
    call.type(name, rank=1)
    return list(call.value(name, dtypes=dtypes))


def call_twin(
    name: str, arguments: Sequence[Expr], attrs: Mapping[str, object], *, dtype: str = "int64", span: str | None = None
) -> Call:
    """A call of `name`, or of its twin if an expression is given for an attribute that the twin takes as an argument.

    Others that it takes become constants of `dtype`.
    """
    static, dynamic = operator.get(name), operator.get(f"dyn.{name}")
    operands = [key for key in dynamic.arguments if key not in static.arguments]
    if not any(isinstance(attrs[key], Expr) for key in operands):
        return Call(static, arguments, attrs, span=span)
    given = dict(zip(static.arguments, arguments, strict=True)) | {key: as_expr(attrs[key], dtype) for key in operands}
    others = {key: value for key, value in attrs.items() if key not in operands}
    return Call(dynamic, [given[key] for key in dynamic.arguments], others, span=span)
