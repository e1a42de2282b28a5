"""The modules of TVM 0.19 that scripts import. Most hold nothing of their own, and show the names of ours."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType, UnionType
from typing import Any, NoReturn

import relay_ops
from relay_ops.classic._static import as_in_relay
from relay_ops.errors import ProgramError
from relay_ops.ir.left_out import why_left_out

_ROOT = "relay_ops.classic"

# For each path under `tvm`, the modules under `relay_ops` whose names it shows. The first that has a name gives it.
# `relay.NAME` needs no line if `relay_ops.NAME` is a public module, nor do the modules in that one.
_SOURCES: dict[str, tuple[str, ...]] = {
    "_ffi": (),
    "_ffi.base": ("classic.error",),
    "auto_scheduler.measure": ("classic.auto_scheduler",),
    "auto_scheduler.measure_record": ("classic.auto_scheduler",),
    "auto_scheduler.relay_integration": ("classic.auto_scheduler",),
    "container": ("executors.nd",),
    "contrib.graph_executor": ("executors.graph", "executors.library"),
    "contrib.graph_runtime": ("classic.contrib.graph_executor",),
    "ir": ("classic._nodes", "ir.module", "ir.types", "ir.expr", "ir.structural", "op", "classic._parser"),
    "instrument": ("transform.instrument",),
    "ir.base": ("ir.structural",),
    "ir.diagnostics": ("classic._diagnostics",),
    "ir.instrument": ("transform.instrument",),
    "ir.op": ("op",),
    "ir.expr": ("classic.ir",),
    "ir.module": ("classic.ir",),
    "ir.transform": ("transform",),
    "ir.type": ("classic.ir",),
    "nd": ("executors.nd", "executors.devices"),
    "relay": ("classic._values", "", "classic._nodes", "classic._parser", "classic._hints"),
    "relay.annotation": ("classic._hints",),
    "relay.analysis.analysis": ("analysis",),
    "relay.analysis.feature": ("analysis",),
    "relay.backend": ("executors.build",),
    "relay.backend.interpreter": ("executors.evaluate",),
    "relay.backend.vm": ("executors.vm",),
    "relay.build_module": ("",),
    "relay.expr_functor": ("ir.visitors", "ir.expr"),
    "relay.expr": ("classic._values", "", "classic._nodes", "ir.expr"),
    "relay.function": ("", "classic._nodes"),
    "relay.nn": ("nn",),
    "relay.nn.nn": ("nn",),
    "relay.nn.utils": ("nn",),
    "relay.op": ("", "op"),
    "relay.op.algorithm": ("",),
    "relay.op.annotation": ("classic._hints",),
    "relay.op.image": ("image",),
    "relay.op.random": ("random",),
    "relay.op.nn": ("nn",),
    "relay.op.nn.nn": ("nn",),
    "relay.op.nn.utils": ("nn",),
    "relay.op.op": ("op",),
    "relay.op.reduce": ("",),
    "relay.op.tensor": ("",),
    "relay.op.transform": ("",),
    "relay.op.vision": ("vision",),
    "relay.frontend": ("classic._importers", "frontend"),
    "relay.frontend.common": ("classic._inference",),
    "relay.parser": ("classic._parser",),
    "relay.qnn.op.op": ("qnn.op",),
    "relay.qnn.op.qnn": ("qnn.op",),
    "relay.scope_builder": ("ir.scope_builder",),
    "relay.param_dict": ("classic.relay",),
    "relay.transform.transform": ("transform",),
    "relay.ty": ("", "ir.types"),
    "relay.vm": ("executors.vm",),
    "runtime": ("classic.nd", "classic._values", "executors.loading", "executors.module", "frontend.relay.params"),
    "runtime.container": ("executors.nd",),
    "runtime.executor": ("executors.graph",),
    "runtime.module": ("classic.runtime",),
    "runtime.ndarray": ("classic.nd",),
    "runtime.vm": ("executors.vm",),
    "target": ("executors.target",),
    "target.target": ("executors.target",),
    "transform": ("transform",),
}


def _sources(path: str) -> tuple[str, ...] | None:
    if path in _SOURCES:
        return _SOURCES[path]
    first, _, ours = path.partition(".")
    parent, _, leaf = ours.rpartition(".")
    if first != "relay" or ours.partition(".")[0] not in _names(relay_ops) or leaf.startswith("_"):
        return None
    try:
        owner = _module(parent)
    except ModuleNotFoundError:
        return None
    if hasattr(owner, leaf):
        found = getattr(owner, leaf)
        return (found.__name__.removeprefix("relay_ops."),) if isinstance(found, ModuleType) else None
    return (ours,) if hasattr(owner, "__path__") and importlib.util.find_spec(f"relay_ops.{ours}") else None


def _path(module_name: str) -> str:
    return module_name.removeprefix(_ROOT).lstrip(".")


def _module(source: str) -> ModuleType:
    return importlib.import_module(f"relay_ops.{source}".rstrip("."))


def _is_ours(value: object) -> bool:
    """And not something that a source imports, such as `typing.Any`."""
    home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "relay_ops")
    return home.startswith("relay_ops") or isinstance(value, UnionType)


def _names(source: ModuleType) -> list[str]:
    return getattr(source, "__all__", None) or [name for name, value in vars(source).items() if _is_ours(value)]


def sharing(module_name: str) -> Callable[[str], Any]:
    """The `__getattr__` of a module of `classic`: its submodules, and the names of its sources."""
    path = _path(module_name)

    def find(name: str) -> Any:
        sources = [_module(source) for source in _sources(path) or ()]
        if name == "__all__":
            own = [item for item, value in vars(sys.modules[module_name]).items() if _is_ours(value)]
            names = [*own, *(item for source in sources for item in _names(source))]
            return [item for item in dict.fromkeys(names) if not item.startswith("_")]
        if not name.startswith("__"):
            child = f"{module_name}.{name}"
            spec = hasattr(sys.modules[module_name], "__path__") and importlib.util.find_spec(child)
            if spec and not spec.loader_state:
                return importlib.import_module(child)
            for source in sources:
                if hasattr(source, name) and _is_ours(found := getattr(source, name)):
                    return as_in_relay(found)
            if not name.startswith("_") and why_left_out(_path(child)):
                return _LeftOut(child)
        raise AttributeError(f"{module_name} has no {name}; docs/from-relay.md lists what is left out")

    return find


class _LeftOut(ModuleType):
    """Scripts import more than they use, so only a use is refused."""

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ProgramError(why_left_out(_path(self.__name__)))

    __mro_entries__ = __call__

    def __getattr__(self, name: str) -> _LeftOut:
        if name.startswith("_"):
            raise AttributeError(name)
        return _LeftOut(f"{self.__name__}.{name}")


class _Importer:
    """Makes the modules that have no file. The state of a spec says whether its module is left out."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if not name.startswith(f"{_ROOT}."):
            return None
        is_missing = _sources(_path(name)) is None
        if is_missing and not why_left_out(_path(name)):
            return None
        return ModuleSpec(name, self, loader_state=is_missing, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return _LeftOut(spec.name) if spec.loader_state else None

    def exec_module(self, module: ModuleType) -> None:
        if not isinstance(module, _LeftOut):
            vars(module)["__getattr__"] = sharing(module.__name__)


sys.meta_path.append(_Importer())
