"""NVIDIA GPUs: finding one, and the support library through which compiled code and Python drive it."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from relay_ops.errors import BuildError
from relay_ops.runtime.library import load_module, refusal

# The driver's handle of the default stream, which is also DLPack's number for it.
DEFAULT_STREAM = 1
_DRIVER = "libcuda.so.1"
_NOT_INITIALISED, _NO_DEVICE, _CAPABILITY_MAJOR, _CAPABILITY_MINOR = 3, 100, 75, 76


class Card(NamedTuple):
    number: int
    name: str
    arch: int  # its compute capability, as 90 for sm_90
    memory: int


def find_card(number: int) -> Card:
    """The GPU of this number among those that the process may see."""
    try:
        driver = ctypes.CDLL(_DRIVER)
    except OSError:
        raise BuildError(f"there is no GPU: NVIDIA's driver, {_DRIVER}, is not installed") from None

    def failure(function: str, status: int) -> BuildError:
        driver.cuGetErrorString(status, ctypes.byref(text := ctypes.c_char_p()))
        reason = (text.value or b"unknown").decode(errors="replace")
        if status == _NOT_INITIALISED:
            reason += "; a process that was forked after its parent used a GPU cannot use one"
        return BuildError(
            f"there is no usable GPU: NVIDIA's driver failed in {function}, with error {status}: {reason}"
        )

    def ask(function: str, kind: Any, *arguments: int) -> Any:
        answer = kind()
        if status := getattr(driver, function)(ctypes.byref(answer), *arguments):
            raise failure(function, status)
        return answer.value

    if (status := driver.cuInit(0)) not in (0, _NO_DEVICE):
        raise failure("cuInit", status)
    present = 0 if status else ask("cuDeviceGetCount", ctypes.c_int)
    if not 0 <= number < present:
        which = f"GPU {number}" if present else "GPU"
        raise BuildError(f"there is no {which}: NVIDIA's driver shows {present or 'none'}")
    device = ask("cuDeviceGet", ctypes.c_int, number)
    major = ask("cuDeviceGetAttribute", ctypes.c_int, _CAPABILITY_MAJOR, device)
    minor = ask("cuDeviceGetAttribute", ctypes.c_int, _CAPABILITY_MINOR, device)
    name = ask("cuDeviceGetName", ctypes.c_char * 256, 256, device).decode(errors="replace")
    return Card(number, name, 10 * major + minor, ask("cuDeviceTotalMem_v2", ctypes.c_size_t, device))


def best_arch(archs: Sequence[int], card: Card) -> int:
    """The latest that the card can run: as machine code within its generation, and else through PTX."""
    if not (usable := [arch for arch in archs if arch <= card.arch]):
        names = " or ".join(f"cuda-sm_{arch}" for arch in archs)
        raise BuildError(f"code for {names} cannot run on GPU {card.number}, {card.name}, which is sm_{card.arch}")
    return max(usable)


class Support(NamedTuple):
    """The library that `codegen/cuda/cuda_support.c` becomes. Modules for a GPU link to it by its name."""

    name: str
    code: bytes


_loaded: dict[str, Any] = {}


class Gpu:
    """The support library's functions, as in `gpu.empty` for `cuda_empty`. Call them within `with gpu.on(stream)`.

    Making one loads the library, which modules need before they load, and does not yet touch the driver.
    """

    def __init__(self, number: int, support: Support) -> None:
        self.number = number
        self.library = _loaded.get(support.name) or _loaded.setdefault(support.name, load_module(support.code))

    def __getattr__(self, name: str) -> Any:
        self.__dict__[name] = function = getattr(self.library, f"cuda_{name}")
        return function

    @functools.cached_property
    def card(self) -> Card:
        return find_card(self.number)

    def on(self, handle: int = DEFAULT_STREAM, owner: object = None) -> Stream:
        return Stream(self, handle, owner)

    def upload(self, tensors: Sequence[Any]) -> list[Any]:
        """Copies that any stream may read at once, and that outlast the work that any stream has for them."""
        with self.on():
            copies = [self.lend(self.on_device(tensor), DEFAULT_STREAM) for tensor in tensors]
            self.synchronize()
        return copies

    def download(self, tensor: Any) -> np.ndarray:
        """A contiguous tensor, once the stream has computed it."""
        array = np.empty(tuple(tensor.shape), str(tensor.dtype))
        self.copy(array, tensor)
        return array


class Stream:
    """Within `with`, this thread's allocations, copies and launches go to it. `owner` keeps its handle valid."""

    def __init__(self, gpu: Gpu, handle: int, owner: object) -> None:
        self.gpu, self.handle, self._owner = gpu, handle, owner

    def __enter__(self) -> Stream:
        try:
            self.gpu.enter(self.gpu.number, self.handle, None if self._owner is None else self)
        except Exception as error:
            raise refusal(error) or error from None
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.gpu.leave()
        if error and (ours := refusal(error)):
            raise ours from None
