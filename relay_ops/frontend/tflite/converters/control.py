"""Converters of the operators that run other subgraphs."""

from collections.abc import Sequence

from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common.loops import loop
from relay_ops.frontend.tflite.node import Node
from relay_ops.ir.expr import Expr, If, Tuple, TupleGetItem


def _truth(node: Node, condition: Expr) -> Expr:
    if node.dtype_of(condition) != "bool":
        node.refuse(f"its condition is {node.type_of(condition)}; it must be one bool")
    return build.reshape(node, condition, [])


def branch(node: Node) -> Sequence[Expr]:
    condition, *operands = map(node.operand, range(len(node.inputs)))
    sides, test = [node.subgraph(f"{side}_subgraph_index") for side in ("then", "else")], _truth(node, condition)
    if (known := node.value_of(test)) is not None:
        return node.run(sides[not known], operands)
    first, second = (node.run(side, operands) for side in sides)
    chosen = If(test, Tuple(first), Tuple(second))
    return [TupleGetItem(chosen, number) for number in range(len(first))]


def while_loop(node: Node) -> list[Expr]:
    operands = list(map(node.operand, range(len(node.inputs))))
    condition, body = node.subgraph("cond_subgraph_index"), node.subgraph("body_subgraph_index")
    if len(condition.outputs) != 1 or not len(body.inputs) == len(body.outputs) == len(operands):
        node.refuse(f"its condition must have one output, and its body {len(operands)} inputs and as many outputs")
    # Converters hand a body its weights as state. Left outside, they stay constants.
    changing = [
        n for n, (given, result) in enumerate(zip(body.inputs, body.outputs, strict=True)) if given is not result
    ]

    def with_rest(state: Sequence[Expr]) -> list[Expr]:
        found = dict(zip(changing, state, strict=True))
        return [found.get(number, operand) for number, operand in enumerate(operands)]

    def turn(*state: Expr) -> list[Expr]:
        results = node.run(body, with_rest(state))
        return [results[number] for number in changing]

    def goes_on(*state: Expr) -> Expr:
        return _truth(node, node.run(condition, with_rest(state))[0])

    return with_rest(loop(node.typer, [operands[number] for number in changing], goes_on, turn))
