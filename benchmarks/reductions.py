"""Reductions and selections, as the heads of networks have them: `python -m benchmarks.reductions`. Prints Markdown.

Times are in milliseconds. Ours is the generic module, and the lead is the faster peer's time over it.
"""

import argparse
import functools
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

import relay_ops as relay
from benchmarks import timing
from benchmarks.models import check
from benchmarks.runtimes import OnnxRuntime, OpenVino
from relay_ops.codegen.choices import this_cpu

# The input's shape, of which the first two dims are left free; the result's type; and the nodes, in ONNX's text.
CASES = {
    "Best class": ((1, 8400, 80), "float", "y = ReduceMax <axes = [2]> (x)"),
    "Its number": ((1, 8400, 80), "int64", "y = ArgMax <axis = 2> (x)"),
    "Next token": ((1, 16, 50257), "int64", "y = ArgMax <axis = 2> (x)"),
    "Top 10 tokens": ((1, 8, 50257), "float", "k = Constant <value_ints = [10]> () y, i = TopK (x, k)"),
    "Top 300 boxes": ((1, 1, 24000), "float", "k = Constant <value_ints = [300]> () y, i = TopK (x, k)"),
    "Mean over channels": ((1, 32, 128, 128), "float", "y = ReduceMean <axes = [1]> (x)"),
    "Mean of each channel": ((1, 360, 640, 64), "float", "y = ReduceMean <axes = [1, 2]> (x)"),
    "Running sum": ((1, 512, 768), "float", "a = Constant <value_int = 2> () y = CumSum (x, a)"),
}


def _row(name: str, threads: int, options: argparse.Namespace) -> list[object]:
    shape, result, nodes = CASES[name]
    dims, free = ",".join(["n", "m", *map(str, shape[2:])]), ",".join("?" * len(shape))
    text = f'<ir_version: 9, opset_import: ["": 17]> g (float[{dims}] x) => ({result}[{free}] y) {{ {nodes} }}'
    inputs = {"x": np.random.default_rng(0).standard_normal(shape, "float32")}
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(onnx.parser.parse_model(text), path := Path(folder, "case.onnx"))
        ours = relay.compile(relay.load(path), options.target, specialize=False).run
        runs = [ours, OnnxRuntime(path, threads).run, OpenVino(path, threads, inputs).run]
    check(ours(inputs), runs[1](inputs), quantised=False)
    calls = {str(place): functools.partial(run, inputs) for place, run in enumerate(runs)}
    own, *peers = timing.interleaved(calls, options.rounds).values()
    return [name, "x".join(map(str, shape)), own, *peers, min(peers) / own]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    timing.add_arguments(parser)
    options = parser.parse_args(arguments)
    for threads in timing.thread_counts(options.threads):
        print(f"\n{this_cpu()}, target {options.target}, {threads} thread(s)\n")
        header = ["Case", "Input", "Ours", "ONNX Runtime", "OpenVINO", "Lead"]
        timing.print_table(header, (_row(name, threads, options) for name in CASES))


if __name__ == "__main__":
    main()
