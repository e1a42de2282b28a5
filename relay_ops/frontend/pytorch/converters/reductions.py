"""Converters for reductions, running sums, sorting and softmax."""

import math
from collections.abc import Sequence
from functools import partial

from relay_ops.dtypes import FLOATS
from relay_ops.frontend.common import selections
from relay_ops.frontend.pytorch.converters import indexing, selecting, views
from relay_ops.frontend.pytorch.node import Node, Operand, converts, is_fixed, per_axis
from relay_ops.frontend.pytorch.precision import computes
from relay_ops.ir.expr import Expr

Dims = int | Sequence[int] | None


def _axes(node: Node, data: Expr, dims: Dims) -> list[int]:
    """No dims mean all of them."""
    listed = [] if dims is None or not node.rank(data) else per_axis(dims, 1)
    return sorted(node.axis(data, dim) for dim in listed) or list(range(node.rank(data)))


def _along(op: str, node: Node, data: Expr, dims: Dims = None, keepdim: bool = False) -> Expr:
    axes = _axes(node, data, dims)
    for axis in axes if op in ("max", "min") else ():
        node.require(node.count("less", 0, node.size(data, axis)), f"axis {axis} is empty, and so has no {op}imum")
    return node.call(op, data, axis=axes, keepdims=keepdim)


def _reduce(op: str, node: Node, data: Expr, dims: Dims = None, keepdim: bool = False) -> Expr:
    """In the result's dtype."""
    return _along(op, node, node.tensor(data), dims, keepdim)


def _test(op: str, node: Node, data: Expr, dims: Dims = None, keepdim: bool = False) -> Expr:
    """Here alone, an empty list of dims means none of them."""
    flags = node.tensor(data, "bool")
    return flags if dims in ([], ()) else _along(op, node, flags, dims, keepdim)


def _extreme(op: str, node: Node, data: Expr, dim: int, keepdim: bool) -> list[Expr]:
    return [_along(name, node, data, dim, keepdim) for name in (op, f"arg{op}")]


for _name in ("sum", "prod"):
    converts(_name)(partial(_reduce, _name))
for _name in ("any", "all"):
    converts(_name)(partial(_test, _name))
for _name in ("max", "min"):
    converts(f"a{_name}", f"{_name}.default")(partial(_reduce, _name))
    converts(f"arg{_name}")(partial(_along, f"arg{_name}"))
    converts(f"{_name}.dim")(partial(_extreme, _name))


@converts("mean")
def _mean(node: Node, data: Expr, dims: Dims = None, keepdim: bool = False) -> Expr:
    if node.rank(data) != 4 or _axes(node, data, dims) != [2, 3]:
        return _reduce("mean", node, data, dims, keepdim)
    # As a pooling, it follows the layout of the convolutions around it.
    pooled = node.call("nn.global_avg_pool2d", node.tensor(data))
    return pooled if keepdim else node.call("squeeze", pooled, axis=[2, 3])


def _variance(node: Node, data: Expr, dims: Dims, correction: Operand, keepdim: bool) -> list[Expr]:
    """The variance and the mean."""
    axes = _axes(node, data, dims)
    correction = 1 if correction is None else correction
    mean, dtype = _along("mean", node, data, axes, True), node.dtype_of(data)
    result = node.call("variance", data, mean, axis=axes, keepdims=keepdim, unbiased=correction == 1)
    if correction not in (0, 1):
        count, apply = node.product(node.size(data, axis) for axis in axes), partial(node.apply, dtype=dtype)
        freedom = apply("maximum", apply("subtract", count, correction), 0)
        result = node.call("multiply", result, apply("divide", count, freedom))
    return [result, mean if keepdim else node.call("squeeze", mean, axis=axes)]


def _spread(name: str, node: Node, data: Expr, dims: Dims, correction: Operand, keepdim: bool) -> Expr | list[Expr]:
    """A root or a rescaled variance may fit in a dtype that the plain one does not. PyTorch works in float64."""
    is_root = name.startswith("std")
    wide = node.tensor(data, "float64" if is_root or correction not in (None, 0, 1) else "")
    variance, mean = _variance(node, wide, dims, correction, keepdim)
    result = node.call("sqrt", variance) if is_root else variance
    return [result, mean] if name.endswith("_mean") else result


def _whole_spread(name: str, node: Node, data: Expr, unbiased: bool) -> Expr | list[Expr]:
    return _spread(name, node, data, None, unbiased, False)


for _name in ("var", "std", "var_mean", "std_mean"):
    computes(f"{_name}.dim", f"{_name}.correction")(partial(_spread, _name))
    computes(f"{_name}.default")(partial(_whole_spread, _name))


@computes("linalg_vector_norm", "norm.Scalar", "norm.ScalarOpt_dim")
def _norm(node: Node, data: Expr, order: float | None, dims: Dims = None, keepdim: bool = False) -> Expr:
    data, total = node.tensor(data), partial(_along, node=node, dims=dims, keepdim=keepdim)
    apply, size = node.apply, node.call("abs", data)
    if order != 0 and all(node.size(data, axis) == 1 for axis in _axes(node, data, dims)):
        return total("sum", data=size)
    if order is None or order == 2:
        return apply("sqrt", total("sum", data=apply("multiply", data, data)))
    if math.isinf(order):
        return total("max" if order > 0 else "min", data=size)
    if order == 0:
        return total("sum", data=node.tensor(apply("not_equal", data, 0)))
    return apply("power", total("sum", data=apply("power", size, order)), 1 / order)


