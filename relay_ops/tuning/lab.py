"""The workers of a session. Candidates are built on all cores, and each device times one at a time."""

import dataclasses
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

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
from relay_ops.tuning.gpu_timing import hold_on_gpu
from relay_ops.tuning.neighbours import hold_among_neighbours
from relay_ops.tuning.remote import Tracker
from relay_ops.tuning.tasks import Task
from relay_ops.tuning.timing import PATIENT_SECONDS, TRIAL_SECONDS, Contest, hold_here
from relay_ops.workers import Failure, Pool, Result

# Each worker holds a copy of the compiler, of about 200 MB.
_MAX_WORKERS = 16
_BUILD_SECONDS = 120
_ANY_ARCH = 90
# Knobs, and values of others, that only say how threads share the work. On one thread no trial could judge them, and a
# winner would carry any of them to machines with more.
_THREAD_KNOBS, _THREAD_VALUES = ("grain",), ("own_pixels", "own_filters")


def machine_to_tune(target: str, tracker: Tracker | None) -> Machine:
    """With a tracker, `cpu` and `cuda` give a machine of the right kind, until its devices say which they are."""
    return cuda_machine(_ANY_ARCH) if tracker and target == "cuda" else machine_for(target)


class Workshop(ExitStack):
    """Builds candidates. Its workers and its libraries last until it is closed."""

    def __init__(self, machine: Machine) -> None:
        super().__init__()
        self.machine = machine
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="relay-ops-")))
        self._builders = self._pool(len(os.sched_getaffinity(0)))
        self._built: dict[tuple[str, str], Path | Failure] = {}

    def _pool(self, size: int, *, on_gpu: bool = False) -> Pool:
        return self.enter_context(closing(Pool(min(size, _MAX_WORKERS), on_gpu=on_gpu)))

    def _ask(self, what: object, seconds: float, function: Callable[..., Result], *arguments: Any) -> Result:
        """For a call that the session cannot do without."""
        result = self._builders.call(seconds, function, *arguments)
        if isinstance(result, Failure):
            raise BuildError(f"{what} failed: {result}")
        return result

    def tunable(self, tasks: Sequence[Task]) -> list[tuple[Task, Space]]:
        """Those that have more than the default to choose from."""
        spaces = self.spaces([task.kernel for task in tasks])
        return [(task, space) for task, space in zip(tasks, spaces, strict=True) if space.size > 1]

    def spaces(self, kernels: Sequence[Kernel]) -> list[Space]:
        def space(kernel: Kernel) -> Space:
            knobs = self._ask(f"the template of {kernel.name}", _BUILD_SECONDS, building.knobs_of, kernel, self.machine)
            return Space({name: self._worth_trying(name, values) for name, values in (knobs or {}).items()})

        return list(self._builders.threads.map(space, kernels))

    def _worth_trying(self, knob: str, values: Sequence[Any]) -> Sequence[Any]:
        return values

    def build(self, candidates: Sequence[tuple[Kernel, Config]]) -> list[Path | Failure]:
        """Candidates with the same code get the same library, and none is built twice."""

        def build(candidate: tuple[Kernel, Config]) -> Path | Failure:
            kernel, config = candidate
            try:
                return self._builders.call(
                    _BUILD_SECONDS, building.build_candidate, kernel, self.machine, config, self._folder
                )
            except Error as error:
                if not config:
                    raise
                return Failure(str(error))

        keys = [(repr(kernel), repr(config)) for kernel, config in candidates]
        missing = {key: candidate for key, candidate in zip(keys, candidates, strict=True) if key not in self._built}
        self._built.update(zip(missing, self._builders.threads.map(build, missing.values()), strict=True))
        return [self._built[key] for key in keys]


class Lab(Workshop):
    """Times them too. With a `tracker`, the targets `cpu` and `cuda` are those of its devices."""

    def __init__(self, target: str, tracker: Tracker | None = None) -> None:
        machine, self._tracker = machine_to_tune(target, tracker), tracker
        if not tracker:
            _check_runs_here(machine)
        self._support = support_library(Cache()) if machine.cuda_arch else None
        super().__init__(machine)
        with ExitStack() as on_failure:
            on_failure.push(self)
            if tracker:
                self._ask(tracker, TRIAL_SECONDS * 3, remote.count_devices, tracker)
                self.device = (self._choose_gpu if machine.cuda_arch else self._choose_cpu)(tracker, target)
                self._timers = self._pool(self._ask(tracker, _BUILD_SECONDS, remote.count_devices, tracker))
            else:
                self.device = this_device(machine)
                self._timers = self._pool(1, on_gpu=bool(machine.cuda_arch))
            on_failure.pop_all()

    def _choose_gpu(self, tracker: Tracker, target: str) -> Device:
        what = f"a device with key {tracker.key!r}"
        card = self._ask(what, PATIENT_SECONDS, remote.identify_gpu, tracker, _BUILD_SECONDS)
        self.machine = cuda_machine(card.arch if target == "cuda" else best_arch([self.machine.cuda_arch], card))
        return gpu_device(self.machine.name, card.name)

    def _choose_cpu(self, tracker: Tracker, target: str) -> Device:
        what = f"a device with key {tracker.key!r}"
        found = self._ask(what, PATIENT_SECONDS, remote.identify, tracker, self._folder, _BUILD_SECONDS)
        devices = {device.target: device for device in found}
        if target == "cpu":
            self.machine = MACHINES[found[0].target]
        if self.machine.name not in devices:
            raise BuildError(f"code for {target} cannot run on the devices, which take {', '.join(devices)}")
        return devices[self.machine.name]

    def _worth_trying(self, knob: str, values: Sequence[Any]) -> Sequence[Any]:
        if self.device.threads > 1 or self.machine.cuda_arch:
            return values
        default, *others = values
        return [default] if knob in _THREAD_KNOBS else [default, *(v for v in others if v not in _THREAD_VALUES)]

    @property
    def is_this_cpu(self) -> bool:
        return not (self._tracker or self.machine.cuda_arch)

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
            if self._support:
                return self._timers.call(limit, hold_on_gpu, contest, 0, self._support)
            return self._timers.call(limit, hold_among_neighbours, contest, self._folder)

        places = {self._timers.threads.submit(hold, contest): place for place, contest in enumerate(contests)}
        return ((places[future], future.result()) for future in as_completed(places))

    def _hold_there(self, contest: Contest, tracker: Tracker, limit: float) -> np.ndarray | Failure:
        # TVM's server stops serving once a kernel has crashed in it, so candidates run here first if they can.
        if self.machine.name in supported_targets():
            outcome = self._builders.call(limit, hold_here, dataclasses.replace(contest, rounds=0))
            if isinstance(outcome, Failure):
                return outcome
        limit += TRIAL_SECONDS  # for sending the tensors
        if self.machine.cuda_arch:
            request = partial(remote.hold_on_gpu_there, contest, tracker, self.device, limit)
        else:
            request = partial(remote.hold_there, contest, tracker, self.device, self._folder, limit)
        outcome = self._timers.call(2 * limit, request)
        # The device may have left, which is no fault of the candidate's.
        return self._timers.call(PATIENT_SECONDS + limit, request) if isinstance(outcome, Failure) else outcome


def _check_runs_here(machine: Machine) -> None:
    if not machine.cuda_arch:
        return check_runs_here(machine.name, machine.isa.cpu_flags)
    try:
        best_arch([machine.cuda_arch], find_card(0))
    except BuildError as error:
        raise BuildError(f"{error}; to tune for a GPU elsewhere, use a tracker or relay-ops tune --pack") from None
