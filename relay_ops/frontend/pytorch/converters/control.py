"""Converters for branches and loops. A graph among their arguments comes as a function from operands to tensors."""

from collections.abc import Callable, Sequence

from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common import loops
from relay_ops.frontend.pytorch.complex_tensor import Complex
from relay_ops.frontend.pytorch.node import Node, Operand, converts, converts_complex, dtype_of
from relay_ops.ir.expr import Expr, If, Tuple, TupleGetItem

Graph = Callable[..., list[Expr]]


def _tensors(node: Node, operands: Sequence[Operand]) -> list[Expr]:
    """The walk takes complex numbers out of their pairs again, in a graph and in the results."""

    def tensor(operand: Operand) -> Expr:
        if isinstance(operand, Complex):
            return operand.packed(node)
        return operand if isinstance(operand, Expr) else node.tensor(operand, dtype_of(operand))

    return list(map(tensor, operands))


def _flag(node: Node, condition: Operand) -> Expr:
    return build.reshape(node, node.tensor(condition, "bool"), [])


@converts("higher_order::cond")
@converts_complex("higher_order::cond")
def _branch(node: Node, condition: Operand, then: Graph, otherwise: Graph, operands: Sequence[Operand]) -> list[Expr]:
    flag = node.folded(_flag(node, condition))
    if not isinstance(flag, Expr):
        return (then if flag else otherwise)(*operands, repeats=False)
    results, others = (side(*operands, repeats=False) for side in (then, otherwise))
    chosen = If(flag, Tuple(results), Tuple(others))
    return [TupleGetItem(chosen, number) for number in range(len(results))]


@converts("higher_order::while_loop")
@converts_complex("higher_order::while_loop")
def _while(node: Node, test: Graph, body: Graph, initial: Sequence[Operand], others: Sequence[Operand]) -> list[Expr]:
    def goes_on(*state: Expr) -> Expr:
        return _flag(node, *test(*state, *others))

    return loops.loop(node.typer, _tensors(node, initial), goes_on, lambda *state: body(*state, *others))


@converts("higher_order::scan")
@converts_complex("higher_order::scan")
def _scan(
    node: Node, body: Graph, initial: Sequence[Operand], sequences: Sequence[Operand], others: Sequence[Operand]
) -> list[Expr]:
    stacks = _tensors(node, sequences)

    def turn(number: Expr, *state: Expr) -> list[Expr]:
        return body(*state, *(node.call("take", stack, number, axis=0, mode="clip") for stack in stacks), *others)

    count = node.size(stacks[0], 0)
    for stack in stacks[1:]:
        node.require(node.count("equal", node.size(stack, 0), count), "its sequences differ in length")
    return loops.counted_loop(node.typer, node.tensor(count, "int64"), _tensors(node, initial), turn)


@converts("higher_order::map_impl")
@converts_complex("higher_order::map_impl")
def _map(node: Node, body: Graph, sequences: Sequence[Operand], others: Sequence[Operand]) -> list[Expr]:
    return _scan(node, body, [], sequences, others)
