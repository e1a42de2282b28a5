"""Keeping the number of a kernel's inputs, and so its code, within a bound."""

from __future__ import annotations

from relay_ops.ir.dataflow_pattern import is_op, wildcard
from relay_ops.ir.expr import Call, Expr, Tuple, TupleGetItem
from relay_ops.plan.fusion import FAN_IN, MAX_INPUTS
from relay_ops.transform.flow import Flow, changed
from relay_ops.transform.rule import rule


@rule(is_op("concatenate")(wildcard("data").where(lambda flow, data: len(flow.tensor(data)) > MAX_INPUTS)))
def concatenate_in_groups(flow: Flow, call: Call, data: Expr) -> Expr:
    """A concatenation of very many tensors becomes one of groups, which can share their kernel."""
    count = len(flow.tensor(data))
    parts = data.fields if isinstance(data, Tuple) else [TupleGetItem(data, n) for n in range(count)]
    groups = [changed(call, Tuple(parts[start : start + FAN_IN])) for start in range(0, count, FAN_IN)]
    return changed(call, Tuple(groups))
