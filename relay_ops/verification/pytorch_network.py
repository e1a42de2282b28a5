"""A PyTorch module or exported program beside PyTorch's own eager kernels."""

import operator
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.export.graph_signature import InputKind
from torch.utils._pytree import tree_leaves

from relay_ops.frontend.pytorch import from_pytorch
from relay_ops.frontend.pytorch.preparing import prepared
from relay_ops.frontend.pytorch.walk import label_of, nodes_of
from relay_ops.ir.module import IRModule
from relay_ops.ir.types import TensorType
from relay_ops.runtime.random_state import without_state
from relay_ops.transform.bind import with_params
from relay_ops.verification.network import Graph, Network, Node, Part, Program, SourceError
from relay_ops.verification.runtimes import Inputs


class _Eager:
    def __init__(self, model: Any) -> None:
        self._model = model.module() if isinstance(model, torch.export.ExportedProgram) else model
        self._spec = model.call_spec.in_spec if isinstance(model, torch.export.ExportedProgram) else None
        # An argument that is not a tensor keeps the value that it was traced with.
        specs = model.graph_signature.input_specs if self._spec else ()
        self._arguments = [spec.arg for spec in specs if spec.kind is InputKind.USER_INPUT]

    def run(self, inputs: Inputs) -> list[np.ndarray]:
        args, keywords = _tensors(inputs), {}
        if self._spec:
            given = iter(args)
            args, keywords = self._spec.unflatten(
                [x.value if hasattr(x, "value") else next(given) for x in self._arguments]
            )
        with torch.no_grad():
            results = tree_leaves(self._model(*args, **keywords))
        return [torch.as_tensor(x).numpy(force=True) for x in results if isinstance(x, torch.Tensor | int | float)]


def _tensors(inputs: Inputs) -> list[torch.Tensor]:
    return [torch.from_numpy(np.array(array)) for array in inputs.values()]


def _imported(model: Any, input_infos: Any) -> IRModule:
    return with_params("relay.verify", *from_pytorch(model, input_infos))


def pytorch_network(model: Any, input_infos: Any) -> Network:
    module = _imported(model, input_infos)
    types = without_state({param.name_hint: param.type_annotation for param in module["main"].params})
    program = Program(lambda: module, [partial(_Eager, model)])
    return Network("PyTorch", program, partial(_graph, model, types), type(model).__name__)


def _graph(model: Any, types: Mapping[str, Any], inputs: Inputs) -> Graph:
    """A module may branch on its sizes, so it is traced at these."""
    if not isinstance(model, torch.export.ExportedProgram):
        examples, free = _tensors(inputs), torch.export.ShapesCollection()
        for example, declared in zip(examples, types.values(), strict=True):
            free[example] = {
                a: torch.export.Dim.AUTO for a, dim in enumerate(declared.shape) if not isinstance(dim, int)
            }
        try:
            model = torch.export.export(model, tuple(examples), dynamic_shapes=free, strict=False)
        except Exception as error:  # PyTorch has no one class for these.
            raise SourceError(f"torch.export failed: {error}".partition("\n")[0]) from None
    program = prepared(model)
    if any(node.target._schema.is_mutable for node in nodes_of(program) if hasattr(node.target, "_schema")):
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            program = program.run_decompositions({})  # A tensor that is written to has no one value.
    traced = {node.name: node for node in program.graph.nodes}
    held = {
        name: operator.attrgetter(x.target)(program.graph_module) for name, x in traced.items() if x.op == "get_attr"
    }
    given, stored = [], {**program.state_dict, **program.constants}
    for node, spec in zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True):
        if spec.kind is not InputKind.USER_INPUT:
            held[node.name] = stored[spec.target].detach()
        elif _is_tensor(node):
            given.append(node.name)
        else:
            held[node.name] = spec.arg.value
    calls = [node for node in traced.values() if node.op == "call_function"]
    nodes = [Node(_label(x), [source.name for source in x.all_input_nodes], [x.name], _is_tensor(x)) for x in calls]
    outputs = [x.name for x in tree_leaves(program.graph.output_node().args) if isinstance(x, torch.fx.Node)]
    is_quantised = any("quantize" in str(node.target) for node in calls)
    return Graph(Part(tuple(nodes), tuple(given), tuple(outputs)), partial(_program, traced, held), is_quantised)


def _is_tensor(node: torch.fx.Node) -> bool:
    return isinstance(value := node.meta.get("val"), torch.Tensor) and not value.is_complex()


def _label(node: torch.fx.Node) -> str:
    return _label(node.args[0]) if node.target is operator.getitem else label_of(node)


def _program(
    traced: Mapping[str, torch.fx.Node],
    held: Mapping[str, Any],
    part: Part,
    _: Mapping[str, TensorType],
    values: Inputs,
) -> Program:
    """A dim is free only if it was so in the trace, which may have baked in the others."""
    graph, root = torch.fx.Graph(), torch.nn.Module()
    copies = {key: graph.placeholder(f"input_{place}") for place, key in enumerate(part.inputs)}

    def copy_of(key: str) -> Any:
        if key not in copies and isinstance(held[key], torch.Tensor | torch.nn.Module):
            (root.register_buffer if isinstance(held[key], torch.Tensor) else root.add_module)(key, held[key])
            copies[key] = graph.get_attr(key)
        return copies[key] if key in copies else held[key]

    for [key] in (node.outputs for node in part.nodes):
        args, keywords = torch.fx.node.map_arg((traced[key].args, traced[key].kwargs), lambda x: copy_of(x.name))
        copies[key] = graph.create_node("call_function", traced[key].target, args, keywords, name=key)
    graph.output(tuple(map(copy_of, part.outputs)))
    module = torch.fx.GraphModule(root, graph).eval()
    infos = [(key, (list(map(_dim, traced[key].meta["val"].shape)), values[key].dtype.name)) for key in part.inputs]
    imported = partial(_imported, module, infos)
    return Program(imported, [partial(_Eager, module)], lambda: ("program.relay", imported().astext().encode()))


def _dim(size: Any) -> int | None:
    return None if isinstance(size, torch.SymInt) and not size.node.expr.is_number else int(size)
