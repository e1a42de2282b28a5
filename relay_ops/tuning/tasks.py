"""The distinct kernels of a module that have knobs to tune."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from relay_ops.codegen.choices import workload_of
from relay_ops.ir.module import IRModule
from relay_ops.plan.kernel import Kernel
from relay_ops.plan.steps import make_plan
from relay_ops.schedules.machine import PORTABLE, Machine
from relay_ops.schedules.tuning.workload import Workload
from relay_ops.tuning.calls import Run
from relay_ops.tuning.timing import Arguments, Contest

# Each trial of a generic kernel is timed at every shape, so it takes only this many of them.
_MAX_SHAPES = 8


@dataclass
class Task:
    """The first kernel with this workload stands for all. A generic one is timed at several shapes."""

    workload: Workload
    kernel: Kernel
    cases: list[Arguments] = field(default_factory=list)
    calls: int = 0

    def load(self, seconds: float) -> float:
        """The time that the examples spend in it. A generic kernel serves few of a repeated shape's calls."""
        total = seconds / len(self.cases) * self.calls
        return total / len(self.cases) if self.workload.generic else total

    def contest(self, libraries: Sequence[Path], rounds: int) -> Contest:
        return Contest(libraries, self.cases, rounds, self.workload.has_long_sums)


def extract_tasks(module: IRModule, examples: Sequence[Mapping[str, Any]], machine: Machine = PORTABLE) -> list[Task]:
    """Those of the module specialised for each example, then the generic kernels that met several sizes."""
    generic = make_plan(module)
    runs = [Run(module, generic, example) for example in examples]
    tasks = _gather([call for run in runs for call in run.calls(run.specialised)], machine)
    if len(runs) > 1:
        shared = _gather([call for run in runs for call in run.calls(generic)], machine)
        for workload, task in shared.items():
            if workload.generic and len(task.cases) > 1:
                tasks.setdefault(workload, task)
    return list(tasks.values())


def _gather(calls: Sequence[tuple[Kernel, Arguments]], machine: Machine) -> dict[Workload, Task]:
    tasks: dict[Workload, Task] = {}
    for kernel, arguments in calls:
        workload = workload_of(kernel, machine)
        if workload and all(arguments.tensors[-1].shape):
            task = tasks.setdefault(workload, Task(workload, kernel))
            task.calls += 1
            if repr(kernel) == repr(task.kernel) and arguments not in task.cases:
                task.cases.append(arguments)
    for task in tasks.values():
        task.cases = task.cases[:: math.ceil(len(task.cases) / _MAX_SHAPES)]
    return tasks
