"""Runs `image.interpolate` at once on arrays, for `relay.interpolate` and `relay.executorch`."""

import functools
import numbers
import operator
import reprlib
import typing
from collections.abc import Sequence

import numpy as np

from relay_ops.codegen.cuda.toolkit import support_library
from relay_ops.codegen.target import machine_for
from relay_ops.compiler.model import Model, compile
from relay_ops.errors import InputError
from relay_ops.ir.expr import Call, Function, var
from relay_ops.ir.module import IRModule
from relay_ops.ir.types import Any, dtype_name
from relay_ops.operators.image.pytorch_resize import wanted_size
from relay_ops.runtime.arrays import as_numpy
from relay_ops.runtime.gpu import Gpu
from relay_ops.runtime.gpu_arrays import GpuTensor, adopt, callers_stream, gpu_number
from relay_ops.store.cache import Cache

# By rank, the transposes that move the channels to the end and back.
_TO_LAST = {4: (0, 2, 3, 1), 5: (0, 2, 3, 4, 1)}
_FROM_LAST = {4: (0, 3, 1, 2), 5: (0, 4, 1, 2, 3)}


@functools.cache
def _gpu(number: int) -> Gpu:
    machine_for("cuda", number)  # It says all that is missing.
    return Gpu(number, support_library(Cache()))


def as_array(value: typing.Any, name: str) -> typing.Any:
    """A view of `value` where it lies: a NumPy array, or a GpuTensor."""
    if (number := gpu_number(value)) is not None and (stream := callers_stream([value], _gpu(number))):
        return adopt(value, name, stream)
    return as_numpy(value, name)


def as_channels_last(array: np.ndarray) -> np.ndarray:
    return array.transpose(_TO_LAST[array.ndim])


def _size(value: typing.Any) -> int:
    if isinstance(value, bool):
        raise TypeError
    return operator.index(value)


def _scale(value: typing.Any) -> float:
    if type(value) is float or isinstance(value, numbers.Real) or np.asarray(value).dtype.kind in "iuf":
        return float(value)
    raise TypeError


def checked_target(caller: str, name: str, values: typing.Any, count: int, *, scales: bool) -> np.ndarray:
    """Sizes or scales, one for each spatial axis, as the second argument of the operator."""
    try:
        if len(values) == count and isinstance(values, tuple | list | np.ndarray):
            return np.array([*map(_scale, values)]) if scales else np.array([*map(_size, values)], np.int64)
    except (TypeError, ValueError, OverflowError):
        pass
    accepted = "number" if scales else "integer"
    raise InputError(
        f"{caller}: {name} is {reprlib.repr(values)}; it must hold one {accepted} for each of {count} axes"
    )


def checked_flag(caller: str, name: str, value: object) -> bool | None:
    if value is None or value is True or value is False:
        return value
    if isinstance(value, int | np.integer | np.bool_) and value in (0, 1):
        return bool(value)
    raise InputError(f"{caller}: {name} is {reprlib.repr(value)}; it must be True or False")


def checked_out(caller: str, out: object, data: np.ndarray) -> np.ndarray:
    """A view of `out`, which can take a resize of `data` if its shape turns out to be right."""
    if isinstance(data, GpuTensor):
        raise InputError(f"{caller}: the input is on the GPU, so out must be None")
    view = as_numpy(out, "out")
    if (view.dtype, view.ndim) != (data.dtype, data.ndim):
        found, needed = (f"dtype {array.dtype} and rank {array.ndim}" for array in (view, data))
        raise InputError(f"{caller}: out has {found}; it must have the input's {needed}")
    if not view.flags.writeable:
        raise InputError(f"{caller}: out is read-only; it must be writable")
    return view


@functools.lru_cache(maxsize=128)
def _model(
    caller: str,
    dtype: np.dtype,
    rank: int,
    channels_last: bool,
    target_dtype: np.dtype,
    options: Sequence[tuple],
    gpu: int | None,
) -> Model:
    """One model for every shape, size and scale."""
    names, attrs = "DHW"[5 - rank :], dict(options)
    attrs["layout"] = f"N{names}C" if channels_last else f"NC{names}"
    data = var("input", shape=[Any()] * rank, dtype=dtype_name(dtype))
    target = var("target", shape=(rank - 2,), dtype=dtype_name(target_dtype))
    # ExecuTorch weights every integer in float32, where the operator would use float64 for wide ones.
    is_weighted = attrs.get("framework") == "executorch" and attrs["mode"] == "bilinear"
    narrowed = is_weighted and dtype.name in ("int32", "int64")
    if narrowed:
        attrs["out_dtype"] = dtype.name
    result = Call("image.interpolate", [data.astype("float32") if narrowed else data, target], attrs, span=caller)
    module = IRModule.from_expr(Function([data, target], result))
    return compile(module, "cpu" if gpu is None else "cuda", device=gpu or 0)


@functools.lru_cache(maxsize=1024, typed=True)  # typed, as size 2 is not scale 2.0
def _wanted_shape(shape: tuple[int, ...], *target: float) -> tuple[float, ...]:
    """Typing the whole model would take a millisecond at each new shape."""
    return (*shape[:2], *map(wanted_size, shape[2:], target))


def resize(
    caller: str,
    data: np.ndarray,
    target: np.ndarray,
    options: Sequence[tuple],
    *,
    channels_last: bool,
    out: np.ndarray | None,
) -> np.ndarray:
    """Resize `data`, whose axes are N, C, ..., into `out` or a new array. `options` are the operator's attributes."""
    rank = data.ndim
    model = _model(caller, data.dtype, rank, channels_last, target.dtype, options, gpu_number(data))
    source = data.transpose(_TO_LAST[rank]) if channels_last else data
    if out is None:
        result = model(source, target)
        return result.transpose(_FROM_LAST[rank]) if channels_last else result

    shape = _wanted_shape(data.shape, *target.tolist())
    if out.shape != shape:
        model.outputs_for({"input": source, "target": target})  # If the call itself is at fault, this says why.
        needed = tuple(map(int, shape))
        raise InputError(f"{caller}: out has shape {out.shape}; it must have the result's shape, {needed}")
    destination = out.transpose(_TO_LAST[rank]) if channels_last else out
    if destination.flags.carray and not np.may_share_memory(data, out):
        model._execute(model._prepare([source, target]), [destination])
    else:
        destination[...] = model(source, target)
    return out
