"""Writing a pack."""

from __future__ import annotations

import ast
import io
import json
import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from relay_ops.codegen.choices import Choices
from relay_ops.codegen.cuda.toolkit import support_library
from relay_ops.codegen.target import machine_for
from relay_ops.errors import BuildError
from relay_ops.export.contents import runtime_files
from relay_ops.export.publish import destination, publish
from relay_ops.ir.module import IRModule
from relay_ops.packs import host
from relay_ops.plan.interface import interface_of
from relay_ops.plan.steps import make_plan, weights_of
from relay_ops.runtime import manifest
from relay_ops.store.cache import Cache
from relay_ops.tuning.calls import Run

MAX_BYTES = 60_000_000
# For the manifest, and for what the file system counts beyond the files' bytes.
_SPARE_BYTES = 2_000_000
_ROOT = Path(__file__).resolve().parents[2]
_PACKAGES = ("relay_ops", "tests", "benchmarks")
_SCRIPT = '''"""Runs this pack on the GPU. It needs NVIDIA's driver, Python 3.11 or later, and NumPy. See --help."""

import sys
from pathlib import Path

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).resolve().parent / "python"))

from {module} import {function}
from relay_ops.packs.host import main

sys.exit(main(Path(__file__).resolve().parent, {function}))
'''


class Writer:
    """Collects a pack's files. On the host, `program` is called with the `Pack`, whose `jobs` are these."""

    def __init__(self, folder: str | os.PathLike[str], target: str, program: Callable[[host.Pack], bool]) -> None:
        self.machine, self._folder = machine_for(target), folder
        if not self.machine.cuda_arch:
            raise BuildError(f"a pack is for a GPU, but the target is {target!r}; name one such as cuda-sm_90")
        self.jobs: list[dict[str, Any]] = []
        support = support_library(Cache())
        self._support = f"lib/{support.name}"
        self._program = program.__name__
        self._files = {
            "run.py": _SCRIPT.format(module=program.__module__, function=program.__name__).encode(),
            "python/tvm_ffi.py": Path(__file__).with_name("ffi.py").read_bytes(),
            self._support: support.code,
            **dict(runtime_files()),
        }
        for module in (program.__module__, host.__name__):
            self.carry(module)

    def carry(self, module: str) -> None:
        """A module, with all of ours that it imports at its top. Packages come empty, or they would bring TVM."""
        path = Path(*module.split(".")).with_suffix(".py")
        if path.parts[0] in _PACKAGES and (_ROOT / path).is_file() and f"python/{path}" not in self._files:
            self._files[f"python/{path}"] = source = (_ROOT / path).read_bytes()
            self._files |= {f"python/{package}/__init__.py": b"" for package in path.parents[:-1]}
            for imported in _imports(source):
                self.carry(imported)

    @property
    def room(self) -> int:
        """The bytes that may still be added."""
        return MAX_BYTES - _SPARE_BYTES - sum(map(len, self._files.values()))

    def add(self, content: bytes, suffix: str) -> str:
        """The name by which the host reads it."""
        self._files[name := f"data/{len(self._files)}{suffix}"] = content
        return name

    def add_arrays(self, arrays: Mapping[str, Any]) -> str:
        """For `Pack.arrays`."""
        np.savez_compressed(file := io.BytesIO(), *arrays.values(), names=np.array(list(arrays), str))
        return self.add(file.getvalue(), ".npz")

    def add_model(self, module: IRModule, choices: Choices, example: Mapping[str, Any]) -> dict[str, Any]:
        """For `Pack.model`: an optimised module's generic code and, unless it is static, its code for `example`."""
        from relay_ops.codegen.build import build

        generic = make_plan(module)
        interface, plans = interface_of(generic), {"specialised": generic}
        if not interface.is_static:
            plans = {"generic": generic, "specialised": Run(module, generic, example).specialised}
        libraries = {tier: zlib.compress(build(plan, choices, Cache())) for tier, plan in plans.items()}
        return {
            "tiers": {tier: self.add(library, ".so.z") for tier, library in libraries.items()},
            "weights": self.add_arrays({str(place): weight for place, weight in enumerate(weights_of(module))}),
            "inputs": {name: manifest.type_to_json(declared) for name, declared in interface.inputs.items()},
            "outputs": manifest.type_to_json(interface.result),
            "by_value": interface.by_value,
        }

    def publish(self) -> int:
        """Its size in bytes. It replaces nothing but an earlier pack or export."""
        if self.room < 0:
            raise BuildError(f"the pack is {-self.room / 1e6:.1f} MB too large for its {MAX_BYTES / 1e6:.0f} MB")
        record = {
            "product": manifest.PRODUCT,
            "format": manifest.FORMAT,
            "pack": {
                "program": self._program,
                "cuda_arch": self.machine.cuda_arch,
                "support": self._support,
                "jobs": self.jobs,
            },
            "checksums": {name: manifest.checksum(content) for name, content in self._files.items()},
        }
        text = f"{json.dumps(record)}\n".encode()
        files = self._files | {manifest.MANIFEST: text, manifest.MANIFEST_CHECKSUM: manifest.checksum(text).encode()}
        publish(destination(self._folder), files)
        return sum(map(len, files.values()))


def _imports(source: bytes) -> Iterator[str]:
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.ImportFrom) and statement.module:
            yield from (statement.module, *(f"{statement.module}.{item.name}" for item in statement.names))
