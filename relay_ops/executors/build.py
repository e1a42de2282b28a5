"""`relay.build` and `relay.optimize`."""

from collections.abc import Mapping
from typing import Any

from relay_ops.errors import BuildError
from relay_ops.executors.compiled import Built, bound
from relay_ops.executors.library import GraphLibrary
from relay_ops.executors.nd import NDArray
from relay_ops.executors.target import resolved
from relay_ops.ir.expr import Function
from relay_ops.ir.module import IRModule
from relay_ops.transform.bind import with_weights
from relay_ops.transform.infer_type import InferType
from relay_ops.transform.pipeline import optimized


class _Named:
    _accepted: tuple[str, ...]

    def __init__(self, name: str, options: Mapping[str, Any] | None = None) -> None:
        if name not in self._accepted:
            kind, accepted = type(self).__name__, " or ".join(self._accepted)
            raise BuildError(f"{kind} is {name!r}; it must be {accepted}, as microTVM is left out of relay-ops")
        self.name, self.options = name, dict(options or {})


class Executor(_Named):
    """Names the executor to build for. One library serves both."""

    _accepted = ("graph", "aot")


class Runtime(_Named):
    """Names the runtime to build for."""

    _accepted = ("cpp",)


def build(
    ir_mod: IRModule | Function,
    target: Any = None,
    target_host: Any = None,
    executor: Executor | None = None,
    runtime: Runtime | None = None,
    workspace_memory_pools: None = None,
    constant_memory_pools: None = None,
    params: Mapping[str, Any] | None = None,
    mod_name: str = "default",
) -> GraphLibrary:
    """Compile a module for `GraphModule`, as in Relay. The code is that of `relay.compile`, so dims may be `Any`.

    Plain `llvm` runs with all of this CPU's instructions, and `export_library` adds code for any other CPU.
    """
    if workspace_memory_pools or constant_memory_pools:
        raise BuildError("memory pools belong to microTVM, which is left out of relay-ops")
    if not isinstance(executor, Executor | None) or not isinstance(runtime, Runtime | None):
        raise BuildError("executor and runtime must be an Executor and a Runtime; give weights as params=...")
    return GraphLibrary(Built(*bound("relay.build", ir_mod, params), resolved(target, target_host)), mod_name)


def optimize(
    mod: IRModule | Function, target: Any = None, params: Mapping[str, Any] | None = None
) -> tuple[IRModule, dict[str, NDArray]]:
    """The module after the passes of a build, which are the same for every target, and no params: it holds them."""
    return InferType()(optimized(with_weights("relay.optimize", mod, params))), {}
