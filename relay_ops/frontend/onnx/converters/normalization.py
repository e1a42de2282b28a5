"""Converters for the normalising operators."""

from functools import partial

from onnx import TensorProto

from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.onnx import axes as axis_lists
from relay_ops.frontend.onnx.node import Node, converts
from relay_ops.frontend.onnx.reading import read_dtype
from relay_ops.ir import attributes as kinds
from relay_ops.ir.expr import Expr, TupleGetItem
from relay_ops.operators.nn.normalization import Standardized, standardized

_EPSILON = kinds.real(1e-5)
_STASH_TYPE = kinds.integer(TensorProto.FLOAT)


def _like(node: Node, data: Expr, *others: Expr) -> list[Expr]:
    return [build.cast(node, other, node.dtype_of(data)) for other in others]


@converts(
    "BatchNormalization",
    7,
    epsilon=_EPSILON,
    momentum=kinds.real(0.9),
    spatial=kinds.flag(True),
    training_mode=kinds.flag(False),
)
def _batch_normalization(
    node: Node, data: Expr, scale: Expr, bias: Expr, mean: Expr, variance: Expr
) -> Expr | list[Expr]:
    if node.attrs.training_mode:
        return _by_own_statistics(node, data, scale, bias, mean, variance)
    if node.outputs > 1:
        raise ProgramError("it gives statistics, but training_mode is not set: export the model for inference")
    scale, bias, mean, variance = _like(node, data, scale, bias, mean, variance)
    if node.attrs.spatial or node.rank(scale) == 1:
        results = node.call("nn.batch_norm", data, scale, bias, mean, variance, epsilon=node.attrs.epsilon)
        return TupleGetItem(results, 0)
    factor = node.call("divide", scale, node.call("sqrt", build.apply(node, "add", variance, node.attrs.epsilon)))
    return node.call("add", node.call("multiply", node.call("subtract", data, mean), factor), bias)


def _by_own_statistics(node: Node, data: Expr, scale: Expr, bias: Expr, *running: Expr) -> list[Expr]:
    """PyTorch writes this for a layer that keeps no statistics."""
    attrs, axes = node.attrs, [axis for axis in range(node.rank(data)) if axis != 1]
    mean = node.call("mean", data, axis=axes, keepdims=True)
    own = [node.call("squeeze", mean, axis=axes), node.call("variance", data, mean, axis=axes)]
    results = node.call("nn.batch_norm", data, *_like(node, data, scale, bias), *own, epsilon=attrs.epsilon)
    moved = (
        node.call(
            "add",
            build.scaled(node, old, attrs.momentum),
            build.scaled(node, build.cast(node, new, node.dtype_of(old)), 1 - attrs.momentum),
        )
        for old, new in zip(running, own, strict=True)
    )
    return [TupleGetItem(results, 0), *moved]


@converts("InstanceNormalization", 6, epsilon=_EPSILON)
def _instance_normalization(node: Node, data: Expr, scale: Expr, bias: Expr) -> Expr:
    return node.call("nn.instance_norm", data, scale, bias, axis=1, epsilon=node.attrs.epsilon)


def _stashed(node: Node, data: Expr) -> Expr:
    """The data in the dtype of the statistics, or in its own if that is the more precise."""
    dtype = read_dtype(node.attrs.stash_type, "attribute stash_type")
    return data if node.dtype_of(data) == "float64" else build.cast(node, data, dtype)


@converts("GroupNormalization", 18, epsilon=_EPSILON, num_groups=kinds.integer_in(1, 2**31)(), stash_type=_STASH_TYPE)
def _group_normalization(node: Node, data: Expr, scale: Expr, bias: Expr) -> Expr:
    groups, wide, shape = node.attrs.num_groups, _stashed(node, data), node.type_of(data).shape
    factors = _like(node, wide, scale, bias)
    # Opset 18 has one scale and bias for each group, where later ones have one for each channel.
    if node.type_of(scale).shape == (groups,) and len(shape) > 1 and isinstance(shape[1], int):
        each = [groups, shape[1] // groups]
        columns = (node.call("expand_dims", factor, axis=1) for factor in factors)
        factors = [build.reshape(node, build.broadcast_to(node, column, each), [-1]) for column in columns]
    result = node.call("nn.group_norm", wide, *factors, num_groups=groups, axis=1, epsilon=node.attrs.epsilon)
    return build.cast(node, result, node.dtype_of(data))


def _standardized(node: Node, data: Expr, *, centred: bool) -> Standardized:
    """Over the axes from `axis` on."""
    wide = _stashed(node, data)
    found = node.type_of(wide)
    axes = range(node.axis(node.attrs.axis, found.rank), found.rank)
    return standardized(wide, found.dtype, axes, node.attrs.epsilon, centred=centred)


@converts("LayerNormalization", axis=kinds.integer(-1), epsilon=_EPSILON, stash_type=_STASH_TYPE)
def _layer_normalization(node: Node, data: Expr, scale: Expr, bias: Expr | None = None) -> list[Expr]:
    result, *statistics = _standardized(node, data, centred=True)
    result = node.call("multiply", *_like(node, data, result, scale))
    statistics = [build.cast(node, item, read_dtype(node.attrs.stash_type, "")) for item in statistics]
    return [result if bias is None else node.call("add", result, bias), *statistics]


# ONNX Runtime put this one in the standard's domain.
@converts("SimplifiedLayerNormalization", axis=kinds.integer(-1), epsilon=_EPSILON, stash_type=_STASH_TYPE)
@converts("RMSNormalization", axis=kinds.integer(-1), epsilon=_EPSILON, stash_type=_STASH_TYPE)
def _rms_normalization(node: Node, data: Expr, scale: Expr) -> list[Expr]:
    result, _, inverse = _standardized(node, data, centred=False)
    return [node.call("multiply", *_like(node, scale, result), scale), inverse]


@converts("MeanVarianceNormalization", axes=kinds.integers((0, 2, 3)), epsilon=kinds.real(1e-9))
def _mean_variance_normalization(node: Node, data: Expr) -> Expr:
    found = node.type_of(data)
    axes = axis_lists.known(node, node.attrs.axes or range(found.rank), found.rank)
    centred = node.call("subtract", data, node.call("mean", data, axis=axes, keepdims=True))
    variance = node.call("mean", node.call("multiply", centred, centred), axis=axes, keepdims=True)
    # Unlike the other normalisations, this one adds epsilon after the root.
    deviation = build.apply(node, "add", node.call("sqrt", variance), node.attrs.epsilon)
    return node.call("divide", centred, deviation)


@converts("LpNormalization", axis=kinds.integer(-1), p=kinds.integer_in(1, 2)(2))
def _lp_normalization(node: Node, data: Expr) -> Expr:
    apply, total = partial(build.apply, node), partial(node.call, "sum", axis=[node.attrs.axis], keepdims=True)
    norm = total(apply("abs", data)) if node.attrs.p == 1 else apply("sqrt", total(apply("multiply", data, data)))
    return apply("where", apply("equal", norm, 0), 0, apply("divide", data, norm))


@converts("LRN", size=kinds.integer(), alpha=kinds.real(1e-4), beta=kinds.real(0.75), bias=kinds.real(1.0))
def _lrn(node: Node, data: Expr) -> Expr:
    if node.attrs.size % 2:
        return node.call("nn.lrn", data, axis=1, **node.attrs)
    # An even window reaches further forwards in ONNX, and further backwards in Relay.
    result = node.call("nn.lrn", node.call("reverse", data, axis=1), axis=1, **node.attrs)
    return node.call("reverse", result, axis=1)
