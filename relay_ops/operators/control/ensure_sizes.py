"""`ensure_sizes`: the run-time checks of a program as its user wrote it, which outlive the nodes that made them."""

import copy
import json
from collections.abc import Callable, Sequence

from relay_ops.graph.nodes import Check, Tensor
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr, Tuple
from relay_ops.ir.operator import Pattern, register
from relay_ops.ir.scalar import Value
from relay_ops.ir.scalar_text import Table, read_rows
from relay_ops.ir.types import TensorType


def _relation(call: CallSite) -> TensorType:
    types, elements = call.field_types("shaped"), call.field_values("read")

    def leaf(kind: str, place: int, index: int) -> Value:
        return types[place].shape[index] if kind == "dim" else elements[place].flat[index]

    try:
        rows, checks = json.loads(call.attrs.checks)
        values = read_rows(rows, leaf)
        for condition, (opening, *parts), shown in checks:
            # The message begins with the label of the call that first made the check.
            origin = copy.copy(call)
            origin._label, first = str(opening).split(": ", 1)
            pieces = [first]
            for number, part in zip(shown, parts, strict=True):
                pieces += [values[number], part]
            origin.require(scalar.cast(values[condition], "bool"), "{}" * len(pieces), *pieces)
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError):
        call.refuse("checks is not as a pass wrote it")
    call.compute_with(dims=(len(checks),), dtype="int32")
    return TensorType((1,), "int32")


register(
    "ensure_sizes",
    # The tensors whose dims the checks need, and those whose elements they need.
    arguments=("shaped", "read"),
    attributes={"checks": kinds.text()},
    relation=_relation,
    compute="relay_ops.topi.tensor.transform:shape_of",
    pattern=Pattern.OPAQUE,
)


def ensure_sizes(checks: Sequence[Check], expr_of: Callable[[Tensor], Expr]) -> Call:
    """A call that makes `checks`, and gives their number. Bind it with a `let`, and it costs no kernel."""
    table = Table(value for check in checks for value in (check.condition, *check.values))
    listed = [[table.number(c.condition), c.parts, list(map(table.number, c.values))] for c in checks]
    text = json.dumps([table.rows, listed], separators=(",", ":"))
    return Call("ensure_sizes", [Tuple(map(expr_of, tensors)) for tensors in table.sources.values()], {"checks": text})
