"""The workers of a session. Candidates are built on all cores, and each device times one at a time."""

from __future__ import annotations

import dataclasses
import os
import queue
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np

from relay_ops.codegen.choices import gpu_device, this_device
from relay_ops.codegen.cuda.toolkit import support_library
from relay_ops.codegen.target import machine_for, supported_targets
from relay_ops.errors import BuildError, Error
from relay_ops.plan.kernel import Kernel
from relay_ops.runtime.cpu import check_runs_here
from relay_ops.runtime.gpu import best_arch, find_card
from relay_ops.schedules.machine import MACHINES, Machine, cuda_machine
from relay_ops.schedules.template import Config
from relay_ops.schedules.tuning.records import Device
from relay_ops.schedules.tuning.space import Space
from relay_ops.store.cache import Cache
from relay_ops.tuning import building, remote
from relay_ops.tuning.gpu_timing import hold_in_worker
from relay_ops.tuning.remote import Tracker
from relay_ops.tuning.timing import PATIENT_SECONDS, TRIAL_SECONDS, Contest, hold_here
from relay_ops.workers import Failure, Worker

# Each worker holds a copy of the compiler, of about 200 MB.
_MAX_WORKERS = 16
_BUILD_SECONDS = 120
_ANY_ARCH = 90


class _Pool:
    def __init__(self, size: int, cleanup: ExitStack, *, on_gpu: bool = False) -> None:
        self.size = size
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        workers = [Worker(on_gpu=on_gpu) for _ in range(size)]
        for worker in workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(size)
        cleanup.callback(self._threads.shutdown, cancel_futures=True)
        for worker in workers:
            cleanup.callback(worker.close)

    def call(self, seconds: float, function: Callable[..., Any], *arguments: Any) -> Any:
        """The result, or the `Failure`."""
        worker = self._idle.get()
        try:
            return worker.call(seconds, function, *arguments)
        except Failure as failure:
            return failure
        finally:
            self._idle.put(worker)

    def each(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[tuple[int, Any]]:
        """The place of each item with its result, as they finish."""
        places = {self._threads.submit(function, item): place for place, item in enumerate(items)}
        return ((places[future], future.result()) for future in as_completed(places))

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        return list(self._threads.map(function, items))


def machine_to_tune(target: str, tracker: Tracker | None) -> Machine:
    """With a tracker, `cpu` and `cuda` give a machine of the right kind, until its devices say which they are."""
    return cuda_machine(_ANY_ARCH) if tracker and target == "cuda" else machine_for(target)


class Workshop:
    """A context manager, which builds candidates. Libraries go to `folder`, if they are to outlast it."""

    def __init__(self, machine: Machine, folder: Path | None = None) -> None:
        self.machine = machine
        with ExitStack() as cleanup:
            self._folder = folder or Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="relay-ops-")))
            self._builders = _Pool(min(len(os.sched_getaffinity(0)), _MAX_WORKERS), cleanup)
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def spaces(self, kernels: Sequence[Kernel]) -> list[Space]:
        def space(kernel: Kernel) -> Space:
            knobs = self._builders.call(_BUILD_SECONDS, building.knobs_of, kernel, self.machine)
            return Space(_sure(knobs, f"the template of {kernel.name}") or {})

        return self._builders.map(space, kernels)

    def build(self, candidates: Sequence[tuple[Kernel, Config]]) -> list[Path | Failure]:
        """Candidates with the same code get the same library."""

        def build(candidate: tuple[Kernel, Config]) -> Path | Failure:
            kernel, config = candidate
            try:
                return self._builders.call(
                    _BUILD_SECONDS, building.build_kernel, kernel, self.machine, config, self._folder
                )
            except Error as error:
                if not config:
                    raise
                return Failure(str(error))

        return self._builders.map(build, candidates)


