"""Converters for the operators that work on each element alone."""

from __future__ import annotations

from functools import partial, reduce

import numpy as np

from relay_ops.frontend.onnx.node import Node, converts
from relay_ops.frontend.onnx.reading import read_dtype
from relay_ops.ir import attributes as kinds
from relay_ops.ir.expr import Expr

_UNARY = {
    "Abs": "abs",
    "Ceil": "ceil",
    "Floor": "floor",
    "Neg": "negative",
    "Relu": "nn.relu",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
}
_BINARY = {
    "Add": "add",
    "Div": "divide",
    "Equal": "equal",
    "Greater": "greater",
    "Less": "less",
    "Mul": "multiply",
    "Sub": "subtract",
}
_VARIADIC = {"Max": "maximum", "Min": "minimum", "Sum": "add"}
_FLOAT32_MAX = float(np.finfo("float32").max)
# These two only concern 8-bit floats, which are refused as types.
_CAST = {"saturate": kinds.flag(True), "round_mode": kinds.choice("up", "down", "nearest")("up")}


def _unary(op: str, node: Node, data: Expr) -> Expr:
    return node.call(op, data)


def _binary(op: str, node: Node, lhs: Expr, rhs: Expr) -> Expr:
    return node.call(op, lhs, rhs)


def _variadic(op: str, node: Node, data: Expr, *others: Expr) -> Expr:
    return reduce(partial(node.call, op), others, data)


for _table, _build in ((_UNARY, _unary), (_BINARY, _binary), (_VARIADIC, _variadic)):
    for _op_type, _op in _table.items():
        converts(_op_type)(partial(_build, _op))


@converts("Identity")
def _identity(node: Node, data: Expr) -> Expr:
    return data


@converts("Cast", to=kinds.integer(), **_CAST)
def _cast(node: Node, data: Expr) -> Expr:
    return _as(node, data, read_dtype(node.attrs.to, "attribute to"))


@converts("CastLike", **_CAST)
def _cast_like(node: Node, data: Expr, target: Expr) -> Expr:
    return _as(node, data, node.type_of(target).dtype)


def _as(node: Node, data: Expr, dtype: str) -> Expr:
    return data if node.type_of(data).dtype == dtype else node.call("cast", data, dtype=dtype)


@converts("Mod", fmod=kinds.zero(0))
def _mod(node: Node, lhs: Expr, rhs: Expr) -> Expr:
    return node.call("floor_mod", lhs, rhs)


@converts("Reciprocal")
def _reciprocal(node: Node, data: Expr) -> Expr:
    return node.call("divide", node.number(1, like=data), data)


@converts("LeakyRelu", alpha=kinds.real(0.01))
def _leaky_relu(node: Node, data: Expr) -> Expr:
    return node.call("nn.leaky_relu", data, alpha=node.attrs.alpha)


@converts("PRelu", 7)
def _prelu(node: Node, data: Expr, slope: Expr) -> Expr:
    below = node.call("minimum", data, node.number(0, like=data))
    return node.call("add", node.call("nn.relu", data), node.call("multiply", below, slope))


@converts("Clip", min=kinds.real(-_FLOAT32_MAX), max=kinds.real(_FLOAT32_MAX))
def _clip_by_attributes(node: Node, data: Expr) -> Expr:
    return node.call("clip", data, a_min=node.attrs.min, a_max=node.attrs.max)


@converts("Clip", 11)
def _clip(node: Node, data: Expr, low: Expr | None = None, high: Expr | None = None) -> Expr:
    data = data if low is None else node.call("maximum", data, low)
    return data if high is None else node.call("minimum", data, high)
