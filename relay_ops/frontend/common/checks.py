"""Refusing what a source runtime refuses: on import if the values are known, and otherwise in a call."""

from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common.builders import Dim
from relay_ops.frontend.common.node import Node
from relay_ops.ir.expr import Expr

NO_LIMIT = 2**63 - 1


def within(node: Node, data: Expr, what: str, low: Dim, high: Dim = NO_LIMIT) -> Expr:
    """`data`, whose integers must lie from `low` to `high`."""
    return node.call("ensure_range", data, *(build.shape_tensor(node, [end]) for end in (low, high)), what=what)


def provided(node: Node, data: Expr, condition: Expr, message: str, value: Expr) -> Expr:
    """`data`, if `condition` holds. The refusal has `value` in place of the `{}` of `message`."""
    return node.call("ensure_that", data, condition, value, message=message)


def with_length(node: Node, data: Expr, axis: int, length: int) -> Expr:
    """`data`, if an axis that counts from the start has this length."""
    return node.call("ensure_shape", data, shape=[length if other == axis else -1 for other in range(node.rank(data))])
