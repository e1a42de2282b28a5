"""Converters of the operators that have weights or windows: convolutions, products of matrices, and pooling."""

import struct
from collections.abc import Callable, Sequence

import numpy as np

from relay_ops.dtypes import BYTES
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common.integer_sums import sums_fit
from relay_ops.frontend.tflite import quantization
from relay_ops.frontend.tflite.node import Node
from relay_ops.frontend.tflite.quantization import real
from relay_ops.ir.expr import Constant, Expr
from relay_ops.ir.types import TensorType

# Builds a layer with no bias, from the prefix of its operator ("nn" or "qnn") and that operator's arguments.
Product = Callable[..., Expr]

_AUTO_PAD = {"SAME": "SAME_UPPER", "VALID": ""}
# The start of a TfLiteTransposeConvParams, which numbers its paddings from 1.
_MEDIAPIPE_OPTIONS, _MEDIAPIPE_PADDINGS = struct.Struct("<iii"), {1: "SAME", 2: "VALID"}


def _auto_pad(node: Node) -> str:
    return _AUTO_PAD[node.choice("padding", "Padding", _AUTO_PAD)]


def _per_axis(node: Node, option: str, axes: str = "hw") -> list[int]:
    return [node.option(option.format(axis)) for axis in axes]


def _attributes(node: Node, axes: str, kernel_layout: str) -> dict[str, object]:
    """Of a convolution over these spatial axes."""
    return {
        "strides": _per_axis(node, "stride_{}", axes),
        "dilation": _per_axis(node, "dilation_{}_factor", axes),
        "auto_pad": _auto_pad(node),
        "data_layout": f"N{axes.upper()}C",
        "kernel_layout": kernel_layout,
    }


def _types(node: Node, data: int, weight: int, rank: int) -> tuple[TensorType, TensorType]:
    image, kernel = node.type_of(node.operand(data)), node.type_of(node.operand(weight))
    if (image.rank, kernel.rank) != (rank, rank):
        node.refuse(f"the data is {image} and the filter {kernel}; both must have rank {rank}")
    if not all(isinstance(dim, int) and dim for dim in kernel.shape):
        node.refuse(f"the filter is {kernel}; its shape must be fixed and not empty")
    return image, kernel


def _biased(node: Node, result: Expr, bias: Expr) -> Expr:
    return node.call("nn.bias_add", result, bias, axis=node.rank(result) - 1)


def _on_reals(node: Node, product: Product, data: int, weight: int, bias: int) -> Expr:
    result = product("nn", real(node, data), real(node, weight))
    if not node.has(bias):
        return result
    is_quantised = node.tensor(bias).quantization
    return _biased(node, result, quantization.dequantize(node, bias) if is_quantised else real(node, bias))


def _layer(node: Node, product: Product, data: int, weight: int, bias: int, filters_axis: int = 0) -> Expr:
    """In integers if the data, the weights and the result all have 8 bits. Other mixtures are computed in float32."""
    image, kernel = node.tensor(data), node.tensor(weight)
    if not all(tensor.dtype in BYTES for tensor in (image, kernel, node.outputs[0])):
        return _on_reals(node, product, data, weight, bias)
    found = quantization.checked(node, kernel)
    if found.per_channel and (quantization.channel_axis(node, kernel) != filters_axis or len({*found.zero_points}) > 1):
        node.refuse(f"{kernel.name!r} must have one zero point, and one scale or one for each filter")
    scale, zero_point = quantization.parameters(node, image)
    scales = np.array(found.scales if found.per_channel else found.scales[0], "float32")
    zero_points = zero_point, Constant(np.array(found.zero_points[0], "int32"))
    sums = product("qnn", node.operand(data), node.operand(weight), *zero_points, scale, Constant(scales))
    if node.has(bias):  # whose scale is that of the sums, whatever the file says
        addend, steps = node.operand(bias, ["int32"]), node.known(bias)
        if steps is None or not sums_fit(node, node.operand(weight), filters_axis, zero_points[1].data, steps):
            sums, addend = (build.cast(node, item, "float64") for item in (sums, addend))
        sums = _biased(node, sums, addend)
    with np.errstate(over="ignore"):
        return quantization.requantized(node, sums, scale.data * scales)


