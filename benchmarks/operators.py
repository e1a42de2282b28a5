"""The operator benchmark: `python -m benchmarks.operators`. Prints Markdown, in milliseconds.

The cases run beside their peers. `--all` adds neighbouring sizes, sizes that never repeat, memory and scaling.
"""

from __future__ import annotations

import argparse
import math
import multiprocessing
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import operator_sizes, ours, timing
from benchmarks.cases import CASES, Case
from relay_ops.codegen.choices import this_cpu

# A peer that takes this many times the fastest one's time is timed in the first round alone.
_OUTCLASSED = 3
# ONNX Runtime and XNNPACK have no such setting.
_HOLD_TO_AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENCV_CPU_DISABLE": "AVX512-SKX,AVX512-ICL",
}


@dataclass
class Result:
    specialised: float
    generic: float
    floor: float
    peers: dict[str, float]
    # Times for a pixel, over the specialised module's at the listed size.
    nearby: list[float]
    unseen: float | None

    @property
    def fastest_peer(self) -> float:
        return min(self.peers.values(), default=math.nan)


Results = dict[Case, Result]


def _peer_calls(case: Case, data: np.ndarray, expected: np.ndarray, threads: int, target: str) -> dict[str, Any]:
    from benchmarks import peers

    calls = {name: call for name, peer in peers.for_target(target).items() if (call := peer(case, data, threads))}
    for name, call in list(calls.items()):
        if error := case.excess_error(call(), expected):
            print(f"<!-- {case.name}: {name} is left out, as its result differs by {error:.3g} -->")
            del calls[name]
    return calls


def measure(case: Case, options: argparse.Namespace, threads: int) -> Result:
    data = case.data()
    expected = ours.reference(case, data)
    specialised = ours.checked_call(case, data, options.target, expected, specialised=True)
    calls = {"specialised": specialised, "generic": ours.checked_call(case, data, options.target, expected)}
    source, sink = data.reshape(-1).view("uint8"), np.empty(expected.size * data.itemsize, "uint8")
    calls["floor"] = lambda: (source.max(), sink.fill(1))
    neighbours = case.neighbours(options.nearby) if options.nearby else []
    for number, other in enumerate(neighbours):
        calls[str(number)] = ours.checked_call(other, other.data(), options.target, specialised=True)
    peers = {} if options.alone else _peer_calls(case, data, expected, threads, options.target)

    first = timing.interleaved(peers, 1)
    close = {name: peers[name] for name in first if first[name] < _OUTCLASSED * min(first.values())}
    times = first | timing.interleaved(calls | close, options.rounds)
    per_pixel = times["specialised"] / case.elements
    return Result(
        times["specialised"],
        times["generic"],
        times["floor"],
        {name: times[name] for name in peers},
        [times[str(number)] / other.elements / per_pixel for number, other in enumerate(neighbours)],
        operator_sizes.unseen_over_listed(case, options.target) if options.unseen else None,
    )


def _print_summary(results: Results) -> None:
    """Each ratio's geometric mean, and the case where it is worst."""
    ratios: Mapping[str, tuple[Callable[[Result], float], Any]] = {
        "Speed-up over the fastest peer": (lambda r: r.fastest_peer / r.specialised, min),
        "Time over the floor": (lambda r: r.specialised / r.floor, max),
        "Generic over specialised": (lambda r: r.generic / r.specialised, max),
        "Slowest neighbour over the listed size, for a pixel": (lambda r: max(r.nearby, default=math.nan), max),
        "Generic at new sizes over specialised, for a pixel": (lambda r: r.unseen or math.nan, max),
        "Its speed-up over the fastest peer at a repeated size": (
            lambda r: r.fastest_peer / r.specialised / (r.unseen or math.nan),
            min,
        ),
    }
    rows = []
    for title, (ratio, worst) in ratios.items():
        if found := {case.name: ratio(result) for case, result in results.items() if not math.isnan(ratio(result))}:
            name = worst(found, key=found.get)
            rows.append([title, timing.geometric_mean(found.values()), f"{found[name]:.3g} ({name})"])
    timing.print_table(["Ratio", "Geometric mean", "Worst"], rows)


def report(options: argparse.Namespace, threads: int) -> Results:
    os.environ["TVM_NUM_THREADS"] = str(threads)
    results = {case: measure(case, options, threads) for case in CASES if case.name in options.cases}
    print(f"\n{this_cpu()}, target {options.target}, {threads} thread(s)\n")
    peers = list(dict.fromkeys(name for result in results.values() for name in result.peers))
    columns: dict[str, Callable[[Result], object]] = {
        "specialised": lambda r: r.specialised,
        "generic": lambda r: r.generic,
        "floor": lambda r: r.floor,
        **{name: lambda r, name=name: r.peers.get(name) for name in peers},
    }
    if peers:
        columns["Speed-up"] = lambda r: r.fastest_peer / r.specialised
    if options.nearby:
        columns["Neighbours"] = lambda r: ", ".join(f"{ratio:.2f}" for ratio in r.nearby)
    if options.unseen:
        columns["New sizes"] = lambda r: r.unseen
    rows = ([case.name, *(cell(result) for cell in columns.values())] for case, result in results.items())
    timing.print_table(["Case", *columns], rows)
    print()
    _print_summary(results)
    return results


def _in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """A process keeps its thread pools, and the memory that it has freed."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(arguments: Sequence[str] | None = None) -> None:
    names = [case.name for case in CASES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=names, default=names)
    timing.add_arguments(parser)
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    parser.add_argument("--nearby", type=int, nargs="?", const=3, metavar="N", help="add sizes about N pixels away")
    parser.add_argument("--unseen", action="store_true", help="add the generic module at sizes that never repeat")
    parser.add_argument("--memory", action="store_true", help="add each case's peak memory")
    parser.add_argument("--scaling", action="store_true", help="add the time for ten times the pixels")
    parser.add_argument("--all", action="store_true", help="add all four")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="draw the speed-ups here; needs matplotlib")
    options = parser.parse_args(arguments)
    if options.chart and options.alone:
        parser.error("--chart shows the speed-up over the peers, which --alone leaves out")
    if options.all:
        options.nearby, options.unseen, options.memory, options.scaling = options.nearby or 3, True, True, True
    if options.target == "x86-avx2":
        os.environ.update(_HOLD_TO_AVX2)

    counts = options.threads or timing.default_threads()
    results = {n: _in_new_process(report, options, n) if len(counts) > 1 else report(options, n) for n in counts}
    if options.chart:
        from benchmarks.chart import draw

        speed_ups = {n: {c.name: r.fastest_peer / r.specialised for c, r in of.items()} for n, of in results.items()}
        draw(options.chart, speed_ups, this_cpu())
    if options.memory or options.scaling:
        _in_new_process(operator_sizes.report_limits, options, max(counts))


if __name__ == "__main__":
    main()
