"""A small network with a few common operators, for quick tests."""

from relay_ops import nn
from relay_ops.ir.expr import Expr, Function, var
from relay_ops.operators.tensor.reshape import reshape, reshape_like
from relay_ops.testing.init import Constant, Workload, create_workload
from relay_ops.testing.layers import batch_norm_infer
from relay_ops.testing.parts import Shape, network


def get_net(input_shape: Shape = (1, 3, 24, 12), dtype: str = "float32", wtype: str | None = None) -> Function:
    """The network, whose weights have the dtype `wtype`, or else that of the data."""
    data, (_, channels, _, width) = var("data", shape=input_shape, dtype=dtype), input_shape

    def block(x: Expr, suffix: str) -> Expr:
        matrix = var(f"dense{suffix}_weight", shape=(width, width), dtype=wtype or dtype)
        filters = var(f"conv{suffix}_weight", shape=(channels, channels, 3, 3), dtype=wtype or dtype)
        rows = nn.relu(nn.dense(reshape(x, [-1, width]), matrix))
        return reshape_like(rows, data) + nn.softmax(nn.conv2d(x, filters, padding=1, kernel_size=3))

    return network(block(batch_norm_infer(nn.bias_add(block(data, ""), var("bias")), name="batch_norm"), "2"))


def get_workload(input_shape: Shape = (1, 3, 24, 12), dtype: str = "float32", wtype: str | None = None) -> Workload:
    """The module, and parameters that are not random."""
    return create_workload(get_net(input_shape, dtype, wtype), Constant())
