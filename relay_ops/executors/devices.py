"""Devices, as Relay names them."""

import contextlib
from dataclasses import dataclass
from typing import Any

from relay_ops.errors import BuildError
from relay_ops.runtime.gpu import find_card
from relay_ops.runtime.runner import checked_device

# DLPack's numbers.
_CPU, _CUDA = 1, 2
_TYPES = {"cpu": _CPU, "llvm": _CPU, "portable": _CPU, "x86": _CPU, "cuda": _CUDA, _CPU: _CPU, _CUDA: _CUDA}


@dataclass(frozen=True)
class Device:
    """The CPU, or one GPU."""

    device_type: int
    device_id: int = 0

    @property
    def is_gpu(self) -> bool:
        return self.device_type == _CUDA

    @property
    def exist(self) -> bool:
        """Whether this machine has it."""
        with contextlib.suppress(BuildError):
            return not self.is_gpu or bool(find_card(self.device_id))
        return False

    def sync(self) -> None:
        """There is nothing to wait for: a run returns when its results are ready."""

    def __repr__(self) -> str:
        return f"{'cuda' if self.is_gpu else 'cpu'}({self.device_id})"


def cpu(dev_id: int = 0) -> Device:
    """The CPU."""
    return Device(_CPU, checked_device(dev_id))


def cuda(dev_id: int = 0) -> Device:
    """GPU number `dev_id`."""
    return Device(_CUDA, checked_device(dev_id))


def device(dev_type: Any, dev_id: int = 0) -> Device:
    """The device that a target, a name or a DLPack number stands for."""
    if isinstance(dev_type, Device):
        return dev_type
    kind = dev_type if isinstance(dev_type, int) else str(dev_type).replace("-", " ").partition(" ")[0]
    if kind not in _TYPES:
        raise BuildError(f"device {dev_type!r} is not supported; use cpu, llvm or cuda")
    return Device(_TYPES[kind], checked_device(dev_id))


def enabled(target: Any) -> bool:
    """Whether this machine can run code for `target`."""
    with contextlib.suppress(BuildError):
        return device(target).exist
    return False
