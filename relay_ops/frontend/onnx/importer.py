"""From an ONNX model, in memory or in a file, to a module."""

import copy
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from relay_ops.errors import ProgramError, errors_about
from relay_ops.frontend.freed_dims import refuse_baked_sizes
from relay_ops.frontend.onnx import reading
from relay_ops.frontend.onnx.walk import Walk
from relay_ops.ir import attributes as kinds
from relay_ops.ir.expr import Constant, Function, Var, post_order, substitute
from relay_ops.ir.labels import labelled
from relay_ops.ir.module import Defaults, IRModule
from relay_ops.ir.types import TensorType
from relay_ops.runtime.random_state import RANDOM_STATE
from relay_ops.stages import stage

MAX_NODES = 100_000

Shapes = Mapping[str, Sequence[Any]]


@stage("importing")
def from_onnx(
    model: onnx.ModelProto | bytes,
    shape: Shapes | None = None,
    dtype: str | Mapping[str, str] = "float32",
    opset: int | None = None,
    freeze_params: bool = True,
) -> tuple[IRModule, dict[str, np.ndarray]]:
    """Import an ONNX model, or the bytes of its file. A dim that it leaves open becomes `Any`.

    Args:
        shape: Dims by input name, as integers or `relay.Any()`, in place of the declared ones. A dim whose size
            the model has baked into a reshape or a resize is refused, as by `relay.load`.
        dtype: Dtypes by input name, in place of the declared ones; or one for inputs that declare none.
        opset: The opset to read the model in, in place of its own.
        freeze_params: Whether weights become constants. If not, they are inputs, with their values in `params`.

    Returns:
        The module and `params`.

    >>> import onnx.parser
    >>> model = onnx.parser.parse_model('''<opset_import: ["": 13]>
    ...     shuffle (float[1, 4, H, W] x) => (float[] y) { y = DepthToSpace<blocksize = 2>(x) }''')
    >>> module, params = from_onnx(model)
    >>> module["main"].params[0].type_annotation
    Tensor[(1, 4, ?, ?), float32]
    """
    if isinstance(model, bytes | bytearray | memoryview):
        model = reading.parsed_model(bytes(model))
    if not isinstance(model, onnx.ModelProto):
        raise ProgramError(
            f"from_onnx takes an onnx.ModelProto or bytes, not a {type(model).__name__}; relay.load reads files"
        )
    source = _Source(None, {} if shape is None else shape, dtype, opset)
    main, constants = source.imported(model)
    refuse_baked_sizes(
        IRModule.from_expr(main),
        _declared(model) if shape else {},
        lambda freed: IRModule.from_expr(replace(source, shapes={**source.shapes, **freed}).imported(model)[0]),
    )
    if freeze_params:
        return IRModule({"main": main}, source.defaults(model, constants)), {}
    used = set(post_order(main.body))
    weights = {name: constant for name, constant in constants.items() if constant in used}
    variables = {constant: Var(name, constant.checked_type) for name, constant in weights.items()}
    params = sorted([*main.params, *variables.values()], key=lambda param: param.name_hint == RANDOM_STATE)
    main = Function(params, substitute(main.body, dict(variables.items())), attrs=main.attrs)
    return IRModule.from_expr(main), {name: constant.data.copy() for name, constant in weights.items()}


def load_onnx(path: Path, shapes: Shapes | None) -> IRModule:
    """The module in an ONNX file, with its weights as constants."""
    with errors_about(path):
        model, source = reading.read_model(path), _Source(path.absolute(), shapes or {})
        main, weights = source.imported(model)
        return IRModule({"main": main}, source.defaults(model, weights))


def declared_shapes(path: Path) -> dict[str, list[Any] | None]:
    """The dims that a file itself gives its inputs."""
    return _declared(reading.read_model(path))


def _declared(model: onnx.ModelProto) -> dict[str, list[Any] | None]:
    return {item.name: reading.read_shape(item.type.tensor_type) for item in model.graph.input}


