"""What `relay.build` gives."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from relay_ops.errors import InputError
from relay_ops.executors import archive
from relay_ops.executors.compiled import Compiled
from relay_ops.executors.devices import Device
from relay_ops.executors.graph import GraphExecutor, GraphModule, one_device
from relay_ops.executors.module import Module
from relay_ops.executors.nd import NDArray


class GraphLibrary(Module):
    """A built module. `lib["default"](device)` makes an executor, and it unpacks as `graph_json, lib, params`."""

    def __init__(self, compiled: Compiled, name: str = "default") -> None:
        self._compiled, self.libmod_name = compiled, name

    def _functions(self) -> Mapping[str, Callable[..., Any]]:
        return {self.libmod_name: self._executor}

    def _executor(self, *devices: Device) -> GraphExecutor:
        return GraphExecutor(self._compiled, one_device(devices))

    def export_library(self, file_name: str | os.PathLike[str], **options: Any) -> None:
        """Save it as one file, for `runtime.load_module`. No C compiler runs, so none can be named."""
        archive.write(file_name, self._compiled, self.libmod_name, options)

    def get_graph_json(self) -> str:
        """The library holds the graph, so this only names its inputs."""
        nodes = [{"op": "null", "name": name, "inputs": []} for name in self._compiled.names]
        return json.dumps({"nodes": nodes, "arg_nodes": list(range(len(nodes)))})

    def get_lib(self) -> GraphLibrary:
        return self

    def get_params(self) -> dict[str, NDArray]:
        """None are left to set: the library holds its weights."""
        return {}

    get_executor_config = get_graph_json
    graph_json, params = property(get_graph_json), property(get_params)
    lib = module = property(get_lib)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.get_graph_json(), self, self.get_params()))


def create(graph_json_str: str, libmod: GraphLibrary, device: Device | Sequence[Device]) -> GraphModule:
    """An executor, from the parts that the result of `relay.build` unpacks into."""
    if not isinstance(libmod, GraphLibrary):
        raise InputError(f"libmod is a {type(libmod).__name__}; it must come from relay.build or load_module")
    return GraphModule(libmod._executor(one_device(device)))
