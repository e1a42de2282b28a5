"""A compiled shared library, and TVM's runtime under it."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
import tempfile
import threading
from pathlib import Path
from typing import Any

from relay_ops.errors import BuildError, InputError

# The kind under which compiled code raises the errors that its inputs cause.
ERROR_KIND = "RelayOpsInputError"
_CPU, _POOLED_ALLOCATOR = 1, 2


@functools.cache
def ffi() -> Any:
    """`tvm_ffi`, once TVM's runtime is loaded. Importing `tvm` itself would load the compiler too."""
    # By default TVM pins its workers and the caller to cores, and idle workers spin for 0.2 s, not 2 ms.
    os.environ.setdefault("TVM_BIND_THREADS", "0")
    os.environ.setdefault("TVM_THREAD_POOL_SPIN_COUNT", "3000")
    import tvm_ffi

    spec = importlib.util.find_spec("tvm")
    if spec is None or spec.origin is None:
        raise BuildError("TVM's runtime is missing; install apache-tvm")
    ctypes.CDLL(str(Path(spec.origin).parent / "lib" / "libtvm_runtime.so"), ctypes.RTLD_GLOBAL)
    tvm_ffi.register_error(ERROR_KIND, InputError)
    return tvm_ffi


class Library:
    def __init__(self, content: bytes) -> None:
        """Load from bytes that were checked, so that no file can change under the running code."""
        with tempfile.NamedTemporaryFile(prefix="relay-ops-", suffix=".so") as file:
            file.write(content)
            file.flush()
            self._module = ffi().load_module(file.name)
        self._local = threading.local()

    def function(self, name: str) -> Any:
        """An entry point, for this thread alone: a VM that two threads share crashes."""
        functions = self._local.__dict__
        if name not in functions:
            machine = self._module["vm_load_executable"]()
            machine["vm_initialization"](_CPU, 0, _POOLED_ALLOCATOR)
            functions[name] = machine[name]
        return functions[name]
