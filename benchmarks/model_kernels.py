"""Where a model's time goes. Each kernel is built and run alone, on one thread, and timed by that thread's clock."""

from __future__ import annotations

import argparse
import collections
import functools
import math
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import relay_ops as relay
from benchmarks import timing
from benchmarks.model_inputs import cases
from benchmarks.runtimes import source_runtime
from relay_ops.codegen.choices import Choices, workload_of
from relay_ops.codegen.target import machine_for
from relay_ops.limits import MAX_TENSOR_BYTES
from relay_ops.plan.kernel import Kernel, Slot
from relay_ops.plan.steps import make_plan
from relay_ops.transform.bind import bound_module
from relay_ops.tuning.building import SYMBOL, build_kernel
from relay_ops.tuning.calls import Run
from relay_ops.tuning.timing import Arguments, Site

_SECONDS = 0.03
_MIN_CALLS = 2


def cpu_milliseconds(call: Callable[[], object]) -> float:
    """The least of several calls. Other processes disturb this much less than they do the wall clock."""
    times: list[float] = []
    while len(times) < _MIN_CALLS or sum(times) < _SECONDS:
        start = time.thread_time()
        call()
        times.append(max(time.thread_time() - start, 1e-6))
    return 1e3 * min(times)


def _template(kernel: Kernel) -> str:
    workload = workload_of(kernel)
    return workload.template if workload else "none"


def _spelled(slot: Slot) -> str:
    return "x".join(map(str, slot.shape)) + ("" if slot.dtype == "float32" else f" {slot.dtype}")


def _multiplications(kernel: Kernel, arguments: Arguments) -> int | None:
    """Of a convolution: each output takes one for each weight of its filter."""
    first = kernel.operations[0]
    if not first.op.name.endswith(".conv2d"):
        return None
    weight, layout = arguments.tensors[first.inputs[1]].shape, first.parameters["kernel_layout"]
    per_output = math.prod(
        dim for dim, axis in zip(weight, filter(str.isalpha, layout), strict=True) if axis not in "Oo"
    )
    return math.prod(arguments.tensors[-1].shape) * per_output


def profile(path: Path, options: argparse.Namespace) -> None:
    import tvm

    module = relay.load(path)
    inputs = next(inputs for name, inputs in cases(path, module, options.size).items() if options.case in name)
    choices = Choices(machine_for(options.target))
    module = bound_module("the profile", module, None)
    generic = make_plan(module)
    run = Run(module, generic, inputs)
    calls = run.calls(run.specialised if options.specialised else generic)
    kernels = {repr(kernel): kernel for kernel, _ in calls}
    rows, by_template = [], collections.Counter[str]()
    site = Site(tvm.runtime.load_module, tvm.cpu(), threads=1)
    with tempfile.TemporaryDirectory(prefix="relay-ops-") as folder:
        for (key, arguments), count in collections.Counter((repr(k), arguments) for k, arguments in calls).items():
            kernel, template = kernels[key], _template(kernels[key])
            shapes = f"{', '.join(map(_spelled, arguments.tensors[:-1][:2]))} -> {_spelled(arguments.tensors[-1])}"
            if options.only and not any(word in f"{template} {kernel.name} {shapes}" for word in options.only):
                continue
            start = time.thread_time()
            library = build_kernel(kernel, choices.machine, choices.config(kernel), Path(folder))
            building, loaded = time.thread_time() - start, site.load(library)
            tensors = site.packed(library, loaded, site.upload(arguments))
            call = functools.partial(loaded[SYMBOL], *tensors, *arguments.scalars, site.threads, MAX_TENSOR_BYTES)
            taken = cpu_milliseconds(call)
            work = _multiplications(kernel, arguments)
            rows.append([count * taken, count, work and 2e-6 * work / taken, building, template, kernel.name, shapes])
            by_template[template] += count * taken

    peer = source_runtime(path, 1)
    print(f"\n{path.name}, {len(calls)} calls of {len(kernels)} kernels\n")
    header = ["ms", "Calls", "GFLOP/s", "Build, s", "Template", "Kernel", "Shapes"]
    timing.print_table(header, sorted(rows, key=lambda row: -row[0]))
    print()
    whole = cpu_milliseconds(lambda: peer.run(inputs))
    totals = [*by_template.most_common(), ("All of these", by_template.total()), (f"{peer.name}, whole model", whole)]
    timing.print_table(["Template", "ms"], totals)
