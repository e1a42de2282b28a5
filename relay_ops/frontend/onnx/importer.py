"""The walk over an ONNX graph, which gathers every refusal before it raises one error."""

from __future__ import annotations

import graphlib
import reprlib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import onnx

from relay_ops.errors import ProgramError
from relay_ops.frontend.onnx import elementwise, image, reading, tensors  # noqa: F401 (these fill the table)
from relay_ops.frontend.onnx.node import Node, find_converter
from relay_ops.graph.elaborate import Typer
from relay_ops.ir import attributes as kinds
from relay_ops.ir.expr import Constant, Expr, Function, Tuple, Var, post_order, substitute
from relay_ops.ir.module import IRModule
from relay_ops.ir.types import TensorType

MAX_NODES = 100_000
_STANDARD_DOMAINS = ("", "ai.onnx")

Shapes = Mapping[str, Sequence[Any]]


def from_onnx(
    model: onnx.ModelProto,
    shape: Shapes | None = None,
    dtype: str | Mapping[str, str] = "float32",
    opset: int | None = None,
    freeze_params: bool = True,
) -> tuple[IRModule, dict[str, np.ndarray]]:
    """Import an ONNX model. A dim that it leaves open becomes `Any`.

    Args:
        shape: Dims by input name, as integers or `relay.Any()`, in place of the declared ones.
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
    if not isinstance(model, onnx.ModelProto):
        raise ProgramError(f"from_onnx takes an onnx.ModelProto, not a {type(model).__name__}; relay.load reads files")
    if not model.graph.output:
        raise ProgramError("the model has no outputs: it is damaged or truncated, or is not an ONNX model")
    if len(model.graph.node) > MAX_NODES:
        raise ProgramError(f"the model has {len(model.graph.node):,} nodes; the limit is {MAX_NODES:,}")
    inputs = _inputs(model.graph, {} if shape is None else shape, dtype)
    importer = _Importer(model.graph, inputs, _opset(model, opset))
    body = importer.result()
    used = set() if freeze_params else set(post_order(body))
    weights = {name: constant for name, constant in importer.weights.items() if constant in used}
    variables = {constant: Var(name, constant.checked_type) for name, constant in weights.items()}
    main = Function([*inputs, *variables.values()], substitute(body, dict(variables.items())))
    return IRModule.from_expr(main), {name: constant.data.copy() for name, constant in weights.items()}


def load_onnx(path: Path, shapes: Shapes | None) -> IRModule:
    """The module in an ONNX file, with its weights as constants."""
    try:
        return from_onnx(reading.read_model(path), shapes)[0]
    except ProgramError as error:
        raise ProgramError(f"{path}: {error}") from None


def _opset(model: onnx.ModelProto, chosen: int | None) -> int:
    if chosen is not None:
        return kinds.checked("from_onnx", "opset", kinds.integer, chosen)
    for entry in model.opset_import:
        if entry.domain in _STANDARD_DOMAINS:
            return entry.version
    if model.opset_import and not any(node.domain in _STANDARD_DOMAINS for node in model.graph.node):
        return 1
    raise ProgramError("the model names no opset of ONNX's own operators: it is damaged or truncated")


def _inputs(graph: onnx.GraphProto, shapes: Shapes, dtype: str | Mapping[str, str]) -> list[Var]:
    # Early versions of the format list the weights among the inputs.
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
    owner, tensor_type = f"input {declared.name!r}", declared.type.tensor_type
    if (kind := declared.type.WhichOneof("value")) not in (None, "tensor_type"):
        raise ProgramError(f"{owner} has a {kind}; it must be a tensor")
    if dtype is None:
        dtype = reading.read_dtype(tensor_type.elem_type, owner) if tensor_type.elem_type else default_dtype
    own_shape = reading.read_shape(tensor_type)
    if (dims := own_shape if shape is None else shape) is None:
        raise ProgramError(f"{owner} declares no shape; give it one, with relay.Any() for each free dim")
    try:
        found = TensorType(dims, dtype)
    except ProgramError as error:
        raise ProgramError(f"{owner}: {error}") from None
    if own_shape is not None and found.rank != len(own_shape):
        raise ProgramError(f"{owner} has rank {len(own_shape)}, but the shape given for it has {found.rank} dims")
    return Var(declared.name, found)


def _name(node: onnx.NodeProto) -> str:
    return str(node.name or next(iter(node.output), "unnamed"))


class _Importer:
    def __init__(self, graph: onnx.GraphProto, inputs: Sequence[Var], opset: int) -> None:
        self.weights: dict[str, Constant] = {}
        self._graph = graph
        self._opset = opset
        self._typer = Typer()
        self._initializers = {tensor.name: tensor for tensor in graph.initializer}
        # None stands for the result of a node that was refused, or that follows one.
        self._values: dict[str, Expr | None] = {item.name_hint: item for item in inputs}
        sources = [*(item.name_hint for item in inputs), *(tensor.name for tensor in graph.initializer)]
        for name, count in Counter([*sources, *(name for node in graph.node for name in node.output if name)]).items():
            if count > 1:
                raise ProgramError(f"the model is damaged: it defines {name!r} {count} times")
        if graph.sparse_initializer:
            names = ", ".join(repr(tensor.values.name) for tensor in graph.sparse_initializer)
            raise ProgramError(f"sparse initializers are not supported: {names}")

    def result(self) -> Expr:
        refusals = {}
        for number in self._order():
            node = self._graph.node[number]
            self._values.update(dict.fromkeys(filter(None, node.output)))
            try:
                self._convert(node)
            except ProgramError as error:
                kind = node.op_type if node.domain in _STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"
                # A relation's message begins with its operator and the node's name.
                refusals[number] = f"{kind} ({_name(node)}): {str(error).split(f' ({_name(node)}): ', 1)[-1]}"
        if refusals:
            lines = "".join(f"\n  {refusals[number]}" for number in sorted(refusals))
            raise ProgramError(f"{len(refusals)} of the model's nodes cannot be imported:{lines}")
        outputs = [cast(Expr, self._value(item.name)) for item in self._graph.output]
        return outputs[0] if len(outputs) == 1 else Tuple(outputs)

    def _order(self) -> list[int]:
        """The nodes' numbers, each after those that it reads. Edited models often hold them out of order."""
        nodes = self._graph.node
        makers = {name: number for number, node in enumerate(nodes) for name in node.output if name}
        needs = {number: [makers[name] for name in node.input if name in makers] for number, node in enumerate(nodes)}
        try:
            return list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError as error:
            raise ProgramError(f"the model is damaged: node {_name(nodes[error.args[1][0]])} feeds itself") from None

    def _value(self, name: str) -> Expr | None:
        if name not in self._values:
            if name not in self._initializers:
                raise ProgramError(f"the model is damaged: nothing in it defines {name!r}")
            self._values[name] = self.weights[name] = Constant(reading.read_tensor(self._initializers[name]))
        return self._values[name]

    def _convert(self, node: onnx.NodeProto) -> None:
        if node.domain not in _STANDARD_DOMAINS:
            raise ProgramError("this operator is not supported")
        converter = find_converter(node.op_type, self._opset)
        attrs = converter.bind({attribute.name: reading.read_attribute(attribute) for attribute in node.attribute})
        converter.check_inputs(node.input)
        if len(node.output) != 1:
            raise ProgramError(f"it has {len(node.output)} outputs; it must have 1")
        inputs = [self._value(name) if name else None for name in node.input]
        if not any(name and value is None for name, value in zip(node.input, inputs, strict=True)):
            result = converter.build(Node(_name(node), attrs, self._typer), *inputs)
            self._typer.type_of(result)
            self._values[node.output[0]] = result
