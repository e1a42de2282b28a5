"""The resize and block operations of Android's Neural Networks API, with its operands and its checks."""

import functools
import math
import numbers
import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from relay_ops.compiler.model import Model, compile
from relay_ops.dtypes import BYTES, DTYPES
from relay_ops.errors import InputError
from relay_ops.ir.expr import Call, Expr, Function, Var, const, var
from relay_ops.ir.module import IRModule
from relay_ops.ir.types import Any as AnyDim
from relay_ops.operators.tensor.indexing import concatenate
from relay_ops.runtime.arrays import as_numpy

__all__ = ["Quantized", "execute"]

_HALS = ("V1_0", "V1_1", "V1_2", "V1_3")
_FLAGS = ("align_corners", "half_pixel_centers")
_MAX_MODELS = 128


@dataclass(frozen=True, eq=False)
class Quantized:
    """A tensor of uint8 or int8 `values`, which stand for `scale * (values - zero_point)`."""

    values: np.ndarray
    scale: float
    zero_point: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", as_numpy(self.values, "values"))
        if self.values.dtype not in BYTES:
            raise InputError(f"Quantized: values has dtype {self.values.dtype}; it must be uint8 or int8")
        if not isinstance(self.scale, numbers.Real) or not 0 < self.scale < math.inf:
            raise InputError(f"Quantized: scale is {reprlib.repr(self.scale)}; it must be positive and finite")
        limits = DTYPES[self.values.dtype.name]
        if not isinstance(self.zero_point, numbers.Integral) or not limits.min <= int(self.zero_point) <= limits.max:
            raise InputError(
                f"Quantized: zero_point is {reprlib.repr(self.zero_point)}; for {self.values.dtype} it must be "
                f"an integer from {limits.min} to {limits.max}"
            )


class _Operands:
    """The operands of one call by name, each checked as it is read."""

    def __init__(self, operation: str, operands: Sequence[Any], hal: str) -> None:
        self.operation, self._hal = operation, hal
        signature = _SIGNATURES[operation]
        names = ("input", *signature.required, *signature.optional)
        if not isinstance(operands, list | tuple):
            self.refuse(f"operands is a {type(operands).__name__}; it must be a list of {', '.join(names)}")
        if not len(signature.required) < len(operands) <= len(names):
            wanted = f"input, {', '.join(signature.required)} and optionally {', '.join(signature.optional)}"
            self.refuse(f"it takes {wanted}, but got {len(operands)} operands")
        self._given = dict(zip(names, operands, strict=False))
        self.needs(signature.since, "the operation")
        self.data = self._data()
        self.nchw = self.flag("nchw", since="V1_2")

    def refuse(self, reason: str) -> NoReturn:
        raise InputError(f"{self.operation}: {reason}")

    def needs(self, hal: str, feature: str) -> None:
        if _HALS.index(self._hal) < _HALS.index(hal):
            self.refuse(f"{feature} came with HAL {hal}, but hal is {self._hal}")

    def _data(self) -> np.ndarray:
        given = self._given["input"]
        data = given.values if isinstance(given, Quantized) else as_numpy(given, f"the input of {self.operation}")
        if not isinstance(given, Quantized) and data.dtype.name not in ("float32", "float16"):
            self.refuse(f"input has dtype {data.dtype}; it must be float32, float16, or uint8 or int8 in a Quantized")
        self.needs({"float16": "V1_2", "int8": "V1_3"}.get(data.dtype.name, "V1_0"), f"{data.dtype} input")
        if data.ndim != 4 or 0 in data.shape[1:]:
            self.refuse(f"input has shape {data.shape}; it must have rank 4, and only its batch may be empty")
        return data

    @property
    def zero_point(self) -> int:
        given = self._given["input"]
        return int(given.zero_point) if isinstance(given, Quantized) else 0

    def scalar(self, name: str) -> Any:
        given = self._given[name]
        return given[()] if isinstance(given, np.ndarray) and not given.ndim else given

    def flag(self, name: str, *, since: str) -> bool:
        if name not in self._given:
            return False
        self.needs(since, f"the {name} operand")
        if not isinstance(self.scalar(name), bool | np.bool_):
            self.refuse(f"{name} is {reprlib.repr(self.scalar(name))}; it must be True or False")
        return bool(self.scalar(name))

    def integers(self, name: str, shape: tuple[int, ...] = ()) -> np.ndarray:
        given = self._given[name]
        wanted = f"32-bit integers of shape {shape}" if shape else "a 32-bit integer"
        try:
            found = np.asarray(given)
        except (ValueError, TypeError):
            found = np.asarray(None)
        if found.dtype.kind not in "iu" or found.shape != shape or not np.array_equal(found, found.astype("int32")):
            self.refuse(f"{name} is {reprlib.repr(given)}; it must be {wanted}")
        return found.astype("int32")

    def scale(self, name: str) -> np.floating:
        """A Python float takes the dtype that NNAPI demands, which can change the size."""
        given, dtype = self.scalar(name), np.float16 if self.data.dtype.name == "float16" else np.float32
        if not isinstance(given, float | dtype):
            self.refuse(f"{name} is {reprlib.repr(given)}; a scale for {self.data.dtype} must be {dtype.__name__}")
        with np.errstate(over="ignore"):
            return dtype(given)


