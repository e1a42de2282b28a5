"""What a specialised module gains over the generic one, and what background builds cost a server. From a cold cache."""

from __future__ import annotations

import argparse
import itertools
import os
import random
import tempfile
import time
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import relay_ops as relay
from benchmarks import timing
from benchmarks.model_inputs import Feeder, saved_cases
from relay_ops.compiler import background

Inputs = dict[str, np.ndarray]

_SMALL, _MIDDLING = (64, 96), (192, 256)
_STREAM_SIZES, _REPEATS = list(itertools.product(range(32, 321, 32), range(32, 641, 32))), 5
# A model whose middling size takes longer gets no stream.
_STREAMED_MILLISECONDS = 15


def _takes_images(module: relay.IRModule) -> bool:
    return all(len(param.type_annotation.shape) == 4 for param in module["main"].params)


def _cases(path: Path, module: relay.IRModule) -> dict[str, Inputs]:
    """A model of one size has none."""
    if not _takes_images(module):
        return saved_cases(path)
    feeders = [Feeder(module, size) for size in (_SMALL, _MIDDLING)]
    return {"x".join(map(str, feeder.size)): feeder.inputs() for feeder in feeders if feeder.is_dynamic}


def _gains(module: relay.IRModule, cases: dict[str, Inputs], options: argparse.Namespace) -> Iterator[list]:
    generic, specialised = (relay.compile(module, options.target, specialize=False) for _ in range(2))
    for name, inputs in cases.items():
        start = time.process_time()
        specialised.specialize(inputs)
        building = time.process_time() - start
        for found, wanted in zip(specialised.run(inputs), generic.run(inputs), strict=True):
            np.testing.assert_allclose(found, wanted, atol=options.tolerance * max(np.abs(wanted).max(), 1))
        calls = {"generic": partial(generic.run, inputs), "specialised": partial(specialised.run, inputs)}
        clock = time.thread_time if options.threads == 1 else time.perf_counter
        before, after = timing.interleaved(calls, options.rounds, clock).values()
        yield [name, before, after, before / after, building]


def _stream(module: relay.IRModule) -> Iterator[Inputs]:
    feeder = Feeder(module, _SMALL)
    inputs = [feeder.inputs(size) for size in _STREAM_SIZES]
    return iter(random.Random(0).sample(inputs * _REPEATS, len(inputs) * _REPEATS))


def _repeated(inputs: Inputs, seconds: float) -> Iterator[Inputs]:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        yield inputs


def _background_seconds() -> float:
    """Of the other threads, and of the processes that have ended."""
    return time.process_time() - time.thread_time() + os.times().children_user + os.times().children_system


def _serve(module: relay.IRModule, calls: Iterable[Inputs], target: str) -> list:
    model = relay.compile(module, target, threads=1)
    start, before = time.thread_time(), _background_seconds()
    for inputs in calls:
        model.run(inputs)
    serving = time.thread_time() - start
    background.wait_until_idle()
    if worker := background._builder.worker:
        worker.kill()  # Only then is its time counted.
    spent, stats = _background_seconds() - before, model.stats
    return [stats.hits + stats.misses, stats.hits, stats.builds, serving, spent, spent / serving]


def _models(paths: Iterable[Path]) -> Iterator[Path]:
    """Of a folder's forms of one network, the first."""
    for path in paths:
        files = sorted([*path.glob("*.onnx"), *path.glob("*.tflite")], reverse=True) if path.is_dir() else [path]
        yield from sorted({file.stem: file for file in files}.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="files, or folders of them")
    parser.add_argument("--threads", type=int, default=1, help="for the speed-ups; streams are served on one")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--tolerance", type=float, default=0.02, help="between the modules, of the largest value")
    parser.add_argument("--hot", type=float, default=45, help="seconds for which the first model serves one size")
    options = parser.parse_args()
    timing.thread_counts([options.threads])
    gains, served = [], []
    with tempfile.TemporaryDirectory(prefix="relay-ops-") as folder:
        os.environ["RELAY_OPS_CACHE"] = folder
        for path in _models(options.models):
            module = relay.load(path)
            rows = list(_gains(module, cases, options)) if (cases := _cases(path, module)) else []
            gains += [[path.name, *row] for row in rows]
            if rows and _takes_images(module) and rows[-1][1] < _STREAMED_MILLISECONDS:
                stream = f"{len(_STREAM_SIZES)} sizes, {_REPEATS} times each"
                served.append([path.name, stream, *_serve(module, _stream(module), options.target)])
                if len(served) == 1 and options.hot:
                    calls = _repeated(Feeder(module, _SMALL).inputs((64, 64)), options.hot)
                    served.append([path.name, "one size", *_serve(module, calls, options.target)])
    mean = ["Geometric mean", None, None, None, timing.geometric_mean(row[4] for row in gains), None]
    timing.print_table(["Model", "Input", "Generic (ms)", "Specialised", "Speed-up", "Build (CPU s)"], [*gains, mean])
    print()
    timing.print_table(["Model", "Stream", "Calls", "Hits", "Builds", "Serving (CPU s)", "Background", "Share"], served)


if __name__ == "__main__":
    main()