@dataclass(frozen=True)
class _Source:
    """Where a model came from, and how it is to be read."""

    file: Path | None
    shapes: Shapes
    dtype: str | Mapping[str, str] = "float32"
    opset: int | None = None
    # Initializers that have been read already.
    weights: Mapping[str, Constant] = field(default_factory=dict)

    def imported(
        self, model: onnx.ModelProto, overridden: frozenset[str] = frozenset()
    ) -> tuple[Function, Mapping[str, Constant]]:
        """The model, and the constants in it that are its weights."""
        if not model.graph.output:
            raise ProgramError("the model has no outputs: it is damaged or truncated, or is not an ONNX model")
        inputs = [*_inputs(model.graph, self.shapes, self.dtype), *_overridden_inputs(model.graph, overridden)]
        walk = Walk(model, self.file, _opset(model, self.opset), MAX_NODES)
        names = [reading.read_text(item.name) for item in model.graph.output]
        return labelled(walk.function(inputs, self.weights), names, reading.read_metadata(model)), walk.weights

    def defaults(self, model: onnx.ModelProto, weights: Mapping[str, Constant]) -> Defaults | None:
        """The initializers that are also inputs. The model is kept to be read again, without a copy of `weights`."""
        names = frozenset(item.name for item in model.graph.input) & {item.name for item in model.graph.initializer}
        if not names or not reading.allows_defaults(model):
            return None
        bare = copy.deepcopy(model)
        for tensor in bare.graph.initializer:
            if tensor.name in weights:
                tensor.CopyFrom(onnx.TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type))
        source = replace(self, shapes=dict(self.shapes), weights=weights)
        return Defaults(names, partial(source._opened, bare.SerializeToString()))

    def _opened(self, model: bytes, names: frozenset[str]) -> IRModule:
        return IRModule.from_expr(self.imported(onnx.ModelProto.FromString(model), names)[0])


def _opset(model: onnx.ModelProto, chosen: int | None) -> int:
    chosen = kinds.checked("from_onnx", "opset", kinds.optional(kinds.integer), chosen)
    if version := reading.read_opset(model.opset_import, chosen):
        return version
    if model.opset_import and not any(node.domain in reading.STANDARD_DOMAINS for node in model.graph.node):
        return 1
    raise ProgramError("the model names no opset of ONNX's own operators: it is damaged or truncated")


def _overridden_inputs(graph: onnx.GraphProto, names: frozenset[str]) -> list[Var]:
    """One that declares no shape or dtype has those of its default."""
    defaults, inputs = {tensor.name: tensor for tensor in graph.initializer}, []
    for item in graph.input:
        if item.name in names:
            default = defaults[item.name]
            shape = None if item.type.tensor_type.HasField("shape") else tuple(default.dims)
            inputs.append(
                _input(item, shape, None, reading.read_computed_dtype(default.data_type, f"input {item.name!r}"))
            )
    return inputs


def _inputs(graph: onnx.GraphProto, shapes: Shapes, dtype: str | Mapping[str, str]) -> list[Var]:
    weights = {tensor.name for tensor in graph.initializer}
    declared = [item for item in graph.input if item.name not in weights]
    names = [item.name for item in declared]
    dtypes, default_dtype = (dtype, "float32") if isinstance(dtype, Mapping) else ({}, dtype)
    if not isinstance(shapes, Mapping):
        raise ProgramError(f"the shapes are {reprlib.repr(shapes)}; they must map input names to dims")
    for name in (*shapes, *dtypes):
        if name not in names:
            raise ProgramError(f"the model has no input {name!r}; its inputs are {', '.join(map(repr, names))}")
    return [_input(item, shapes.get(item.name), dtypes.get(item.name), default_dtype) for item in declared]


def _input(declared: onnx.ValueInfoProto, shape: Sequence[Any] | None, dtype: str | None, default_dtype: str) -> Var:
    """An optional input must be given."""
    held = reading.held_type(declared)
    owner, tensor_type = f"input {declared.name!r}", held.tensor_type
    if declared.name == RANDOM_STATE:
        raise ProgramError(f"{owner} has a name that is reserved; rename it")
    if (kind := held.WhichOneof("value")) not in (None, "tensor_type"):
        raise ProgramError(f"{owner} has a {kind}; it must be a tensor")
    if dtype is None:
        dtype = reading.read_computed_dtype(tensor_type.elem_type, owner) if tensor_type.elem_type else default_dtype
    own_shape = reading.read_shape(tensor_type)
    if (dims := own_shape if shape is None else shape) is None:
        raise ProgramError(f"{owner} declares no shape; give it one, with relay.Any() for each free dim")
    with errors_about(owner):
        found = TensorType(dims, dtype)
    if own_shape is not None and found.rank != len(own_shape):
        raise ProgramError(f"{owner} has rank {len(own_shape)}, but the shape given for it has {found.rank} dims")
    return Var(declared.name, found)
