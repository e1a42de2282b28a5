"""The version under which a template's records are kept. A user's is a hash of its code, so no record outlives that."""

import functools
import hashlib
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from relay_ops.schedules.machine import PORTABLE, Machine
from relay_ops.schedules.registry import templates_for
from relay_ops.schedules.template import Template

_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def version_of(template: str | Template, machine: Machine = PORTABLE) -> str:
    """Of a built-in template for this kind of machine, by its name, or of a user's."""
    if isinstance(template, str):
        entry = templates_for(machine).get(template)
        return entry.version if entry else ""
    return code_version(template.knobs, template.emit)


def code_version(*functions: Any) -> str:
    """A hash of a user's functions, with the user's code and data that they name."""
    return _hash(_CodeWalk().parts(functions))


def _hash(parts: Iterator[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:12]


class _CodeWalk:
    """A user's functions, and all of the user's code and data that they name.

    It reads bytecode, since a notebook has no source file, and a script's other lines must not count.
    """

    def __init__(self) -> None:
        self._seen: dict[Any, Any] = {}
        self._packages: set[str] = set()

    def _is_library(self, module: str | None) -> bool:
        package = (module or "").partition(".")[0]
        file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
        installed = package in sys.stdlib_module_names or file.startswith(_LIBRARY_FOLDERS)
        ours = package == "relay_ops"
        return ours or (installed and package not in self._packages and package != "__main__")

    def parts(self, value: Any, names: tuple[str, ...] = (), *, root: bool = True) -> Iterator[str]:
        """`names` are the attributes that may be read from `value`. The package of a `root` is the user's."""
        if isinstance(value, str | bytes | int | float | np.generic | range | None):
            yield repr(value)
        elif isinstance(value, np.ndarray):
            yield f"{value.shape}{value.dtype}{value.tobytes().hex()}"
        elif isinstance(value, set | frozenset):
            yield from sorted(_hash(self.parts(item, root=False)) for item in value)
        elif isinstance(value, tuple | list | dict):
            for item in value.items() if isinstance(value, dict) else value:
                yield from self.parts(item, names, root=root)
            yield ")"
        elif isinstance(value, functools.partial):
            yield from self.parts((value.func, value.args, value.keywords), root=root)
        elif (key := (id(value), names if isinstance(value, types.ModuleType) else ())) not in self._seen:
            self._seen[key] = value
            if root and isinstance(value, types.FunctionType):
                self._packages.add((value.__module__ or "").partition(".")[0])
            yield from self.parts(self._contents(value, names), _names_in(value) or names, root=False)

    def _contents(self, value: Any, names: tuple[str, ...]) -> Any:
        if isinstance(value, types.CodeType):
            return value.co_code, value.co_names, value.co_consts
        if isinstance(value, types.ModuleType):
            members = {} if self._is_library(value.__name__) else vars(value)
            return [members[name] for name in names if name in members]
        if isinstance(value, types.MethodType):
            return value.__func__, value.__self__
        if isinstance(value, property):
            return value.fget
        if hasattr(value, "__wrapped__"):
            return value.__wrapped__
        if self._is_library(getattr(value, "__module__", None) or type(value).__module__):
            return getattr(value, "__qualname__", type(value).__qualname__)
        if isinstance(value, types.FunctionType):
            used = [value.__globals__[name] for name in _names_in(value) if name in value.__globals__]
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return value.__code__, value.__defaults__, value.__kwdefaults__, used, cells
        members = getattr(value, "__dict__", {})
        own = {name: members[name] for name in sorted(members) if callable(members[name]) or name[:2] != "__"}
        return own, value.__bases__ if isinstance(value, type) else type(value)


def _names_in(value: Any) -> tuple[str, ...]:
    code = value.__code__ if isinstance(value, types.FunctionType) else value
    if not isinstance(code, types.CodeType):
        return ()
    return (*code.co_names, *(name for constant in code.co_consts for name in _names_in(constant)))