def _convolve(node: Node, kernel_layout: str) -> Expr:
    image, kernel = _types(node, 0, 1, rank=4)
    channels, per_group = image.shape[3], kernel.shape[kernel_layout.index("I")]
    if not isinstance(channels, int):
        channels = per_group if kernel_layout == "OHWI" else node.refuse(f"the data is {image}; fix its channels")
    attributes = {**_attributes(node, "hw", kernel_layout), "groups": max(channels // per_group, 1)}

    def product(prefix: str, *arguments: Expr) -> Expr:
        return node.call(f"{prefix}.conv2d", *arguments, **attributes)

    return _layer(node, product, 0, 1, 2, kernel_layout.index("O"))


def convolution(node: Node) -> Expr:
    node.option("quantized_bias_type")  # It repeats the bias's dtype.
    return _convolve(node, "OHWI")


def depthwise_convolution(node: Node) -> Expr:
    node.option("depth_multiplier")  # LiteRT takes it from the shapes.
    return _convolve(node, "IHWO")


def convolution_3d(node: Node) -> Expr:
    attributes = _attributes(node, "dhw", "DHWIO")
    return _on_reals(node, lambda _, *arguments: node.call("nn.conv3d", *arguments, **attributes), 0, 1, 2)


def _output_size(node: Node, rank: int) -> Sequence[build.Dim]:
    """The spatial dims of the shape that a transposed convolution is given first."""
    _types(node, 2, 1, rank)
    shape = node.dims(0, "output_shape")
    if len(shape) != rank:
        node.refuse(f"output_shape has {len(shape)} dims; it must have {rank}")
    return shape[1:-1]


def _sized_as_declared(node: Node, data: Expr, size: Sequence[build.Dim]) -> Expr:
    """A constant output size was worked out for the data that the file declares, and would crop or pad any other."""
    declared = node.tensor(2).shape[1:-1]
    if len(declared) != len(size):
        return data
    shape = [-1, *(dim if isinstance(wanted, int) else -1 for dim, wanted in zip(declared, size, strict=True)), -1]
    checked = node.call("ensure_shape", data, shape=shape)
    return data if node.type_of(checked) == node.type_of(data) else checked


def _transposed(node: Node, size: Sequence[build.Dim] | None, **attributes: object) -> Product:
    attributes |= {"data_layout": "NHWC", "kernel_layout": "OHWI"}

    def product(prefix: str, *arguments: Expr) -> Expr:
        if size is None or all(isinstance(dim, int) for dim in size):
            return node.call(f"{prefix}.conv2d_transpose", *arguments, output_size=size, **attributes)
        return node.call(f"dyn.{prefix}.conv2d_transpose", *arguments, build.shape_tensor(node, size), **attributes)

    return product


def transposed_convolution(node: Node) -> Expr:
    node.option("quantized_bias_type")
    size = _output_size(node, 4)
    transposed = _transposed(node, size, strides=_per_axis(node, "stride_{}"), auto_pad=_auto_pad(node))

    def product(prefix: str, data: Expr, *others: Expr) -> Expr:
        return transposed(prefix, _sized_as_declared(node, data, size), *others)

    return _layer(node, product, 2, 1, 3)


def transposed_convolution_3d(node: Node) -> Expr:
    size, attributes = _output_size(node, 5), _attributes(node, "dhw", "DHWOI")
    if not all(isinstance(dim, int) for dim in size):
        node.refuse("output_shape is computed at run time; it must be a constant")

    def product(_: str, data: Expr, weight: Expr) -> Expr:
        data = _sized_as_declared(node, data, size)
        return node.call("nn.conv3d_transpose", data, weight, output_size=size, **attributes)

    return _on_reals(node, product, 2, 1, 3)


def mediapipe_transposed_convolution(node: Node) -> Expr:
    """It is given no size. As in XNNPACK, that is the one that the file declares, if it still holds."""
    options = node.custom_options
    if options.size < _MEDIAPIPE_OPTIONS.size or options[_MEDIAPIPE_OPTIONS.size :].any():
        node.refuse(f"its {options.size} bytes of options are not just a padding and two strides")
    code, stride_w, stride_h = _MEDIAPIPE_OPTIONS.unpack_from(options.data)
    padding = _MEDIAPIPE_PADDINGS.get(code) or node.refuse(f"padding is {code}; it must be 1 (SAME) or 2 (VALID)")
    image, _ = _types(node, 0, 1, rank=4)
    declared = node.outputs[0].shape[1:3]
    holds = image.shape[1:3] == node.tensor(0).shape[1:3] and len(declared) == 2 and -1 not in declared
    product = _transposed(node, declared if holds else None, strides=(stride_h, stride_w), auto_pad=_AUTO_PAD[padding])
    return _on_reals(node, product, 0, 1, 2)


def fully_connected(node: Node) -> Expr:
    node.choice("weights_format", "FullyConnectedOptionsWeightsFormat", ["DEFAULT"])
    node.option("quantized_bias_type")
    node.option("asymmetric_quantize_inputs")  # Float data stays float here.
    matrix, leading = node.type_of(node.operand(1)), build.dims(node, node.operand(0))[:-1]
    if matrix.rank != 2 or not all(isinstance(dim, int) and dim for dim in matrix.shape):
        node.refuse(f"the weights are {matrix}; they must be a matrix whose shape is fixed and not empty")
    units, depth = matrix.shape

    def product(prefix: str, data: Expr, *others: Expr) -> Expr:
        rows = data if node.type_of(data).shape[1:] == (depth,) else build.reshape(node, data, [-1, depth])
        return node.call(f"{prefix}.dense", rows, *others, units=units)

    result = _layer(node, product, 0, 1, 2)
    if not node.option("keep_num_dims") or len(leading) == 1:
        return result
    return build.reshape(node, result, [*leading, units])


def batch_matmul(node: Node) -> Expr:
    node.option("asymmetric_quantize_inputs")
    attributes = {"transpose_a": node.option("adj_x"), "transpose_b": node.option("adj_y")}
    return node.call("nn.matmul", real(node, 0), real(node, 1), **attributes)


def _pool(node: Node, operator: str, data: Expr) -> Expr:
    window = node.option("filter_height"), node.option("filter_width")
    strides = _per_axis(node, "stride_{}")
    return node.call(operator, data, pool_size=window, strides=strides, auto_pad=_auto_pad(node), layout="NHWC")


def pool(node: Node, operator: str) -> Expr:
    """As in LiteRT, on stored values."""
    return _pool(node, operator, node.operand(0))


def l2_pool(node: Node) -> Expr:
    data = real(node, 0)
    return node.call("sqrt", _pool(node, "nn.avg_pool2d", node.call("multiply", data, data)))
