"""The system linker."""

import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from relay_ops.errors import BuildError


def find_linker() -> str:
    found = shutil.which("ld")
    if found is None:
        raise BuildError("building needs the system linker, ld, which is not on PATH; install binutils")
    return found


def link(output: str | Path, objects: Iterable[str | Path], *options: str | Path) -> None:
    """Make a shared library. What it needs of libc and TVM's runtime is found when it is loaded."""
    command = [find_linker(), "-shared", "-s", "-z", "noexecstack", "-o", output, *objects, *options]
    finished = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if finished.returncode:
        raise BuildError(f"the linker {command[0]} failed: {finished.stderr.strip()[-500:]}")
