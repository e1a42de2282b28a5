"""What a trace calls in place of the functions that would fix a size, as they take plain numbers alone."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch._dynamo import trace_rules
from torch.nn import functional

from relay_ops.frontend.pytorch.node import per_axis

SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
# An owner, the name of its function, and what is called instead: with that function, and then its arguments.
Replacement = tuple[Any, str, Callable[..., Any]]
_LIBRARY = torch.library.Library("relay_ops", "DEF")


def traced_operator(schema: str, example: Callable[..., Any]) -> Any:
    """An operator that exists only in traces. `example` gives a tensor like its result."""
    name = _LIBRARY.define(schema)
    torch.library.register_fake(f"relay_ops::{name}", example, lib=_LIBRARY)
    _LIBRARY.impl(name, torch.library.fallthrough_kernel, "Autograd")
    return getattr(torch.ops.relay_ops, name).default


_LINSPACE = traced_operator(
    "linspace(Scalar start, Scalar end, SymInt steps, *, ScalarType dtype, Device device) -> Tensor",
    lambda start, end, steps, **placement: torch.empty(steps, **placement),
)
_AFFINE_GRID = traced_operator(
    "affine_grid_generator(Tensor theta, SymInt[] size, bool align_corners) -> Tensor",
    lambda theta, size, align_corners: theta.new_empty(size[0], *size[2:], len(size) - 2),
)
_ADAPTIVE_MAX_POOL = traced_operator(
    "adaptive_max_pool2d(Tensor data, SymInt[] output_size) -> (Tensor, Tensor)",
    lambda data, size: tuple(data.new_empty(*data.shape[:-2], *size, dtype=kind) for kind in (data.dtype, torch.int64)),
)


def symbolic(function: Callable[..., Any]) -> Callable[..., Any]:
    """One of Python's functions on numbers, in a form that treats a size as it treats the number."""
    if function is isinstance:
        return _is_instance
    if function is type:
        return _type
    for plain, keeping in ((int, torch.sym_int), (float, torch.sym_float), (math.sqrt, torch.sym_sqrt)):
        if function is plain:
            return partial(_converted, plain, keeping)
    return function


def _converted(plain: Callable[..., Any], keeping: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    is_size = len(arguments) == 1 and isinstance(arguments[0], torch.SymInt | torch.SymFloat)
    return (keeping if is_size else plain)(*arguments, **keywords)


def _type(value: Any, *more: Any, **keywords: Any) -> Any:
    return value.node.pytype if isinstance(value, SYMBOLS) else type(value, *more, **keywords)


def _is_instance(value: object, kinds: Any) -> bool:
    return isinstance(value, kinds) or (isinstance(value, SYMBOLS) and issubclass(value.node.pytype, kinds))


@contextlib.contextmanager
def keeping_sizes_free(*others: Replacement) -> Iterator[None]:
    replacements: list[Replacement] = [
        (torch, "linspace", _linspace),
        (torch, "affine_grid_generator", _affine_grid),
        (torch._C._nn, "adaptive_max_pool2d", _adaptive_max_pool2d),
        (functional, "adaptive_max_pool1d", _adaptive_max_pool1d),
        (functional, "adaptive_avg_pool1d", _adaptive_avg_pool1d),
        (torch, "max_pool1d", _max_pool1d),
        *others,
    ]
    # PyTorch makes these tables of its functions once, and so must not find ours in their place.
    torch.overrides.get_overridable_functions()
    trace_rules.get_torch_obj_rule_map()
    with contextlib.ExitStack() as stack:
        for owner, name, replacement in replacements:
            bind: Callable[..., Any] = _method if isinstance(owner, type) else partial
            stack.enter_context(mock.patch.object(owner, name, bind(replacement, getattr(owner, name))))
        yield


def _method(replacement: Callable[..., Any], usual: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **keywords: replacement(usual, *args, **keywords)


def _is_free(*sizes: object) -> bool:
    return any(isinstance(size, SYMBOLS) for size in sizes)


def _linspace(usual: Callable[..., Any], start: Any, end: Any, steps: Any, **options: Any) -> torch.Tensor:
    has_tensor = any(isinstance(item, torch.Tensor) for item in (start, end, steps, options.get("out")))
    if has_tensor or not _is_free(start, end, steps):
        return usual(start, end, steps, **options)
    dtype, device = options.get("dtype") or torch.get_default_dtype(), torch.device(options.get("device") or "cpu")
    return _LINSPACE(start, end, steps, dtype=dtype, device=device)


def _affine_grid(usual: Callable[..., Any], theta: torch.Tensor, size: Sequence[Any], align_corners: bool) -> Any:
    if not _is_free(*size):
        return usual(theta, size, align_corners)
    torch._check(theta.shape[0] == size[0])
    return _AFFINE_GRID(theta, size, align_corners)


def _adaptive_max_pool2d(usual: Callable[..., Any], data: torch.Tensor, size: Any) -> Any:
    return (_ADAPTIVE_MAX_POOL if _is_free(*per_axis(size, 2)) else usual)(data, per_axis(size, 2))


def _adaptive_max_pool1d(
    usual: Callable[..., Any], input: torch.Tensor, output_size: Any, return_indices: bool = False
) -> Any:
    if return_indices or not _is_free(*input.shape, *per_axis(output_size, 1)):
        return usual(input, output_size, return_indices)
    return functional.adaptive_max_pool2d(input.unsqueeze(-2), [1, *per_axis(output_size, 1)]).squeeze(-2)


def _adaptive_avg_pool1d(usual: Callable[..., Any], input: torch.Tensor, output_size: Any) -> torch.Tensor:
    if not _is_free(*input.shape, *per_axis(output_size, 1)):
        return usual(input, output_size)
    return functional.adaptive_avg_pool2d(input.unsqueeze(-2), [1, *per_axis(output_size, 1)]).squeeze(-2)


def _max_pool1d(
    usual: Callable[..., Any],
    input: torch.Tensor,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> torch.Tensor:
    if not _is_free(*input.shape):
        return usual(input, kernel_size, stride, padding, dilation, ceil_mode)
    settings = ((1, kernel_size), (1, stride or kernel_size), (0, padding), (1, dilation))
    pairs = ([across, *per_axis(along, 1)] for across, along in settings)
    return torch.max_pool2d(input.unsqueeze(-2), *pairs, ceil_mode).squeeze(-2)
