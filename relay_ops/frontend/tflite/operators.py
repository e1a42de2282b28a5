"""The table of TFLite operators. To add one, write its converter and give it a row."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

from relay_ops.dtypes import FLOATS
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.tflite import quantization
from relay_ops.frontend.tflite.converters import (
    arithmetic,
    control,
    detection,
    indexing,
    layers,
    recurrent,
    shapes,
    spatial,
    suppression,
)
from relay_ops.frontend.tflite.converters.arithmetic import elementwise
from relay_ops.frontend.tflite.node import Node
from relay_ops.frontend.tflite.quantization import real
from relay_ops.ir.expr import Expr


@dataclass(frozen=True)
class Converter:
    convert: Callable[[Node], Expr | Sequence[Expr]]
    inputs: tuple[int, float]  # the fewest and the most
    options_table: str = ""
    # The inputs that are variables, which hold its state.
    states: Collection[int] = ()


def _real(convert: Callable[..., Expr], **keywords: object) -> Callable[[Node], Expr]:
    """For a converter that may give real numbers where the output is quantised."""
    return lambda node: quantization.as_stored(node, convert(node, **keywords))


def _fused(convert: Callable[..., Expr], **keywords: object) -> Callable[[Node], Expr]:
    """The same, for an operator that has a fused activation."""
    return lambda node: quantization.with_fused_activation(node, convert(node, **keywords))


def _built(builder: Callable[..., Expr]) -> Callable[[Node], Expr]:
    """For a shared builder that takes all of the operands."""
    return _real(lambda node: builder(node, *(real(node, position) for position in range(len(node.inputs)))))


_ONE, _TWO, _THREE, _FOUR, _MANY = (1, 1), (2, 2), (3, 3), (4, 4), (1, math.inf)
_TWO_AND_BIAS, _THREE_AND_BIAS = (2, 3), (3, 4)

# Operators that are one of ours, by the dtypes that they take when they are not quantised.
_ON_FLOATS = {
    **{name.upper(): name for name in ("floor", "ceil", "tanh", "exp", "log", "sqrt", "sin", "cos")},
    "ROUND": "round_even",
    "LOGISTIC": "sigmoid",
    "LOG_SOFTMAX": "nn.log_softmax",
}
_ON_NUMBERS = {"NEG": "negative", "ABS": "abs", "SIGN": "sign"}
_ON_ANY_TWO = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "logical_and", "logical_or")
_REDUCTIONS = {
    "SUM": "sum",
    "MEAN": "mean",
    **{f"REDUCE_{name.upper()}": name for name in ("max", "min", "prod", "any", "all")},
}

CONVERTERS = {
    # Resizes and blocks
    "RESIZE_BILINEAR": Converter(partial(spatial.resize, method="linear"), _TWO, "ResizeBilinearOptions"),
    "RESIZE_NEAREST_NEIGHBOR": Converter(
        partial(spatial.resize, method="nearest_neighbor"), _TWO, "ResizeNearestNeighborOptions"
    ),
    "SPACE_TO_BATCH_ND": Converter(spatial.space_to_batch, _THREE),
    "BATCH_TO_SPACE_ND": Converter(spatial.batch_to_space, _THREE),
    "SPACE_TO_DEPTH": Converter(partial(spatial.depth, operator="nn.space_to_depth"), _ONE, "SpaceToDepthOptions"),
    "DEPTH_TO_SPACE": Converter(partial(spatial.depth, operator="nn.depth_to_space"), _ONE, "DepthToSpaceOptions"),
    # Layers
    "CONV_2D": Converter(_fused(layers.convolution), _TWO_AND_BIAS, "Conv2DOptions"),
    "DEPTHWISE_CONV_2D": Converter(_fused(layers.depthwise_convolution), _TWO_AND_BIAS, "DepthwiseConv2DOptions"),
    "CONV_3D": Converter(_fused(layers.convolution_3d), _TWO_AND_BIAS, "Conv3DOptions"),
    "TRANSPOSE_CONV": Converter(_fused(layers.transposed_convolution), _THREE_AND_BIAS, "TransposeConvOptions"),
    "CONV_3D_TRANSPOSE": Converter(_fused(layers.transposed_convolution_3d), _THREE_AND_BIAS, "Conv3DOptions"),
    "custom operator 'Convolution2DTransposeBias'": Converter(_real(layers.mediapipe_transposed_convolution), _THREE),
    "FULLY_CONNECTED": Converter(_fused(layers.fully_connected), _TWO_AND_BIAS, "FullyConnectedOptions"),
    "BATCH_MATMUL": Converter(_real(layers.batch_matmul), _TWO, "BatchMatMulOptions"),
    "AVERAGE_POOL_2D": Converter(_fused(layers.pool, operator="nn.avg_pool2d"), _ONE, "Pool2DOptions"),
    "MAX_POOL_2D": Converter(_fused(layers.pool, operator="nn.max_pool2d"), _ONE, "Pool2DOptions"),
    "L2_POOL_2D": Converter(_fused(layers.l2_pool), _ONE, "Pool2DOptions"),
    # Recurrent layers, loops and branches
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Converter(recurrent.lstm, (20, 24), "UnidirectionalSequenceLSTMOptions", (18, 19)),
    "BIDIRECTIONAL_SEQUENCE_LSTM": Converter(
        recurrent.bidirectional_lstm, (39, 48), "BidirectionalSequenceLSTMOptions", range(35, 39)
    ),
    "UNIDIRECTIONAL_SEQUENCE_RNN": Converter(recurrent.rnn, (5, 5), "SequenceRNNOptions", (4,)),
    "BIDIRECTIONAL_SEQUENCE_RNN": Converter(
        recurrent.bidirectional_rnn, (9, 12), "BidirectionalSequenceRNNOptions", (4, 8)
    ),
    "WHILE": Converter(control.while_loop, _MANY, "WhileOptions"),
    "IF": Converter(control.branch, _MANY, "IfOptions"),
    # Dtypes
    "CAST": Converter(arithmetic.cast, _ONE, "CastOptions"),
    "QUANTIZE": Converter(quantization.quantize, _ONE),
    "DEQUANTIZE": Converter(quantization.dequantize, _ONE),
    "DENSIFY": Converter(lambda node: node.operand(0), _ONE),  # The reader has done it.
    # Arithmetic
    "ADD": Converter(_fused(arithmetic.binary, operator="add"), _TWO, "AddOptions"),
    "SUB": Converter(_fused(arithmetic.binary, operator="subtract"), _TWO, "SubOptions"),
    "MUL": Converter(_fused(arithmetic.binary, operator="multiply"), _TWO, "MulOptions"),
    "DIV": Converter(_fused(arithmetic.divide), _TWO, "DivOptions"),
    "MAXIMUM": Converter(partial(arithmetic.extreme, operator="maximum"), _TWO),
    "MINIMUM": Converter(partial(arithmetic.extreme, operator="minimum"), _TWO),
    "FLOOR_DIV": Converter(_real(arithmetic.floor_divide), _TWO),
    "FLOOR_MOD": Converter(_real(elementwise, operator="floor_mod"), _TWO),
    "POW": Converter(_real(arithmetic.power), _TWO),
    "RSQRT": Converter(_real(arithmetic.reciprocal_root), _ONE),
    "ADD_N": Converter(_real(arithmetic.add_n), _MANY),
    "SQUARE": Converter(_real(arithmetic.square), _ONE),
    "SQUARED_DIFFERENCE": Converter(_real(arithmetic.square), _TWO),
    "LOGICAL_NOT": Converter(partial(elementwise, operator="logical_not", dtypes=None), _ONE),
    "SELECT": Converter(partial(arithmetic.select, by_rows=True), _THREE),
    "SELECT_V2": Converter(partial(arithmetic.select, by_rows=False), _THREE),
    **{name: Converter(_real(elementwise, operator=ours, dtypes=FLOATS), _ONE) for name, ours in _ON_FLOATS.items()},
    **{name: Converter(_real(elementwise, operator=ours), _ONE) for name, ours in _ON_NUMBERS.items()},
    **{ours.upper(): Converter(partial(elementwise, operator=ours, dtypes=None), _TWO) for ours in _ON_ANY_TWO},
    # Activations and normalisation
    **{name: Converter(partial(arithmetic.clamp, name=name), _ONE) for name in quantization.RANGES},
    "LEAKY_RELU": Converter(_real(arithmetic.leaky_relu), _ONE, "LeakyReluOptions"),
    "PRELU": Converter(_built(build.prelu), _TWO),
    "HARD_SWISH": Converter(_built(build.hard_swish), _ONE),
    "ELU": Converter(_built(build.elu), _ONE),
    "GELU": Converter(_real(arithmetic.gelu), _ONE, "GeluOptions"),
    "SOFTMAX": Converter(_real(arithmetic.softmax), _ONE, "SoftmaxOptions"),
    "L2_NORMALIZATION": Converter(_fused(arithmetic.l2_normalization), _ONE, "L2NormOptions"),
    "LOCAL_RESPONSE_NORMALIZATION": Converter(
        _real(arithmetic.local_response_normalization), _ONE, "LocalResponseNormalizationOptions"
    ),
    # Reductions
    **{
        name: Converter(_real(arithmetic.reduction, operator=ours), _TWO, "ReducerOptions")
        for name, ours in _REDUCTIONS.items()
    },
    "ARG_MAX": Converter(partial(arithmetic.arg_extreme, operator="argmax"), _TWO, "ArgMaxOptions"),
    "ARG_MIN": Converter(partial(arithmetic.arg_extreme, operator="argmin"), _TWO, "ArgMinOptions"),
    "CUMSUM": Converter(_real(arithmetic.cumulative_sum), _TWO, "CumsumOptions"),
    # Shapes
    "SHAPE": Converter(shapes.shape, _ONE, "ShapeOptions"),
    "RANK": Converter(shapes.rank, _ONE),
    "RESHAPE": Converter(shapes.reshape, (1, 2), "ReshapeOptions"),
    "SQUEEZE": Converter(shapes.squeeze, _ONE, "SqueezeOptions"),
    "EXPAND_DIMS": Converter(shapes.expand_dims, _TWO),
    "BROADCAST_TO": Converter(shapes.broadcast_to, _TWO),
    "BROADCAST_ARGS": Converter(shapes.broadcast_args, _TWO),
    "FILL": Converter(shapes.fill, _TWO),
    "ZEROS_LIKE": Converter(shapes.zeros_like, _ONE),
    "RANGE": Converter(shapes.sequence, _THREE),
    "ONE_HOT": Converter(shapes.one_hot, _FOUR, "OneHotOptions"),
    "TILE": Converter(shapes.tile, _TWO),
    "PAD": Converter(shapes.pad, (2, 3)),
    "PADV2": Converter(shapes.pad, (2, 3)),
    "MIRROR_PAD": Converter(shapes.mirror_pad, _TWO, "MirrorPadOptions"),
    # Indexing
    "TRANSPOSE": Converter(indexing.transpose, _TWO),
    "REVERSE_V2": Converter(indexing.reverse, _TWO),
    "STRIDED_SLICE": Converter(indexing.strided_slice, _FOUR, "StridedSliceOptions"),
    "SLICE": Converter(indexing.sized_slice, _THREE),
    "GATHER": Converter(indexing.gather, _TWO, "GatherOptions"),
    "EMBEDDING_LOOKUP": Converter(indexing.embedding_lookup, _TWO),
    "GATHER_ND": Converter(indexing.gather_nd, _TWO),
    "SCATTER_ND": Converter(indexing.scatter_nd, _THREE),
    "WHERE": Converter(indexing.where, _ONE),
    "TOPK_V2": Converter(indexing.top_k, _TWO),
    "custom operator 'TFLite_Detection_PostProcess'": Converter(detection.post_process, _THREE),
    "NON_MAX_SUPPRESSION_V4": Converter(suppression.non_max_suppression, (5, 5)),
    "NON_MAX_SUPPRESSION_V5": Converter(suppression.non_max_suppression, (6, 6)),
    "DYNAMIC_UPDATE_SLICE": Converter(indexing.dynamic_update_slice, _THREE),
    "CONCATENATION": Converter(indexing.concatenation, _MANY, "ConcatenationOptions"),
    "PACK": Converter(indexing.pack, _MANY, "PackOptions"),
    "UNPACK": Converter(indexing.unpack, _ONE, "UnpackOptions"),
    "SPLIT": Converter(indexing.split, _TWO, "SplitOptions"),
    "SPLIT_V": Converter(indexing.split_by_sizes, _THREE, "SplitVOptions"),
}


def supported_operators() -> list[str]:
    return sorted(name.removeprefix("custom operator ").strip("'") for name in CONVERTERS)
