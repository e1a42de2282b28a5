"""Time a CRNN, the usual recogniser of a line of text, and its recurrent layers alone, beside ONNX Runtime.

    python -m benchmarks.recurrent --threads 1

Each is timed in float32 and as ONNX Runtime's `quantize_dynamic` writes it. The weights are random.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import relay_ops as relay
from benchmarks import timing
from benchmarks.runtimes import OnnxRuntime
from relay_ops.codegen.choices import this_cpu

HEIGHT, CLASSES = 32, 97
# The filters of each convolution, and the window of the pooling after it. They halve the height five times.
STAGES = [(32, (2, 2)), (64, (2, 2)), (128, (2, 1)), (128, (2, 1)), (256, (2, 1))]


class _Network:
    """A chain of nodes."""

    def __init__(self) -> None:
        self._random, self._last = np.random.default_rng(0), "x"
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[onnx.TensorProto] = []

    def random(self, *shape: int, summed: int) -> np.ndarray:
        return self._random.normal(0, summed**-0.5, shape).astype("float32")

    def add(self, op_type: str, *constants: np.ndarray, **attrs: object) -> None:
        name = f"{op_type}{len(self._nodes)}"
        weights = [numpy_helper.from_array(array, f"{name}_{number}") for number, array in enumerate(constants)]
        self._nodes.append(helper.make_node(op_type, [self._last, *(w.name for w in weights)], [name], name, **attrs))
        self._weights, self._last = self._weights + weights, name

    def lstm(self, features: int, units: int) -> None:
        weights = (self.random(2, 4 * units, depth, summed=depth) for depth in (features, units))
        self.add(
            "LSTM", *weights, self.random(2, 8 * units, summed=units), hidden_size=units, direction="bidirectional"
        )
        self.add("Transpose", perm=[0, 2, 1, 3])
        self.add("Reshape", np.array([0, 0, 2 * units]))

    def model(self, shape: list[int | str]) -> onnx.ModelProto:
        declared = partial(helper.make_tensor_value_info, elem_type=onnx.TensorProto.FLOAT)
        ends = [declared("x", shape=shape)], [declared(self._last, shape=[None] * 3)]
        graph = helper.make_graph(self._nodes, "network", *ends, self._weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def crnn(units: int) -> onnx.ModelProto:
    network, channels = _Network(), 1
    for filters, window in STAGES:
        weight = network.random(filters, channels, 3, 3, summed=4 * channels)
        network.add("Conv", weight, network.random(filters, summed=100), pads=[1] * 4)
        network.add("Relu")
        network.add("MaxPool", kernel_shape=window, strides=window)
        channels = filters
    network.add("Squeeze", np.array([2]))
    network.add("Transpose", perm=[2, 0, 1])
    network.lstm(channels, units)
    network.lstm(2 * units, units)
    network.add("MatMul", network.random(2 * units, CLASSES, summed=units))
    return network.model(["batch", 1, HEIGHT, "width"])


def lstm(units: int) -> onnx.ModelProto:
    network = _Network()
    network.lstm(units, units)
    return network.model(["steps", "batch", units])


def _files(model: onnx.ModelProto, folder: Path) -> Iterator[tuple[str, Path]]:
    from onnxruntime.quantization import quantize_dynamic

    plain, quantised = folder / "float.onnx", folder / "quantised.onnx"
    onnx.save(model, plain)
    yield "float32", plain
    # Its integer convolutions are slower than its float ones, so recognisers are published without them.
    quantize_dynamic(plain, quantised, op_types_to_quantize=["LSTM", "MatMul"])
    yield "quantised", quantised


def _rows(options: argparse.Namespace, threads: int) -> Iterator[list[object]]:
    networks = {
        "CRNN": (crnn, [(1, 1, HEIGHT, 100), (1, 1, HEIGHT, 320), (8, 1, HEIGHT, 320)]),
        "LSTM": (lstm, [(80, 1, options.units), (80, 8, options.units)]),
    }
    # One thread's own time does not count what else the machine runs.
    clock = time.thread_time if threads == 1 else time.perf_counter
    for name in options.networks:
        make, shapes = networks[name]
        with tempfile.TemporaryDirectory() as folder:
            for kind, path in _files(make(options.units), Path(folder)):
                ours, theirs = (
                    relay.compile(relay.load(path), options.target, specialize=False),
                    OnnxRuntime(path, threads),
                )
                for shape in shapes:
                    inputs = {"x": np.random.default_rng(0).uniform(-1, 1, shape).astype("float32")}
                    error = float(np.abs(ours.run(inputs)[0] - theirs.run(inputs)[0]).max())
                    calls = {"ours": partial(ours.run, inputs), "theirs": partial(theirs.run, inputs)}
                    mine, other = timing.interleaved(calls, options.rounds, clock).values()
                    yield [name, kind, "x".join(map(str, shape)), mine, other, other / mine, error]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--networks", nargs="+", choices=["CRNN", "LSTM"], default=["CRNN", "LSTM"])
    parser.add_argument("--units", type=int, default=256, help="of each direction of an LSTM")
    timing.add_arguments(parser)
    options = parser.parse_args()
    for threads in timing.thread_counts(options.threads):
        print(f"\n{this_cpu()}, threads: {threads}\n")
        header = ["Network", "Weights", "Input", "Generic, ms", "ONNX Runtime, ms", "Speed-up", "Greatest difference"]
        timing.print_table(header, _rows(options, threads))


if __name__ == "__main__":
    main()
