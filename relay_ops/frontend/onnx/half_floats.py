"""float16 is computed in float32, as in ONNX Runtime, which hands the unrounded result on to the next node.

So a float16 network has the layouts, the fusion and the kernels of its float32 form, and its weights are widened once.
"""

from collections.abc import Sequence

from relay_ops.dtypes import HALVES
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.onnx.node import Converter, Node
from relay_ops.graph.nodes import flatten
from relay_ops.ir.expr import Call, Constant, Expr, Let, Tuple, post_order
from relay_ops.ir.operator import Operator, Pattern

# They start a stretch in float32. Another lone node is faster as it is.
_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
# Their meaning depends on the dtype that they are given.
_AS_TYPED = ("BitCast", "Cast", "CastLike", "DequantizeLinear", "QuantizeLinear")


class HalfFloats:
    """Remembers the float32 value behind each float16 result of one model."""

    def __init__(self) -> None:
        self._unrounded: dict[Expr, Expr] = {}

    def converted(self, op_type: str, converter: Converter, node: Node, inputs: Sequence[Expr | None]) -> list[Expr]:
        """The node's outputs, which round to float16 at most once."""
        results = _outputs(converter, node, inputs)
        halves = {item for item in inputs if item and not isinstance(item, Tuple) and _is_half(node, item)}
        if not halves or any(isinstance(item, Tuple) for item in results):
            return results
        # What a loop holds has no type outside it, and its converter widens that itself.
        steps = post_order(*results, children=lambda x: () if x in inputs or isinstance(x, Let) else x.children)
        own = [step for step in steps if step not in inputs]
        follows = op_type in _PRODUCTS or any(item in self._unrounded for item in halves)
        widens = op_type == "Cast" and node.dtype_of(results[0]) in ("float32", "float64")
        may_follow = (widens or op_type not in _AS_TYPED) and not any(isinstance(item, Tuple) for item in inputs)
        may_follow &= not any(isinstance(step, Let) for step in own)
        if not (follows and may_follow) and sum(_roundings(node, step) for step in own) <= 1:
            return results
        widened = {item: self._unrounded.get(item) or build.cast(node, item, "float32") for item in halves}
        wide = _outputs(converter, node, [item and widened.get(item, item) for item in inputs])
        rounded = [build.cast(node, item, node.dtype_of(like)) for item, like in zip(wide, results, strict=True)]
        if may_follow:
            self._unrounded |= {half: item for half, item in zip(rounded, wide, strict=True) if half is not item}
        return rounded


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
