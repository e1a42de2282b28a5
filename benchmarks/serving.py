"""What a long-running service sees: memory and tail latency, many callers, call overhead and start-up time.

python -m benchmarks.serving
python -m benchmarks.serving --minutes 10
"""

from __future__ import annotations

import argparse
import itertools
import math
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import relay_ops as relay
import relay_ops.onnxruntime
from benchmarks.crowds import Row, resident_megabytes, soak, throughput
from benchmarks.runtimes import onnx_session
from benchmarks.timing import interleaved, print_table
from relay_ops.codegen.choices import this_cpu
from relay_ops.limits import thread_limit

_ESPCN = Path(__file__).resolve().parents[2] / "shared" / "models" / "espcn_x2.onnx"
_PROCESSES = 8
_TINY_CALLS = 100  # between two readings of the clock
_SHAPES = [(30 + 7 * number, 50 + 3 * number) for number in range(8)]
_WITHOUT_COMPILER = "import sys, relay_ops.cli; sys.exit(relay_ops.cli.main() or 'tvm' in sys.modules)"


def upsampling(method: str) -> relay.IRModule:
    x, scale = relay.var("x", shape=(1, 3, relay.Any(), relay.Any())), relay.var("scale", shape=())
    return relay.IRModule.from_expr(relay.Function([x, scale], relay.nn.upsampling(x, scale, scale, method=method)))


def in_fresh_processes(function: Callable[..., Any], *arguments: Any, count: int = 1) -> list[Any]:
    with ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        return [future.result() for future in [pool.submit(function, *arguments) for _ in range(count)]]


def stream(name: str, sides: range, calls: int) -> list[Row]:
    model = relay.compile(relay.load(_ESPCN) if name == "ESPCN" else upsampling("bilinear"))
    pixels, choose = np.random.default_rng(0).random(3 * sides.stop**2, "float32"), random.Random(0)
    sizes = choose.sample(list(itertools.product(sides, sides)), calls)
    shapes = [(1, *size, 1) if name == "ESPCN" else (1, 3, *size) for size in sizes]
    requests = [[pixels[: math.prod(shape)].reshape(shape), choose.uniform(1, 3)] for shape in shapes]
    times, memory = np.ones(2 * calls), np.ones(calls)
    for number, inputs in enumerate(requests * 2):
        start = time.perf_counter()
        model(*inputs[: len(model.inputs)])
        times[number] = time.perf_counter() - start
        if number < calls:
            memory[number] = resident_megabytes()
    first, replay = np.percentile(times.reshape(2, calls), 99, axis=1) * 1e3
    settled, what = calls // 10, f"{name}, {calls:,} new sizes of {sides.start} to {sides.stop - 1} a side"
    growth = memory[settled:].max() - memory[settled - 1]
    return [
        (f"{what}: most memory gained after {settled:,} calls", f"{growth:.1f} MB"),
        (f"{what}: 99th percentile", f"{first:.2f} ms, {first / replay:.2f} times a replay"),
    ]


def crowds() -> Iterator[Row]:
    pixels = partial(np.random.default_rng(0).random, dtype="float32")
    yield throughput("Bilinear upsampling of 256x256", upsampling("bilinear"), pixels((1, 3, 256, 256)), 2.0)
    for height, width in [(64, 64), (360, 640)] if _ESPCN.exists() else ():
        yield throughput(f"ESPCN at {height}x{width}", relay.load(_ESPCN), pixels((1, height, width, 1)))


def soaked(minutes: float) -> Iterator[Row]:
    if _ESPCN.exists():
        return soak(relay.load(_ESPCN), lambda *sides: [np.ones((1, *sides, 1), "float32")], minutes)
    return soak(upsampling("bilinear"), lambda *sides: [np.ones((1, 3, *sides), "float32"), 2.0], minutes)


def race(together: Any) -> int:
    """How many of the shapes were right from both the generic and the specialised module."""
    together.wait()
    model, right = relay.compile(upsampling("nearest_neighbor")), 0
    for shape in _SHAPES:
        x = np.random.default_rng(0).random((1, 3, *shape), "float32")
        generic = model(x, 2)
        model.specialize([x, 2])
        right += all(np.array_equal(result, x.repeat(2, 2).repeat(2, 3)) for result in (generic, model(x, 2)))
    assert model.stats.hits == len(_SHAPES)
    return right


def cold_start() -> Iterator[Row]:
    with multiprocessing.get_context("spawn").Manager() as manager:
        start = time.perf_counter()
        right = sum(in_fresh_processes(race, manager.Barrier(_PROCESSES), count=_PROCESSES))
    outcome = f"{right} of {_PROCESSES * len(_SHAPES)} right, in {time.perf_counter() - start:.0f} s"
    yield f"{_PROCESSES} processes build the same {len(_SHAPES)} shapes on an empty cache", outcome


