"""Converters for the operators of our own traces that stand for none of PyTorch's."""

from relay_ops.frontend.pytorch.converters import views
from relay_ops.frontend.pytorch.node import Node, Operand, converts
from relay_ops.ir import scalar
from relay_ops.ir.expr import Expr, If


@converts("relay_ops::join")
def _join(node: Node, condition: Operand, first: Expr, second: Expr) -> Expr:
    """The rest of the trace takes the result to have the first's shape, also where it is the second."""
    condition = node.tensor(condition, "bool")
    chosen = If(condition, first, second)
    if node.same_shape(first, second):
        return chosen
    for axis, dims in enumerate(zip(*(node.typer.evaluate(side).type.shape for side in (first, second)), strict=True)):
        if not scalar.same(*dims):
            agree = node.apply("equal", node.size(first, axis), node.size(second, axis), dtype="int64")
            message = f"the export assumed that a branch on sizes leaves axis {axis} as long as its other side would"
            node.require(node.folded(node.call("logical_or", condition, agree)), message)
    return views.reshape(node, chosen, node.sizes(first))
