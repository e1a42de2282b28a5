"""What several of the networks are built from."""

from typing import Any

from relay_ops import nn
from relay_ops.errors import ProgramError
from relay_ops.ir.expr import Expr, Function, Var, free_vars, var
from relay_ops.testing.layers import conv2d, conv_kernel_layout

Shape = tuple[int, ...]


def chosen(name: str, options: dict[Any, Any], key: object) -> Any:
    if key not in options:
        raise ProgramError(f"{name} is {key!r}; it must be one of {', '.join(map(repr, options))}")
    return options[key]


def layouts(layout: str) -> dict[str, str]:
    return {"data_layout": layout, "kernel_layout": conv_kernel_layout(layout)}


def biased_relu(data: Expr, name: str, channels: int, size: int, layout: str = "NCHW", **window: int) -> Expr:
    """A convolution, a bias and a ReLU."""
    sums = conv2d(data, name=name, channels=channels, kernel_size=size, **layouts(layout), **window)
    return nn.relu(nn.bias_add(sums, var(f"{name}_bias"), layout.index("C")))


def batch_of(batch_size: int, shape: Shape, dtype: str) -> Var:
    return var("data", shape=(batch_size, *shape), dtype=dtype)


def network(result: Expr) -> Function:
    return Function(free_vars(result), result)