def tiny_model(operator: str) -> bytes:
    """An addition, or a bilinear resize to twice the size, of an image with free height and width."""
    from onnx import TensorProto, helper, numpy_helper

    resizes = operator == "Resize"
    node = helper.make_node(operator, ["x", "", "scales"] if resizes else ["x", "x"], ["y"])
    node.attribute.extend([helper.make_attribute("mode", "linear")] * resizes)
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 3, "height", "width"])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    scales = [numpy_helper.from_array(np.array([1, 1, 2, 2], "float32"), "scales")] * resizes
    graph = helper.make_graph([node], "tiny", [x], [y], scales)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()


def tiny_calls(scratch: Path, operator: str) -> Iterator[Row]:
    x, path = np.random.default_rng(0).random((1, 3, 4, 4), "float32"), scratch / f"{operator}.onnx"
    path.write_bytes(tiny_model(operator))
    generic, specialised = (relay.compile(relay.load(path), specialize=False) for _ in range(2))
    specialised.specialize([x])
    specialised.export(scratch / operator)
    models = {"generic": generic, "specialised": specialised, "exported": relay.runtime.load(scratch / operator)}
    session, inputs = onnx_session(str(path), thread_limit()), {"x": x}
    calls: dict[str, Callable[[], Any]] = {"peer": partial(session.run, None, inputs)}
    for name, model in models.items():
        np.testing.assert_allclose(model(x), calls["peer"]()[0], atol=1e-6)
        calls |= {name: partial(model, x), f"{name} run": partial(model.run, inputs)}
    ours = relay_ops.onnxruntime.InferenceSession(path)
    calls["session"] = partial(ours.run, None, inputs)
    turns = {name: partial(timeit.timeit, call, number=_TINY_CALLS) for name, call in calls.items()}
    times = {name: milliseconds * 1e3 / _TINY_CALLS for name, milliseconds in interleaved(turns, 11).items()}
    what = f"A warm `{operator}` on 1x3x4x4"
    yield f"{what}, in ONNX Runtime", f"{times['peer']:.1f} µs"
    yield f"{what}, in our `InferenceSession`", f"{times['session']:.1f} µs"
    for name in models:
        yield f"{what}, {name}", f"{times[name]:.1f} µs, or {times[f'{name} run']:.1f} by `run`"


def process_seconds(*arguments: Any) -> float:
    """The median, after a first run that fills the caches."""
    command = [sys.executable, *map(str, arguments)]
    times = timeit.repeat(lambda: subprocess.run(command, stdout=subprocess.DEVNULL, check=True), number=1, repeat=4)
    return statistics.median(times[1:])


def start_up(scratch: Path, folder: Path) -> Iterator[Row]:
    (scratch / "model.relay").write_text(upsampling("bilinear").astext())
    models = {"bilinear upsampling": (scratch / "model.relay", (1, 3, 128, 128), ["-i", "scale=2"], "x=")}
    if _ESPCN.exists():
        models["ESPCN"] = (_ESPCN, (1, 128, 128, 1), [], "")
    for name, (path, shape, more, prefix) in models.items():
        np.save(scratch / "in.npy", np.ones(shape, "float32"))
        options = ["run", path, "-i", f"{prefix}{scratch / 'in.npy'}", *more, "-o", scratch / "out.npy"]
        seconds = process_seconds("-m", "relay_ops", *options)
        subprocess.run([sys.executable, "-c", _WITHOUT_COMPILER, *options], stdout=subprocess.DEVNULL, check=True)
        yield f"`relay-ops run` on {name}, warm cache, compiler not imported", f"{seconds:.2f} s"
    load = "import sys; import relay_ops.runtime; relay_ops.runtime.load(sys.argv[1])"
    yield "Start Python and load a folder", f"{process_seconds('-c', load, folder):.2f} s"
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    yield "That folder's size", f"{size / 1e6:.1f} MB"


def measure(scratch: Path, calls: int) -> Iterator[Row]:
    streams = {"Bilinear upsampling": range(64, 513), **({"ESPCN": range(16, 117)} if _ESPCN.exists() else {})}
    for name, sides in streams.items():
        yield from in_fresh_processes(stream, name, sides, calls)[0]
    os.environ["RELAY_OPS_CACHE"] = str(scratch / "empty")
    yield from cold_start()
    os.environ["RELAY_OPS_CACHE"] = str(scratch / "cache")
    yield from crowds()
    for operator in ("Add", "Resize"):
        yield from tiny_calls(scratch, operator)
    yield from start_up(scratch, scratch / "Resize")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=10_000, help="in each stream of new sizes, from 10 to 10,000")
    parser.add_argument("--minutes", type=float, nargs="?", const=10, help="run the soak alone, by default for ten")
    options = parser.parse_args()
    print(f"{this_cpu()}, {thread_limit()} threads\n", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["RELAY_OPS_CACHE"] = str(Path(scratch, "cache"))
        rows = soaked(options.minutes) if options.minutes else measure(Path(scratch), options.calls)
        print_table(["Measure", "Result"], rows)


if __name__ == "__main__":
    main()