def _image(dtype: str) -> Var:
    return var("input", shape=[AnyDim()] * 4, dtype=dtype)


def _layout(nchw: bool) -> str:
    return "NCHW" if nchw else "NHWC"


def _resize_graph(operation: str, dtype: str, nchw: bool, size_dtype: str, corners: bool, half_pixel: bool) -> Function:
    inputs = [_image(dtype), var("size", shape=(2,), dtype=size_dtype)]
    attrs = {
        "layout": _layout(nchw),
        "method": "linear" if operation == "RESIZE_BILINEAR" else "nearest_neighbor",
        "align_corners": corners,
        "half_pixel_centers": half_pixel,
    }
    return Function(inputs, Call("image.tflite_resize", inputs, attrs, span=operation))


def _depth_graph(operation: str, dtype: str, nchw: bool, block: int) -> Function:
    data, attrs = _image(dtype), {"block_size": block, "layout": _layout(nchw)}
    return Function([data], Call(f"nn.{operation.lower()}", [data], attrs, span=operation))


def _batch_graph(operation: str, dtype: str, nchw: bool, pad_value: int | None) -> Function:
    """Space to batch when there is a `pad_value`, else batch to space, which NNAPI never crops."""
    inputs = [_image(dtype), var("block", shape=(2,), dtype="int32")]
    if pad_value is not None:
        inputs.append(var("paddings", shape=(2, 2), dtype="int32"))
    block: Expr = inputs[1]
    margins: Expr = const([[0, 0], [0, 0]]) if pad_value is None else inputs[2]
    if nchw:  # The channels count as a first spatial axis, with blocks of 1.
        block, margins = concatenate([const([1]), block], 0), concatenate([const([[0, 0]]), margins], 0)
    attrs = {} if pad_value is None else {"pad_value": pad_value}
    return Function(inputs, Call(f"dyn.nn.{operation.lower()}", [inputs[0], block, margins], attrs, span=operation))


@functools.lru_cache(maxsize=_MAX_MODELS)
def _model(graph: Callable[..., Function], *settings: object) -> Model:
    """One model serves every shape, size, scale and batch block."""
    return compile(IRModule.from_expr(graph(*settings)))


def _run(
    given: _Operands, graph: Callable[..., Function], settings: Sequence[object], *inputs: np.ndarray
) -> np.ndarray:
    return _model(graph, given.operation, given.data.dtype.name, given.nchw, *settings)(given.data, *inputs)


