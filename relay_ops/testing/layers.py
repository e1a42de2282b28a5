"""Layers that make their own parameters: untyped variables, named after the layer."""

from collections.abc import Callable
from typing import Any

from relay_ops import nn
from relay_ops.errors import ProgramError
from relay_ops.ir.expr import Expr, var

_KERNEL_LAYOUTS = {"NCHW": "OIHW", "NHWC": "HWIO", "NCDHW": "OIDHW", "NDHWC": "DHWIO"}


def _parameters(name: str, **given: Expr | None) -> list[Expr]:
    return [var(f"{name}_{role}") if value is None else value for role, value in given.items()]


def batch_norm_infer(
    data: Expr,
    gamma: Expr | None = None,
    beta: Expr | None = None,
    moving_mean: Expr | None = None,
    moving_var: Expr | None = None,
    *,
    name: str,
    **kwargs: Any,
) -> Expr:
    """The result of `nn.batch_norm`. A vector that is not given is a variable such as `{name}_gamma`."""
    gamma, beta, mean, variance = _parameters(
        name, gamma=gamma, beta=beta, moving_mean=moving_mean, moving_var=moving_var
    )
    return nn.batch_norm(data, gamma, beta, mean, variance, **kwargs)[0]


def _weighted(operator: Callable[..., Expr]) -> Callable[..., Expr]:
    def layer(data: Expr, weight: Expr | None = None, *, name: str, **kwargs: Any) -> Expr:
        return operator(data, *_parameters(name, weight=weight), **kwargs)

    layer.__name__ = layer.__qualname__ = operator.__name__
    layer.__doc__ = f"`nn.{operator.__name__}`. A weight that is not given is the variable `{{name}}_weight`."
    return layer


conv2d, conv3d, conv2d_transpose = map(_weighted, (nn.conv2d, nn.conv3d, nn.conv2d_transpose))


def dense_add_bias(
    data: Expr,
    weight: Expr | None = None,
    bias: Expr | None = None,
    units: int | None = None,
    *,
    name: str,
    **kwargs: Any,
) -> Expr:
    """`nn.dense` and a bias. Those that are not given are the variables `{name}_weight` and `{name}_bias`."""
    weight, bias = _parameters(name, weight=weight, bias=bias)
    return nn.bias_add(nn.dense(data, weight, units, **kwargs), bias, axis=-1)


def conv_kernel_layout(data_layout: str, is_depthwise: bool = False) -> str:
    """The layout of the weights that usually goes with one of the data."""
    if data_layout not in _KERNEL_LAYOUTS:
        raise ProgramError(f"layout is {data_layout!r}; it must be one of {', '.join(_KERNEL_LAYOUTS)}")
    layout = _KERNEL_LAYOUTS[data_layout]
    return layout.replace("IO", "OI") if is_depthwise else layout
