"""The operator benchmark: `python -m benchmarks.operators`. Prints Markdown, in milliseconds."""

from __future__ import annotations

import argparse
from dataclasses import replace

import numpy as np

import relay_ops as relay
from benchmarks import ours, timing
from benchmarks.cases import CASES, Case

# Float positions differ by an ulp between frameworks, which at 1920 pixels is 1e-4 of a step between
# values from 0 to 1. The peers' 8-bit kernels truncate, or round after each of two passes.
_TOLERANCE = {"float32": 1e-3, "uint8": 2.5}


def measure(case: Case, options: argparse.Namespace, threads: int) -> dict[str, float]:
    from benchmarks import peers

    data = case.data()
    inputs = ours.inputs(case, data)
    generic, specialised = (relay.compile(ours.program(case), options.target, specialize=False) for _ in range(2))
    specialised.specialize(inputs)
    calls = {"specialised": lambda: specialised.run(inputs)[0], "generic": lambda: generic.run(inputs)[0]}
    for name, peer in () if options.alone else peers.PEERS.items():
        if call := peer(case, data, threads):
            calls[name] = call

    expected = np.asarray(peers.pytorch(replace(case, dtype="float32"), data.astype("float32"), threads)())
    for name, call in list(calls.items()):
        error = np.abs(np.asarray(call(), "float32").reshape(expected.shape) - expected).max()
        if error > (_TOLERANCE[case.dtype] if case.is_resize else 0):
            if name not in peers.PEERS:
                raise SystemExit(f"{case.name}: our {name} module is wrong by {error}")
            print(f"<!-- {case.name}: {name} is left out, as its result differs by {error:.3g} -->")
            del calls[name]

    source = data.reshape(-1).view("uint8")
    sink = np.empty(expected.size * data.itemsize, "uint8")
    calls["floor"] = lambda: (source.max(), sink.fill(1))
    return timing.interleaved(calls, options.rounds)


def report(options: argparse.Namespace, threads: int) -> None:
    from benchmarks.peers import PEERS

    cases = [case.nearby(options.nearby) if options.nearby else case for case in CASES]
    results = {case: measure(case, options, threads) for case in cases if case.name in options.cases}
    fastest = {
        case: min((t for name, t in times.items() if name in PEERS), default=np.nan) for case, times in results.items()
    }
    print(f"\n{timing.processor()}, target {options.target}, {threads} thread(s)\n")
    columns = ["specialised", "generic", "floor", *PEERS]
    timing.print_table(
        ["Case", *columns, "Speed-up"],
        (
            [case.name, *map(times.get, columns), fastest[case] / times["specialised"]]
            for case, times in results.items()
        ),
    )
    print()
    groups = {"float32 resizes": [c for c in results if c.is_resize and c.dtype == "float32"], "all cases": results}
    timing.print_table(
        ["Geometric mean", "Fastest peer / specialised", "Generic / specialised", "Specialised / floor"],
        (
            [
                f"{len(group)} {name}",
                timing.geometric_mean(fastest[c] / results[c]["specialised"] for c in group),
                timing.geometric_mean(results[c]["generic"] / results[c]["specialised"] for c in group),
                timing.geometric_mean(results[c]["specialised"] / results[c]["floor"] for c in group),
            ]
            for name, group in groups.items()
        ),
    )


def main() -> None:
    names = [case.name for case in CASES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=names, default=names)
    timing.add_arguments(parser)
    parser.add_argument("--nearby", type=int, default=0, metavar="N", help="grow each input by N pixels")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    options = parser.parse_args()
    for threads in timing.thread_counts(options.threads):
        report(options, threads)


if __name__ == "__main__":
    main()
