"""Softmax."""

from functools import partial

from relay_ops.dtypes import FLOATS
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.operator import Pattern, register
from relay_ops.ir.types import TensorType
from relay_ops.operators.axis_rules import renumbers
from relay_ops.operators.common import checked_axis


def _relation(call: CallSite, *, log: bool) -> TensorType:
    data = call.type("data", dtypes=FLOATS)
    call.compute_with("data", axis=checked_axis(call, call.attrs.axis, data.rank), log=log)
    return data


for _name in ("nn.softmax", "nn.log_softmax"):
    register(
        _name,
        attributes={"axis": kinds.integer(-1)},
        relation=partial(_relation, log=_name == "nn.log_softmax"),
        compute="relay_ops.topi.nn.softmax:softmax",
        template="softmax",
        pattern=Pattern.OUT_ELEMWISE_FUSABLE,
        support_level=1,
        axis_rule=renumbers("axis"),
    )


def softmax(data: Expr, axis: int = -1) -> Call:
    """`exp(data)` over its sum along `axis`."""
    return Call("nn.softmax", [data], {"axis": axis})


def log_softmax(data: Expr, axis: int = -1) -> Call:
    """The logarithm of `softmax`, which stays finite where that underflows."""
    return Call("nn.log_softmax", [data], {"axis": axis})
