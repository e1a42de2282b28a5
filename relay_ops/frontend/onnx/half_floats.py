"""A node rounds to float16 only at its end, as in ONNX Runtime. A step may not fit where the result does."""

from collections.abc import Sequence

from relay_ops.dtypes import HALVES
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.onnx.node import Converter, Node
from relay_ops.graph.nodes import flatten
from relay_ops.ir.expr import Call, Constant, Expr, Let, Tuple, post_order
from relay_ops.ir.operator import Operator, Pattern


def converted(converter: Converter, node: Node, inputs: Sequence[Expr | None]) -> list[Expr]:
    """The node's outputs. If they would round to float16 more than once, they are computed in float32."""
    results = _outputs(converter, node, inputs)
    halves = {item for item in inputs if item and not isinstance(item, Tuple) and _is_half(node, item)}
    if not halves or any(isinstance(item, Tuple) for item in results):
        return results
    # What a loop holds has no type outside it, and its converter widens that itself.
    steps = post_order(*results, children=lambda item: () if item in inputs or isinstance(item, Let) else item.children)
    if sum(_roundings(node, step) for step in steps if step not in inputs) <= 1:
        return results
    widened = {item: build.cast(node, item, "float32") for item in halves}
    wide = _outputs(converter, node, [item and widened.get(item, item) for item in inputs])
    return [build.cast(node, item, node.dtype_of(like)) for item, like in zip(wide, results, strict=True)]


def _outputs(converter: Converter, node: Node, inputs: Sequence[Expr | None]) -> list[Expr]:
    built = converter.build(node, *inputs)
    return built if isinstance(built, list) else [built]


def _is_half(node: Node, expr: Expr) -> bool:
    return any(tensor.type.dtype in HALVES for tensor in flatten(node.typer.evaluate(expr)))


def _roundings(node: Node, step: Expr) -> int:
    """An operator that moves data makes none, and one that is stated through others may make several."""
    match step:
        case Call(op=Operator() as op) if _is_half(node, step):
            return 2 if op.expansion else int(op.pattern != Pattern.INJECTIVE)
        case Constant():
            return _is_half(node, step)
    return 0
