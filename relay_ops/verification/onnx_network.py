"""An ONNX file beside ONNX Runtime."""

import functools
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from relay_ops.frontend.files import load
from relay_ops.frontend.onnx import from_onnx
from relay_ops.frontend.onnx.reading import with_external_data
from relay_ops.frontend.onnx.walk import name_of, order_of, reads_of
from relay_ops.ir.module import IRModule
from relay_ops.ir.types import TensorType
from relay_ops.limits import thread_limit
from relay_ops.verification.network import Graph, Network, Node, Part, Program, needs
from relay_ops.verification.runtimes import Inputs, OnnxRuntime

_GIVE_SEQUENCES = ("SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert", "SequenceMap")
_NOT_TENSORS = (*_GIVE_SEQUENCES, "SplitToSequence", "Optional")
# These give what they are given.
_PASS_ON = ("Identity", "If", "Loop", "OptionalGetElement")
# From this version of the format on, a weight need not be listed among the inputs.
_WEIGHTS_APART = 4


def onnx_network(path: Path, shapes: Any, signature: str | None) -> Network:
    module = load(path, shapes=shapes, signature=signature)
    needs("onnxruntime", "onnxruntime", OnnxRuntime.name, path)
    program = Program(lambda: module, [partial(OnnxRuntime, path, thread_limit(), plain=p) for p in (False, True)])
    graph = functools.cache(partial(_graph, path))
    return Network(OnnxRuntime.name, program, lambda inputs: graph(tuple(inputs)), path.stem)


def _graph(path: Path, inputs: tuple[str, ...]) -> Graph:
    model, others = with_external_data(path), set[str]()
    nodes: dict[Node, onnx.NodeProto] = {}
    for proto in (model.graph.node[number] for number in order_of(model.graph.node)):
        reads, outputs = [name for name in reads_of(proto) if name], [name for name in proto.output if name]
        inner = (each.op_type for attribute in proto.attribute for each in attribute.g.node)
        passes_on = proto.op_type in _PASS_ON and not (others.isdisjoint(reads) and set(inner).isdisjoint(_NOT_TENSORS))
        if passes_on or proto.op_type in _NOT_TENSORS:
            others.update(outputs)
        nodes[Node(name_of(proto), reads, outputs, others.isdisjoint(outputs))] = proto
    whole = Part(tuple(nodes), inputs, tuple(item.name for item in model.graph.output))
    is_quantised = any("QuantizeLinear" in p.op_type or p.op_type.startswith("Q") for p in nodes.values())
    return Graph(whole, partial(_program, model, nodes), is_quantised)


def _program(
    model: onnx.ModelProto, nodes: Mapping[Node, onnx.NodeProto], part: Part, types: Mapping[str, TensorType], _: Inputs
) -> Program:
    read = {*part.outputs, *(key for node in part.nodes for key in node.inputs)}.difference(part.inputs)
    graph = onnx.helper.make_graph(
        [nodes[node] for node in part.nodes],
        "part",
        [_declared(key, types[key]) for key in part.inputs],
        [onnx.ValueInfoProto(name=key) for key in part.outputs],
        [tensor for tensor in model.graph.initializer if tensor.name in read],
    )
    version = max(model.ir_version, _WEIGHTS_APART)
    cut = onnx.helper.make_model(graph, ir_version=version, opset_imports=model.opset_import, functions=model.functions)

    def imported() -> IRModule:
        return from_onnx(cut)[0]

    def runtime(plain: bool) -> OnnxRuntime:
        return OnnxRuntime(cut.SerializeToString(), 1, plain=plain)

    runtimes = [partial(runtime, plain) for plain in (False, True)]
    return Program(imported, runtimes, lambda: ("program.onnx", cut.SerializeToString()))


def _declared(name: str, declared: TensorType) -> onnx.ValueInfoProto:
    dims = [dim if isinstance(dim, int) else None for dim in declared.shape]
    return onnx.helper.make_tensor_value_info(
        name, onnx.helper.np_dtype_to_tensor_dtype(np.dtype(declared.dtype)), dims
    )
