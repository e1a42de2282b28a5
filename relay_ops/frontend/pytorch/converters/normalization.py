"""Converters for the normalising operators. Those that would update statistics were refused before the walk."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from relay_ops.frontend.common import builders as build
from relay_ops.frontend.pytorch.converters import views
from relay_ops.frontend.pytorch.node import Node, Operand
from relay_ops.frontend.pytorch.precision import computes
from relay_ops.ir.expr import Expr, TupleGetItem
from relay_ops.operators.nn.normalization import standardized

Vector: TypeAlias = Expr | None


def _norm(
    op: str, node: Node, data: Expr, weight: Vector, bias: Vector, *more: Expr, axis: int, **attrs: object
) -> Expr:
    """Relay's operators take both vectors, even where they use neither."""
    unused = weight or bias or views.expand(node, node.tensor(0), [node.size(data, axis)])
    attrs |= {"axis": axis, "scale": weight is not None, "center": bias is not None}
    return node.call(op, data, weight or unused, bias or unused, *more, **attrs)


def _standardized(node: Node, data: Expr, axes: Sequence[int], epsilon: float, *, centred: bool = True) -> Expr:
    """For the sets of axes that Relay has no operator for."""
    return standardized(data, node.dtype, axes, epsilon, centred=centred).result


def _require_several(node: Node, data: Expr, axes: Sequence[int]) -> None:
    count = node.product(node.size(data, axis) for axis in axes)
    node.require(node.count("not_equal", count, 1), "each channel has one value, and its statistics need more")


def _affine(node: Node, data: Expr, weight: Vector, bias: Vector) -> Expr:
    scaled = data if weight is None else node.apply("multiply", data, weight)
    return scaled if bias is None else node.apply("add", scaled, bias)


def _by_statistics(node: Node, data: Expr, vectors: Sequence[Vector], epsilon: float) -> Expr:
    """`vectors` are the weight, the bias, and the stored mean and variance. Without those, the batch gives its own."""
    weight, bias, mean, variance = vectors
    if mean is not None and variance is not None:
        results = _norm("nn.batch_norm", node, data, weight, bias, mean, variance, axis=1, epsilon=epsilon)
        return TupleGetItem(results, 0)
    rank = node.rank(data)
    _require_several(node, data, [0, *range(2, rank)])
    result = _standardized(node, data, [0, *range(2, rank)], epsilon)
    return _affine(node, result, *(vector and build.along(node, vector, 1, rank) for vector in (weight, bias)))


@computes("batch_norm")
def _batch_norm(node: Node, data: Expr, *arguments: Operand) -> Expr:
    *vectors, _training, _momentum, epsilon, _cudnn = arguments
    return _by_statistics(node, data, vectors, epsilon)


@computes("native_batch_norm", "_native_batch_norm_legit.default", "_native_batch_norm_legit_no_training")
@computes("_batch_norm_no_update")
def _native_batch_norm(node: Node, data: Expr, *arguments: Operand) -> Expr:
    return _by_statistics(node, data, arguments[:4], arguments[-1])


@computes("_native_batch_norm_legit.no_stats")
def _batch_norm_without_statistics(node: Node, data: Expr, weight: Vector, bias: Vector, *rest: Operand) -> Expr:
    return _by_statistics(node, data, [weight, bias, None, None], rest[-1])


@computes("instance_norm")
def _instance_norm(node: Node, data: Expr, *arguments: Operand) -> Expr:
    *vectors, own_statistics, _momentum, epsilon, _cudnn = arguments
    if own_statistics:
        _require_several(node, data, range(2, node.rank(data)))
        return _norm("nn.instance_norm", node, data, *vectors[:2], axis=1, epsilon=epsilon)
    return _by_statistics(node, data, vectors, epsilon)


@computes("group_norm")
def _group_norm(node: Node, data: Expr, groups: int, weight: Vector, bias: Vector, epsilon: float, cudnn: bool) -> Expr:
    return _norm("nn.group_norm", node, data, weight, bias, axis=1, num_groups=groups, epsilon=epsilon)


@computes("native_group_norm")
def _native_group_norm(node: Node, data: Expr, weight: Vector, bias: Vector, *rest: Operand) -> Expr:
    *_sizes, groups, epsilon = rest
    return _group_norm(node, data, groups, weight, bias, epsilon, False)


@computes("layer_norm", "native_layer_norm")
def _layer_norm(
    node: Node, data: Expr, shape: Sequence[Operand], weight: Vector, bias: Vector, epsilon: float, cudnn: bool = False
) -> Expr:
    if len(shape) == 1:
        return _norm("nn.layer_norm", node, data, weight, bias, axis=node.rank(data) - 1, epsilon=epsilon)
    return _affine(node, _standardized(node, data, range(node.rank(data))[-len(shape) :], epsilon), weight, bias)


@computes("rms_norm")
def _rms_norm(node: Node, data: Expr, shape: Sequence[Operand], weight: Vector, epsilon: float | None) -> Expr:
    if epsilon is None:
        epsilon = float(np.finfo(node.dtype).eps)
    axes = range(node.rank(data))[-len(shape) :]
    return _affine(node, _standardized(node, data, axes, epsilon, centred=False), weight, None)


@computes("_weight_norm")
def _weight_norm(node: Node, direction: Expr, length: Expr, dim: int) -> Expr:
    """With a dim of -1, the norm is that of the whole weight."""
    axes = [axis for axis in range(node.rank(direction)) if dim == -1 or axis != node.axis(direction, dim)]
    squares = node.call("multiply", direction, direction)
    norm = node.call("sqrt", node.call("sum", squares, axis=axes, keepdims=True) if axes else squares)
    return node.call("multiply", direction, node.call("divide", length, norm))
