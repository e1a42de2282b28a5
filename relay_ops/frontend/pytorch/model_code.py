"""Which frames are the model's own, and whether what they run can change anything but their own variables."""

import contextlib
import dis
import functools
import gc
import inspect
import itertools
import logging
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import mpmath
import numpy as np
import sympy
import torch
import typing_extensions

_TRACER = [Path(file).parent for file in (torch.__file__, sympy.__file__, mpmath.__file__, __file__)]
# What tries a formula at sample sizes, in the middle of a trace.
_SAMPLERS = (f"{Path(np.__file__).parent}/", f"{Path(__file__).parents[2]}/")
_STANDARD = Path(sysconfig.get_path("stdlib"))
# What runs under a log's call or an import is no concern of the model's.
_ASIDES = (logging.__file__, "<frozen importlib._bootstrap>")
_HARMLESS_FILES = {"<frozen abc>", "abc", "contextlib", "enum", "types", "typing", "weakref", "_weakrefset"}
_HARMLESS_BUILTINS = {
    *("abs", "all", "any", "callable", "divmod", "getattr", "hasattr", "isinstance", "issubclass", "iter", "len"),
    *("locals", "max", "min", "pow", "round", "sorted", "sum"),
}
_READERS = {"get", "keys", "values", "items", "index", "count", "copy"}
_STORES = {f"{verb}_{place}" for verb in ("STORE", "DELETE") for place in ("ATTR", "GLOBAL", "SUBSCR", "SLICE")}


def is_model(frame: FrameType) -> bool:
    code = frame.f_code
    # As the methods of named tuples and data classes are.
    is_generated = code.co_filename == "<string>" and ("_tuple_new" in code.co_names or code.co_name[:2] == "__")
    return _is_model_file(code.co_filename) and not is_generated


@functools.cache
def _is_model_file(file: str) -> bool:
    is_standard = Path(file).is_relative_to(_STANDARD) and "-packages" not in file
    return not (is_standard or file.startswith(("<frozen", typing_extensions.__file__)) or _is_tracer(file))


@functools.cache
def _is_tracer(file: str) -> bool:
    return any(map(Path(file).is_relative_to, _TRACER))


@contextlib.contextmanager
def effects() -> Iterator[list[object]]:
    """Collects the functions called within that may have an effect. Writes to tensors show in the graph instead."""
    found: list[object] = []
    outer, collects = sys.getprofile(), gc.isenabled()
    aside: FrameType | None = None

    def watch(frame: FrameType, event: str, callee: Any) -> None:
        nonlocal aside
        if aside:
            aside = None if event == "return" and frame is aside else aside
        elif event == "call" and frame.f_code.co_filename in _ASIDES:
            aside = frame
        elif event == "call" and _may_have_effect(frame):
            found.append(frame.f_code)
        elif event == "c_call" and is_model(frame) and not _is_harmless(callee):
            found.append(callee)

    watch.found = found  # type: ignore[attr-defined]
    gc.disable()  # Or the finalisers of unrelated objects would count.
    sys.setprofile(watch)
    try:
        yield found
    finally:
        # A profiler in C cannot be put back from Python.
        sys.setprofile(outer if callable(outer) else None)
        getattr(outer, "found", []).extend(found)
        if collects:
            gc.enable()


@contextlib.contextmanager
def noting_files(files: set[str]) -> Iterator[None]:
    """Adds the files of the model's functions that run within, and ask whether one value is another."""
    outer = sys.gettrace()

    def watch(frame: FrameType, event: Any, argument: Any) -> Any:
        file = frame.f_code.co_filename
        if _is_model_file(file) and not file.startswith(_SAMPLERS) and _compares_identity(frame.f_code):
            files.add(file)
        return outer and outer(frame, event, argument)

    sys.settrace(watch)
    try:
        yield
    finally:
        sys.settrace(outer)


@functools.lru_cache(1024)
def _compares_identity(code: CodeType) -> bool:
    steps = itertools.pairwise(dis.get_instructions(code))
    return any(step.opname == "IS_OP" and operand.argrepr != "None" for operand, step in steps)


def _may_have_effect(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    if is_model(frame):
        return _stores(frame.f_code)
    is_called_by_model = frame.f_back is not None and is_model(frame.f_back)
    return is_called_by_model and not _is_tracer(file) and Path(file).stem not in _HARMLESS_FILES


@functools.lru_cache(1024)
def _stores(code: CodeType) -> bool:
    """`+=` counts, as it changes a list in place."""
    is_generator = code.co_flags & inspect.CO_GENERATOR and code.co_name != "<genexpr>"
    return bool(is_generator) or any(
        step.opname in _STORES
        or (step.opname in ("STORE_DEREF", "DELETE_DEREF") and step.argval in code.co_freevars)
        or (step.opname == "BINARY_OP" and step.argrepr.endswith("="))
        for step in dis.get_instructions(code)
    )


def _is_harmless(builtin: Any) -> bool:
    owner = getattr(builtin, "__self__", None)
    if isinstance(owner, list | dict):
        return builtin.__name__ in _READERS
    if isinstance(owner, torch.Tensor | tuple | str | int | float):
        return True
    package = (getattr(builtin, "__module__", None) or "").partition(".")[0]
    return package in ("torch", "math") or (package == "builtins" and builtin.__name__ in _HARMLESS_BUILTINS)
