"""Quantised operators, under Relay's names. Scales are float32 and zero points int32."""

from relay_ops.operators.nn.convolution import quantized_conv2d as conv2d
from relay_ops.operators.nn.convolution import quantized_conv2d_transpose as conv2d_transpose
from relay_ops.operators.nn.matmul import quantized_batch_matmul as batch_matmul
from relay_ops.operators.nn.matmul import quantized_dense as dense
from relay_ops.operators.nn.matmul import quantized_dense_pack as contrib_dense_pack
from relay_ops.operators.qnn.composites import absolute as abs
from relay_ops.operators.qnn.composites import (
    avg_pool2d,
    concatenate,
    erf,
    exp,
    hardswish,
    leaky_relu,
    log,
    rsqrt,
    sigmoid,
    softmax,
    sqrt,
    tanh,
)
from relay_ops.operators.qnn.elementwise import add, dequantize, mul, quantize, requantize, subtract
from relay_ops.operators.qnn.simulated import simulated_dequantize, simulated_quantize
from relay_ops.transform.quantized import (
    RequantizeConfig,
    current_requantize_config,
    register_qnn_canonicalize,
    register_qnn_legalize,
    requantize_config,
)

__all__ = [
    "RequantizeConfig",
    "abs",
    "add",
    "avg_pool2d",
    "batch_matmul",
    "concatenate",
    "contrib_dense_pack",
    "conv2d",
    "conv2d_transpose",
    "current_requantize_config",
    "dense",
    "dequantize",
    "erf",
    "exp",
    "hardswish",
    "leaky_relu",
    "log",
    "mul",
    "quantize",
    "register_qnn_canonicalize",
    "register_qnn_legalize",
    "requantize",
    "requantize_config",
    "rsqrt",
    "sigmoid",
    "simulated_dequantize",
    "simulated_quantize",
    "softmax",
    "sqrt",
    "subtract",
    "tanh",
]
