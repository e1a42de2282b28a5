"""Whole ONNX models beside ONNX Runtime: `python -m benchmarks.models MODEL...`. Prints Markdown, in milliseconds.

Each model must take one float32 image whose height and width are free.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import relay_ops as relay
from benchmarks import timing

_SIZE = (360, 480)
_STREAM_LENGTH = 12


def measure(path: Path, threads: int, options: argparse.Namespace) -> list[object]:
    from benchmarks.peers import onnx_session

    model, session = relay.compile(relay.load(path), options.target, specialize=False), onnx_session(str(path), threads)
    ((name, declared),) = model.inputs.items()

    def image(size: tuple[int, int]) -> dict[str, np.ndarray]:
        free = iter(size)
        shape = [next(free) if isinstance(dim, relay.Any) else dim for dim in declared.shape]
        return {name: np.random.default_rng(0).random(shape, "float32")}

    contenders: dict[str, Callable[..., list[np.ndarray]]] = {"ours": model.run, "peer": lambda x: session.run(None, x)}
    repeated = image(_SIZE)
    model.specialize(repeated)
    np.testing.assert_allclose(model.run(repeated)[0], session.run(None, repeated)[0], rtol=0, atol=1e-4)
    steady = timing.interleaved({who: lambda run=run: run(repeated) for who, run in contenders.items()}, options.rounds)

    stream = dict.fromkeys(contenders, 0.0)
    for step in range(1, _STREAM_LENGTH + 1):
        inputs = image((_SIZE[0] + 7 * step * (-1) ** step, _SIZE[1] - 5 * step))
        for who, run in contenders.items():
            start = time.perf_counter()
            run(inputs)
            stream[who] += 1e3 * (time.perf_counter() - start) / _STREAM_LENGTH
    return [path.name, steady["ours"], steady["peer"], stream["ours"], stream["peer"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    timing.add_arguments(parser)
    options = parser.parse_args()
    for threads in timing.thread_counts(options.threads):
        rows = [measure(path, threads, options) for path in options.models]
        print(f"\n{timing.processor()}, target {options.target}, {threads} thread(s)\n")
        timing.print_table(["Model", "Repeated size", "ONNX Runtime", "New sizes", "ONNX Runtime"], rows)


if __name__ == "__main__":
    main()
