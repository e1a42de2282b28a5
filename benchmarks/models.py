"""Whole models beside their peers: `python -m benchmarks.models FOLDER_OR_FILE...`. Prints Markdown.

Each .onnx or .tflite model runs beside its source runtime and OpenVINO, on the inputs of each MODEL.CASE.npz. With no
such file it gets an image, and if its height or width is free, also a stream of sizes that never repeats. Times are
in milliseconds. A lead is the faster peer's time over that of our generic module; on the stream, the source runtime's.
"""

from __future__ import annotations

import argparse
import functools
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

import relay_ops as relay
from benchmarks import model_start, timing
from benchmarks.model_inputs import Feeder, cases, saved_cases
from benchmarks.runtimes import SOURCE_RUNTIMES, Inputs, OpenVino, source_runtime
from relay_ops.codegen.choices import this_cpu

Run = Callable[[Inputs], list[np.ndarray]]
# A row's figures, by the headings of their columns.
Row = dict[str, float]

_COLUMNS = ("Generic", "Specialised", "Source", "OpenVINO", "Lead", "Lead at new sizes", "Peak MB", "Source's MB")
_SETTLE_SECONDS = 0.02
# The error allowed, as a part of the output's range, and the share of values that must be within it. In a quantised
# network one rounding that goes the other way spreads, so LiteRT's own kernels agree with each other no better.
_FLOAT_BAR, _QUANTISED_BAR, _LABEL_BAR = (1e-3, 1.0), (0.03, 0.97), (0.0, 0.97)
_SPREAD_BAR = 1.5  # times the difference between two runs of the source runtime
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


def _checker(source: Run, inputs: Inputs, quantised: bool) -> Callable[[Run], None]:
    """A network may draw random numbers, or magnify a rounding. Then the source runtime's own spread is the bar."""
    nudged = {name: np.nextafter(x, np.inf) if x.dtype == "float32" else x for name, x in inputs.items()}
    expected, again = source(inputs), source(nudged)

    def check_spread(run: Run) -> None:
        for found, first, second in zip(run(inputs), expected, again, strict=True):
            if found.shape != first.shape or not np.std(found - first) <= _SPREAD_BAR * np.std(second - first):
                raise Mismatch("an output differs from the source runtime's by more than two of its own runs do")

    try:
        check(again, expected, quantised)
    except Mismatch as error:
        print(f"The source runtime disagrees with itself on inputs one ulp apart: {error}", file=sys.stderr)
        return check_spread
    return lambda run: check(run(inputs), expected, quantised)


def _stream_lead(ours: Run, source: Run, feeder: Feeder, length: int, quantised: bool) -> float:
    """By the total and not the median, so that a stall at a new size counts."""
    seconds = [0.0, 0.0]
    for size in feeder.stream(length):
        inputs, outputs = feeder.inputs(size), []
        for place, run in enumerate((ours, source)):
            time.sleep(_SETTLE_SECONDS)  # The other's workers stop spinning.
            start = time.perf_counter()
            outputs.append(run(inputs))
            seconds[place] += time.perf_counter() - start
        check(*outputs, quantised)
    return seconds[1] / seconds[0]


def measure(path: Path, threads: int, options: argparse.Namespace) -> Iterator[tuple[str, Row]]:
    """The name and the figures of each case."""
    module, source = relay.load(path), source_runtime(path, threads)
    model, quantised = relay.compile(module, options.target, specialize=False), source.is_quantised()
    for case, inputs in cases(path, module, options.size).items():
        runs: dict[str, Run] = {"Generic": model.run}
        if options.specialised:
            specialised = relay.compile(module, options.target, specialize=False)
            specialised.specialize(inputs)
            runs["Specialised"] = specialised.run
        check_run = _checker(source.run, inputs, quantised)
        for run in runs.values():
            check_run(run)
        peers: dict[str, Run] = {"Source": source.run}
        try:
            check_run(openvino := OpenVino(path, threads, inputs).run)
            peers["OpenVINO"] = openvino
        except (RuntimeError, ValueError, Mismatch) as error:
            print(f"OpenVINO is left out for {path.name}: {str(error).strip().splitlines()[-1]}", file=sys.stderr)
        calls = {who: functools.partial(run, inputs) for who, run in (runs | peers).items()}
        row = timing.interleaved(calls, options.rounds)
        row["Lead"] = min(row[who] for who in peers) / row["Generic"]
        if options.stream and not saved_cases(path) and (feeder := Feeder(module, options.size)).is_dynamic:
            row["Lead at new sizes"] = _stream_lead(model.run, source.run, feeder, options.stream, quantised)
        if options.memory:
            from benchmarks.model_memory import peak_megabytes

            row["Peak MB"], row["Source's MB"] = peak_megabytes(path, inputs, threads, options.target)
        yield case, row


def report(paths: Sequence[Path], threads: int, options: argparse.Namespace) -> None:
    rows: dict[tuple[str, str], Row] = {}
    failures = []
    for path in paths:
        try:
            rows |= {(path.name, case): row for case, row in measure(path, threads, options)}
        except (relay.Error, Mismatch) as error:
            failures.append(f"{path.name} is left out: {error}")
    columns = [column for column in _COLUMNS if any(column in row for row in rows.values())]
    leads = [column for column in columns if column.startswith("Lead")]
    means = {lead: timing.geometric_mean(row[lead] for row in rows.values() if lead in row) for lead in leads}
    rows["Geometric mean", ""] = means
    print(f"\n{this_cpu()}, target {options.target}, {threads} thread(s)\n")
    timing.print_table(["Model", "Input", *columns], ([*names, *map(row.get, columns)] for names, row in rows.items()))
    if failures:
        raise SystemExit("\n".join(failures))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="files, or folders of them")
    timing.add_arguments(parser)
    parser.add_argument("--size", nargs=2, type=int, default=(360, 480), help="free dims get the nearest that fits")
    parser.add_argument("--stream", type=int, default=10, metavar="N", help="how many new sizes; default: 10")
    parser.add_argument("--specialised", action="store_true", help="add the specialised module, or profile it")
    parser.add_argument("--memory", action="store_true", help="add the peak memory of a run")
    parser.add_argument("--start-up", action="store_true", help="time a new process's first result instead")
    parser.add_argument("--profile", action="store_true", help="time each kernel instead, on one thread")
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="profile the kernels whose row holds such a text")
    parser.add_argument("--case", default="", metavar="TEXT", help="profile the first case whose name holds this")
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
