"""Converters for the operators that only our own traces have."""

from relay_ops.frontend.pytorch.converters import creation, image, views, windows  # noqa: F401 (they fill the table)
from relay_ops.frontend.pytorch.node import CONVERTERS, Node, Operand, converts
from relay_ops.ir import scalar
from relay_ops.ir.expr import Expr, If

for _name in ("linspace", "affine_grid_generator", "adaptive_max_pool2d"):
    converts(f"relay_ops::{_name}")(CONVERTERS[_name])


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
