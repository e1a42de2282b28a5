"""Timing a model as a whole, and kernel by kernel."""

import functools
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from relay_ops.codegen.choices import Choices
from relay_ops.codegen.cuda.toolkit import support_library
from relay_ops.codegen.describe import origin_of
from relay_ops.ir.types import TensorType
from relay_ops.limits import thread_limit
from relay_ops.plan.kernel import Kernel
from relay_ops.plan.sources import source_nodes
from relay_ops.plan.steps import Step
from relay_ops.runtime.gpu_arrays import GpuTensor
from relay_ops.runtime.runner import Runner
from relay_ops.store.cache import Cache
from relay_ops.tuning.building import build_kernel
from relay_ops.tuning.gpu_timing import hold_on_gpu
from relay_ops.tuning.rates import rates_of
from relay_ops.tuning.roofline import Limit, limit_of
from relay_ops.tuning.timing import Arguments, Contest, hold_here

_MIN_CALLS = 5
_KERNEL_ROUNDS = 9


@dataclass(frozen=True)
class TimedKernel:
    name: str
    nodes: Sequence[str]
    schedule: str
    result: TensorType
    seconds: float
    limit: Limit | None  # A GPU's rates are not known.


def time_calls(call: Callable[[], object], seconds: float) -> float:
    """The median time of a call, over about `seconds`."""
    call()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < _MIN_CALLS or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def time_model(model: Runner, inputs: Mapping[str, Any], seconds: float) -> float:
    return time_calls(whole_call(model, inputs), seconds)


def whole_call(model: Runner, inputs: Mapping[str, Any]) -> Callable[[], object]:
    """On a GPU it finds its inputs already there, leaves its results there, and waits for them."""
    if not (gpu := model._gpu):
        return functools.partial(model.run, inputs)
    model.run(inputs)
    arrays, stream = model._prepare(model._in_order(inputs)), gpu.on()
    resident = {
        name: array if place in model._interface.by_value else GpuTensor(gpu.upload(model._tensors([array]))[0], stream)
        for place, (name, array) in enumerate(zip(model._interface.inputs, arrays, strict=True))
    }

    def call() -> None:
        model.run(resident)
        with stream:
            gpu.synchronize()

    return call


def time_kernels(calls: Sequence[tuple[Kernel, Arguments]], choices: Choices) -> list[float]:
    """The seconds of each call, made alone on random data."""
    from relay_ops.progress import progress

    distinct = {(repr(kernel), arguments): kernel for kernel, arguments in calls}
    seconds = {}
    hold: Callable[[Contest], np.ndarray] = hold_here
    if choices.machine.cuda_arch:
        hold = functools.partial(hold_on_gpu, number=0, support=support_library(Cache()))
    with tempfile.TemporaryDirectory(prefix="relay-ops-") as folder:
        for key, kernel in progress(distinct.items(), desc="Timing", unit="kernel", delay=1, leave=False):
            library = build_kernel(kernel, choices.machine, choices.config(kernel), Path(folder))
            seconds[key] = float(np.median(hold(Contest([library], [key[1]], _KERNEL_ROUNDS))))
    return [seconds[repr(kernel), arguments] for kernel, arguments in calls]


def profile_kernels(steps: Sequence[tuple[Step, Arguments]], choices: Choices) -> list[TimedKernel]:
    """Of the steps that call kernels. Each is timed alone, so its limit is that for weights that stay in the caches."""
    calls = [(step.kernel, arguments) for step, arguments in steps if step.kernel]
    rates = None if choices.machine.cuda_arch else rates_of(choices.machine)
    return [
        TimedKernel(
            kernel.name,
            source_nodes(step),
            origin_of(kernel, choices),
            TensorType(arguments.tensors[-1].shape, arguments.tensors[-1].dtype),
            seconds,
            limit_of(kernel, arguments, rates, thread_limit()) if rates else None,
        )
        for (step, _), (kernel, arguments), seconds in zip(steps, calls, time_kernels(calls, choices), strict=True)
    ]
