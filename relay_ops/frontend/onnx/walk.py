"""The walk over an ONNX graph, its branches and its functions, which gathers every refusal before it raises one."""

from __future__ import annotations

import graphlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx

from relay_ops.errors import ProgramError
from relay_ops.frontend.common import builders as build
from relay_ops.frontend.common.draws import Draws
from relay_ops.frontend.common.node import joined, reason_of, refusal
from relay_ops.frontend.onnx import converters, forks, half_floats, qdq, reading  # noqa: F401 (converters registers)
from relay_ops.frontend.onnx.definitions import DEFINED, definition
from relay_ops.frontend.onnx.forks import Fork, Outputs, Route
from relay_ops.frontend.onnx.loops import WITH_BODY, Body
from relay_ops.frontend.onnx.node import CONVERTERS, Node, find_converter
from relay_ops.frontend.onnx.reading import STANDARD_DOMAINS
from relay_ops.graph.typer import Typer
from relay_ops.ir.expr import Constant, Expr, Function, Tuple, Var
from relay_ops.ir.operator import Attrs
from relay_ops.ir.scalar import Value

# The operators that hold graphs, and so are not in the table.
CONTROL_FLOW = ("If", *WITH_BODY)
MAX_DEPTH = 32  # of branches and function calls
MAX_FORKS = 64  # the times that the rest of a graph is converted again, for a branch of another rank
# The operators that may read a weight of 4 bits.
_FOUR_BIT_READERS = ("Cast", "DequantizeLinear", "GatherBlockQuantized")
# The result of a node that was refused, or that follows one.
_REFUSED = Constant(np.empty(0))

_Attributes = Mapping[str, onnx.AttributeProto]
_Numbered = Sequence[tuple[int, onnx.NodeProto]]


class _RefusedBody(ProgramError):
    """Its argument is the refusals of the nodes in a loop's body."""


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
    # The initializers that have been read, which the sides of a fork share.
    constants: dict[str, Constant] = field(default_factory=dict)


def supported_operators() -> list[str]:
    return sorted([*CONVERTERS, *CONTROL_FLOW, *DEFINED])


def name_of(node: onnx.NodeProto) -> str:
    return str(node.name or next(iter(node.output), "unnamed"))


