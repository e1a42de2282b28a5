"""A model in its source's format, as a graph from which parts can be cut."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from relay_ops.errors import Error
from relay_ops.ir.module import IRModule
from relay_ops.ir.types import TensorType
from relay_ops.verification.runtimes import Inputs, Runtime


class SourceError(Error):
    """The source runtime cannot load or run a model."""


@dataclass(frozen=True, eq=False)
class Node:
    """`name` is that in our spans. Tensors are named by keys that are unique in the graph."""

    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    # Whether its outputs are all tensors, which a part can take or give.
    gives_tensors: bool = True


class Part(NamedTuple):
    """Nodes in order, with the tensors that they are given and those that they give."""

    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    def making(self, outputs: Iterable[str], given: Collection[str]) -> Part:
        """The nodes that `outputs` need, where the other tensors in `given` need not be computed."""
        outputs = tuple(dict.fromkeys(outputs))
        wanted, nodes = set(outputs), []
        for node in reversed(self.nodes):
            if any(key in outputs or (key in wanted and key not in given) for key in node.outputs):
                nodes.append(node)
                wanted.update(node.inputs)
        made = {key for node in nodes for key in node.outputs}
        return Part(tuple(reversed(nodes)), tuple(key for key in given if key in wanted and key not in made), outputs)

    def cuts(self) -> dict[Node, list[str]]:
        """The nodes whose results follow from the inputs or are outputs, each with those that are needed."""
        live, read = set(self.inputs), {*self.outputs, *(key for node in self.nodes for key in node.inputs)}
        cuts = {}
        for node in self.nodes:
            if not (live.isdisjoint(node.inputs) and set(self.outputs).isdisjoint(node.outputs)):
                live.update(node.outputs)
                if node.gives_tensors:
                    cuts[node] = [key for key in node.outputs if key in read]
        return cuts


@dataclass(frozen=True)
class Program:
    """A whole model or a part of one. Both sides take its inputs in the same order."""

    load: Callable[[], IRModule]
    # The source runtime as its users get it, and then in any other mode in which it rounds otherwise.
    runtimes: Sequence[Callable[[], Runtime]]
    # The name and the content of a file that holds it.
    file: Callable[[], tuple[str, bytes]] | None = None

    def references(self, inputs: Inputs) -> Iterator[list[np.ndarray]]:
        """The results in each mode that can run it, of which there must be one."""
        failures = []
        for start in self.runtimes:
            try:
                results = results_of(started(start), inputs)
            except SourceError as error:
                failures.append(error)
            else:
                yield results
        if len(failures) == len(self.runtimes):
            raise failures[0]


class Graph(NamedTuple):
    whole: Part
    # Of a part, whose inputs have these types and, for example, these values.
    program: Callable[[Part, Mapping[str, TensorType], Inputs], Program]
    is_quantised: bool


class Network(NamedTuple):
    runtime: str  # its name
    program: Program
    # That which these inputs go through.
    graph: Callable[[Inputs], Graph]
    stem: str  # of the names of files about it


def started(start: Callable[[], Runtime]) -> Runtime:
    try:
        return start()
    except Exception as error:  # The runtimes have no one class for these.
        raise SourceError(_reason(error)) from None


def results_of(runtime: Runtime, inputs: Inputs) -> list[np.ndarray]:
    try:
        return list(map(np.asarray, runtime.run(inputs)))
    except Exception as error:
        raise SourceError(_reason(error)) from None


def _reason(error: Exception) -> str:
    return " ".join(str(error).split())[:500] or type(error).__name__


def needs(package: str, module: str, runtime: str, file: Path) -> None:
    """Refuse to go on without the source runtime."""
    if importlib.util.find_spec(module) is None:
        raise Error(f"{file} is verified beside {runtime}, which is not installed: pip install {package}")
