"""Converters for the layers that ONNX Runtime's optimiser joins into one node."""

from dataclasses import replace

from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.onnx.converters import matmul, windows
from relay_ops.frontend.onnx.node import Node, converts, find_converter
from relay_ops.frontend.onnx.quantization import dequantized
from relay_ops.ir import attributes as kinds
from relay_ops.ir.expr import Expr, const
from relay_ops.operators.nn.normalization import standardized

_EPSILON = kinds.real(1e-12)
_OPTIONAL_REAL = kinds.optional(kinds.real)(None)


def _sum(node: Node, data: Expr, *others: Expr | None) -> Expr:
    for other in filter(None, others):
        data = node.call("add", data, other)
    return data


def _layer_norm(node: Node, data: Expr, gamma: Expr, beta: Expr | None, *, centred: bool = True) -> list[Expr]:
    """Over the last axis. The mean and the inverse of the deviation follow the result, and then `data` itself."""
    found = node.type_of(data)
    unit, mean, inverse = standardized(data, found.dtype, [found.rank - 1], node.attrs.epsilon, centred=centred)
    mean = mean if centred else build.full_like(node, inverse, 0)
    return [_sum(node, node.call("multiply", unit, gamma), beta), mean, inverse, data]


def _statistics_in_float32(node: Node, outputs: list[Expr]) -> list[Expr]:
    return [outputs[0], *(build.cast(node, item, "float32") for item in outputs[1:3]), outputs[3]]


@converts("com.microsoft.SkipLayerNormalization", epsilon=_EPSILON)
def _skip_layer_norm(
    node: Node, data: Expr, skip: Expr, gamma: Expr, beta: Expr | None = None, bias: Expr | None = None
) -> list[Expr]:
    # The bias comes first, as it belongs to the product that made the data.
    return _statistics_in_float32(node, _layer_norm(node, _sum(node, data, bias, skip), gamma, beta))


@converts("com.microsoft.SkipSimplifiedLayerNormalization", epsilon=_EPSILON)
def _skip_rms_norm(node: Node, data: Expr, skip: Expr, gamma: Expr, bias: Expr | None = None) -> list[Expr]:
    return _statistics_in_float32(node, _layer_norm(node, _sum(node, data, bias, skip), gamma, None, centred=False))


def _rows(node: Node, table: Expr, ids: Expr) -> Expr:
    return node.call(
        "take", node.of_rank(table, "an embedding", 2), node.of_rank(ids, "a tensor of ids", 2), axis=0, mode="fast"
    )


def _places(node: Node, ids: Expr) -> Expr:
    length = build.dims(node, node.of_rank(ids, "input_ids", 2))[1]
    return node.call("expand_dims", build.positions(node, length), axis=0)


def _lengths(node: Node, ids: Expr, mask: Expr | None) -> Expr:
    if mask is None:
        return build.broadcast_to(node, const(0, "int32"), build.dims(node, ids)[:1])
    return node.call("sum", build.cast(node, build.apply(node, "equal", mask, 1), "int32"), axis=[1])


@converts("com.microsoft.EmbedLayerNormalization", epsilon=_EPSILON, mask_index_type=kinds.integer_in(0, 1)(1))
def _embed_layer_norm(
    node: Node,
    ids: Expr,
    segment_ids: Expr | None = None,
    words: Expr | None = None,
    positions: Expr | None = None,
    segments: Expr | None = None,
    gamma: Expr | None = None,
    beta: Expr | None = None,
    mask: Expr | None = None,
    position_ids: Expr | None = None,
) -> list[Expr]:
    if words is None or positions is None or gamma is None or (segments is None) != (segment_ids is None):
        raise ProgramError("it needs two embeddings and gamma, and segment_ids just if it has a third embedding")
    placed = _rows(node, positions, position_ids or _places(node, ids))
    total = _sum(node, _rows(node, words, ids), placed, segments and segment_ids and _rows(node, segments, segment_ids))
    return [_layer_norm(node, total, gamma, beta)[0], _lengths(node, ids, mask), total]


@converts("com.microsoft.QEmbedLayerNormalization", epsilon=_EPSILON)
def _quantized_embed_layer_norm(node: Node, ids: Expr, *others: Expr | None) -> list[Expr]:
    """After the inputs of the float form come five scales, and five zero points. Only the rows in use are scaled."""
    if len(others) != 17:
        raise ProgramError(f"it has {len(others) + 1} inputs; it needs 18")
    segment_ids, mask, real = others[0], others[6], list[Expr | None]()
    picks = (ids, _places(node, ids), segment_ids, None, None)
    for stored, rows, scale, zero_point in zip(others[1:6], picks, others[7:12], others[12:], strict=True):
        stored = _rows(node, stored, rows) if stored and rows else stored
        real.append(stored and scale and dequantized(node, stored, scale, zero_point))
    words, positions, segments, gamma, beta = real
    if words is None or positions is None or gamma is None or (segments is None) != (segment_ids is None):
        raise ProgramError("it needs two embeddings and gamma with their scales, and segment_ids just for a third")
    return [_layer_norm(node, _sum(node, words, positions, segments), gamma, beta)[0], _lengths(node, ids, mask)]


