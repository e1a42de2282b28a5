"""A TFLite file beside LiteRT, whose package also has the classes with which a file is written."""

import copy
import functools
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import flatbuffers

from relay_ops.frontend.files import load
from relay_ops.frontend.tflite.importer import from_tflite
from relay_ops.frontend.tflite.reader import read
from relay_ops.frontend.tflite.walk import label_of
from relay_ops.ir.types import TensorType
from relay_ops.limits import thread_limit
from relay_ops.transform.bind import with_params
from relay_ops.verification.network import Graph, Network, Node, Part, Program, needs
from relay_ops.verification.runtimes import Inputs, LiteRT

_RUN_SUBGRAPHS = ("IF", "WHILE", "STABLEHLO")
# The fields of an operator that number tensors.
_LISTS = ("inputs", "outputs", "intermediates")


def tflite_network(path: Path, shapes: Any, signature: str | None) -> Network:
    module = load(path, shapes=shapes, signature=signature)
    needs("ai-edge-litert", "ai_edge_litert", LiteRT.name, path)
    file = functools.cache(partial(_File, path, signature, keeps_shapes=not shapes))

    def runtime(plain: bool) -> LiteRT:
        return LiteRT(path if signature is None else file().packed(file().graph.whole), thread_limit(), plain=plain)

    program = Program(lambda: module, [partial(runtime, plain) for plain in (False, True)])
    return Network(LiteRT.name, program, lambda _: file().graph, path.stem)


class _File:
    """The subgraph that is called. A tensor's key is its number."""

    def __init__(self, path: Path, signature: str | None, *, keeps_shapes: bool) -> None:
        from ai_edge_litert import schema_py_generated as schema

        content, self._schema, self._keeps_shapes = path.read_bytes(), schema, keeps_shapes
        self._model, records = schema.ModelT.InitFromPackedBuf(content), read(content, str(path))
        for buffer in self._model.buffers:
            if buffer.offset > 1:  # It lies after the tables.
                buffer.data, buffer.offset, buffer.size = content[buffer.offset :][: buffer.size], 0, 0
        entry = records.signatures[signature] if signature is not None else None
        called = entry.graph if entry else records.subgraphs[0]
        self._subgraph = self._model.subgraphs[[each is called for each in records.subgraphs].index(True)]
        ends = [*self._subgraph.inputs, *self._subgraph.outputs]
        numbers = dict(zip([*called.inputs, *called.outputs], ends, strict=True))
        inputs, outputs = (entry.inputs.values(), entry.outputs) if entry else (called.inputs, called.outputs)
        self._operators, self._run_subgraphs = {}, set()
        for number, (record, operator) in enumerate(zip(called.operators, self._subgraph.operators, strict=True)):
            node = Node(label_of(number, record), _keys(operator.inputs), _keys(operator.outputs))
            self._operators[node] = operator
            if record.name.startswith(_RUN_SUBGRAPHS):
                self._run_subgraphs.add(node)
        whole = Part(tuple(self._operators), _keys(map(numbers.get, inputs)), _keys(map(numbers.get, outputs)))
        is_quantised = any(tensor.quantization for record in called.operators for tensor in record.outputs)
        self.graph = Graph(whole, self._program, is_quantised)

    def _program(self, part: Part, types: Mapping[str, TensorType], values: Inputs) -> Program:
        content = self.packed(part, {key: (values[key].shape, types[key]) for key in part.inputs})
        runtimes = [partial(LiteRT, content, 1, plain=plain) for plain in (False, True)]
        return Program(
            lambda: with_params("relay.verify", *from_tflite(content)), runtimes, lambda: ("program.tflite", content)
        )

    def packed(self, part: Part, inputs: Mapping[str, tuple[tuple[int, ...], TensorType]] | None = None) -> bytes:
        """A file of that part, whose `inputs` have these shapes and types."""
        schema, operators = self._schema, [copy.copy(self._operators[node]) for node in part.nodes]
        used = [key for operator in operators for field in _LISTS for key in _keys(getattr(operator, field))]
        places = {key: place for place, key in enumerate(dict.fromkeys([*part.inputs, *used, *part.outputs]))}
        for operator in operators:
            for field in _LISTS:
                if (numbers := getattr(operator, field)) is not None:
                    setattr(operator, field, [places.get(str(number), -1) for number in numbers])
        tensors = {key: copy.copy(self._subgraph.tensors[int(key)]) for key in places}
        for key in () if self._keeps_shapes else (key for node in part.nodes for key in node.outputs):
            if tensors[key].shape is not None:
                tensors[key].shapeSignature = [-1] * len(tensors[key].shape)
        for key, (shape, declared) in (inputs or {}).items():
            tensors[key].shape = list(shape)
            tensors[key].shapeSignature = [dim if isinstance(dim, int) else -1 for dim in declared.shape]
        ends = [places[key] for key in part.inputs], [places[key] for key in part.outputs]
        subgraphs = [schema.SubGraphT(list(tensors.values()), *ends, operators)]
        if not self._run_subgraphs.isdisjoint(part.nodes):
            subgraphs += self._model.subgraphs[1:]
        held = {tensor.buffer for subgraph in subgraphs for tensor in subgraph.tensors}
        buffers = [buffer if n in held else schema.BufferT() for n, buffer in enumerate(self._model.buffers)]
        model = schema.ModelT(version=3, operatorCodes=self._model.operatorCodes, subgraphs=subgraphs, buffers=buffers)
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def _keys(numbers: Any) -> tuple[str, ...]:
    return () if numbers is None else tuple(str(number) for number in numbers if number >= 0)
