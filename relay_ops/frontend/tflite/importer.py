"""Turn a TFLite file into a module."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from relay_ops.errors import ProgramError, errors_about
from relay_ops.frontend.common.node import joined
from relay_ops.frontend.freed_dims import refuse_baked_sizes
from relay_ops.frontend.tflite.node import Context, declared_type
from relay_ops.frontend.tflite.reader import read
from relay_ops.frontend.tflite.records import Model, Signature, Subgraph, Tensor
from relay_ops.frontend.tflite.walk import Walk
from relay_ops.graph.nodes import MAX_VALUE_ELEMENTS
from relay_ops.ir.expr import Constant, Function, Var, post_order, substitute
from relay_ops.ir.labels import labelled
from relay_ops.ir.module import IRModule
from relay_ops.ir.types import Any as AnyDim
from relay_ops.ir.types import TensorType
from relay_ops.stages import stage

Shapes = Mapping[str, Sequence[int | AnyDim]]


@stage("importing")
def from_tflite(
    model: Any,
    shape_dict: Shapes | None = None,
    dtype_dict: Mapping[str, str] | None = None,
    *,
    signature: str | None = None,
    truncate_uint8: bool = False,
) -> tuple[IRModule, dict[str, np.ndarray]]:
    """Import a `tflite.Model`, or the bytes of a file, as `(module, params)`.

    Args:
        shape_dict: Fixes or frees the dims of inputs, by name. By default they are the file's, with `Any`
            where its `shape_signature` has -1. A dim whose size the model has baked into a reshape or a resize is
            refused, as by `relay.load`.
        dtype_dict: The dtypes of inputs, which must be the file's.
        signature: The key of the signature to import, which then names the inputs and orders the outputs. By
            default it is the file's first subgraph, with the names of its tensors.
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
    decoded = read(bytes(file), source)
    entry = _entry(decoded, signature)

    def with_shapes(shapes: Shapes | None) -> IRModule:
        return IRModule.from_expr(_import(decoded, entry, source, shapes, dtype_dict, truncate_uint8=truncate_uint8))

    module = with_shapes(shape_dict)
    refuse_baked_sizes(module, _declared(entry), lambda freed: with_shapes({**(shape_dict or {}), **freed}))
    main = module["main"]
    taken = {param.name_hint for param in main.params}
    names = (name for name in map("_param_{}".format, itertools.count(1)) if name not in taken)
    weights = [e for e in post_order(main.body) if isinstance(e, Constant) and e.data.size > MAX_VALUE_ELEMENTS]
    variables = [Var(next(names), weight.checked_type) for weight in weights]
    body = substitute(main.body, dict(zip(weights, variables, strict=True)))
    params = {variable.name_hint: weight.data for variable, weight in zip(variables, weights, strict=True)}
    return IRModule.from_expr(Function([*main.params, *variables], body, attrs=main.attrs)), params


def load_tflite(path: Path, shapes: Shapes | None = None, signature: str | None = None) -> IRModule:
    """The module in a file, with its weights as constants."""
    model = _read(path)
    return IRModule.from_expr(_import(model, _entry(model, signature), str(path), shapes, None, truncate_uint8=False))


def declared_shapes(path: Path, signature: str | None = None) -> dict[str, tuple[int | AnyDim, ...]]:
    """The shape that a file gives each input, by the name that the input has in the module."""
    return _declared(_entry(_read(path), signature))


def _declared(entry: Signature) -> dict[str, tuple[int | AnyDim, ...]]:
    return {name: declared_type(tensor).shape for name, tensor in entry.inputs.items() if not tensor.unsupported}


def _entry(model: Model, key: object) -> Signature:
    if key is None:
        graph = model.subgraphs[0]
        return Signature(graph, _named_inputs(graph), graph.outputs, tuple(tensor.name for tensor in graph.outputs))
    if not isinstance(key, str) or key not in model.signatures:
        raise ProgramError(f"signature is {key!r}; the model has {', '.join(map(repr, model.signatures)) or 'none'}")
    found = model.signatures[key]
    has_inputs = Counter(found.inputs.values()) == Counter(found.graph.inputs) and "" not in found.inputs
    if not (has_inputs and found.outputs and set(found.outputs) <= set(found.graph.outputs)):
        raise ProgramError(f"the model is damaged: signature {key!r} does not name its subgraph's inputs and outputs")
    return found


def _read(path: Path) -> Model:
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


def _import(
    model: Model, entry: Signature, source: str, shapes: object, dtypes: object, *, truncate_uint8: bool
) -> Function:
    inputs, walk = entry.inputs, Walk(model)
    shapes, dtypes = _by_input(shapes, "shapes", inputs), _by_input(dtypes, "dtypes", inputs)
    context = Context(truncate_uint8, model.subgraphs, walk.called)
    params = [
        _declare(context, tensor, name, _input_type(name, tensor, shapes.get(name), dtypes.get(name)))
        for name, tensor in inputs.items()
        if not tensor.unsupported
    ]
    if problems := walk.convert(entry.graph, context):
        raise ProgramError("\n  ".join([f"{source} cannot be imported:", *problems]))
    main = context.typer.function(params, joined([context.values[tensor] for tensor in entry.outputs]))
    return labelled(main, entry.output_names, model.metadata)
