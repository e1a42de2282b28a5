"""A new process's first result: ours on an empty cache, ours on the cache that this leaves, and the source's."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

import relay_ops as relay
from benchmarks import timing
from benchmarks.model_inputs import Size, cases
from benchmarks.runtimes import source_runtime
from relay_ops.codegen.choices import this_cpu
from relay_ops.verification import runtimes

_TURNS = 5
_OURS = "import relay_ops as relay; model = relay.compile(relay.load(path), target)"
# By its file, as importing our package would add to the source runtime's time and memory.
_SOURCE = f"import runpy; model = runpy.run_path({runtimes.__file__!r})['source_runtime'](path, threads)"
_PROCESS = """
import pathlib, re, sys
import numpy as np
path, folder, target, threads = pathlib.Path(sys.argv[1]), sys.argv[2], sys.argv[3], int(sys.argv[4])
{start}
outputs = model.run(dict(np.load(folder + "/inputs.npz")))
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], flush=True)
np.savez(folder + "/outputs.npz", *outputs)
"""

Check = Callable[[Sequence[np.ndarray], Sequence[np.ndarray], bool], None]


def _row(path: Path, size: Size, target: str, threads: int, check: Check, folder: str) -> list[object]:
    peer, inputs = source_runtime(path, threads), next(iter(cases(path, relay.load(path), size).values()))
    expected, quantised = peer.run(inputs), peer.is_quantised()
    np.savez(f"{folder}/inputs.npz", **inputs)
    environment = {**os.environ, "RELAY_OPS_CACHE": f"{folder}/cache", "TVM_NUM_THREADS": str(threads)}

    def first_result(start: str) -> tuple[float, float]:
        """Seconds from before Python starts, and the process's peak in megabytes."""
        command = [sys.executable, "-c", _PROCESS.format(start=start), path, folder, target, str(threads)]
        began = time.perf_counter()
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
            kibibytes = int(process.stdout.readline())
            seconds = time.perf_counter() - began
        check(list(np.load(f"{folder}/outputs.npz").values()), expected, quantised)
        return seconds, kibibytes * 1024 / 1e6

    cold = first_result(_OURS)
    turns = [(*first_result(_OURS), *first_result(_SOURCE)) for _ in range(_TURNS)]
    medians = map(statistics.median, zip(*turns, strict=True))
    return [path.name, path.stat().st_size / 1e6, *cold, *medians]


def report(paths: Sequence[Path], size: Size, target: str, threads: int, check: Check) -> None:
    def row(path: Path) -> list[object]:
        with tempfile.TemporaryDirectory() as folder:
            return _row(path, size, target, threads, check, folder)

    print(f"\n{this_cpu()}, target {target}, {threads} thread(s)\n")
    columns = [f"{who} ({unit})" for who in ("Cold", "Warm", "Source") for unit in ("s", "MB")]
    timing.print_table(["Model", "File (MB)", *columns], map(row, paths))
