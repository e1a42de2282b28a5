"""Quantised operators, under Relay's names. Scales are float32 and zero points int32."""

from relay_ops.operators.nn.convolution import quantized_conv2d as conv2d
from relay_ops.operators.nn.convolution import quantized_conv2d_transpose as conv2d_transpose
from relay_ops.operators.nn.matmul import quantized_batch_matmul as batch_matmul
from relay_ops.operators.nn.matmul import quantized_dense as dense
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

__all__ = [
    "abs",
    "add",
    "avg_pool2d",
    "batch_matmul",
    "concatenate",
    "conv2d",
    "conv2d_transpose",
    "dense",
    "dequantize",
    "erf",
    "exp",
    "hardswish",
    "leaky_relu",
    "log",
    "mul",
    "quantize",
    "requantize",
    "rsqrt",
    "sigmoid",
    "softmax",
    "sqrt",
    "subtract",
    "tanh",
]
