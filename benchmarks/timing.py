"""Timing contenders fairly on a machine whose speed drifts."""

from __future__ import annotations

import argparse
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

from relay_ops.limits import thread_limit

_TURN_SECONDS = 0.03
_SETTLE_SECONDS = 0.02


def interleaved(
    calls: Mapping[str, Callable[[], object]], rounds: int, clock: Callable[[], float] = time.perf_counter
) -> dict[str, float]:
    """Milliseconds for each call: the median, over rounds in which all take turns, of the median of its turn."""
    turns: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            if thread_limit() > 1:
                time.sleep(_SETTLE_SECONDS)  # The last contender's workers stop spinning.
            call()
            times, end = [], time.perf_counter() + _TURN_SECONDS
            while not times or time.perf_counter() < end:
                start = clock()
                call()
                times.append(clock() - start)
            turns[name].append(statistics.median(times))
    return {name: 1e3 * statistics.median(medians) for name, medians in turns.items()}


def geometric_mean(values: Iterable[float]) -> float:
    found = list(values)
    return statistics.geometric_mean(found) if found else math.nan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", nargs="+", type=int, help="default: one, then all")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--rounds", type=int, default=7)


def default_threads() -> list[int]:
    return sorted({1, len(os.sched_getaffinity(0))})


def thread_counts(chosen: Sequence[int] | None) -> list[int]:
    """The counts to measure in this process. A process keeps its thread pools, so several get one each."""
    counts = list(chosen or default_threads())
    if len(counts) == 1:
        os.environ["TVM_NUM_THREADS"] = str(counts[0])
        return counts
    runs = [subprocess.run([*sys.orig_argv, "--threads", str(count)], executable=sys.executable) for count in counts]
    if any(run.returncode for run in runs):
        raise SystemExit(1)
    return []


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        cells = ["" if cell is None else f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row]
        print(f"| {' | '.join(cells)} |", flush=True)
