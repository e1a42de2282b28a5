"""The GPU benchmark. `python -m benchmarks.gpu pack FOLDER` builds it, and `python FOLDER/run.py` runs it.

That needs only NVIDIA's driver, Python and NumPy, and PyTorch for the comparison. `report FILE` prints it again.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import relay_ops as relay
from benchmarks import gpu_host, ours
from benchmarks.cases import CASES, Case
from benchmarks.gpu_jobs import read_results
from benchmarks.gpu_packing import ModelWriter, add_host_arguments
from benchmarks.gpu_report import report
from benchmarks.model_inputs import Feeder
from benchmarks.models import bar
from benchmarks.runtimes import source_runtime
from relay_ops.codegen.choices import Choices
from relay_ops.export.publish import destination
from relay_ops.progress import progress
from relay_ops.runtime.manifest import checksum
from relay_ops.transform.pipeline import optimized

# A whole output is far too large to carry.
_SAMPLED_VALUES = 20_000
# Sums of up to 16 values from 0 to 1, in another order.
_FLOAT_ERROR = 1e-5


def _sampled(writer: ModelWriter, output: np.ndarray, limits: tuple[float, float]) -> dict[str, Any]:
    """Where no error is allowed, a checksum covers every value."""
    places = np.random.default_rng(0).integers(0, output.size, min(output.size, _SAMPLED_VALUES))
    places[:2] = 0, output.size - 1
    return {
        "shape": output.shape,
        "sample": writer.add_arrays({"places": places, "values": output.reshape(-1)[places]}),
        "bar": limits,
        "checksum": checksum(output) if limits == (0, 1) else None,
    }


def _add_case(writer: ModelWriter, choices: Choices, case: Case) -> None:
    module, inputs = optimized(ours.program(case)), ours.inputs(case, case.data())
    [output] = relay.compile(module, specialize=False).run(inputs)
    is_exact = case.dtype == "uint8" or case.operation == "nearest" or not case.is_resize
    writer.jobs.append(
        {
            "name": case.name,
            "case": asdict(case),
            "checksum": checksum(inputs["x"]),
            "model": writer.add_model(module, choices, inputs),
            "inputs": writer.add_arrays({name: array for name, array in inputs.items() if name != "x"}),
            "outputs": [_sampled(writer, output, (0 if is_exact else _FLOAT_ERROR, 1))],
        }
    )


def restated(path: Path) -> tuple[list[dict[str, Any]], list[str], dict[str, np.ndarray]]:
    """An ONNX file's nodes, the names of its outputs and its constants, for `torch_networks.network`."""
    graph, nodes = onnx.load(path).graph, []
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:
        found = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        if node.op_type == "Constant" and "value" in found:
            constants[node.output[0]] = onnx.numpy_helper.to_array(found["value"])
        else:
            plain = {name: _plain(value) for name, value in found.items()}
            nodes.append(
                {"op": node.op_type, "inputs": list(node.input), "output": node.output[0], "attributes": plain}
            )
    return nodes, [output.name for output in graph.output], constants


def _plain(value: object) -> object:
    """An attribute as JSON can hold it."""
    if isinstance(value, int | float | list):
        return value
    return value.decode(errors="replace") if isinstance(value, bytes) else type(value).__name__


def _add_model(writer: ModelWriter, choices: Choices, path: Path, size: tuple[int, int]) -> None:
    module, peer = relay.load(path), source_runtime(path, threads=1)
    inputs = Feeder(module, size).inputs()
    # Whole levels, as a photo has, take a quarter of the room.
    inputs = {name: np.round(x * 256) / 256 if x.dtype.kind == "f" else x for name, x in inputs.items()}
    nodes, outputs, constants = restated(path)
    writer.jobs.append(
        {
            "name": path.name,
            "model": writer.add_model(optimized(module), choices, inputs),
            "inputs": writer.add_arrays(inputs),
            "outputs": [_sampled(writer, output, bar(output, peer.is_quantised())) for output in peer.run(inputs)],
            "graph": {"nodes": nodes, "outputs": outputs, "constants": writer.add_arrays(constants)},
        }
    )


def _pack(options: argparse.Namespace) -> None:
    started = time.monotonic()
    destination(options.folder)
    writer = ModelWriter(options.folder, options.target, gpu_host.run_benchmark, options.python)
    for peer in ("torch_operators", "torch_networks"):
        writer.carry(f"benchmarks.{peer}")
    choices = Choices(writer.machine, options.tune_log)
    cases = [replace(case, shape=(options.batch, *case.shape[1:])) for case in CASES if case.name in options.cases]
    found = [path for given in options.models for path in (sorted(given.iterdir()) if given.is_dir() else [given])]
    paths = [path for path in found if path.suffix.lower() == ".onnx" or path in options.models]
    if others := [str(path) for path in paths if path.suffix.lower() != ".onnx"]:
        raise relay.Error(f"{', '.join(others)}: only an ONNX model can be restated in PyTorch")
    for case in progress(cases, desc="Packing", unit="case", delay=1):
        _add_case(writer, choices, case)
    for path in progress(paths, desc="Packing", unit="model", delay=1):
        _add_model(writer, choices, path, tuple(options.size))
    size, seconds = writer.publish() / 1e6, time.monotonic() - started
    print(f"{options.folder}: {len(cases)} cases and {len(paths)} models, {size:.1f} MB, built in {seconds:.0f} s")


def main(arguments: Sequence[str] | None = None) -> None:
    names = [case.name for case in CASES]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    pack = commands.add_parser("pack")
    pack.add_argument("folder", type=Path)
    add_host_arguments(pack)
    pack.add_argument("--cases", nargs="*", choices=names, default=names)
    pack.add_argument("--batch", type=int, default=16, help="of the cases; default: 16")
    pack.add_argument("--models", nargs="+", type=Path, default=[], help=".onnx files, or folders of them")
    pack.add_argument("--size", nargs=2, type=int, default=(720, 1280), help="free dims get the nearest that fits")
    pack.add_argument("--tune-log", action="append", default=[], help="records to use besides those that ship")
    commands.add_parser("report").add_argument("results", type=Path)
    options = parser.parse_args(arguments)
    try:
        if options.command == "pack":
            _pack(options)
        else:
            print(report(read_results(options.results)))
    except relay.Error as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
