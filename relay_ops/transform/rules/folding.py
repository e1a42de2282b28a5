"""Working out constants. NumPy does it, for the operators whose kernels it matches bit for bit."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from relay_ops.errors import ProgramError
from relay_ops.graph.elaborate import Typer
from relay_ops.graph.nodes import RESHAPE, Tensor
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Constant, Expr, Tuple
from relay_ops.ir.operator import Pattern
from relay_ops.transform.flow import Flow, name_of, operator_of
from relay_ops.transform.layout.arrays import rearranged
from relay_ops.transform.rules.strides import permutation

# A result may have this many elements, or as many as its arguments together. So a broadcast stays a broadcast.
_ALWAYS_FOLDED = 4096


def _is_float(data: np.ndarray) -> bool:
    return data.dtype.kind == "f"


def _cast(data: np.ndarray, dtype: str) -> np.ndarray | None:
    if _is_float(data) and "int" in dtype:
        limits, wide = np.iinfo(dtype), data.astype("float64")
        # The kernel saturates at bounds of its own.
        return data.astype(dtype) if ((wide >= limits.min / 2) & (wide <= limits.max / 2)).all() else None
    return (data.astype("float32") if (data.dtype, dtype) == ("float64", "float16") else data).astype(dtype)


def _on_floats(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray | None]:
    return lambda *arrays, **attrs: function(*arrays, **attrs) if _is_float(arrays[0]) else None


def _clip(data: np.ndarray, a_min: float, a_max: float) -> np.ndarray:
    low, high = data.dtype.type(a_min), data.dtype.type(a_max)
    raised = np.where(low > data, low, data)
    return np.where(high < raised, high, raised)


def _along(vector: np.ndarray, axis: int, rank: int) -> np.ndarray:
    return vector.reshape(-1, *[1] * (rank - 1 - axis % rank)) if vector.size != 1 else vector.reshape(())


def _dequantize(data: np.ndarray, scale: np.ndarray, zero: np.ndarray, axis: int, **_: Any) -> np.ndarray:
    steps = data.astype("int32") - _along(zero, axis, data.ndim)
    return steps.astype("float32") * _along(scale, axis, data.ndim)


def _take(data: np.ndarray, indices: np.ndarray, axis: int | None, mode: str, batch_dims: int) -> np.ndarray | None:
    if batch_dims or indices.dtype == "uint64":
        return None
    picks = indices.astype("int64")
    # NumPy's own wrapping steps towards the range, however far away it is.
    picks = picks % (data.size if axis is None else data.shape[axis]) if mode != "clip" else picks
    return np.take(data, picks, axis, mode="clip")


_RULES: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": _on_floats(np.divide),
    "maximum": lambda a, b: np.where((a > b) | (a != a), a, b),
    "minimum": lambda a, b: np.where((a < b) | (a != a), a, b),
    "negative": np.negative,
    "abs": np.abs,
    "floor": _on_floats(np.floor),
    "ceil": _on_floats(np.ceil),
    "sqrt": np.sqrt,
    "rsqrt": lambda data: None if data.dtype == "float16" else 1 / np.sqrt(data),
    "equal": np.equal,
    "not_equal": np.not_equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
    "logical_and": np.logical_and,
    "logical_or": np.logical_or,
    "logical_not": np.logical_not,
    "where": np.where,
    "copy": lambda data: data,
    "cast": _cast,
    "clip": _on_floats(_clip),
    "nn.relu": lambda data: np.where(data < 0, data.dtype.type(0), data),
    "nn.bias_add": lambda data, bias, axis: data + _along(bias, axis, data.ndim),
    "qnn.dequantize": _dequantize,
    "concatenate": lambda data, axis: np.concatenate(data, axis),
    "stack": lambda data, axis: np.stack(data, axis),
    "take": _take,
    "reverse": lambda data, axis: np.flip(data, axis),
    "layout_transform": lambda data, src_layout, dst_layout: rearranged(data, src_layout, dst_layout),
}


def _data(expr: Expr) -> Any:
    """The array of a constant, the arrays of a tuple of constants, or None."""
    if isinstance(expr, Tuple) and all(isinstance(field, Constant) for field in expr.fields):
        return list(map(_data, expr.fields))
    return expr.data if isinstance(expr, Constant) else None


def _is_accepted(call: Call) -> bool:
    """Its arguments may have become constants only now, and then nothing has checked their elements yet."""
    try:
        Typer().evaluate(call)
    except ProgramError:
        return False
    return True


def _computed(flow: Flow, call: Call, result: Tensor, arguments: list[Any]) -> np.ndarray | None:
    if name_of(call) in ("take", "ensure_range") and not _is_accepted(call):
        return None
    if operator_of(call).compute == RESHAPE:
        return arguments[0].reshape(result.type.shape)
    if (axes := permutation(flow, call)) is not None:
        return arguments[0].transpose(axes)
    if name_of(call) == "strided_slice" and result.node and "starts" in result.node.parameters:
        starts, steps = (result.node.parameters[name] for name in ("starts", "steps"))
        runs = zip(starts, steps, result.type.shape, strict=True)
        return arguments[0][np.ix_(*(start + step * np.arange(count) for start, step, count in runs))]
    if name_of(call) not in _RULES:
        return None
    with np.errstate(all="ignore"):
        return _RULES[name_of(call)](*arguments, **call.attrs)


def _exact_values(flow: Flow, expr: Expr) -> bool:
    """Whether shape arithmetic, whose integers do not wrap, gives what a kernel would."""
    values, dtype = flow.known(expr), flow.dtype(expr)
    if values is None or "int" not in dtype:
        return True
    return bool(((np.iinfo(dtype).min <= values) & (values <= np.iinfo(dtype).max)).all())


def _reads_elements(flow: Flow, call: Call) -> bool:
    values = [value for arg in call.args if (found := flow.values(arg)) is not None for value in found.flat]
    return any(value.op == "element" for value in scalar.post_order(values))


def fold_constant(flow: Flow, call: Call) -> Expr | None:
    """Replace a call by its result, if its arguments are constants or shape arithmetic gives it."""
    op, result = operator_of(call), flow.tensor(call)
    if not op.built_in or not isinstance(result, Tensor) or not scalar.known(*result.type.shape):
        return None
    if result.derived_values is not None and not _exact_values(flow, call):
        return None
    arguments = list(map(_data, call.args))
    if all(argument is not None for argument in arguments):
        sizes = [
            array.size for argument in arguments for array in (argument if isinstance(argument, list) else [argument])
        ]
        if math.prod(result.type.shape) <= max(_ALWAYS_FOLDED, sum(sizes)):
            data = _computed(flow, call, result, arguments)
            if data is not None and data.dtype == result.type.dtype:
                return Constant(np.asarray(data).reshape(result.type.shape))
    if result.derived_values is None or (values := flow.known(call)) is None:
        return None
    # Shape arithmetic proves `x < x + 1`, which is false of data that wraps.
    if op.pattern <= Pattern.BROADCAST and _reads_elements(flow, call):
        return None
    # An argument that is known and yet was not folded holds an integer that a kernel would wrap.
    unfolded = [
        x for arg in call.args for x in (arg.fields if isinstance(arg, Tuple) else [arg]) if isinstance(x, Call)
    ]
    if name_of(call) != "shape_of" and any(flow.known(arg) is not None for arg in unfolded):
        return None
    return Constant(values.astype(result.type.dtype))
