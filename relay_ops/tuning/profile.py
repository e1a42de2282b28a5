"""Timing a model as a whole, and kernel by kernel."""

from __future__ import annotations

import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from relay_ops.compiler.choices import Choices
from relay_ops.compiler.kernel import Kernel
from relay_ops.tuning.building import build_kernel
from relay_ops.tuning.calls import Arguments
from relay_ops.tuning.timing import Contest, hold_here

_MIN_CALLS = 5
_KERNEL_ROUNDS = 9


def time_calls(call: Callable[[], object], seconds: float) -> float:
    """The median time of a call, over about `seconds`."""
    call()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < _MIN_CALLS or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def time_kernels(calls: Sequence[tuple[Kernel, Arguments]], choices: Choices) -> list[float]:
    """The seconds of each call, made alone on random data."""
    from relay_ops.progress import progress

    distinct = {(repr(kernel), arguments): kernel for kernel, arguments in calls}
    seconds = {}
    with tempfile.TemporaryDirectory(prefix="relay-ops-") as folder:
        for key, kernel in progress(distinct.items(), desc="Timing", unit="kernel", delay=1, leave=False):
            library = build_kernel(kernel, choices.machine, choices.config(kernel), Path(folder))
            seconds[key] = float(np.median(hold_here(Contest([library], [key[1]], _KERNEL_ROUNDS))))
    return [seconds[repr(kernel), arguments] for kernel, arguments in calls]