def _resize(given: _Operands) -> np.ndarray:
    if given.data.dtype == "uint8":
        given.needs("V1_2", "resizing uint8")
    flags = [given.flag(name, since="V1_3") for name in _FLAGS]
    if all(flags):
        given.refuse("align_corners and half_pixel_centers are both set; at most one may be")
    width, height = given.scalar("width"), given.scalar("height")
    by_scale = isinstance(width, float | np.floating)
    if by_scale != isinstance(height, float | np.floating):
        shown = f"width is {reprlib.repr(width)} and height is {reprlib.repr(height)}"
        given.refuse(f"{shown}; both must be integer sizes or both float scales")
    if by_scale:
        given.needs("V1_2", "resizing by scale")
    size = np.array([given.scale(name) if by_scale else given.integers(name) for name in ("height", "width")])
    return _run(given, _resize_graph, [size.dtype.name, *flags], size)


def _depth(given: _Operands) -> np.ndarray:
    return _run(given, _depth_graph, [int(given.integers("block"))])


def _space_to_batch(given: _Operands) -> np.ndarray:
    operands = given.integers("block", (2,)), given.integers("paddings", (2, 2))
    return _run(given, _batch_graph, [given.zero_point], *operands)


def _batch_to_space(given: _Operands) -> np.ndarray:
    return _run(given, _batch_graph, [None], given.integers("block", (2,)))


@dataclass(frozen=True)
class _Signature:
    run: Callable[[_Operands], np.ndarray]
    since: str
    required: tuple[str, ...]  # after the input
    optional: tuple[str, ...] = ("nchw",)


_SIGNATURES = {
    "RESIZE_BILINEAR": _Signature(_resize, "V1_0", ("width", "height"), ("nchw", *_FLAGS)),
    "RESIZE_NEAREST_NEIGHBOR": _Signature(_resize, "V1_2", ("width", "height", "nchw"), _FLAGS),
    "SPACE_TO_DEPTH": _Signature(_depth, "V1_0", ("block",)),
    "DEPTH_TO_SPACE": _Signature(_depth, "V1_0", ("block",)),
    "SPACE_TO_BATCH_ND": _Signature(_space_to_batch, "V1_1", ("block", "paddings")),
    "BATCH_TO_SPACE_ND": _Signature(_batch_to_space, "V1_1", ("block",)),
}


def execute(operation: str, operands: Sequence[Any], *, hal: str = "V1_3") -> np.ndarray | Quantized:
    """Run one operation on NNAPI's positional operands, refusing what version `hal` lacks.

    The input has rank 4, and is float32, float16 or a `Quantized`, whose scale and zero point the result
    keeps. The operands that follow it, with the optional ones in brackets:

    - `RESIZE_BILINEAR`: width, height, [nchw, align_corners, half_pixel_centers]
    - `RESIZE_NEAREST_NEIGHBOR`: width, height, nchw, [align_corners, half_pixel_centers]
    - `SPACE_TO_DEPTH`, `DEPTH_TO_SPACE`: block, [nchw]
    - `SPACE_TO_BATCH_ND`: block (height first), paddings of shape (2, 2), [nchw]
    - `BATCH_TO_SPACE_ND`: block (height first), [nchw]

    A width and a height that are floats are scales.

    >>> import numpy as np
    >>> execute("RESIZE_BILINEAR", [np.zeros((1, 4, 4, 3), "float32"), 8, 6]).shape
    (1, 6, 8, 3)
    """
    if not isinstance(operation, str) or operation not in _SIGNATURES:
        raise InputError(f"operation {reprlib.repr(operation)} is not supported; use one of {', '.join(_SIGNATURES)}")
    if not isinstance(hal, str) or hal not in _HALS:
        raise InputError(f"hal is {reprlib.repr(hal)}; it must be one of {', '.join(_HALS)}")
    result = _SIGNATURES[operation].run(_Operands(operation, operands, hal))
    source = operands[0]
    return Quantized(result, source.scale, source.zero_point) if isinstance(source, Quantized) else result