@converts("com.microsoft.BiasGelu")
def _bias_gelu(node: Node, data: Expr, bias: Expr) -> Expr:
    return build.gelu(node, _sum(node, data, bias))


@converts("com.microsoft.FastGelu")
def _fast_gelu(node: Node, data: Expr, bias: Expr | None = None) -> Expr:
    return build.gelu(node, _sum(node, data, bias), approximate=True)


@converts("com.microsoft.BiasSplitGelu")
def _bias_split_gelu(node: Node, data: Expr, bias: Expr) -> Expr:
    total, width = _sum(node, node.of_rank(data, "X", 3), bias), build.dims(node, data)[2]
    half = build.quotient(node, width, 2)
    return node.call(
        "multiply", build.span(node, total, 2, 0, half), build.gelu(node, build.span(node, total, 2, half, width))
    )


@converts("com.microsoft.BiasAdd")
def _bias_add(node: Node, data: Expr, bias: Expr, skip: Expr) -> Expr:
    return _sum(node, data, bias, skip)


_GROUP_NORM = {
    "epsilon": kinds.real(1e-5),
    "groups": kinds.integer_in(1, 2**31)(),
    "activation": kinds.flag(),
    "channels_last": kinds.flag(True),
}


@converts("com.microsoft.GroupNorm", **_GROUP_NORM)
def _group_norm(node: Node, data: Expr, gamma: Expr, beta: Expr) -> Expr:
    attrs, factors = node.attrs, (build.cast(node, item, node.dtype_of(data)) for item in (gamma, beta))
    options = {"num_groups": attrs.groups, "axis": 3 if attrs.channels_last else 1, "epsilon": attrs.epsilon}
    result = node.call("nn.group_norm", node.of_rank(data, "X", 4), *factors, **options)
    return build.silu(node, result) if attrs.activation else result


@converts("com.microsoft.SkipGroupNorm", **_GROUP_NORM)
def _skip_group_norm(
    node: Node, data: Expr, gamma: Expr, beta: Expr, skip: Expr, bias: Expr | None = None
) -> list[Expr]:
    axis = 3 if node.attrs.channels_last else 1
    if node.rank(node.of_rank(skip, "skip", 2, 4)) == 2:
        skip = node.call("expand_dims", skip, axis=1 if axis == 3 else 2, num_newaxis=2)
    total = _sum(node, data, bias and build.along(node, bias, axis, 4), skip)
    return [_group_norm(node, total, gamma, beta), total]


@converts("com.microsoft.NhwcConv", **windows.CONVOLUTION)
def _nhwc_conv(node: Node, data: Expr, weight: Expr, bias: Expr | None = None) -> Expr:
    last = windows.spatial_rank(node, data) + 1
    planar = (node.call("transpose", item, axes=(0, last, *range(1, last))) for item in (data, weight))
    return node.call(
        "transpose", windows.conv(node, next(planar), next(planar), bias), axes=(0, *range(2, last + 1), 1)
    )


def _batch_first(node: Node, data: Expr, is_moved: bool) -> Expr:
    """The first axis of a moved operand is that of its rows."""
    last = node.rank(data) - 1
    if is_moved and last < 2:
        raise ProgramError(f"an operand is {node.type_of(data)}; with transBatchA or transBatchB it needs a batch")
    return node.call("transpose", data, axes=(*range(1, last), 0, last)) if is_moved else data


@converts("com.microsoft.TransposeMatMul", **matmul.GEMM)
@converts("com.microsoft.FusedMatMul", **matmul.GEMM, transBatchA=kinds.flag(False), transBatchB=kinds.flag(False))
def _fused_matmul(node: Node, lhs: Expr, rhs: Expr) -> Expr:
    attrs = node.attrs
    lhs, rhs = (
        _batch_first(node, lhs, attrs.get("transBatchA", False)),
        _batch_first(node, rhs, attrs.get("transBatchB", False)),
    )
    sides = {"transpose_a": attrs.transA and node.rank(lhs) > 1, "transpose_b": attrs.transB and node.rank(rhs) > 1}
    return build.scaled(node, node.call("nn.matmul", lhs, rhs, **sides), attrs.alpha)


@converts(
    "com.microsoft.FusedGemm",
    **matmul.GEMM,
    beta=kinds.real(1.0),
    activation=kinds.choice(
        "Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "Elu", "Selu", "Softplus", "Softsign", "ThresholdedRelu"
    )(),
    **dict.fromkeys(("activation_alpha", "activation_beta", "activation_gamma"), _OPTIONAL_REAL),
)
def _fused_gemm(node: Node, lhs: Expr, rhs: Expr, addend: Expr | None = None) -> Expr:
    activation = find_converter(node.attrs.activation, 10)
    given = {name: node.attrs[f"activation_{name}"] for name in ("alpha", "beta", "gamma")}
    attrs = activation.bind({name: value for name, value in given.items() if value is not None})
    return activation.build(replace(node, attrs=attrs), matmul.gemm(node, lhs, rhs, addend))
