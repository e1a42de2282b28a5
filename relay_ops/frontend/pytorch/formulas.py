"""PyTorch gives its formulas of sizes as Python text. It is parsed here, and never evaluated."""

import ast
import operator
from collections.abc import Callable
from functools import reduce

import sympy
from torch.utils._sympy.printers import PythonPrinter

from relay_ops.frontend.pytorch.node import Node, Operand
from relay_ops.graph.nodes import Tensor
from relay_ops.ir import scalar
from relay_ops.ir.expr import Expr
from relay_ops.ir.scalar import Value

# What `formula_value` raises for a formula that it cannot read.
UNREADABLE = (SyntaxError, LookupError, TypeError, ValueError, RecursionError)


def _real(value: Value) -> Value:
    return scalar.cast(value, "float64")


def _promoting(function: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    def apply(*values: Value) -> Value:
        mixed = any(scalar.dtype_of(value) == "float64" for value in values)
        return reduce(function, map(_real, values) if mixed else values)

    return apply


def _power(base: Value, exponent: Value) -> Value:
    if not isinstance(exponent, int) or not 0 <= exponent <= 8:
        raise ValueError(exponent)
    return scalar.product([base] * exponent)


_SYNTAX: dict[type, Callable[..., Value]] = {
    ast.Add: _promoting(scalar.add),
    ast.Sub: _promoting(scalar.subtract),
    ast.Mult: _promoting(scalar.multiply),
    ast.Div: lambda a, b: scalar.divide(_real(a), _real(b)),
    ast.FloorDiv: scalar.floor_divide,
    ast.Mod: scalar.modulo,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.Not: scalar.negate,
    ast.And: scalar.all_of,
    ast.Or: scalar.any_of,
    ast.Eq: _promoting(scalar.equal),
    ast.NotEq: _promoting(lambda a, b: scalar.negate(scalar.equal(a, b))),
    ast.Lt: _promoting(scalar.less),
    ast.LtE: _promoting(scalar.less_equal),
    ast.Gt: _promoting(lambda a, b: scalar.less(b, a)),
    ast.GtE: _promoting(lambda a, b: scalar.less_equal(b, a)),
}
_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "max": _promoting(scalar.maximum),
    "min": _promoting(scalar.minimum),
    "abs": lambda x: scalar.maximum(x, -x),
    "float": _real,
    "sqrt": lambda x: scalar.sqrt(_real(x)),
    "int": lambda x: scalar.cast(x, "int64"),
    "trunc": lambda x: scalar.cast(x, "int64"),
    "floor": lambda x: scalar.cast(scalar.floor(x), "int64"),
    "ceil": lambda x: scalar.cast(scalar.ceil(x), "int64"),
    "round": lambda x: scalar.cast(scalar.round_half_even(x), "int64"),
}


def text_of(expr: sympy.Basic) -> str:
    return str(PythonPrinter().doprint(expr))


def formula_value(text: str, symbol: Callable[[str], Value], tensor: Callable[[str], Tensor]) -> Value:
    """`symbol` looks up a name such as `s3`, and `tensor` an input such as `L['x']`."""

    def read(tree: ast.expr) -> Value:
        match tree:
            case ast.Constant(value=int() | float() as number):
                return number
            case ast.Name(id=name):
                return symbol(name)
            case ast.UnaryOp(op=op, operand=operand):
                return _SYNTAX[type(op)](read(operand))
            case ast.BinOp(left=a, op=op, right=b) | ast.Compare(left=a, ops=[op], comparators=[b]):
                return _SYNTAX[type(op)](read(a), read(b))
            case ast.BoolOp(op=op, values=operands):
                return _SYNTAX[type(op)](*map(read, operands))
            case ast.IfExp(test=condition, body=a, orelse=b):
                return scalar.select(*map(read, (condition, a, b)))
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=operands):
                return _FUNCTIONS[name.lstrip("_").removeprefix("sym_")](*map(read, operands))
            case ast.Subscript(value=ast.Call(func=ast.Attribute(value=source, attr="size")), slice=axis):
                return tensor(ast.unparse(source)).type.shape[read(axis)]
            case ast.Subscript():
                return tensor(ast.unparse(tree)).values()[()]
        raise ValueError(tree)

    return read(ast.parse(text, mode="eval").body)


def formula_expr(node: Node, value: Value, expr_of: Callable[[Tensor], Expr]) -> Expr:
    """What `formula_value` gave, as calls of operators. They need no kernel."""
    made: dict[Value, Expr] = {}

    def operand(item: Value) -> Expr:
        return node.tensor(item, scalar.dtype_of(item)) if scalar.known(item) else made[item]

    def call(op: str, *operands: Operand) -> Expr:
        return reduce(lambda a, b: node.call(op, a, b), operands)

    for item in scalar.post_order([value]):
        if item.op == "dim":
            made[item] = node.size(expr_of(item.operands[0]), item.operands[1])
            continue
        first, *rest = map(operand, item.operands)
        if item.op == "sum":
            made[item] = call("add", first, *(call("multiply", *rest[n : n + 2]) for n in range(0, len(rest), 2)))
        elif item.op == "product":
            made[item] = call("multiply", first, *rest)
        elif item.op == "cast":
            made[item] = node.tensor(first, item.dtype)
        else:
            made[item] = node.call(
                {"select": "where", "round_half_even": "round_even"}.get(item.op, item.op), first, *rest
            )
    return operand(value)
