"""Going between stored integers and the real numbers that they stand for, and the activation that ends an operator.

Rounding is XNNPACK's, since that is what LiteRT runs by default: a float32 product, with ties to even.
"""

import math
from collections.abc import Collection

import numpy as np

from relay_ops.dtypes import BYTES, DTYPES, FLOATS, HALVES
from relay_ops.frontend.tflite.node import Node
from relay_ops.frontend.tflite.records import Quantization, Tensor
from relay_ops.ir.expr import Constant, Expr

QUANTISED = (*BYTES, "int16")
ROUNDING = "TOEVEN"
RANGES = {"RELU": (0.0, math.inf), "RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0), "RELU_0_TO_1": (0.0, 1.0)}


def is_quantised(tensor: Tensor) -> bool:
    return tensor.dtype in QUANTISED and tensor.quantization is not None


def checked(node: Node, tensor: Tensor) -> Quantization:
    found = tensor.quantization or node.refuse(f"{tensor.name!r} is {tensor.dtype}, but has no scale")
    limits = DTYPES[tensor.dtype]
    # A channel whose weights are all zero may have a scale of 0.
    if not all(0 <= scale < math.inf for scale in found.scales):
        node.refuse(f"{tensor.name!r} has {found}; a scale must be positive and finite")
    if not all(limits.min <= zero <= limits.max for zero in found.zero_points):
        node.refuse(f"{tensor.name!r} has {found}; a zero point must be a value of {tensor.dtype}")
    return found


def channel_axis(node: Node, tensor: Tensor) -> int:
    """The axis that has a scale for each index. Converters give a vector, such as a bias, that of its filter."""
    found = checked(node, tensor)
    axis = 0 if len(tensor.shape) == 1 else found.axis
    if not 0 <= axis < len(tensor.shape) or tensor.shape[axis] != len(found.scales):
        node.refuse(f"{tensor.name!r} has {len(found.scales)} scales for axis {axis} of its shape {tensor.shape}")
    return axis


def per_tensor(node: Node, tensor: Tensor) -> tuple[np.float32, int]:
    found = checked(node, tensor)
    if found.per_channel:
        node.refuse(f"{tensor.name!r} has {found}; only weights may")
    return np.float32(found.scales[0]), found.zero_points[0]


def _constants(scale: np.float32 | np.ndarray, zero_point: int | np.ndarray) -> tuple[Constant, Constant]:
    return Constant(np.asarray(scale, "float32")), Constant(np.asarray(zero_point, "int32"))


def parameters(node: Node, tensor: Tensor) -> tuple[Constant, Constant]:
    """The scale and the zero point, as the `qnn` operators take them."""
    return _constants(*per_tensor(node, tensor))


def zero_of(node: Node, tensor: Tensor) -> int:
    """The stored value that stands for 0."""
    return per_tensor(node, tensor)[1] if is_quantised(tensor) else 0


def _dequantized(node: Node, tensor: Tensor, stored: Expr) -> Expr:
    if tensor.dtype in FLOATS:
        if isinstance(stored, Constant):
            return Constant(stored.data.astype("float32"))
        return node.call("cast", stored, dtype="float32")
    if not isinstance(stored, Constant):
        return node.call("qnn.dequantize", stored, *parameters(node, tensor))
    found, shape = checked(node, tensor), [1] * stored.data.ndim
    if found.per_channel:
        if stored.data.shape != tensor.shape:
            node.refuse(f"{tensor.name!r} has shape {stored.data.shape}, but {tensor.shape} is declared")
        shape[channel_axis(node, tensor)] = -1
    steps = stored.data.astype("int64") - np.reshape(found.zero_points, shape)
    with np.errstate(over="ignore"):
        return Constant(steps.astype("float32") * np.array(found.scales, "float32").reshape(shape))


def dequantize(node: Node, position: int = 0) -> Expr:
    """An operand of float16, or of any quantised dtype, in float32. Weights are widened now, once."""
    tensor, stored, reals = node.tensor(position), node.operand(position), node.context.reals
    key = stored, tensor.quantization
    if key not in reals:
        reals[key] = _dequantized(node, tensor, stored)
    return reals[key]


def real(node: Node, position: int, plain: Collection[str] | None = FLOATS) -> Expr:
    """An operand as the numbers that it stands for. Unless it is quantised, its dtype must be one of `plain`.

    float16 is widened too, as a step on the way may not fit it where the result does.
    """
    tensor = node.tensor(position)
    is_half = tensor.dtype in HALVES and (plain is None or tensor.dtype in plain)
    return dequantize(node, position) if is_half or is_quantised(tensor) else node.operand(position, plain)


def as_stored(node: Node, result: Expr) -> Expr:
    """A result as the node's output holds it."""
    output = node.outputs[0]
    if node.dtype_of(result) != "float32" or not (is_quantised(output) or output.dtype in HALVES):
        return result
    if output.dtype in HALVES:
        return node.call("cast", result, dtype=output.dtype)
    return node.call("qnn.quantize", result, *parameters(node, output), out_dtype=output.dtype, rounding=ROUNDING)


def requantized(node: Node, stored: Expr, scale: np.float32 | np.ndarray, zero_point: int = 0) -> Expr:
    """Integers with this scale, or one for each index of their last axis, as the node's output holds them.

    Those that int32 may not hold come in float64.
    """
    output = node.outputs[0]
    output_scale, output_zero = per_tensor(node, output)
    with np.errstate(over="ignore"):
        ratio = np.maximum(scale / output_scale, np.finfo("float32").tiny)
    if node.dtype_of(stored) == "float64":
        steps = node.call("multiply", node.call("cast", stored, dtype="float32"), Constant(np.asarray(ratio)))
        unit = _constants(np.float32(1), output_zero)
        return node.call("qnn.quantize", steps, *unit, out_dtype=output.dtype, rounding=ROUNDING)
    arguments = (*_constants(ratio, zero_point), *_constants(np.float32(1), output_zero))
    return node.call("qnn.requantize", stored, *arguments, axis=-1, out_dtype=output.dtype, rounding=ROUNDING)


def like_output(node: Node, position: int) -> Expr:
    """An operand with the quantisation of the node's output."""
    tensor, output = node.tensor(position), node.outputs[0]
    alike = (tensor.dtype, tensor.quantization) == (output.dtype, output.quantization)
    if alike or not (is_quantised(tensor) and is_quantised(output)):
        return node.operand(position)
    return requantized(node, node.operand(position), *per_tensor(node, tensor))


def quantize(node: Node) -> Expr:
    return like_output(node, 0) if is_quantised(node.tensor(0)) else as_stored(node, node.operand(0, ["float32"]))


def require_same_quantization(node: Node, position: int) -> None:
    tensor, output = node.tensor(position), node.outputs[0]
    if tensor.dtype in QUANTISED and tensor.quantization != output.quantization:
        node.refuse(
            f"input {tensor.name!r} has {tensor.quantization or 'no quantisation'}, but the output has "
            f"{output.quantization or 'none'}; they must be quantised alike"
        )


def activated(node: Node, name: str, result: Expr) -> Expr:
    """One of `RANGES`, applied to a result that is already as the output holds it."""
    output, (low, high) = node.outputs[0], RANGES[name]
    if not is_quantised(output):
        return node.call("nn.relu", result) if name == "RELU" else node.call("clip", result, a_min=low, a_max=high)
    (scale, zero), limits = per_tensor(node, output), DTYPES[output.dtype]
    with np.errstate(over="ignore"):
        low, high = np.clip(np.rint(np.array([low, high], "float32") / scale) + zero, limits.min, limits.max).tolist()
    # Converters usually pick a scale at which saturation is the activation.
    return result if (low, high) == (limits.min, limits.max) else node.call("clip", result, a_min=low, a_max=high)


def with_fused_activation(node: Node, result: Expr) -> Expr:
    name = node.choice("fused_activation_function", "ActivationFunctionType", ("NONE", *RANGES))
    stored = as_stored(node, result)
    return stored if name == "NONE" else activated(node, name, stored)
