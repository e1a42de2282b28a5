"""The walk over an ONNX graph, its branches and its functions, which gathers every refusal before it raises one."""

from __future__ import annotations

import graphlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx

from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common.node import joined, reason_of, refusal
from relay_ops.frontend.onnx import converters, half_floats, qdq, reading  # noqa: F401 (converters registers)
from relay_ops.frontend.onnx.node import CONVERTERS, Node, find_converter
from relay_ops.frontend.onnx.reading import STANDARD_DOMAINS
from relay_ops.graph.typer import Typer
from relay_ops.ir.expr import Constant, Expr, Function, If, Tuple, TupleGetItem, Var
from relay_ops.ir.operator import Attrs

# The operators that hold graphs, and so are not in the table.
CONTROL_FLOW = ("If",)
MAX_DEPTH = 32  # of branches and function calls
# The result of a node that was refused, or that follows one.
_REFUSED = Constant(np.empty(0))

_Attributes = Mapping[str, onnx.AttributeProto]


@dataclass
class _Scope:
    """The names of one graph. A branch also sees those of its `outer` scope. None is an input that was left out."""

    opset: int
    values: dict[str, Expr | None]
    outer: _Scope | None = None
    initializers: dict[str, onnx.TensorProto] = field(default_factory=dict)
    # Within a function: the attributes of the call, and its name for messages.
    attributes: _Attributes = field(default_factory=dict)
    prefix: str = ""
    # The number of each node that leads here and of its branch, by which refusals are listed.
    path: tuple[int, ...] = ()


def supported_operators() -> list[str]:
    return sorted([*CONVERTERS, *CONTROL_FLOW])


def _name(node: onnx.NodeProto) -> str:
    return str(node.name or next(iter(node.output), "unnamed"))


