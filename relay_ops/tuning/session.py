"""Sharing a budget among tasks."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from relay_ops.progress import progress
from relay_ops.schedules.tuning.records import Record
from relay_ops.schedules.tuning.search import SEARCHES, related_costs
from relay_ops.schedules.tuning.space import Space
from relay_ops.schedules.tuning.workload import Workload
from relay_ops.store import logs
from relay_ops.store.logs import LogPath
from relay_ops.tuning.lab import Lab
from relay_ops.tuning.report import TaskResult
from relay_ops.tuning.tasks import Task
from relay_ops.tuning.trials import Trials, since_improvement

TRIALS_PER_TASK = 64
# Small batches let the model learn between them.
_MIN_BATCH = 4
# Roughly, to build and time one.
_SECONDS_A_TRIAL = 0.5


@dataclass(frozen=True)
class Settings:
    trials: int | None = None
    deadline: float | None = None  # by time.monotonic
    tuner: str = "xgb"
    early_stopping: int | None = None
    seed: int = 0


class Session:
    """`records` are those that the log holds already."""

    def __init__(self, lab: Lab, log: LogPath, records: Sequence[Record]) -> None:
        self._lab, self._log, self.records = lab, log, list(records)

    def _keep(self, record: Record) -> None:
        logs.append(self._log, [record])
        self.records.append(record)

    def run(self, tasks: Sequence[Task], settings: Settings) -> list[TaskResult]:
        """Each task gets a share of the budget as large as its share of the time. What it leaves, the rest get."""
        pending = self._prepare(tasks)
        trials = settings.trials or (math.inf if settings.deadline else TRIALS_PER_TASK * len(pending))
        results = {}
        while pending:
            seconds = settings.deadline - time.monotonic() if settings.deadline else math.inf
            current = _next(pending, min(trials, seconds / _SECONDS_A_TRIAL))
            share = _load(current) / sum(map(_load, pending))
            pending.remove(current)
            unspent = trials - sum(len(entry.done) for entry in pending)
            quota = min(trials if math.isinf(trials) else math.ceil(trials * share), unspent, current.space.size - 1)
            now = time.monotonic()
            deadline = now + (settings.deadline - now) * share if settings.deadline else math.inf
            results[current.task.workload] = self._search(current, int(quota), deadline, settings)
            trials -= len(current.done)
        return [results[task.workload] for task in tasks if task.workload in results]

    def _prepare(self, tasks: Sequence[Task]) -> list[Trials]:
        lab, prepared = self._lab, []
        spaces = lab.spaces([task.kernel for task in tasks])
        tunable = [(task, space) for task, space in zip(tasks, spaces, strict=True) if space.size > 1]
        with progress(total=len(tunable), desc="Timing the defaults", unit="task", leave=False) as bar:
            for start in range(0, len(tunable), lab.width):
                batch = tunable[start : start + lab.width]
                for (task, space), default in zip(batch, lab.build([(t.kernel, {}) for t, _ in batch]), strict=True):
                    prepared.append(Trials(lab, task, space, default, self.records, self._keep))
                    bar.update()
        return prepared

    def _search(self, trials: Trials, quota: int, deadline: float, settings: Settings) -> TaskResult:
        workload, space, device = trials.task.workload, trials.space, self._lab.device
        known = known_records(device.target, self.records)
        others = [record for record in known if (record.workload, record.device) != (workload, device) or record.best]
        search = SEARCHES[settings.tuner](space, settings.seed, related_costs(others, workload, space))
        patience = settings.early_stopping or math.inf
        with progress(desc=str(workload), initial=len(trials.done), total=quota, unit="trial") as bar:
            while time.monotonic() < deadline:
                search.costs.update((number, record.cost) for number, record in trials.done.items())
                left = min(quota - len(trials.done), patience - since_improvement(trials.done))
                if left <= 0 or not (batch := search.propose(int(min(left, max(_MIN_BATCH, self._lab.width))))):
                    break
                trials.measure(batch)
                best = min(1, *(record.cost for record in trials.done.values()))
                bar.set_postfix_str(f"best {1e3 * best * trials.default_seconds:.3g} ms, {1 / best:.2f}x", False)
                bar.update(len(batch))
            return trials.settle(incumbent(known, workload, space))


def known_records(target: str, own: Sequence[Record]) -> list[Record]:
    return [record for record in (*logs.shipped_records(target), *own) if record.device.target == target]


def incumbent(known: Sequence[Record], workload: Workload, space: Space) -> int:
    """The candidate of the nearest record. A verdict will take its place, so it must have met it."""
    rivals = [r for r in known if r.best and r.workload.kind == workload.kind and space.number(r.knobs)]
    nearest = min(reversed(rivals), key=lambda record: workload.distance(record.workload), default=None)
    return space.number(nearest.knobs) or 0 if nearest else 0


def _next(pending: Sequence[Trials], trials: float) -> Trials:
    """The slowest, so that a short or interrupted session has seen to those that matter.

    Before it go those whose share of `trials` covers all their candidates, as they leave the rest to others. Generic
    kernels go last, to learn from the specialised.
    """
    total = sum(map(_load, pending))

    def rank(entry: Trials) -> tuple[bool, bool, float]:
        return entry.task.workload.generic, entry.space.size - 1 > trials * _load(entry) / total, -_load(entry)

    return min(pending, key=rank)


def _load(trials: Trials) -> float:
    return trials.task.load(trials.default_seconds)
