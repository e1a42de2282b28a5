"""Writing a pack."""

import json
import os
from collections.abc import Callable

from relay_ops.codegen.cuda.toolkit import support_library
from relay_ops.codegen.target import machine_for
from relay_ops.errors import BuildError
from relay_ops.export.contents import runtime_files
from relay_ops.export.publish import destination, publish
from relay_ops.export.sources import with_imports
from relay_ops.packs import host
from relay_ops.runtime import manifest
from relay_ops.store.cache import Cache

MAX_BYTES = 60_000_000
# For the manifest, and for what the file system counts beyond the files' bytes.
_SPARE_BYTES = 2_000_000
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

    packages: tuple[str, ...] = ("relay_ops",)  # whose modules it carries

    def __init__(self, folder: str | os.PathLike[str], target: str, program: Callable[[host.Pack], bool]) -> None:
        self.machine, self._folder = machine_for(target), folder
        if not self.machine.cuda_arch:
            raise BuildError(f"a pack is for a GPU, but the target is {target!r}; name one such as cuda-sm_90")
        self.jobs: list[host.Job] = []
        support = support_library(Cache())
        self._support = f"lib/{support.name}"
        self._program = program.__name__
        self.files = {
            "run.py": _SCRIPT.format(module=program.__module__, function=program.__name__).encode(),
            self._support: support.code,
            **dict(runtime_files()),
        }
        self.carry(program.__module__)
        self.carry(host.__name__)

    def carry(self, module: str) -> None:
        """A module, with all of ours that it imports at its top."""
        self.files |= {f"python/{path}": source for path, source in with_imports([module], self.packages).items()}

    @property
    def room(self) -> int:
        """The bytes that may still be added."""
        return MAX_BYTES - _SPARE_BYTES - sum(map(len, self.files.values()))

    def add(self, content: bytes, suffix: str) -> str:
        """The name by which the host reads it."""
        self.files[name := f"data/{len(self.files)}{suffix}"] = content
        return name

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
            "checksums": {name: manifest.checksum(content) for name, content in self.files.items()},
        }
        text = f"{json.dumps(record)}\n".encode()
        files = self.files | {manifest.MANIFEST: text, manifest.MANIFEST_CHECKSUM: manifest.checksum(text).encode()}
        publish(destination(self._folder), files)
        return sum(map(len, files.values()))
