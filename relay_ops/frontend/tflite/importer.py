"""Turn the main subgraph of a TFLite file into a module."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from relay_ops.errors import ProgramError
from relay_ops.frontend.tflite.node import Node
from relay_ops.frontend.tflite.operators import CONVERTERS
from relay_ops.frontend.tflite.reader import Operator, Subgraph, Tensor, read
from relay_ops.graph.elaborate import Typer
from relay_ops.graph.nodes import MAX_VALUE_ELEMENTS
from relay_ops.ir.expr import Constant, Expr, Function, Tuple, Var, post_order, substitute
from relay_ops.ir.module import IRModule
from relay_ops.ir.types import Any as AnyDim
from relay_ops.ir.types import TensorType

Shapes = Mapping[str, Sequence[int | AnyDim]]


def from_tflite(
    model: Any,
    shape_dict: Shapes | None = None,
    dtype_dict: Mapping[str, str] | None = None,
    *,
    truncate_uint8: bool = False,
) -> tuple[IRModule, dict[str, np.ndarray]]:
    """Import a `tflite.Model`, or the bytes of a file, as `(module, params)`.

    Args:
        shape_dict: Fixes or frees the dims of inputs, by name. By default they are the file's, with `Any`
            where its `shape_signature` has -1.
        dtype_dict: The dtypes of inputs, which must be the file's.
        truncate_uint8: Truncate the results of bilinear resizes of uint8 as Samsung ONE does, where LiteRT rounds.

    Quantised inputs and outputs are their stored integers. Constants that are small enough to decide a
    shape stay in the module, and the rest are in `params`.
    """
    file = model._tab.Bytes if hasattr(model, "_tab") else model
    if not isinstance(file, bytes | bytearray | memoryview):
        raise ProgramError(
            f"from_tflite takes a tflite.Model or a file's bytes, not a {type(model).__name__}; relay.load takes a path"
        )
    main = _import(bytes(file), "the TFLite model", shape_dict, dtype_dict, truncate_uint8=truncate_uint8)
    taken = {param.name_hint for param in main.params}
    names = (name for number in itertools.count(1) if (name := f"_param_{number}") not in taken)
    weights = [e for e in post_order(main.body) if isinstance(e, Constant) and e.data.size > MAX_VALUE_ELEMENTS]
    variables = [Var(next(names), weight.checked_type) for weight in weights]
    body = substitute(main.body, dict(zip(weights, variables, strict=True)))
    params = {variable.name_hint: weight.data for variable, weight in zip(variables, weights, strict=True)}
    return IRModule.from_expr(Function([*main.params, *variables], body)), params


def load_tflite(path: Path, shapes: Shapes | None = None) -> IRModule:
    """The module in a file, with its weights as constants."""
    try:
        file = path.read_bytes()
    except OSError as error:
        raise ProgramError(f"cannot read {path}: {error.strerror}") from None
    return IRModule.from_expr(_import(file, str(path), shapes, None, truncate_uint8=False))


def _declared_type(tensor: Tensor) -> TensorType:
    return TensorType([AnyDim() if dim == -1 else dim for dim in tensor.shape], tensor.dtype)


def _named_inputs(graph: Subgraph) -> dict[str, Tensor]:
    """Inputs keep their names. One that has none, or that of an earlier input, gains its position."""
    named: dict[str, Tensor] = {}
    in_file = {tensor.name for tensor in graph.inputs}
    for position, tensor in enumerate(graph.inputs):
        name = tensor.name
        while not name or name in named or (name != tensor.name and name in in_file):
            name = f"{name or 'input'}_{position}"
        named[name] = tensor
    return named


def _by_input(given: Any, what: str, inputs: Mapping[str, Tensor]) -> Mapping[str, Any]:
    if not isinstance(given, Mapping | None):
        raise ProgramError(f"the {what} are a {type(given).__name__}; give a mapping from the names of inputs")
    for name in given or ():
        if name not in inputs:
            raise ProgramError(f"the {what} name {name!r}, which is not an input; they are {list(inputs)}")
    return given or {}


def _input_type(name: str, tensor: Tensor, shape: Any, dtype: Any) -> TensorType:
    declared = _declared_type(tensor)
    try:
        wanted = TensorType(declared.shape if shape is None else shape, tensor.dtype if dtype is None else dtype)
    except ProgramError as error:
        raise ProgramError(f"input {name!r}: {error}") from None
    if wanted.dtype != declared.dtype or declared.rank not in (0, wanted.rank):
        raise ProgramError(f"input {name!r} is given as {wanted}; it must keep the rank and dtype of {declared}")
    return wanted


def _fits(found: TensorType, tensor: Tensor) -> bool:
    return all(declared in (-1, dim) for dim, declared in zip(found.shape, tensor.shape, strict=False))


class _Values(dict[Tensor, Expr]):
    """The expression of each tensor. Constants are made on first use, once for tensors that share a buffer."""

    def __init__(self) -> None:
        self._constants: dict[object, Constant] = {}

    def __missing__(self, tensor: Tensor) -> Expr:
        if tensor.data is None:
            # Its node was refused. A stand-in lets the later nodes be checked too.
            return self.setdefault(tensor, Var(tensor.name, _declared_type(tensor)))
        key = (tensor.data.ctypes.data, tensor.data.shape, tensor.dtype)
        if key not in self._constants:
            self._constants[key] = Constant(tensor.data)
        return self._constants[key]


def _check_tensors(label: str, tensors: Sequence[Tensor | None]) -> None:
    reasons = [f"tensor {tensor.name!r} {tensor.unsupported}" for tensor in tensors if tensor and tensor.unsupported]
    if reasons:
        raise ProgramError(f"{label}: {' and '.join(reasons)}, which is not supported")


def _convert(operator: Operator, label: str, values: _Values, typer: Typer, **settings: bool) -> None:
    if operator.name not in CONVERTERS:
        raise ProgramError(f"{label}: the operator is not supported")
    _check_tensors(label, [*operator.inputs, *operator.outputs])
    converter = CONVERTERS[operator.name]
    node = Node(operator, label, values, typer, options_table=converter.options_table, **settings)
    fewest, most = converter.inputs
    if not fewest <= len(node.inputs) <= most or not node.outputs:
        wanted = f"at least {fewest}" if len(node.inputs) < fewest else f"at most {most}"
        node.refuse(f"it has {len(node.inputs)} inputs, but takes {wanted}" if node.outputs else "it has no output")
    converted = converter.convert(node)
    node.refuse_unread_options()
    results = [converted] if isinstance(converted, Expr) else converted
    if len(results) != len(node.outputs):
        node.refuse(f"it has {len(node.outputs)} outputs, but gives {len(results)}")
    for tensor, result in zip(node.outputs, results, strict=True):
        if (dtype := typer.type_of(result).dtype) != tensor.dtype:
            node.refuse(f"it gives {dtype}, but its output is declared as {tensor.dtype}")
        values[tensor] = result


def _import(file: bytes, source: str, shapes: Any, dtypes: Any, *, truncate_uint8: bool) -> Function:
    graph = read(file, source)
    inputs = _named_inputs(graph)
    shapes, dtypes = _by_input(shapes, "shapes", inputs), _by_input(dtypes, "dtypes", inputs)
    values, typer, params, problems = _Values(), Typer(), [], []
    keeps_shapes = True
    for name, tensor in inputs.items():
        if not tensor.unsupported:
            found = _input_type(name, tensor, shapes.get(name), dtypes.get(name))
            keeps_shapes &= _fits(found, tensor)
            params.append(Var(name, found))
            values[tensor] = params[-1]
    for number, operator in enumerate(graph.operators):
        label = f"{operator.name} node {number}" + (f" {operator.outputs[0].name!r}" if operator.outputs else "")
        try:
            _convert(operator, label, values, typer, keeps_shapes=keeps_shapes, truncate_uint8=truncate_uint8)
        except ProgramError as error:
            problems.append(str(error))
    try:
        _check_tensors("the model's inputs and outputs", [*graph.inputs, *graph.outputs])
    except ProgramError as error:
        problems.append(str(error))
    if problems:
        raise ProgramError("\n  ".join([f"{source} cannot be imported:", *problems]))
    results = [values[tensor] for tensor in graph.outputs]
    return Function(params, results[0] if len(results) == 1 else Tuple(results))
