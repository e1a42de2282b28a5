"""Checks on data: `ensure_range`, and the reduction that every such check reads."""

from __future__ import annotations

from relay_ops.dtypes import INTEGERS
from relay_ops.graph.nodes import RESHAPE
from relay_ops.graph.requirements import Range
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.operator import Pattern, register
from relay_ops.ir.types import MAX_RANK, TensorType
from relay_ops.operators.common import NUMBERS, as_expr, require_one_element


def _range_relation(call: CallSite) -> TensorType:
    data = call.type("data", dtypes=INTEGERS)
    for name in ("low", "high"):
        require_one_element(call, name)
    low, high = (call.value(name, dtypes=INTEGERS).flat[0] for name in ("low", "high"))
    what = call.attrs.what.replace("{", "{{").replace("}", "}}")
    call.require_within("data", [Range(low, high, what + " is {}; it must be from {} to {}")])
    call.compute_with("data", shape=data.shape)
    return data


def _extremes_relation(call: CallSite) -> TensorType:
    """The least and the greatest of each of the first `count` rows, or columns, of a matrix."""
    data, attrs = call.type("data", rank=2, dtypes=NUMBERS), call.attrs
    lines = data.shape[attrs.columns]
    call.require(lines >= attrs.count, "count is {}; it must be at most {}", attrs.count, lines)
    return TensorType((attrs.count, 2), "int64")


register(
    "ensure_range",
    arguments=("data", "low", "high"),
    attributes={"what": kinds.text("an element")},
    relation=_range_relation,
    compute=RESHAPE,
    value_rule=lambda call: call.value("data"),
    pattern=Pattern.INJECTIVE,
)
register(
    "extremes",
    attributes={"count": kinds.integer_in(1, MAX_RANK)(1), "columns": kinds.flag(False), "nonzero": kinds.flag(False)},
    relation=_extremes_relation,
    compute="relay_ops.topi.tensor.extremes:extremes",
    pattern=Pattern.OPAQUE,
)


def ensure_range(data: Expr, low: int | Expr, high: int | Expr, what: str = "an element") -> Call:
    """`data`, whose integers must lie from `low` to `high`, both included. The refusal calls one of them `what`."""
    return Call("ensure_range", [data, as_expr(low, "int64"), as_expr(high, "int64")], {"what": what})
