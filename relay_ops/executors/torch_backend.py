"""The backend of `torch.compile(network, backend="relay_ops")`, which PyTorch finds through the package's entry point.

Dynamo hands over each graph once, and guards its calls. The weights are among the graph's arguments.
"""

import copy
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from relay_ops.compiler.model import Model, compile
from relay_ops.errors import ProgramError
from relay_ops.frontend.pytorch.importer import imported
from relay_ops.ir.module import IRModule

_OPTIONS = ("target", "tune_logs", "specialize", "device", "threads", "constant_weights")
# Of the values of a graph's Python floats, each of which costs a compile.
MAX_SETTINGS = 16


def backend(
    graph: GraphModule, examples: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    if mode not in (None, "default"):
        raise ProgramError(f"the relay_ops backend has no mode {mode!r}; give it options: {', '.join(_OPTIONS)}")
    if unknown := [name for name in options or () if name not in _OPTIONS]:
        raise ProgramError(f"the relay_ops backend has no option {unknown[0]!r}; it has {', '.join(_OPTIONS)}")
    results = tree_leaves([_example(node) for node in graph.graph.output_node().all_input_nodes])
    if any(getattr(result, "requires_grad", False) for result in results):
        raise ProgramError(
            "the relay_ops backend computes no gradients; call the network under torch.no_grad() or "
            "torch.inference_mode()"
        )
    return _CompiledGraph(graph, dict(options or {})).run


class _CompiledGraph:
    """Sorts a graph's arguments into tensors, sizes and settings. It compiles in the first call."""

    def __init__(self, graph: GraphModule, options: dict[str, Any]) -> None:
        self._graph, self._options = graph, options
        self._arguments = graph.graph.find_nodes(op="placeholder")
        self._settings = [node for node in self._arguments if _is_setting(node)]
        tensors = [node for node in self._arguments if isinstance(_example(node), torch.Tensor)]
        self._tensors = [node for node in tensors if node not in self._settings]
        # A size is read from a tensor that has it. Any other integer is an input of its own.
        self._dims = {
            dim.node.expr: (node, axis)
            for node in reversed(self._tensors)
            for axis, dim in enumerate(_example(node).shape)
            if _is_free(dim)
        }
        sizes = [node for node in self._arguments if node.users and _is_free(_example(node))]
        self._counts = [node for node in sizes if _example(node).node.expr not in self._dims]
        self._results = [
            _example(node) if isinstance(node, Node) else node for node in graph.graph.output_node().args[0]
        ]
        self._runners: dict[str, _Runner] = {}
        self._lock = threading.Lock()

    def run(self, *arguments: Any) -> list[Any]:
        given = dict(zip(self._arguments, arguments, strict=True))
        inputs = {node.name: _array(given[node]) for node in self._tensors}
        # An empty tensor carries the integer as a dim, so that it can be a size.
        inputs |= {node.name: _carrier(node, given[node]) for node in self._counts}
        key = repr([float(given[node]) for node in self._settings])
        with self._lock:
            if key not in self._runners:
                if len(self._runners) >= MAX_SETTINGS:
                    raise ProgramError(f"a float argument has had {MAX_SETTINGS} values; give it as a tensor")
                weights = [node.name for node in self._tensors if _is_weight(node)]
                self._runners[key] = _Runner(self._imported(given, inputs), weights, self._options)
        outputs = iter(self._runners[key].run(inputs))
        return [None if example is None else _like(example, next(outputs)) for example in self._results]

    def _imported(self, given: Mapping[Node, Any], inputs: Mapping[str, np.ndarray]) -> tuple[IRModule, dict]:
        shapes = {node.name: _example(node).shape for node in self._tensors}
        shapes |= {node.name: (0, _example(node)) for node in self._counts}
        infos = [
            (name, ([None if _is_free(dim) else int(dim) for dim in shape], inputs[name].dtype.name))
            for name, shape in shapes.items()
        ]
        return imported(self._of_tensors(given), infos, examples=[inputs[name].shape for name in shapes])

    def _of_tensors(self, given: Mapping[Node, Any]) -> GraphModule:
        """The graph as a function of the tensors and the carriers of integers alone."""
        graph = torch.fx.Graph()
        new = {node: graph.placeholder(node.name) for node in (*self._tensors, *self._counts)}
        for node in self._arguments:
            if node in self._settings:
                new |= dict.fromkeys([node, *node.users], float(given[node]))
            elif node in self._counts:
                new[node] = graph.call_method("size", (new[node], 1))
            elif node not in new and node.users and _is_free(_example(node)):
                source, axis = self._dims[_example(node).node.expr]
                new[node] = graph.call_method("size", (new[source], axis))
            else:
                new.setdefault(node, given[node])
        graph.output(graph.graph_copy(self._graph.graph, new))
        return GraphModule(copy.copy(self._graph), graph)


class _Runner:
    """Weights are constants while they hold what they first held. Once one differs, all are inputs for good."""

    def __init__(self, source: tuple[IRModule, dict], weights: Sequence[str], options: Mapping[str, Any]) -> None:
        self._module, self._params = source
        self._options = dict(options)
        self._weights = weights if self._options.pop("constant_weights", True) else ()
        self._model: Model | None = None
        self._constants: dict[str, np.ndarray] = {}
        self._lock = threading.Lock()

    def run(self, inputs: Mapping[str, np.ndarray]) -> Sequence[np.ndarray]:
        with self._lock:
            # No counter of PyTorch's sees a write through `.data` or NumPy, so the bytes themselves are compared.
            if not all(_has_same_bytes(inputs[name], data) for name, data in self._constants.items()):
                self._model, self._weights = None, ()
            if self._model is None:
                self._constants = {name: inputs[name].copy() for name in self._weights}
                self._model = compile(self._module, params=self._params | self._constants, **self._options)
            model, constants = self._model, self._constants
        return model.run({name: data for name, data in inputs.items() if name not in constants})


def _example(node: Node) -> Any:
    return node.meta.get("example_value")


def _is_free(size: object) -> bool:
    return isinstance(size, torch.SymInt) and not size.node.expr.is_number


def _is_setting(node: Node) -> bool:
    """Dynamo passes a Python float, such as a layer's `eps`, as a tensor whose item the graph takes."""
    is_wrapped = getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False)
    return is_wrapped and _example(node).is_floating_point() and all(user.target == "item" for user in node.users)


def _is_weight(node: Node) -> bool:
    example = _example(node)
    is_kept = isinstance(example, torch.nn.Parameter) or "_dynamo_static_input_type" in node.meta.get("tensor_dict", ())
    return is_kept and not any(map(_is_free, example.shape))


def _array(tensor: torch.Tensor) -> np.ndarray:
    if tensor.device.type != "cpu":
        raise ProgramError(f"a tensor is on {tensor.device}; the relay_ops backend takes tensors on the CPU")
    try:
        return tensor.numpy(force=True)
    except TypeError:
        raise ProgramError(f"a tensor is {tensor.dtype}, {tensor.layout}; convert it with .float()") from None


def _carrier(node: Node, count: int) -> np.ndarray:
    if count < 0:
        raise ProgramError(f"the integer argument {node.name} is {count}; give a negative one as a tensor")
    return np.empty((0, count), "uint8")


def _has_same_bytes(first: np.ndarray, second: np.ndarray) -> bool:
    words = "uint64" if second.nbytes % 8 == 0 else "uint8"
    return np.array_equal(np.ravel(first).view(words), np.ravel(second).view(words))


def _like(example: Any, output: np.ndarray) -> Any:
    return torch.from_numpy(np.asarray(output)) if isinstance(example, torch.Tensor) else output.item()
