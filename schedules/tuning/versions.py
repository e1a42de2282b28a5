"""A template's version is a hash of its code, so that no record outlives the code that it measured."""

from __future__ import annotations

import ast
import functools
import hashlib
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from relay_ops.schedules.machine import PORTABLE, Machine
from relay_ops.schedules.template import Template

_SCHEDULES = Path(__file__).resolve().parents[1]
_IGNORED_FIELDS = ("annotation", "returns", "kind", "ctx")
_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))

# After an edit that leaves the generated code as fast as it was, map the new hash to the version that
# records hold. Users' logs and the shipped ones then go on applying.
_SAME_AS: dict[str, str] = {}


def version_of(template: str | Template, machine: Machine = PORTABLE) -> str:
    """Of a built-in template for this kind of machine, by its name, or of a user's."""
    if isinstance(template, str):
        kind = "cuda" if machine.cuda_arch else "x86"
        found = _built_in_hash(template, _SCHEDULES / kind, f"relay_ops.schedules.{kind}")
        return _SAME_AS.get(found, found)
    return code_version(template.knobs, template.emit)


def code_version(*functions: Any) -> str:
    """A hash of a user's functions, with the user's code and data that they name."""
    return _hash(_CodeWalk().parts(functions))


def _hash(parts: Iterator[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:12]


@functools.cache
def _built_in_hash(name: str, folder: Path, package: str = "relay_ops.schedules.x86") -> str:
    """Of the module that defines the template, and of those beside it that it imports."""
    sources = {path.stem: path.read_text("utf-8") for path in folder.glob("*.py")}
    pending = [stem for stem, text in sources.items() if f'Template("{name}"' in "".join(text.split())]
    trees: dict[str, ast.Module] = {}
    while pending:
        stem = pending.pop()
        if stem in sources and stem not in trees:
            trees[stem] = _parsed(sources[stem])
            for node in trees[stem].body:
                if isinstance(node, ast.ImportFrom) and node.module == package:
                    pending += [alias.name for alias in node.names]
                elif isinstance(node, ast.ImportFrom) and node.module:
                    pending.append(node.module.removeprefix(f"{package}."))
    return _hash(_spelled(trees[stem]) for stem in sorted(trees))


# Templates share most of their modules, and a model that loads from the cache hashes them all.
_parsed = functools.cache(ast.parse)


@functools.cache
def _spelled(tree: ast.Module) -> str:
    return "\0".join(_syntax(tree))


def _syntax(node: Any) -> Iterator[str]:
    """Not `ast.dump`, which differs between Python versions. Docstrings, imports and annotations are left out."""
    if isinstance(node, list):
        for item in node:
            yield from _syntax(item)
    elif not isinstance(node, ast.AST):
        yield repr(node)
    elif isinstance(node, ast.JoinedStr):
        yield from _syntax([part for part in node.values if getattr(part, "value", None) != ""])
    elif not isinstance(node, ast.Import | ast.ImportFrom) and not (
        isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    ):
        yield type(node).__name__
        for field, value in ast.iter_fields(node):
            if field not in _IGNORED_FIELDS and value is not None and value != []:
                yield field
                yield from _syntax(value)
        yield ")"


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
