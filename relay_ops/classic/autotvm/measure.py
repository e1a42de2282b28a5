"""Where candidates are measured. The tuner sets its own counts and time limits, so those given here are not read."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from relay_ops.classic.autotvm.task import Task
from relay_ops.errors import InputError
from relay_ops.executors.target import is_any_cpu, machines_for
from relay_ops.schedules.tuning.records import Record
from relay_ops.tuning.history import History
from relay_ops.tuning.lab import Lab
from relay_ops.tuning.remote import Tracker
from relay_ops.tuning.session import Session, Settings


@dataclass
class LocalBuilder:
    timeout: float = 10
    n_parallel: int | None = None
    build_kwargs: Any = None
    build_func: Any = "default"
    do_fork: bool = False
    runtime: Any = None

    def __post_init__(self) -> None:
        if self.build_func != "default":
            raise InputError(f"build_func is {self.build_func!r}; it must be 'default', as nothing is cross-compiled")


@dataclass
class LocalRunner:
    timeout: float = 10
    number: int = 4
    repeat: int = 3
    min_repeat_ms: float = 0
    cooldown_interval: float = 0.1
    enable_cpu_cache_flush: bool = False
    module_loader: Any = None


@dataclass
class RPCRunner:
    """Measures on the devices that have `key` at a tracker."""

    key: str
    host: str | None
    port: int | None
    priority: int = 1
    timeout: float = 10
    n_parallel: int | None = None
    number: int = 4
    repeat: int = 3
    min_repeat_ms: float = 0
    cooldown_interval: float = 0.1
    enable_cpu_cache_flush: bool = False
    module_loader: Any = None


def measure_option(builder: LocalBuilder | str, runner: LocalRunner | RPCRunner | str) -> dict[str, Any]:
    return {"builder": builder, "runner": runner}


def _tracker(builder: object, runner: object) -> Tracker | None:
    if builder != "local" and not isinstance(builder, LocalBuilder):
        raise InputError(f"the builder is {builder!r}; it must be 'local' or a LocalBuilder")
    if isinstance(runner, RPCRunner):
        address = runner.host or os.getenv("TVM_TRACKER_HOST", ""), runner.port or os.getenv("TVM_TRACKER_PORT")
        return Tracker.parse(address, runner.key)
    if runner != "local" and not isinstance(runner, LocalRunner):
        raise InputError(f"the runner is {runner!r}; it must be 'local', a LocalRunner or an RPCRunner")
    return None


class _ReportingSession(Session):
    """Its callbacks write the log, if any does."""

    def __init__(self, lab: Lab, records: Sequence[Record], report: Callable[[Record], None]) -> None:
        super().__init__(lab, os.devnull, records)
        self._report = report

    def _write(self, record: Record) -> None:
        self._report(record)


def search(
    tasks: Sequence[Task],
    builder: object,
    runner: object,
    trials: int,
    tuner: str,
    early_stopping: float | None,
    history: Sequence[Record],
    report: Callable[[Record], None],
) -> None:
    """Spend `trials` more than `history` holds on `tasks`, and report each record."""
    tracker = _tracker(builder, runner)
    if not isinstance(trials, int | float) and not hasattr(trials, "__index__"):
        raise InputError(f"the number of trials is {trials!r}; it must be a whole number")
    if not tasks or trials < 1:
        return
    if len(targets := {str(task.target) for task in tasks}) > 1:
        raise InputError(f"the tasks are for {' and '.join(sorted(targets))}; tune those of one target at a time")
    target = tasks[0].target
    with Lab("cpu" if is_any_cpu(target) else machines_for(target)[0].name, tracker) as lab:
        done = sum(len(History(task._task, task.config_space, history, lab.device).done) for task in tasks)
        budget = int(min(trials, sum(task.config_space.size for task in tasks))) + done
        patience = int(min(early_stopping, budget)) if early_stopping and early_stopping > 0 else None
        settings = Settings(budget, None, tuner, patience, skips_at_limit=False)
        _ReportingSession(lab, history, report).run([task._task for task in tasks], settings)
