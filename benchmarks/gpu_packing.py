"""Writing the packs of the GPU tests and of the GPU benchmark, which run whole models and so carry the real tvm_ffi."""

from __future__ import annotations

import argparse
import importlib.metadata
import io
import lzma
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from relay_ops.codegen.build import build
from relay_ops.codegen.choices import Choices
from relay_ops.errors import BuildError
from relay_ops.ir.module import IRModule, constants_of
from relay_ops.packs.host import Pack
from relay_ops.packs.writing import Writer
from relay_ops.plan.interface import interface_of
from relay_ops.plan.steps import make_plan
from relay_ops.store.cache import Cache
from relay_ops.tuning.calls import Run

THIS_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def add_host_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--target", default="cuda-sm_90")
    parser.add_argument("--python", default=THIS_PYTHON, help=f"the host's version; default: {THIS_PYTHON}")


class ModelWriter(Writer):
    """For a `ModelPack`, on a host that has this version of Python."""

    packages = ("relay_ops", "tests", "benchmarks")

    def __init__(self, folder: Path, target: str, program: Callable[[Pack], bool], python: str = THIS_PYTHON) -> None:
        super().__init__(folder, target, program)
        self.files |= {f"python/{name}": content for name, content in _binding_files(python)}

    def _add_compressed(self, content: bytes, suffix: str) -> str:
        return self.add(lzma.compress(content), f"{suffix}.xz")

    def add_arrays(self, arrays: Mapping[str, Any]) -> str:
        """For `ModelPack.arrays`."""
        np.savez(file := io.BytesIO(), *arrays.values(), names=np.array(list(arrays), str))
        return self._add_compressed(file.getvalue(), ".npz")

    def add_model(self, module: IRModule, choices: Choices, example: Mapping[str, Any]) -> dict[str, Any]:
        """For `ModelPack.model`: an optimised module's generic code and, unless it is static, that for `example`."""
        generic = make_plan(module)
        interface, plans = interface_of(generic), {"specialised": generic}
        if not interface.is_static:
            plans = {"generic": generic, "specialised": Run(module, generic, example).specialised}
        libraries = {tier: build(plan, choices, Cache()).code for tier, plan in plans.items()}
        return {
            "tiers": {tier: self._add_compressed(library, ".so") for tier, library in libraries.items()},
            "weights": self.add_arrays({str(place): each.data for place, each in enumerate(constants_of(module))}),
            **interface.to_json(),
        }


def _binding_files(python: str) -> Iterator[tuple[str, bytes]]:
    """What `import tvm_ffi` needs. Its extension is for one version of Python, so pip fetches that of another."""
    installed = importlib.metadata.distribution("apache-tvm-ffi")
    root = Path(str(installed.locate_file("")))
    with tempfile.TemporaryDirectory() as scratch:
        if python != THIS_PYTHON:
            root, wanted = Path(scratch), f"apache-tvm-ffi=={installed.version}"
            options = ["--quiet", "--no-deps", "--no-compile", "--only-binary=:all:", "--python-version", python]
            if subprocess.call([sys.executable, "-m", "pip", "install", *options, "--target", root, wanted]):
                raise BuildError(f"pip could not fetch {wanted} for Python {python}")
        for pattern in ("tvm_ffi/**/*.py", "tvm_ffi/core.*.so", "tvm_ffi/lib/libtvm_ffi_testing.so"):
            for path in sorted(root.glob(pattern)):
                yield str(path.relative_to(root)), path.read_bytes()
    # It looks here for its library, and would otherwise take that of any release that the host has.
    yield f"apache_tvm_ffi-{installed.version}.dist-info/RECORD", b"../lib/libtvm_ffi.so,,\n"
    yield "typing_extensions.py", Path(importlib.import_module("typing_extensions").__file__ or "").read_bytes()
