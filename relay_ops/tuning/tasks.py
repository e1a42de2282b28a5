"""The distinct kernels of a module that have knobs to tune."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from relay_ops.codegen.choices import workload_of
from relay_ops.ir.module import IRModule
from relay_ops.plan.kernel import Kernel
from relay_ops.plan.steps import Step, make_plan
from relay_ops.schedules.machine import PORTABLE, Machine
from relay_ops.schedules.tuning.workload import Workload
from relay_ops.tuning.calls import Run
from relay_ops.tuning.roofline import footprint_of
from relay_ops.tuning.timing import Arguments, Contest

# Each trial of a generic kernel is timed at every shape, so it takes only this many of them.
_MAX_SHAPES = 8
# A generic kernel serves few of a repeated shape's calls, and starts from what its specialised twin has found.
_GENERIC_WEIGHT = 0.5


@dataclass
class Task:
    """The first kernel with this workload stands for all. A generic one is timed at several shapes."""

    workload: Workload
    kernel: Kernel
    cases: list[Arguments] = field(default_factory=list)
    calls: int = 0
    # The bytes that one call of the model touches.
    footprint: int = 0
    # For a generic kernel, its first call at a size that was not given. A winner must not lose there.
    near: list[Arguments] = field(default_factory=list)

    def load(self, seconds: float) -> float:
        """The time that the examples spend in it, if its cases together take `seconds`."""
        return seconds / len(self.cases) * self.calls * (_GENERIC_WEIGHT if self.workload.generic else 1)

    def contest(self, libraries: Sequence[Path], rounds: int, *, near: bool = False) -> Contest:
        cases = [*self.cases, *self.near] if near else self.cases
        return Contest(libraries, cases, rounds, self.workload.has_long_sums, self.footprint, self.kernel.constants)


def extract_tasks(module: IRModule, examples: Sequence[Mapping[str, Any]], machine: Machine = PORTABLE) -> list[Task]:
    return tasks_of(runs_of(module, examples), machine)


def runs_of(module: IRModule, examples: Sequence[Mapping[str, Any]]) -> list[Run]:
    generic = make_plan(module)
    return [Run(module, generic, example) for example in examples]


def tasks_of(runs: Sequence[Run], machine: Machine, near: Run | None = None) -> list[Task]:
    """Those of the module specialised for each run, then those of the generic one."""
    tasks = _gather([run.specialised_steps(machine) for run in runs], machine)
    nearby = _gather([near.steps(near.generic)], machine) if near else {}
    for workload, task in _gather([run.steps(run.generic) for run in runs], machine).items():
        if workload.generic and tasks.setdefault(workload, task) is task and workload in nearby:
            task.near = nearby[workload].cases[:1] if repr(nearby[workload].kernel) == repr(task.kernel) else []
    return list(tasks.values())


def _gather(runs: Sequence[Sequence[tuple[Step, Arguments]]], machine: Machine) -> dict[Workload, Task]:
    tasks: dict[Workload, Task] = {}
    for steps in runs:
        calls = [(step.kernel, arguments) for step, arguments in steps if step.kernel]
        footprint = footprint_of(calls)
        for kernel, arguments in calls:
            workload = workload_of(kernel, machine)
            if workload and all(arguments.tensors[-1].shape):
                task = tasks.setdefault(workload, Task(workload, kernel, footprint=footprint))
                task.calls += 1
                if repr(kernel) == repr(task.kernel) and arguments not in task.cases:
                    task.cases.append(arguments)
    for task in tasks.values():
        task.cases = task.cases[:: math.ceil(len(task.cases) / _MAX_SHAPES)]
    return tasks
