"""Working out constants. NumPy does it, for the operators whose kernels it matches bit for bit."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from relay_ops.dtypes import DTYPES, FLOATS, HALVES, INTEGERS
from relay_ops.errors import ProgramError
from relay_ops.graph.nodes import RESHAPE, Tensor
from relay_ops.graph.typer import Typer
from relay_ops.ir import scalar
from relay_ops.ir.dataflow_pattern import is_op_that
from relay_ops.ir.expr import Call, Constant, Expr, Tuple, tensors_of
from relay_ops.ir.module import IRModule
from relay_ops.ir.operator import Pattern
from relay_ops.transform.flow import Flow, name_of, operator_of
from relay_ops.transform.layout.arrays import rearranged
from relay_ops.transform.rule import rule
from relay_ops.transform.rules.strides import permutation

# A result may have this many elements, or as many as its arguments together. So a broadcast stays a broadcast.
_ALWAYS_FOLDED = 4096


def _cast(data: np.ndarray, dtype: str) -> np.ndarray | None:
    if data.dtype.name in FLOATS and dtype in INTEGERS:
        limits, wide = DTYPES[dtype], data.astype("float64")
        # The kernel saturates at bounds of its own.
        return data.astype(dtype) if ((wide >= limits.min / 2) & (wide <= limits.max / 2)).all() else None
    in_two_steps = data.dtype == "float64" and dtype in HALVES
    return (data.astype("float32") if in_two_steps else data).astype(dtype)


def _on_floats(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray | None]:
    return lambda *arrays, **attrs: function(*arrays, **attrs) if arrays[0].dtype.name in FLOATS else None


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


IN_NUMPY: dict[str, Callable[..., Any]] = {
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
    "rsqrt": lambda data: None if data.dtype.name in HALVES else 1 / np.sqrt(data),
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


def _data(constant: Any) -> Any:
    return list(map(_data, constant.fields)) if isinstance(constant, Tuple) else constant.data


def _is_accepted(call: Call) -> bool:
    """Its arguments may have become constants only now, and then nothing has checked their elements yet."""
    try:
        Typer().evaluate(call)
    except ProgramError:
        return False
    return True


def _computed(flow: Flow, call: Call, result: Tensor) -> np.ndarray | None:
    arguments = list(map(_data, call.args))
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
    if name_of(call) not in IN_NUMPY:
        return None
    with np.errstate(all="ignore"):
        return IN_NUMPY[name_of(call)](*arguments, **call.attrs)


def _is_foldable(flow: Flow, call: Call) -> bool:
    """Whether its shape is fixed and, if shape arithmetic gives its values, a kernel would not wrap them."""
    result = flow.tensor(call)
    if not isinstance(result, Tensor) or not scalar.known(*result.type.shape):
        return False
    if result.derived_values is None or result.type.dtype not in INTEGERS or (values := flow.known(call)) is None:
        return True
    limits = DTYPES[result.type.dtype]
    return bool(((limits.min <= values) & (values <= limits.max)).all())


def _reads_elements(flow: Flow, call: Call) -> bool:
    values = [value for arg in call.args if (found := flow.values(arg)) is not None for value in found.flat]
    return any(value.op == "element" for value in scalar.post_order(values))


def _from_constants(flow: Flow, call: Call, result: Tensor) -> Constant | None:
    operands = tensors_of(call.args)
    if not all(isinstance(operand, Constant) for operand in operands):
        return None
    given = sum(math.prod(flow.shape(operand)) for operand in operands)
    if math.prod(result.type.shape) > max(_ALWAYS_FOLDED, given):
        return None
    data = _computed(flow, call, result)
    if data is None or data.dtype != result.type.dtype:
        return None
    return Constant(np.asarray(data).reshape(result.type.shape))


def _from_shape_arithmetic(flow: Flow, call: Call, result: Tensor) -> Constant | None:
    if result.derived_values is None or (values := flow.known(call)) is None:
        return None
    # Shape arithmetic proves `x < x + 1`, which is false of data that wraps.
    if operator_of(call).pattern <= Pattern.BROADCAST and _reads_elements(flow, call):
        return None
    # An argument that is known and yet was not folded holds an integer that a kernel would wrap.
    unfolded = [operand for operand in tensors_of(call.args) if isinstance(operand, Call)]
    if name_of(call) != "shape_of" and any(flow.known(operand) is not None for operand in unfolded):
        return None
    return Constant(values.astype(result.type.dtype))


@rule(is_op_that(lambda op: True)(...).where(_is_foldable))
def fold_constant(flow: Flow, call: Call) -> Expr | None:
    """Replace a call by its result, if its arguments are constants or shape arithmetic gives it."""
    result = flow.tensor(call)
    return _from_constants(flow, call, result) or _from_shape_arithmetic(flow, call, result)


@rule(is_op_that(lambda op: op.expansion is not None)(...))
def fold_composite(flow: Flow, call: Call) -> Expr | None:
    """The same for a composite operator of constants, if all that it is stated through folds."""
    if not all(isinstance(operand, Constant) for operand in tensors_of(call.args)):
        return None
    expanded = Flow(IRModule.from_expr(call), "main", expands=lambda op: True)
    expanded.rewrite(fold_constant)
    result = expanded.root.children[0]
    return result if all(isinstance(part, Constant) for part in tensors_of([result])) else None
