"""The table of TFLite operators. To add one, write its converter and give it a row."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

from relay_ops.frontend.tflite import indexing, spatial
from relay_ops.frontend.tflite.node import Node
from relay_ops.frontend.tflite.reader import enum_name
from relay_ops.ir.expr import Expr
from relay_ops.ir.types import FLOATS

_INDICES = ("int32", "int64")
# LiteRT reads narrower integers as quantised, and their arithmetic rescales.
_PLAIN = (*FLOATS, *_INDICES)
_RANGES = {"RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0), "RELU_0_TO_1": (0.0, 1.0)}


@dataclass(frozen=True)
class Converter:
    convert: Callable[[Node], Expr | Sequence[Expr]]
    inputs: tuple[int, float]  # the fewest and the most
    options_table: str = ""


def _activation(node: Node, name: str, data: Expr) -> Expr:
    if name in _RANGES:
        return node.call("clip", data, a_min=_RANGES[name][0], a_max=_RANGES[name][1])
    if name not in ("NONE", "RELU"):
        node.refuse(f"fused_activation_function {name} is not supported; NONE, RELU, RELU6 and RELU_N1_TO_1 are")
    return node.call("nn.relu", data) if name == "RELU" else data


def _fused(convert: Callable[[Node], Expr]) -> Callable[[Node], Expr]:
    def activated(node: Node) -> Expr:
        name = enum_name("ActivationFunctionType", node.option("fused_activation_function"))
        return _activation(node, name, convert(node))

    return activated


def _elementwise(operator: str, dtypes: Collection[str] = _PLAIN) -> Callable[[Node], Expr]:
    return lambda node: node.call(operator, *(node.operand(position, dtypes) for position in range(len(node.inputs))))


def _sum(node: Node, operator: str) -> Expr:
    node.option("pot_scale_int16")  # It concerns only int16, which is refused.
    return _elementwise(operator)(node)


def _clamp(node: Node, name: str) -> Expr:
    return _activation(node, name, node.operand(0, FLOATS))


def _leaky_relu(node: Node) -> Expr:
    return node.call("nn.leaky_relu", node.operand(0, FLOATS), alpha=node.option("alpha"))


def _cast(node: Node) -> Expr:
    # LiteRT goes by the tensors' dtypes, which these repeat at best.
    node.option("in_data_type")
    node.option("out_data_type")
    return node.call("cast", node.operand(0), dtype=node.outputs[0].dtype)


_ONE, _TWO, _THREE, _MANY = (1, 1), (2, 2), (3, 3), (1, math.inf)

CONVERTERS = {
    "RESIZE_BILINEAR": Converter(partial(spatial.resize, method="linear"), _TWO, "ResizeBilinearOptions"),
    "RESIZE_NEAREST_NEIGHBOR": Converter(
        partial(spatial.resize, method="nearest_neighbor"), _TWO, "ResizeNearestNeighborOptions"
    ),
    "SPACE_TO_BATCH_ND": Converter(spatial.space_to_batch, _THREE),
    "BATCH_TO_SPACE_ND": Converter(spatial.batch_to_space, _THREE),
    "SPACE_TO_DEPTH": Converter(partial(spatial.depth, operator="nn.space_to_depth"), _ONE, "SpaceToDepthOptions"),
    "DEPTH_TO_SPACE": Converter(partial(spatial.depth, operator="nn.depth_to_space"), _ONE, "DepthToSpaceOptions"),
    "CONV_2D": Converter(_fused(spatial.convolution), (2, 3), "Conv2DOptions"),
    "DEPTHWISE_CONV_2D": Converter(_fused(spatial.depthwise_convolution), (2, 3), "DepthwiseConv2DOptions"),
    "SHAPE": Converter(indexing.shape, _ONE, "ShapeOptions"),
    "RESHAPE": Converter(indexing.reshape, (1, 2), "ReshapeOptions"),
    "SQUEEZE": Converter(indexing.squeeze, _ONE, "SqueezeOptions"),
    "EXPAND_DIMS": Converter(indexing.expand_dims, _TWO),
    "TRANSPOSE": Converter(indexing.transpose, _TWO),
    "STRIDED_SLICE": Converter(indexing.strided_slice, (4, 4), "StridedSliceOptions"),
    "SLICE": Converter(indexing.sized_slice, _THREE),
    "GATHER": Converter(indexing.gather, _TWO, "GatherOptions"),
    "CONCATENATION": Converter(indexing.concatenation, _MANY, "ConcatenationOptions"),
    "PACK": Converter(indexing.pack, _MANY, "PackOptions"),
    "UNPACK": Converter(indexing.unpack, _ONE, "UnpackOptions"),
    "CAST": Converter(_cast, _ONE, "CastOptions"),
    "ADD": Converter(_fused(partial(_sum, operator="add")), _TWO, "AddOptions"),
    "SUB": Converter(_fused(partial(_sum, operator="subtract")), _TWO, "SubOptions"),
    "MUL": Converter(_fused(_elementwise("multiply")), _TWO, "MulOptions"),
    "DIV": Converter(_fused(_elementwise("divide")), _TWO, "DivOptions"),
    "FLOOR_DIV": Converter(_elementwise("floor_divide"), _TWO),
    # LiteRT's remainder of floats is exact, which `floor_mod` is not.
    "FLOOR_MOD": Converter(_elementwise("floor_mod", _INDICES), _TWO),
    "MAXIMUM": Converter(_elementwise("maximum"), _TWO),
    "MINIMUM": Converter(_elementwise("minimum"), _TWO),
    "NEG": Converter(_elementwise("negative"), _ONE),
    "ABS": Converter(_elementwise("abs"), _ONE),
    "FLOOR": Converter(_elementwise("floor", FLOATS), _ONE),
    "CEIL": Converter(_elementwise("ceil", FLOATS), _ONE),
    "TANH": Converter(_elementwise("tanh", FLOATS), _ONE),
    "LOGISTIC": Converter(_elementwise("sigmoid", FLOATS), _ONE),
    "LEAKY_RELU": Converter(_leaky_relu, _ONE, "LeakyReluOptions"),
    **{name: Converter(partial(_clamp, name=name), _ONE) for name in ("RELU", *_RANGES)},
}