def _kind(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"


def reads_of(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute if node.op_type in CONTROL_FLOW else ():
        own = {item.name for item in attribute.g.input}
        yield from (name for inner in attribute.g.node for name in reads_of(inner) if name not in own)
        yield from (item.name for item in attribute.g.output if item.name not in own)


def order_of(nodes: Sequence[onnx.NodeProto]) -> Sequence[int]:
    """The nodes' numbers, each after those that it reads. Edited models often hold them out of order."""
    makers = {name: number for number, node in enumerate(nodes) for name in node.output if name}
    needs = {number: [makers[name] for name in reads_of(node) if name in makers] for number, node in enumerate(nodes)}
    try:
        return list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        raise ProgramError(f"the model is damaged: node {name_of(nodes[error.args[1][0]])} feeds itself") from None


class Walk:
    """Converts a model's nodes. `weights` collects the main graph's initializers that they read."""

    def __init__(self, model: onnx.ModelProto, file: Path | None, opset: int, max_nodes: int) -> None:
        self.weights: dict[str, Constant] = {}
        self._model, self._file, self._opset, self._max_nodes = model, file, opset, max_nodes
        self._functions = {(item.domain, item.name, item.overload): item for item in model.functions}
        self._typer = Typer()
        self._refusals: dict[tuple[int, ...], str] = {}
        self._draws, self._halves = Draws(), half_floats.HalfFloats()
        # What the sides of the forks that lead here take each condition to be.
        self._assumed: dict[Value, bool] = {}
        self._count = self._forks = 0
        self._over_limit = False

    def function(self, inputs: Sequence[Var], weights: Mapping[str, Constant]) -> Function:
        """`inputs`, and `weights` that are read already, replace the initializers of their names."""
        values: dict[str, Expr | None] = {**weights, **{item.name_hint: item for item in inputs}}
        outputs = self._graph(self._model.graph, _Scope(self._opset, values))
        if self._refusals:
            raise refusal(len(self._refusals), [self._refusals[path] for path in sorted(self._refusals)])
        for item, output in zip(self._model.graph.output, outputs, strict=True):
            if isinstance(output, Tuple):
                raise ProgramError(f"output {item.name!r} is a sequence or an empty optional; it must be a tensor")
        return self._typer.function([*inputs, *self._draws.inputs], joined(outputs))

    def _graph(self, graph: onnx.GraphProto, scope: _Scope) -> Sequence[Expr]:
        shapes = (reading.read_shape(item.type.tensor_type) for item in graph.output)
        return forks.settled(self._forked_graph(graph, scope), [None if dims is None else len(dims) for dims in shapes])

    def _forked_graph(self, graph: onnx.GraphProto, scope: _Scope) -> Outputs:
        if graph.sparse_initializer:
            names = ", ".join(repr(tensor.values.name) for tensor in graph.sparse_initializer)
            raise ProgramError(f"sparse initializers are not supported: {names}")
        scope.initializers = {tensor.name: tensor for tensor in graph.initializer}
        constants = [tensor.name for tensor in graph.initializer if tensor.name not in scope.values]
        return self._nodes(graph.node, [item.name for item in graph.output], scope, constants)

    def _nodes(
        self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], scope: _Scope, constants: Sequence[str] = ()
    ) -> Outputs:
        self._charge(len(nodes), scope)
        defined = [*scope.values, *constants, *(name for node in nodes for name in node.output if name)]
        for name, count in Counter(defined).items():
            if count > 1:
                raise ProgramError(f"the model is damaged: it defines {name!r} {count} times")
        return self._in_order([(number, nodes[number]) for number in order_of(nodes)], outputs, scope)

    def _charge(self, nodes: int, scope: _Scope) -> None:
        self._count += nodes
        if self._count > self._max_nodes:
            excess = f"the model has at least {self._count:,} nodes; the limit is {self._max_nodes:,}"
        elif len(scope.path) > 2 * MAX_DEPTH:
            excess = f"the model's functions or branches are nested more than {MAX_DEPTH} deep"
        elif self._forks > MAX_FORKS:
            excess = (
                f"the model has more than {MAX_FORKS} ways through Ifs whose branches differ in rank. "
                "PyTorch writes one for the squeeze of a free dim: fix that dim with shapes= or --shape"
            )
        else:
            return
        self._over_limit = True
        raise ProgramError(excess)

    def _in_order(self, nodes: _Numbered, outputs: Sequence[str], scope: _Scope) -> Outputs:
        for place, (number, node) in enumerate(nodes):
            label = scope.prefix + name_of(node)
            try:
                results = self._node(node, label, scope, (*scope.path, number))
            except ProgramError as error:
                if self._over_limit or isinstance(error, reading.ExternalDataError):
                    raise
                self._refusals[*scope.path, number] = f"{_kind(node)} ({label}): {reason_of(error, label)}"
                results = [_REFUSED] * len(node.output)
            if isinstance(results, Fork):
                return self._past_fork(results, node, nodes[place + 1 :], outputs, scope)
            scope.values.update((name, result) for name, result in zip(node.output, results, strict=False) if name)
        return [self._output(name, scope) for name in outputs]

    def _past_fork(
        self, fork: Fork, node: onnx.NodeProto, nodes: _Numbered, outputs: Sequence[str], scope: _Scope
    ) -> Outputs:
        """A side on which a node is refused is refused in a call. If all are, the model is."""
        around, assumed, failures = self._refusals, self._assumed, []

        def rest(results: Sequence[Expr], route: Route) -> Outputs:
            self._forks += 1
            self._charge(0, scope)
            self._refusals, self._assumed = {}, assumed | {self._truth(test): holds for test, holds in route}
            values = scope.values | {name: result for name, result in zip(node.output, results, strict=False) if name}
            found = self._in_order(nodes, outputs, replace(scope, values=values))
            failures.append(self._refusals)
            return ProgramError(self._refusals[min(self._refusals)]) if self._refusals else found

        try:
            found = [_REFUSED] * len(outputs) if around else forks.continued(fork, rest)
        finally:
            self._refusals, self._assumed = around, assumed
        if isinstance(found, ProgramError):
            fewest = min(failures, key=len)
            around.update(fewest)
            return [_REFUSED] * len(outputs)
        return found

    def _truth(self, condition: Expr) -> Value:
        """The same for conditions that are provably equal."""
        return self._typer.evaluate(condition).values()[()]

    def _holder(self, name: str, scope: _Scope) -> _Scope:
        while name not in scope.values and name not in scope.initializers:
            if scope.outer is None:
                raise ProgramError(f"the model is damaged: nothing in it defines {name!r}")
            scope = scope.outer
        return scope

    def _is_four_bit(self, name: str, scope: _Scope) -> bool:
        tensor = self._holder(name, scope).initializers.get(name)
        return tensor is not None and tensor.data_type in reading.FOUR_BIT

    def _value(self, name: str, scope: _Scope) -> Expr | None:
        scope = self._holder(name, scope)
        if name in scope.values:
            return scope.values[name]
        if name not in scope.constants:
            scope.constants[name] = constant = Constant(reading.read_tensor(scope.initializers[name], self._file))
            if not scope.path:
                self.weights[name] = constant
        return scope.constants[name]

    def _output(self, name: str, scope: _Scope) -> Expr:
        if (value := self._value(name, scope)) is None:
            raise ProgramError(f"output {name!r} is an input that was left out")
        return value

    def _node(self, node: onnx.NodeProto, label: str, scope: _Scope, path: tuple[int, ...]) -> Sequence[Expr] | Fork:
        attributes = {
            item.name: scope.attributes.get(item.ref_attr_name) if item.ref_attr_name else item
            for item in node.attribute
        }
        given = {name: item for name, item in attributes.items() if item is not None}
        wanted = max((number + 1 for number, name in enumerate(node.output) if name), default=0)
        inner = _Scope(scope.opset, {}, prefix=f"{label}/", path=(*path, 0))
        results: Outputs
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            if unknown := set(given) - {*function.attribute, *(item.name for item in function.attribute_proto)}:
                raise ProgramError(f"its function has no attribute {min(unknown)}")
            results = self._call(function, self._inputs(node, scope), given, inner)
        elif _kind(node) in DEFINED:
            if _REFUSED in (inputs := self._inputs(node, scope)):
                return [_REFUSED] * wanted
            function = definition(node, given, [self._typer.type_of(x) if x else None for x in inputs], scope.opset)
            results = self._call(function, inputs, given, inner, wanted)
        elif _kind(node) == "If":
            results = self._if(Node(label, self._typer, Attrs()), self._inputs(node, scope), given, scope, path)
        elif _kind(node) in WITH_BODY:
            results = self._with_body(node, label, given, scope, path)
        else:
            results = self._converted(node, label, given, scope, wanted)
        if isinstance(results, ProgramError):
            raise results
        if isinstance(results, Fork):
            return results
        if not 1 <= wanted <= len(results):
            raise ProgramError(f"it has {wanted} outputs, but gives {len(results)}")
        for result in results[:wanted]:
            for tensor in result.fields if isinstance(result, Tuple) else [result]:
                self._typer.type_of(tensor)
        return results

    def _converted(
        self, node: onnx.NodeProto, label: str, given: _Attributes, scope: _Scope, wanted: int
    ) -> Sequence[Expr]:
        converter = find_converter(_kind(node), scope.opset)
        attrs = converter.bind({name: reading.read_attribute(item, self._file) for name, item in given.items()})
        inputs = self._inputs(node, scope)
        while inputs and inputs[-1] is None and len(inputs) > converter.most_inputs:
            inputs.pop()
        converter.check_inputs([value is not None for value in inputs])
        if _REFUSED in inputs:
            return [_REFUSED] * wanted
        # A part of a Split counts even if it has no name.
        count = len(node.output) if node.op_type == "Split" else wanted
        four_bit = frozenset(
            x for name, x in zip(node.input, inputs, strict=False) if x and self._is_four_bit(name, scope)
        )
        converting = Node(label, self._typer, attrs, count, four_bit, self._draws)
        return qdq.fused(converting, self._halves.converted(node.op_type, converter, converting, inputs), inputs)

    def _inputs(self, node: onnx.NodeProto, scope: _Scope) -> list[Expr | None]:
        for name in node.input:
            if name and self._is_four_bit(name, scope) and node.op_type not in _FOUR_BIT_READERS:
                raise ProgramError(
                    f"{name!r} has element type int4 or uint4, which only {', '.join(_FOUR_BIT_READERS)} take"
                )
        return [self._value(name, scope) if name else None for name in node.input]

    def _call(
        self,
        function: onnx.FunctionProto,
        inputs: list[Expr | None],
        given: _Attributes,
        scope: _Scope,
        wanted: int | None = None,
    ) -> Outputs:
        if len(inputs) > len(function.input):
            raise ProgramError(f"it has {len(inputs)} inputs; it takes at most {len(function.input)}")
        scope.values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        scope.attributes = {**{item.name: item for item in function.attribute_proto}, **given}
        scope.opset = reading.read_opset(function.opset_import) or scope.opset
        return self._nodes(function.node, function.output[:wanted], scope)

    def _if(
        self, node: Node, inputs: list[Expr | None], given: _Attributes, scope: _Scope, path: tuple[int, ...]
    ) -> Outputs:
        def branch(name: str) -> Outputs:
            inner = _Scope(scope.opset, {}, scope, {}, scope.attributes, scope.prefix, (*path, name == "else_branch"))
            return self._forked_graph(given[name].g, inner)

        if len(inputs) != 1 or inputs[0] is None or set(given) != {"then_branch", "else_branch"}:
            raise ProgramError("it needs one input, a then_branch and an else_branch, and nothing else")
        if (count := len(given["then_branch"].g.output)) != len(given["else_branch"].g.output):
            raise ProgramError("its branches must have as many outputs as each other")
        condition = inputs[0] if inputs[0] is _REFUSED else build.reshape(node, inputs[0], [])
        taken = None if condition is _REFUSED else self._assumed.get(self._truth(condition), node.scalar(condition))
        if taken is not None:
            # Exporters guard a Squeeze in this way, so the other branch may be one that cannot be typed.
            return branch("then_branch" if taken else "else_branch")
        first, second = branch("then_branch"), branch("else_branch")
        if condition is _REFUSED or any(isinstance(side, list) and _REFUSED in side for side in (first, second)):
            return [_REFUSED] * count
        return forks.chosen(node, condition, first, second)

    def _with_body(
        self, node: onnx.NodeProto, label: str, given: _Attributes, scope: _Scope, path: tuple[int, ...]
    ) -> Sequence[Expr]:
        if "body" not in given:
            raise ProgramError("attribute body is missing")
        graph, inputs = given["body"].g, self._inputs(node, scope)
        converter = [each for each in WITH_BODY[node.op_type] if each.since <= scope.opset][-1]
        attrs = converter.bind(
            {name: reading.read_attribute(x, self._file) for name, x in given.items() if name != "body"}
        )
        converter.check_inputs([value is not None for value in inputs], after=1)
        constants: dict[str, Constant] = {}

        def convert(values: Sequence[Expr]) -> Sequence[Expr]:
            """A loop may try again with looser types, so a refusal counts only once the loop has given up."""
            names = {declared.name: value for declared, value in zip(graph.input, values, strict=True)}
            inner = replace(scope, values=dict(names), outer=scope, path=(*path, 0), constants=constants)
            around, self._refusals = self._refusals, {}
            try:
                outputs = self._graph(graph, inner)
                if self._refusals or _REFUSED in outputs:
                    raise _RefusedBody(self._refusals)
                return outputs
            finally:
                self._refusals = around

        try:
            if _REFUSED not in inputs:
                return converter.build(
                    Node(label, self._typer, attrs, draws=self._draws), Body(graph, convert), *inputs
                )
        except _RefusedBody as refused:
            self._refusals.update(refused.args[0])
        return [_REFUSED] * len(node.output)
