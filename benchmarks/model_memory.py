"""The peak memory of one run, above that of the process with the model loaded. Each is measured in a new process."""

from __future__ import annotations

import gc
import multiprocessing
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import relay_ops as relay
from benchmarks.runtimes import Inputs, source_runtime
from relay_ops.runtime.heap import trim_heap


def _megabytes(field: str) -> float:
    [kibibytes] = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e6


def peak_of(call: Callable[[], object], repeats: int = 1) -> float:
    """Megabytes above what the process holds now."""
    # A run could hide in memory that loading has freed.
    gc.collect()
    trim_heap()
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
    loaded = _megabytes("VmRSS")
    for _ in range(repeats):
        call()
    return _megabytes("VmHWM") - loaded


def _peak(path: Path, inputs: Inputs, threads: int, target: str | None) -> float:
    if target:
        model = relay.compile(relay.load(path), target, specialize=False)
        model.specialize(inputs)
    else:
        model = source_runtime(path, threads)
    return peak_of(lambda: model.run(inputs), repeats=2)  # ONNX Runtime plans its memory from the first run.


def peak_megabytes(path: Path, inputs: Inputs, threads: int, target: str) -> list[float]:
    """Ours, then the source runtime's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        return [pool.submit(_peak, path, inputs, threads, ours).result() for ours in (target, None)]
