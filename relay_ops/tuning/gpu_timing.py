"""Checking and timing built kernels on a GPU. Needs no compiler."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from relay_ops.runtime.gpu import Gpu, Support
from relay_ops.runtime.library import load_module
from relay_ops.tuning.timing import SYMBOL, Arguments, Contest, Site, hold, make_arrays


class GpuSite(Site):
    """`support` is the loaded support library, and `near` puts an array in the memory of the GPU's host."""

    def __init__(
        self, load: Callable[[Path], Any], support: Any, near: Callable[[np.ndarray], Any] = np.asarray
    ) -> None:
        super().__init__(load, None, threads=1)
        self._support, self._near = support, near

    def upload(self, arguments: Arguments) -> list[Any]:
        return [self._support["cuda_on_device"](self._near(array)) for array in make_arrays(arguments)]

    def run(self, module: Any, call: Sequence[Any], output: Any, before: np.ndarray) -> np.ndarray:
        staged = self._near(before.copy())
        self._support["cuda_copy"](output, staged)
        module[SYMBOL](*call)
        self._support["cuda_copy"](staged, output)
        return staged if isinstance(staged, np.ndarray) else staged.numpy()

    def timer(self, module: Any, calls: int) -> Callable[..., float]:
        return functools.partial(self._support["cuda_time_in"], module, SYMBOL, calls)


@functools.cache
def _site(number: int, support: Support) -> tuple[Gpu, GpuSite]:
    gpu = Gpu(number, support)
    return gpu, GpuSite(lambda library: load_module(library.read_bytes()), gpu.library)


def hold_on_gpu(contest: Contest, number: int, support: Support) -> np.ndarray:
    gpu, site = _site(number, support)
    with gpu.on():
        return hold(contest, site)
