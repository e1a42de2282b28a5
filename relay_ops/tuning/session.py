"""Sharing a budget among tasks."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from relay_ops.progress import progress
from relay_ops.schedules.tuning.records import Record
from relay_ops.store import logs
from relay_ops.store.logs import LogPath
from relay_ops.tuning.lab import Lab
from relay_ops.tuning.report import TaskResult
from relay_ops.tuning.tasks import Task
from relay_ops.tuning.trials import Trials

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
            allotted = trials if math.isinf(trials) else math.ceil(trials * share)
            quota = int(min(allotted, unspent, current.space.size - 1))
            deadline = time.monotonic() + seconds * share if settings.deadline else math.inf
            results[current.task.workload] = self._search(current, quota, deadline, settings)
            trials -= len(current.done)
        return [results[task.workload] for task in tasks if task.workload in results]

    def _prepare(self, tasks: Sequence[Task]) -> list[Trials]:
        lab, prepared = self._lab, []
        tunable = lab.tunable(tasks)
        with progress(total=len(tunable), desc="Timing the defaults", unit="task", leave=False) as bar:
            for start in range(0, len(tunable), lab.width):
                batch = tunable[start : start + lab.width]
                defaults = lab.build([(task.kernel, {}) for task, _ in batch])
                for (task, space), default in zip(batch, defaults, strict=True):
                    prepared.append(Trials(lab, task, space, default, self.records, self._keep))
                    bar.update()
        return prepared

    def _search(self, trials: Trials, quota: int, deadline: float, settings: Settings) -> TaskResult:
        known = known_records(self._lab.device.target, self.records)
        search = trials.start_search(known, settings.tuner, settings.seed)
        batch_size = max(_MIN_BATCH, self._lab.width)
        with progress(desc=str(trials.task.workload), initial=len(trials.done), total=quota, unit="trial") as bar:
            while time.monotonic() < deadline:
                count = min(quota - len(trials.done), trials.trials_left(settings.early_stopping), batch_size)
                if count <= 0 or not (batch := search.propose(count)):
                    break
                trials.measure(batch)
                search.costs.update(trials.costs)
                best = min(search.costs.values())
                bar.set_postfix_str(f"best {1e3 * best * trials.default_seconds:.3g} ms, {1 / best:.2f}x", False)
                bar.update(len(batch))
            return trials.settle(trials.incumbent(known))


def known_records(target: str, own: Sequence[Record]) -> list[Record]:
    return [record for record in (*logs.shipped_records(target), *own) if record.device.target == target]


def _next(pending: Sequence[Trials], trials: float) -> Trials:
    """The slowest, so that a short or interrupted session has seen to those that matter.

    Before it go those whose share of `trials` covers all their candidates, as they leave the rest to others. Generic
    kernels go last, to learn from the specialised.
    """
    total = sum(map(_load, pending))

    def rank(entry: Trials) -> tuple[bool, bool, float]:
        is_covered = entry.space.size - 1 <= trials * _load(entry) / total
        return entry.task.workload.generic, not is_covered, -_load(entry)

    return min(pending, key=rank)


def _load(trials: Trials) -> float:
    return trials.task.load(trials.default_seconds)