class Lab(Workshop):
    """Times them too. With a `tracker`, the targets `cpu` and `cuda` are those of its devices."""

    def __init__(self, target: str, tracker: Tracker | None = None, *, folder: Path | None = None) -> None:
        machine, self._tracker = machine_to_tune(target, tracker), tracker
        if machine.cuda_arch:
            if tracker is None:
                _check_gpu_here(machine)
            self._support = support_library(Cache())
        elif tracker is None:
            check_runs_here(machine.name, machine.isa.cpu_flags)
        super().__init__(machine, folder)
        with ExitStack() as cleanup:
            cleanup.push(self)
            if tracker:
                _sure(self._builders.call(TRIAL_SECONDS * 3, remote.count_devices, tracker), tracker)
                self.device = (self._choose_gpu if machine.cuda_arch else self._choose_cpu)(tracker, target)
                count = _sure(self._builders.call(_BUILD_SECONDS, remote.count_devices, tracker), tracker)
            else:
                self.device, count = this_device(machine), 1
            self._timers = _Pool(min(count, _MAX_WORKERS), self._cleanup, on_gpu=not tracker and machine.cuda_arch > 0)
            cleanup.pop_all()

    def _choose_gpu(self, tracker: Tracker, target: str) -> Device:
        found = self._builders.call(PATIENT_SECONDS, remote.identify_gpu, tracker, _BUILD_SECONDS)
        card = _sure(found, f"a device with key {tracker.key!r}")
        self.machine = cuda_machine(card.arch if target == "cuda" else best_arch([self.machine.cuda_arch], card))
        return gpu_device(self.machine.name, card.name)

    def _choose_cpu(self, tracker: Tracker, target: str) -> Device:
        found = self._builders.call(PATIENT_SECONDS, remote.identify, tracker, self._folder, _BUILD_SECONDS)
        devices = {device.target: device for device in _sure(found, f"a device with key {tracker.key!r}")}
        self.machine = MACHINES[next(iter(devices))] if target == "cpu" else self.machine
        if self.machine.name not in devices:
            raise BuildError(f"code for {target} cannot run on the devices, which take {', '.join(devices)}")
        return devices[self.machine.name]

    @property
    def width(self) -> int:
        """How many candidates keep every worker busy."""
        return max(self._builders.size, self._timers.size)

    def time(
        self, contests: Sequence[Contest], default_seconds: float | None = None
    ) -> Iterator[tuple[int, np.ndarray | Failure]]:
        """The place of each contest, as it ends, with its seconds by library, case and round."""

        def hold(contest: Contest) -> np.ndarray | Failure:
            limit = contest.patience(default_seconds)
            if self._tracker:
                return self._hold_there(contest, self._tracker, limit)
            if self.machine.cuda_arch:
                return self._timers.call(limit, hold_in_worker, contest, 0, self._support)
            return self._timers.call(limit, hold_here, contest)

        return self._timers.each(hold, contests)

    def _hold_there(self, contest: Contest, tracker: Tracker, limit: float) -> np.ndarray | Failure:
        # TVM's server stops serving once a kernel has crashed in it, so candidates run here first if they can.
        if self.machine.name in supported_targets():
            outcome = self._builders.call(limit, hold_here, dataclasses.replace(contest, rounds=0))
            if isinstance(outcome, Failure):
                return outcome
        limit += TRIAL_SECONDS  # for sending the tensors
        request: tuple[Any, ...] = (remote.hold_there, contest, tracker, self.device, self._folder, limit)
        if self.machine.cuda_arch:
            request = (remote.hold_on_gpu_there, contest, tracker, self.device, limit)
        outcome = self._timers.call(2 * limit, *request)
        # The device may have left, which is no fault of the candidate's.
        return self._timers.call(PATIENT_SECONDS + limit, *request) if isinstance(outcome, Failure) else outcome


def _check_gpu_here(machine: Machine) -> None:
    try:
        best_arch([machine.cuda_arch], find_card(0))
    except BuildError as error:
        raise BuildError(f"{error}; to tune for a GPU elsewhere, use a tracker or relay-ops tune --pack") from None


def _sure(result: Any, what: object) -> Any:
    if isinstance(result, Failure):
        raise BuildError(f"{what} failed: {result}")
    return result
