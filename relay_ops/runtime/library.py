"""A compiled shared library, and TVM's runtime under it."""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import importlib.util
import os
import secrets
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

from relay_ops.errors import BuildError, Error, InputError
from relay_ops.runtime.threads import this_caller

# The kind under which compiled code raises the errors that its inputs cause.
ERROR_KIND = "RelayOpsInputError"
# How the names of the functions that run bands begin.
BAND_DRIVER = "relay_ops_bands"
_GPU_ERROR_KIND = "RelayOpsGpuError"
_CPU, _POOLED_ALLOCATOR = 1, 2
_MFD_CLOEXEC = 1

_loading_runtime = threading.Lock()
_ffi: Any = None


def installed_runtime() -> Path | None:
    spec = importlib.util.find_spec("tvm")
    path = Path(spec.origin).parent / "lib" / "libtvm_runtime.so" if spec and spec.origin else None
    return path if path and path.exists() else None


def ffi(bundled_runtime: Callable[[], bytes] | None = None) -> Any:
    """`tvm_ffi`, once TVM's runtime is loaded. Importing `tvm` itself would load the compiler too.

    A second runtime would abort the process, so a bundled one is used only where there is no other.
    """
    global _ffi
    if _ffi:
        return _ffi
    with this_caller().no_fork, _loading_runtime:
        import tvm_ffi

        try:
            if tvm_ffi.get_global_func("vm.builtin.alloc_storage", allow_missing=True):
                pass
            elif installed := installed_runtime():
                ctypes.CDLL(str(installed), ctypes.RTLD_GLOBAL)
            elif bundled_runtime:
                with _in_memory(bundled_runtime()) as path:
                    ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
            else:
                raise BuildError("TVM's runtime is missing; install apache-tvm")
        except OSError as error:
            raise BuildError(f"TVM's runtime cannot be loaded: {error}") from None
        _ffi = tvm_ffi
    return _ffi


@contextlib.contextmanager
def _in_memory(content: bytes) -> Iterator[str]:
    """A path to `content` that no one can change under the running code, and that needs no disk."""
    # Through libc, as a Python that was built for older systems, such as conda-forge's, has no `os.memfd_create`.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"relay-ops", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    with open(descriptor, "wb") as file:
        file.write(content)
        file.flush()
        # dlopen hands back any library that it loaded by the same path, and descriptors are reused.
        unique = f"{secrets.randbits(96):b}".replace("0", "/").replace("1", "./")
        yield f"/proc/self/fd/{unique}{file.fileno()}"


def load_module(content: bytes) -> Any:
    load = ffi().get_global_func("ffi.Module.load_from_file.so")
    try:
        with this_caller().no_fork, _in_memory(content) as path:
            return load(path, "so")
    except Exception as error:
        raise BuildError(f"a compiled module cannot be loaded: {error}") from None


def as_tensor(array: Any) -> Any:
    """It shares the array's memory. Only the versioned protocol can carry a read-only array."""
    return ffi().from_dlpack(array.__dlpack__(max_version=(1, 0)))


def refusal(error: BaseException) -> Error | None:
    """Our own form of an error from compiled code, if the inputs or the machine caused it."""
    native = getattr(error, "__tvm_ffi_error__", None)
    if native and native.kind in (ERROR_KIND, _GPU_ERROR_KIND):
        return (InputError if native.kind == ERROR_KIND else BuildError)(native.message)
    if isinstance(error, MemoryError) or (native and "bad_alloc" in native.message):
        return InputError("this machine has too little free memory for inputs of these sizes")
    return None


class _Machine(dict[str, Any]):
    """The functions of one VM, by name."""

    def __init__(self, module: Any) -> None:
        self._machine = module["vm_load_executable"]()
        self._machine["vm_initialization"](_CPU, 0, _POOLED_ALLOCATOR)
        self.release = self._machine["release"]
        self.release.release_gil = False  # It is quick, and a busy thread may keep the GIL for 5 ms.

    def __missing__(self, name: str) -> Any:
        self[name] = self._machine[name]
        return self[name]


class Library:
    """Unloaded when the last reference to it or to one of its functions goes. Results hold none of its code."""

    _loaded: ClassVar[weakref.WeakValueDictionary[bytes, Library]] = weakref.WeakValueDictionary()

    def __init__(self, content: bytes) -> None:
        self._module, self._local = load_module(content), threading.local()
        # Libraries that have our pool hide this name.
        self.uses_tvm_pool = b"__TVMBackendParallelLaunch" in content
        self.has_bands = BAND_DRIVER.encode() in content
        try:
            with this_caller().no_fork:
                self.machine()
        except Exception as error:
            raise BuildError(f"a compiled module cannot be loaded: {error}") from None

    @classmethod
    def shared(cls, content: bytes) -> Library:
        """Models with the same code load it once."""
        digest = hashlib.sha256(content).digest()
        return cls._loaded.get(digest) or cls._loaded.setdefault(digest, cls(content))

    def call(self, entry: str, weights: Any, tensors: Sequence[Any], threads: int, memory_limit: int) -> Any:
        try:
            machine = self._local.machine
        except AttributeError:
            machine = self.machine()
        result = machine[entry](weights, threads, memory_limit, *tensors)
        machine.release()
        return result

    def machine(self) -> _Machine:
        """For this thread alone: a VM that two threads share crashes."""
        try:
            return self._local.machine
        except AttributeError:
            self._local.machine = _Machine(self._module)
            return self._local.machine