@computes("cdist", "_cdist_forward")
def _distances(node: Node, first: Expr, second: Expr, order: float, method: int | None = None) -> Expr:
    """From differences, whatever the method: a matrix product loses the digits of points that lie close."""
    differences = node.call("subtract", views.unsqueeze(node, first, -2), views.unsqueeze(node, second, -3))
    return _norm(node, differences, order, -1)


computes("_euclidean_dist")(partial(_distances, order=2))


@computes("pdist", "_pdist_forward")
def _distances_within(node: Node, points: Expr, order: float) -> Expr:
    places = node.positions(node.size(points, 0))
    pairs = selecting.coordinates(node, node.call("less", views.unsqueeze(node, places, 1), places))
    first, second = (node.call("take", points, side, axis=0, mode="clip") for side in pairs)
    return _norm(node, node.call("subtract", first, second), order, -1)


@computes("logsumexp")
def _log_sum_exp(node: Node, data: Expr, dims: Dims, keepdim: bool) -> Expr:
    data = node.tensor(data)
    peak = node.call("max", data, axis=_axes(node, data, dims), keepdims=True)
    peak = node.call("where", node.call("isfinite", peak), peak, node.tensor(0))
    total = node.call("log", _along("sum", node, node.call("exp", node.call("subtract", data, peak)), dims, keepdim))
    return node.call("add", total, node.call("reshape_like", peak, total))


def _on_axis(op: str, node: Node, data: Expr, dim: int, conversion: object = None) -> Expr:
    """`conversion` asks for the result's dtype, in one of two ways."""
    return node.call(op, node.tensor(data), axis=dim)


for _name in ("softmax", "log_softmax"):
    converts(f"{_name}.int", f"_{_name}")(partial(_on_axis, f"nn.{_name}"))
for _name in ("cumsum", "cumprod"):
    converts(_name)(partial(_on_axis, _name))


@converts("topk")
def _top(node: Node, data: Expr, count: Operand, dim: int, largest: bool, in_order: bool) -> list[Expr]:
    node.require(node.count("less_equal", count, node.size(data, dim)), f"axis {dim} has fewer than k elements")
    node.require(node.count("less_equal", 0, count), "k must not be negative")
    if is_fixed(count) and count:
        return selections.top_k(node, data, count, axis=dim, is_ascend=not largest, dtype="int64")
    # To Relay's operator, 0 means all.
    return _in_order(node, data, dim, indexing.sliced(node, _argsort(node, data, dim, largest), dim, 0, count))


def _in_order(node: Node, data: Expr, dim: int, order: Expr) -> list[Expr]:
    return [node.call("gather", data, order, axis=dim, index_mode="clip"), order]


@converts("argsort")
def _argsort(node: Node, data: Expr, dim: int, descending: bool, stable: bool | None = None) -> Expr:
    return node.call("argsort", data, axis=dim, is_ascend=not descending, dtype="int64")


@converts("sort")
def _sort(node: Node, data: Expr, dim: int, descending: bool, stable: bool | None = None) -> list[Expr]:
    return _in_order(node, data, dim, _argsort(node, data, dim, descending))


@converts("kthvalue")
def _kth(node: Node, data: Expr, k: Operand, dim: int, keepdim: bool) -> list[Expr]:
    node.require(node.count("less", 0, k), "k must be at least 1")
    node.require(node.count("less_equal", k, node.size(data, dim)), f"axis {dim} has fewer than k elements")
    order = indexing.sliced(node, _argsort(node, data, dim, False), dim, node.count("subtract", k, 1), k)
    sizes = [1 if axis == node.axis(data, dim) else size for axis, size in enumerate(node.sizes(data))]
    results = _in_order(node, data, dim, views.reshape(node, order, sizes))
    return results if keepdim else [node.call("squeeze", result, axis=[dim]) for result in results]


@converts("median.dim")
def _median(node: Node, data: Expr, dim: int, keepdim: bool) -> list[Expr]:
    """The lower of two middle elements, or the first NaN."""
    middle = node.count("floor_divide", node.count("add", node.size(data, dim), 1), 2)
    value, index = _kth(node, data, middle, dim, keepdim)
    if node.dtype not in FLOATS:
        return [value, index]
    is_nan = node.call("isnan", data)
    has_nan, first = (
        _along("any", node, is_nan, dim, keepdim),
        _along("argmax", node, node.tensor(is_nan), dim, keepdim),
    )
    pairs = (node.tensor(math.nan), value), (node.tensor(first, "int64"), index)
    return [node.call("where", has_nan, *pair) for pair in pairs]


@converts("median.default")
def _whole_median(node: Node, data: Expr) -> Expr:
    return _median(node, views.flatten(node, data), 0, False)[0]
