"""Converters for sizes, for Python's arithmetic on them, and for the assertions that an export makes."""

from functools import partial, reduce

from relay_ops.frontend.common import builders as build
from relay_ops.frontend.pytorch.converters.elementwise import COMPARISONS
from relay_ops.frontend.pytorch.node import Node, Operand, converts, dtype_of
from relay_ops.ir.expr import Expr

_ARITHMETIC = {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "neg": "negative", "abs": "abs"},
    **{"floordiv": "floor_divide", "mod": "floor_mod", "sym_max": "maximum", "sym_min": "minimum", "pos": "copy"},
    **{"max": "maximum", "min": "minimum", "sym_float": "copy", "lshift": "left_shift", "rshift": "right_shift"},
    **{"and_": "logical_and", "or_": "logical_or", "sym_not": "logical_not", "not_": "logical_not"},
    **{"sqrt": "sqrt", "sym_sqrt": "sqrt", "_sym_sqrt": "sqrt"},
}
# These work in the dtype of their operands, which is not that of their result.
_OF_OPERANDS = {
    **COMPARISONS,
    **{"floor": "floor", "ceil": "ceil", "trunc": "trunc", "sym_int": "trunc", "round": "round_even"},
}


def _arithmetic(op: str, node: Node, *operands: Operand) -> Operand:
    return node.folded(node.apply(op, *operands))


def _of_operands(op: str, node: Node, first: Operand, second: Operand = None) -> Operand:
    operands = [first] if second is None else [first, second]
    dtype = max(map(dtype_of, node.examples[: len(operands)]), key=("bool", "int64", "float64").index)
    return node.folded(node.tensor(node.apply(op, *operands, dtype=dtype)))


for _name, _op in _ARITHMETIC.items():
    converts(f"python::{_name}")(partial(_arithmetic, _op))
for _name, _op in _OF_OPERANDS.items():
    converts(f"python::{_name}")(partial(_of_operands, _op))
converts("sym_size.int", "size.int")(Node.size)
converts("_assert_scalar")(Node.require)


@converts("python::truediv")
def _divide(node: Node, dividend: Operand, divisor: Operand) -> Operand:
    node.require(node.folded(node.apply("not_equal", divisor, 0)), "a size is divided by zero")
    return _arithmetic("divide", node, dividend, divisor)


@converts("python::pow")
def _power(node: Node, base: Operand, exponent: Operand) -> Operand:
    """A small power is a product, which needs no kernel."""
    if isinstance(exponent, int) and 1 <= exponent <= 8:
        return reduce(partial(_arithmetic, "multiply", node), [base] * exponent)
    return _arithmetic("power", node, base, exponent)


@converts("python::sym_sum")
def _sum(node: Node, *terms: Operand) -> Operand:
    return reduce(partial(node.count, "add"), terms[0] if isinstance(terms[0], list | tuple) else terms)


@converts("python::sym_ite")
def _choose(node: Node, condition: Operand, first: Operand, second: Operand) -> Operand:
    return node.folded(node.call("where", node.tensor(condition, "bool"), node.tensor(first), node.tensor(second)))


@converts("sym_numel", "numel")
def _element_count(node: Node, data: Expr) -> Operand:
    return node.product(node.sizes(data))


@converts("item", "_local_scalar_dense")
def _item(node: Node, data: Expr) -> Operand:
    return node.folded(node.tensor(build.reshape(node, data, [])))


@converts("_assert_async")
def _assert_tensor(node: Node, condition: Expr, message: str = "an assertion failed") -> None:
    node.require(node.folded(node.tensor(build.reshape(node, condition, []), "bool")), message)


@converts("sym_constrain_range", "sym_constrain_range_for_size", "_assert_tensor_metadata")
def _restated(node: Node, *arguments: object, **bounds: object) -> None:
    """The export follows a range with assertions of its ends, and a tensor's type is checked where it enters."""
