"""Keeping the number of a kernel's inputs, and so its code, within a bound."""

from __future__ import annotations

from relay_ops.ir.expr import Call, Expr, Tuple, TupleGetItem
from relay_ops.plan.fusion import FAN_IN, MAX_INPUTS
from relay_ops.transform.flow import Flow, changed, name_of


def concatenate_in_groups(flow: Flow, call: Call) -> Expr | None:
    """A concatenation of very many tensors becomes one of groups, which can share their kernel."""
    if name_of(call) != "concatenate" or (count := len(flow.tensor(data := call.args[0]))) <= MAX_INPUTS:
        return None
    parts = data.fields if isinstance(data, Tuple) else [TupleGetItem(data, n) for n in range(count)]
    return changed(call, Tuple(changed(call, Tuple(parts[n : n + FAN_IN])) for n in range(0, count, FAN_IN)))
