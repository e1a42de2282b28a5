"""Turn the main subgraph of a TFLite file into a module."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from relay_ops.errors import ProgramError, abridged, errors_about
from relay_ops.frontend.common.node import joined
from relay_ops.frontend.freed_dims import refuse_baked_sizes
from relay_ops.frontend.tflite.node import Context, Node, declared_type
from relay_ops.frontend.tflite.operators import CONVERTERS
from relay_ops.frontend.tflite.reader import read
from relay_ops.frontend.tflite.records import Operator, Subgraph, Tensor
from relay_ops.graph.nodes import MAX_VALUE_ELEMENTS
from relay_ops.ir.expr import Constant, Expr, Function, Var, post_order, substitute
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
            where its `shape_signature` has -1. A dim whose size the model has baked into a reshape or a resize is
            refused, as by `relay.load`.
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
    source = "the TFLite model"
    graph = read(bytes(file), source)

    def with_shapes(shapes: Shapes | None) -> IRModule:
        return IRModule.from_expr(_import(graph, source, shapes, dtype_dict, truncate_uint8=truncate_uint8))

    module = with_shapes(shape_dict)
    refuse_baked_sizes(module, _declared(graph), lambda freed: with_shapes({**(shape_dict or {}), **freed}))
    main = module["main"]
    taken = {param.name_hint for param in main.params}
    names = (name for name in map("_param_{}".format, itertools.count(1)) if name not in taken)
    weights = [e for e in post_order(main.body) if isinstance(e, Constant) and e.data.size > MAX_VALUE_ELEMENTS]
    variables = [Var(next(names), weight.checked_type) for weight in weights]
    body = substitute(main.body, dict(zip(weights, variables, strict=True)))
    params = {variable.name_hint: weight.data for variable, weight in zip(variables, weights, strict=True)}
    return IRModule.from_expr(Function([*main.params, *variables], body)), params


def load_tflite(path: Path, shapes: Shapes | None = None) -> IRModule:
    """The module in a file, with its weights as constants."""
    return IRModule.from_expr(_import(_read(path), str(path), shapes, None, truncate_uint8=False))


def declared_shapes(path: Path) -> dict[str, tuple[int | AnyDim, ...]]:
    """The shape that a file gives each input, by the name that the input has in the module."""
    return _declared(_read(path))


def _declared(graph: Subgraph) -> dict[str, tuple[int | AnyDim, ...]]:
    inputs = _named_inputs(graph)
    return {name: declared_type(tensor).shape for name, tensor in inputs.items() if not tensor.unsupported}


def _read(path: Path) -> Subgraph:
    try:
        return read(path.read_bytes(), str(path))
    except OSError as error:
        raise ProgramError(f"cannot read {path}: {error.strerror}") from None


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


def _by_input(given: object, what: str, inputs: Mapping[str, Tensor]) -> Mapping[str, Any]:
    if not isinstance(given, Mapping | None):
        raise ProgramError(f"the {what} are a {type(given).__name__}; give a mapping from the names of inputs")
    for name in given or ():
        if name not in inputs:
            raise ProgramError(f"the {what} name {name!r}, which is not an input; they are {list(inputs)}")
    return given or {}


def _input_type(name: str, tensor: Tensor, shape: Sequence[int | AnyDim] | None, dtype: str | None) -> TensorType:
    declared = declared_type(tensor)
    with errors_about(f"input {name!r}"):
        wanted = TensorType(declared.shape if shape is None else shape, tensor.dtype if dtype is None else dtype)
    if wanted.dtype != declared.dtype or declared.rank not in (0, wanted.rank):
        raise ProgramError(f"input {name!r} is given as {wanted}; it must keep the rank and dtype of {declared}")
    return wanted


def _declare(context: Context, tensor: Tensor, name: str, found: TensorType) -> Var:
    pairs = zip(found.shape, tensor.shape, strict=False)
    context.keeps_shapes &= all(declared in (-1, dim) for dim, declared in pairs)
    context.values[tensor] = variable = Var(name, found)
    return variable


def _check_tensors(label: str, tensors: Sequence[Tensor | None]) -> None:
    reasons = [f"tensor {tensor.name!r} {tensor.unsupported}" for tensor in tensors if tensor and tensor.unsupported]
    if reasons:
        raise ProgramError(f"{label}: {' and '.join(reasons)}, which is not supported")


def _convert(operator: Operator, label: str, context: Context) -> None:
    _check_tensors(label, [*operator.inputs, *operator.outputs])
    converter = CONVERTERS[operator.name]
    node = Node(operator, label, context, converter.options_table)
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
        if (dtype := node.dtype_of(result)) != tensor.dtype:
            node.refuse(f"it gives {dtype}, but its output is declared as {tensor.dtype}")
        context.values[tensor] = result


def _import(graph: Subgraph, source: str, shapes: object, dtypes: object, *, truncate_uint8: bool) -> Function:
    inputs = _named_inputs(graph)
    shapes, dtypes = _by_input(shapes, "shapes", inputs), _by_input(dtypes, "dtypes", inputs)
    context, problems = Context(truncate_uint8), []
    params = [
        _declare(context, tensor, name, _input_type(name, tensor, shapes.get(name), dtypes.get(name)))
        for name, tensor in inputs.items()
        if not tensor.unsupported
    ]
    missing: dict[str, list[str]] = {}
    for number, operator in enumerate(graph.operators):
        label = f"{operator.name} node {number}" + (f" {operator.outputs[0].name!r}" if operator.outputs else "")
        if operator.name not in CONVERTERS:
            missing.setdefault(operator.name, []).append(label)
            continue
        try:
            _convert(operator, label, context)
        except ProgramError as error:
            # Calls, shared builders and the typer do not always say where they were.
            problems.append(str(error) if label in str(error) else f"{label}: {error}")
    try:
        _check_tensors("the model's inputs and outputs", [*graph.inputs, *graph.outputs])
    except ProgramError as error:
        problems.append(str(error))
    if missing or problems:
        unsupported = [f"{abridged(labels, 1)}: the operator is not supported" for labels in missing.values()]
        raise ProgramError("\n  ".join([f"{source} cannot be imported:", *unsupported, *problems]))
    return context.typer.function(params, joined([context.values[tensor] for tensor in graph.outputs]))
