"""The GPU benchmark as its pack runs it. Every result is checked, and then all contenders are timed in turns."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from benchmarks.cases import Case
from benchmarks.gpu_jobs import ModelPack, run_jobs
from benchmarks.gpu_report import COPY, PYTORCH, PYTORCH_FLOAT32, report
from relay_ops.packs.host import Job, Pack
from relay_ops.runtime.gpu import Gpu
from relay_ops.runtime.library import ffi
from relay_ops.runtime.manifest import checksum
from relay_ops.runtime.runner import Runner

# From a number of calls to the mean seconds of one, by events on the GPU.
Timer = Callable[[int], float]

_ROUNDS, _TURN_SECONDS, _MOST_CALLS = 7, 0.02, 200
# TF32 keeps 10 bits of each factor.
_TF32_SLACK = 50


class Mismatch(Exception):
    """A result is not the expected one."""


def check(
    pack: ModelPack, job: Job, who: str, outputs: Sequence[np.ndarray], slack: float = 1, extra: float = 0
) -> None:
    """The error allowed is the job's own times `slack`, plus `extra`."""
    for number, (found, expected) in enumerate(zip(outputs, job["outputs"], strict=True)):
        if list(found.shape) != expected["shape"]:
            raise Mismatch(f"{who}: output {number} has the shape {found.shape}, not {expected['shape']}")
        sample, (allowed, share) = pack.arrays(expected["sample"]), expected["bar"]
        allowed = allowed * slack + extra
        close = np.mean(np.abs(found.flat[sample["places"]].astype("float64") - sample["values"]) <= allowed)
        if close < share:
            raise Mismatch(f"{who}: only {close:.2%} of output {number} is within {allowed:.3g} of what is expected")
        if not allowed and expected["checksum"] not in (None, checksum(np.ascontiguousarray(found))):
            raise Mismatch(f"{who}: output {number} differs from the CPU's")


def _our_timer(model: Runner, gpu: Gpu, inputs: Mapping[str, np.ndarray]) -> Timer:
    """Of the whole compiled call, which works out sizes and allocates its result, with the inputs on the GPU."""
    tensors = model._tensors(model._prepare(model._in_order(inputs)))
    with gpu.on():
        tensors = [t if place in model._interface.by_value else gpu.on_device(t) for place, t in enumerate(tensors)]

    def timer(calls: int) -> float:
        with gpu.on():
            return gpu.time(model._library.machine()["main"], calls, model._weights, 1, model._memory_limit, *tensors)

    return timer


def _copy_timer(gpu: Gpu, moved: int) -> Timer:
    """Of a copy within the GPU that reads and writes this many bytes in all."""
    with gpu.on():
        ends = [gpu.empty(ffi().Shape([moved // 2]), ffi().dtype("uint8")) for _ in range(2)]

    def timer(calls: int) -> float:
        with gpu.on():
            return gpu.time(gpu.copy, calls, *ends)

    return timer


def _torch_timer(torch: Any, call: Callable[[], object], calls: int) -> float:
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    call()  # As in our own timer, it keeps the GPU busy while the next is launched.
    start.record()
    for _ in range(calls):
        call()
    stop.record()
    stop.synchronize()
    return start.elapsed_time(stop) / 1e3 / calls


def torch_calls(
    pack: ModelPack, job: Job, inputs: Mapping[str, np.ndarray], device: str
) -> dict[str, Callable[[], Any]]:
    """PyTorch's ways to do the job, whose results have been checked."""
    import torch

    from benchmarks import torch_networks, torch_operators

    if "case" in job:
        case = Case(**job["case"])
        x = torch.from_numpy(inputs["x"]).to(device)
        call = torch_operators.operation(case, x)
        try:
            call()
        except RuntimeError:  # Its CUDA kernels resize no bytes, so its users go through floats.

            def call() -> Any:
                return torch_operators.operation(case, x.float())().round_().to(x.dtype)

        check(pack, job, PYTORCH, [call().cpu().numpy()], extra=case.tolerance)
        return {PYTORCH: call}

    graph = job["graph"]
    network = torch_networks.network(
        graph["nodes"], graph["outputs"], {**pack.arrays(graph["constants"]), **inputs}, device
    )

    def run(tf32: bool) -> Any:
        with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=tf32):
            return network()

    calls = {PYTORCH: functools.partial(run, True), PYTORCH_FLOAT32: functools.partial(run, False)}
    for who, slack in ((PYTORCH, _TF32_SLACK), (PYTORCH_FLOAT32, 1)):
        check(pack, job, who, [output.cpu().numpy() for output in calls[who]()], slack)
    return calls


def _torch_timers(pack: ModelPack, job: Job, inputs: Mapping[str, np.ndarray]) -> tuple[dict[str, Timer], str]:
    """With its version, or why there are none. Our own figures stand without it."""
    try:
        import torch

        if not torch.cuda.is_available():
            return {}, "PyTorch is left out, as it was built without CUDA"
        torch.cuda.set_device(pack.card.number)
        calls = torch_calls(pack, job, inputs, "cuda")
    except Exception as error:
        return {}, f"PyTorch is left out: {type(error).__name__}: {error}"
    timers: dict[str, Timer] = {who: functools.partial(_torch_timer, torch, call) for who, call in calls.items()}
    return timers, f"PyTorch is {torch.__version__}"


def measure(pack: ModelPack, job: Job) -> dict[str, Any]:
    inputs, timers = pack.arrays(job["inputs"]), {}
    if "case" in job:
        inputs = {"x": Case(**job["case"]).data(), **inputs}
        if checksum(inputs["x"]) != job["checksum"]:
            raise Mismatch(f"NumPy {np.__version__} draws other data than the NumPy that made this pack")
    gpu = Gpu(pack.card.number, pack.support)
    for tier in job["model"]["tiers"]:
        model = pack.model(job["model"], tier)
        check(pack, job, f"our {tier} module", outputs := model.run(inputs))
        timers[tier] = _our_timer(model, gpu, inputs)
    first, moved = next(iter(inputs.values())), sum(array.nbytes for array in (*inputs.values(), *outputs))
    if "case" in job:
        timers[COPY] = _copy_timer(gpu, moved)
    peers, note = _torch_timers(pack, job, inputs)
    timers |= peers
    calls = {who: min(max(1, round(_TURN_SECONDS / timer(1))), _MOST_CALLS) for who, timer in timers.items()}
    rounds = [{who: timer(calls[who]) for who, timer in timers.items()} for _ in range(_ROUNDS)]
    seconds = {who: statistics.median(turns[who] for turns in rounds) for who in timers}
    kind = "case" if "case" in job else "model"
    return {
        "kind": kind,
        "dtype": first.dtype.name,
        "shape": first.shape,
        "bytes": moved,
        "seconds": seconds,
        "note": note,
    }


def run_benchmark(pack: Pack) -> bool:
    """Run the GPU benchmark, and print it as Markdown."""
    results = run_jobs(pack, measure)
    print(f"\n{report(results)}")
    return not any("error" in result for result in results)