def _kind(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute if node.op_type in CONTROL_FLOW else ():
        yield from (name for inner in attribute.g.node for name in _reads(inner))
        yield from (item.name for item in attribute.g.output)


def _order(nodes: Sequence[onnx.NodeProto]) -> Sequence[int]:
    """The nodes' numbers, each after those that it reads. Edited models often hold them out of order."""
    makers = {name: number for number, node in enumerate(nodes) for name in node.output if name}
    needs = {number: [makers[name] for name in _reads(node) if name in makers] for number, node in enumerate(nodes)}
    try:
        return list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        raise ProgramError(f"the model is damaged: node {_name(nodes[error.args[1][0]])} feeds itself") from None


class Walk:
    """Converts a model's nodes. `weights` collects the main graph's initializers that they read."""

    def __init__(self, model: onnx.ModelProto, file: Path | None, opset: int, max_nodes: int) -> None:
        self.weights: dict[str, Constant] = {}
        self._model, self._file, self._opset, self._max_nodes = model, file, opset, max_nodes
        self._functions = {(item.domain, item.name, item.overload): item for item in model.functions}
        self._typer = Typer()
        self._refusals: dict[tuple[int, ...], str] = {}
        self._count = 0
        self._over_limit = False

    def function(self, inputs: Sequence[Var], weights: Mapping[str, Constant]) -> Function:
        """`inputs`, and `weights` that are read already, replace the initializers of their names."""
        values: dict[str, Expr | None] = {**weights, **{item.name_hint: item for item in inputs}}
        outputs = self._graph(self._model.graph, _Scope(self._opset, values))
        if self._refusals:
            raise refusal(len(self._refusals), [self._refusals[path] for path in sorted(self._refusals)])
        return self._typer.function(inputs, joined(outputs))

    def _graph(self, graph: onnx.GraphProto, scope: _Scope) -> list[Expr]:
        if graph.sparse_initializer:
            names = ", ".join(repr(tensor.values.name) for tensor in graph.sparse_initializer)
            raise ProgramError(f"sparse initializers are not supported: {names}")
        scope.initializers = {tensor.name: tensor for tensor in graph.initializer}
        self._nodes(graph.node, scope, [tensor.name for tensor in graph.initializer if tensor.name not in scope.values])
        outputs = [self._output(item.name, scope) for item in graph.output]
        for item, output in zip(graph.output, outputs, strict=True):
            if isinstance(output, Tuple):
                raise ProgramError(f"output {item.name!r} is a sequence; it must be a tensor")
        return outputs

    def _nodes(self, nodes: Sequence[onnx.NodeProto], scope: _Scope, constants: Sequence[str] = ()) -> None:
        self._count += len(nodes)
        self._over_limit = self._count > self._max_nodes or len(scope.path) > 2 * MAX_DEPTH
        if self._count > self._max_nodes:
            raise ProgramError(f"the model has at least {self._count:,} nodes; the limit is {self._max_nodes:,}")
        if self._over_limit:
            raise ProgramError(f"the model's functions or branches are nested more than {MAX_DEPTH} deep")
        defined = [*scope.values, *constants, *(name for node in nodes for name in node.output if name)]
        for name, count in Counter(defined).items():
            if count > 1:
                raise ProgramError(f"the model is damaged: it defines {name!r} {count} times")
        for number in _order(nodes):
            node, label = nodes[number], scope.prefix + _name(nodes[number])
            try:
                results = self._node(node, label, scope, (*scope.path, number))
            except ProgramError as error:
                if self._over_limit or isinstance(error, reading.ExternalDataError):
                    raise
                self._refusals[*scope.path, number] = f"{_kind(node)} ({label}): {reason_of(error, label)}"
                results = [_REFUSED] * len(node.output)
            scope.values.update((name, result) for name, result in zip(node.output, results, strict=False) if name)

    def _value(self, name: str, scope: _Scope) -> Expr | None:
        while name not in scope.values and name not in scope.initializers:
            if scope.outer is None:
                raise ProgramError(f"the model is damaged: nothing in it defines {name!r}")
            scope = scope.outer
        if name not in scope.values:
            scope.values[name] = constant = Constant(reading.read_tensor(scope.initializers[name], self._file))
            if not scope.path:
                self.weights[name] = constant
        return scope.values[name]

    def _output(self, name: str, scope: _Scope) -> Expr:
        if (value := self._value(name, scope)) is None:
            raise ProgramError(f"output {name!r} is an input that was left out")
        return value

    def _node(self, node: onnx.NodeProto, label: str, scope: _Scope, path: tuple[int, ...]) -> Sequence[Expr]:
        attributes = {
            item.name: scope.attributes.get(item.ref_attr_name) if item.ref_attr_name else item
            for item in node.attribute
        }
        given = {name: item for name, item in attributes.items() if item is not None}
        wanted = max((number + 1 for number, name in enumerate(node.output) if name), default=0)
        results: Sequence[Expr]
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            inner = _Scope(scope.opset, {}, prefix=f"{label}/", path=(*path, 0))
            results = self._call(function, self._inputs(node, scope), given, inner)
        elif _kind(node) in CONTROL_FLOW:
            results = self._if(Node(label, self._typer, Attrs()), self._inputs(node, scope), given, scope, path)
        else:
            converter = find_converter(_kind(node), scope.opset)
            attrs = converter.bind({name: reading.read_attribute(item, self._file) for name, item in given.items()})
            inputs = self._inputs(node, scope)
            converter.check_inputs([value is not None for value in inputs])
            if _REFUSED in inputs:
                return [_REFUSED] * wanted
            # A part of a Split counts even if it has no name.
            count = len(node.output) if node.op_type == "Split" else wanted
            converting = Node(label, self._typer, attrs, count)
            results = qdq.fused(converting, half_floats.converted(converter, converting, inputs), inputs)
        if not 1 <= wanted <= len(results):
            raise ProgramError(f"it has {wanted} outputs, but gives {len(results)}")
        for result in results[:wanted]:
            for tensor in result.fields if isinstance(result, Tuple) else [result]:
                self._typer.type_of(tensor)
        return results

    def _inputs(self, node: onnx.NodeProto, scope: _Scope) -> list[Expr | None]:
        return [self._value(name, scope) if name else None for name in node.input]

    def _call(
        self, function: onnx.FunctionProto, inputs: list[Expr | None], given: _Attributes, scope: _Scope
    ) -> list[Expr]:
        if len(inputs) > len(function.input):
            raise ProgramError(f"it has {len(inputs)} inputs; it takes at most {len(function.input)}")
        scope.values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        scope.attributes = {**{item.name: item for item in function.attribute_proto}, **given}
        if unknown := set(given) - {*function.attribute, *(item.name for item in function.attribute_proto)}:
            raise ProgramError(f"its function has no attribute {min(unknown)}")
        scope.opset = reading.read_opset(function.opset_import) or scope.opset
        self._nodes(function.node, scope)
        return [self._output(name, scope) for name in function.output]

    def _if(
        self, node: Node, inputs: list[Expr | None], given: _Attributes, scope: _Scope, path: tuple[int, ...]
    ) -> Sequence[Expr]:
        def branch(name: str) -> list[Expr]:
            inner = (*path, name == "else_branch")
            return self._graph(given[name].g, _Scope(scope.opset, {}, scope, {}, scope.attributes, scope.prefix, inner))

        if len(inputs) != 1 or inputs[0] is None or set(given) != {"then_branch", "else_branch"}:
            raise ProgramError("it needs one input, a then_branch and an else_branch, and nothing else")
        condition = inputs[0]
        if condition is not _REFUSED and (taken := node.scalar(condition)) is not None:
            # Exporters guard a Squeeze in this way, so the other branch may be one that cannot be typed.
            return branch("then_branch" if taken else "else_branch")
        first, second = branch("then_branch"), branch("else_branch")
        if _REFUSED in (condition, *first, *second):
            return [_REFUSED] * len(first)
        for one, other in zip(first, second, strict=False):
            if Tuple not in (type(one), type(other)) and node.rank(one) != node.rank(other):
                raise ProgramError(
                    f"one branch gives {node.type_of(one)} and the other {node.type_of(other)}; they must agree in "
                    "rank. PyTorch writes this for the squeeze of a free dim: fix that dim with shapes= or --shape"
                )
        chosen = If(build.reshape(node, condition, []), Tuple(first), Tuple(second))
        return [TupleGetItem(chosen, number) for number in range(len(first))]
