"""Many threads calling one model: their throughput, and their memory over minutes. `benchmarks.serving` runs these."""

from __future__ import annotations

import random
import resource
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import relay_ops as relay
from relay_ops.limits import thread_limit

CROWD = 8
_TURN_SECONDS, _ROUNDS = 1.0, 5
_SOAK_SIDES = range(16, 400)
# So many sizes are in fashion at a time, and a new one replaces the oldest after so many seconds.
_FASHIONS, _FASHION_SECONDS = 4, 5
_PERIODS = 10
Row = tuple[str, str]


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def _calls_each(callers: int, seconds: float, call: Callable[[], object], watch: Callable[[], object]) -> list[int]:
    """How many calls each thread makes in this time. This thread calls `watch` meanwhile."""
    end = time.perf_counter() + seconds

    def serve() -> int:
        count = 0
        while time.perf_counter() < end:
            call()
            count += 1
        return count

    with ThreadPoolExecutor(callers) as threads:
        counts = [threads.submit(serve) for _ in range(callers)]
        while time.perf_counter() < end:
            time.sleep(min(0.1, max(end - time.perf_counter(), 0)))
            watch()
        return [count.result() for count in counts]


def throughput(what: str, module: relay.IRModule, *inputs: object) -> Row:
    """Of the crowd, beside that of a thread for each core."""
    model, cores = relay.compile(module, specialize=False), thread_limit()
    rates: dict[int, list[float]] = {1: [], cores: [], CROWD: []}
    calls = np.zeros(CROWD)
    for _ in range(_ROUNDS):
        for callers, found in rates.items():
            start = time.perf_counter()
            counts = _calls_each(callers, _TURN_SECONDS, lambda: model(*inputs), lambda: None)
            found.append(sum(counts) / (time.perf_counter() - start))
            calls += counts if callers == CROWD else 0
    alone, few, many = (statistics.median(rates[callers]) for callers in (1, cores, CROWD))
    return (
        f"{what}: calls a second from 1, {cores} and {CROWD} threads",
        f"{alone:,.0f}, {few:,.0f} and {many:,.0f}, which is {many / few:.0%} of {cores} threads'. "
        f"The slowest thread made {calls.min() / calls.mean():.0%} of the mean",
    )


def soak(module: relay.IRModule, inputs_at: Callable[[int, int], list[object]], minutes: float) -> Iterator[Row]:
    """Half of the calls are at new sizes. The rest are at a few that keep changing, and so get specialised."""
    model, began = relay.compile(module), time.monotonic()

    def call() -> None:
        fashion = int((time.monotonic() - began) / _FASHION_SECONDS) + random.randrange(_FASHIONS)
        sides = (random if random.random() < 0.5 else random.Random(fashion)).choices(_SOAK_SIDES, k=2)
        inputs = dict(zip(model.inputs, inputs_at(*sides), strict=True))
        is_given = random.random() < 0.1
        out = [np.empty(t.concrete_shape, t.dtype) for t in model.outputs_for(inputs).values()] if is_given else None
        model.run(inputs, out)

    memory: list[float] = []
    calls = sum(_calls_each(CROWD, 60 * minutes, call, lambda: memory.append(resident_megabytes())))
    what, periods = f"{CROWD} threads at changing sizes for {minutes:g} minutes", np.array_split(memory, _PERIODS)
    yield f"{what}: calls, and modules built", f"{calls:,} and {model.stats.builds}"
    for name, statistic in (("median", np.median), ("most", np.max)):
        yield f"{what}: the {name} memory in each tenth, MB", ", ".join(f"{statistic(p):.0f}" for p in periods)
