"""Whole models beside their source runtimes: `python -m benchmarks.models FOLDER_OR_FILE...`. Prints Markdown.

Each .onnx or .tflite model runs at one repeated size, specialised, and if its height or width is free, on a stream of
sizes that never repeats. Times are in milliseconds, and a ratio is our time over the source runtime's.
"""

from __future__ import annotations

import argparse
import functools
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

import relay_ops as relay
from benchmarks import model_start, timing
from benchmarks.model_inputs import Feeder
from benchmarks.runtimes import SOURCE_RUNTIMES, Inputs, source_runtime

Contenders = Mapping[str, Callable[[Inputs], list[np.ndarray]]]
# Our figure and the source runtime's, by the heading of their columns.
Results = dict[str, Sequence[float]]

_REPEATED, _STREAM, _MEMORY = "Repeated size", "New sizes", "Peak MB"
_SETTLE_SECONDS = 0.02
# The error allowed, as a part of the output's range, and the share of values that must be within it. In a quantised
# network one rounding that goes the other way spreads, so LiteRT's own kernels agree with each other no better.
_FLOAT_BAR, _QUANTISED_BAR, _LABEL_BAR = (1e-3, 1.0), (0.03, 0.97), (0.0, 0.97)
_LEAST_ERROR = 1e-6  # for an output that is flat, such as a probability of 0 everywhere


class Mismatch(Exception):
    """Our result is not the source runtime's."""


def bar(expected: np.ndarray, quantised: bool) -> tuple[float, float]:
    """The error allowed in an output, and the share of its values that must be within it."""
    is_label = expected.dtype.name in ("bool", "int32", "int64")
    tolerance, share = _LABEL_BAR if is_label else _QUANTISED_BAR if quantised else _FLOAT_BAR
    return max(tolerance * float(np.ptp(expected.astype("float64"))), _LEAST_ERROR), share


def check(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray], quantised: bool) -> None:
    for number, (found, expected) in enumerate(zip(ours, theirs, strict=True)):
        if (found.shape, found.dtype) != (expected.shape, expected.dtype):
            raise Mismatch(f"output {number} is {found.dtype} {found.shape}, not {expected.dtype} {expected.shape}")
        allowed, share = bar(expected, quantised)
        close = np.mean(np.abs(found.astype("float64") - expected) <= allowed)
        if close < share:
            raise Mismatch(f"{close:.2%} of output {number} is within {allowed:.3g}; {share:.0%} must be")


def _time_stream(contenders: Contenders, feeder: Feeder, length: int, quantised: bool) -> list[float]:
    """The mean and not the median, so that a stall at a new size counts."""
    times: dict[str, list[float]] = {who: [] for who in contenders}
    for size in feeder.stream(length):
        inputs, outputs = feeder.inputs(size), []
        for who, run in contenders.items():
            time.sleep(_SETTLE_SECONDS)  # The other's workers stop spinning.
            start = time.perf_counter()
            outputs.append(run(inputs))
            times[who].append(time.perf_counter() - start)
        check(*outputs, quantised)
    return [1e3 * float(np.mean(taken)) for taken in times.values()]


def measure(path: Path, threads: int, options: argparse.Namespace) -> tuple[str, Results]:
    """The shape of the first input at the repeated size, and the figures."""
    module, peer = relay.load(path), source_runtime(path, threads)
    model, feeder = relay.compile(module, options.target, specialize=False), Feeder(module, options.size)
    contenders: Contenders = {"ours": model.run, "peer": peer.run}
    inputs, quantised = feeder.inputs(), peer.is_quantised()
    expected = peer.run(inputs)
    if feeder.is_dynamic:
        check(model.run(inputs), expected, quantised)
    model.specialize(inputs)
    check(model.run(inputs), expected, quantised)

    calls = {who: functools.partial(run, inputs) for who, run in contenders.items()}
    results: Results = {_REPEATED: list(timing.interleaved(calls, options.rounds).values())}
    if feeder.is_dynamic and options.stream:
        results[_STREAM] = _time_stream(contenders, feeder, options.stream, quantised)
    if options.memory:
        from benchmarks.model_memory import peak_megabytes

        results[_MEMORY] = peak_megabytes(path, inputs, threads, options.target)
    return "x".join(map(str, next(iter(inputs.values())).shape)), results


def report(paths: Sequence[Path], threads: int, options: argparse.Namespace) -> None:
    headings = [_REPEATED, _STREAM, *([_MEMORY] if options.memory else [])]
    ratios: dict[str, list[float]] = {heading: [] for heading in headings}
    rows, failures = [], []
    for path in paths:
        try:
            shape, results = measure(path, threads, options)
        except (relay.Error, Mismatch) as error:
            failures.append(f"{path.name} is left out: {error}")
            continue
        rows.append([path.name, shape])
        for heading in headings:
            ours, theirs = results.get(heading, (None, None))
            ratio = ours / theirs if ours and theirs else None
            rows[-1] += [ours, theirs, ratio]
            ratios[heading] += [ratio] if ratio else []
    means = [
        cell for found in ratios.values() for cell in (None, None, timing.geometric_mean(found) if found else None)
    ]
    print(f"\n{timing.processor()}, target {options.target}, {threads} thread(s)\n")
    header = ["Model", "Input", *(name for heading in headings for name in (heading, "Source", "Ratio"))]
    timing.print_table(header, [*rows, ["Geometric mean", None, *means]])
    if failures:
        raise SystemExit("\n".join(failures))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="files, or folders of them")
    timing.add_arguments(parser)
    parser.add_argument("--size", nargs=2, type=int, default=(360, 480), help="free dims get the nearest that fits")
    parser.add_argument("--stream", type=int, default=10, metavar="N", help="how many new sizes; default: 10")
    parser.add_argument("--memory", action="store_true", help="add the peak memory of a run")
    parser.add_argument("--start-up", action="store_true", help="time a new process's first result instead")
    parser.add_argument("--profile", action="store_true", help="time each kernel instead, on one thread")
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="profile the kernels whose row holds such a text")
    parser.add_argument("--generic", action="store_true", help="profile the generic module")
    options = parser.parse_args(arguments)
    found = [path for given in options.models for path in (sorted(given.iterdir()) if given.is_dir() else [given])]
    paths = [path for path in found if path.suffix.lower() in SOURCE_RUNTIMES]
    if unknown := [str(given) for given in options.models if not given.is_dir() and given not in paths]:
        parser.error(f"{', '.join(unknown)}: a model is a .onnx or .tflite file")
    if not paths:
        parser.error("the folder holds no .onnx or .tflite file")
    if options.start_up:
        for threads in timing.thread_counts(options.threads):
            model_start.report(paths, options.size, options.target, threads, check)
    elif options.profile:
        from benchmarks.model_kernels import profile

        for path in paths:
            profile(path, options)
    else:
        for threads in timing.thread_counts(options.threads):
            report(paths, threads, options)


if __name__ == "__main__":
    main()
