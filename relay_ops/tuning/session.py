"""Spending a budget on the tasks that have the most to gain."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from relay_ops.progress import progress
from relay_ops.schedules.cpu.isa import ISAS
from relay_ops.schedules.tuning.cost_model import CostModel
from relay_ops.schedules.tuning.records import Record
from relay_ops.schedules.tuning.search import Search
from relay_ops.store import logs
from relay_ops.store.logs import LogPath
from relay_ops.tuning.history import History
from relay_ops.tuning.lab import Lab
from relay_ops.tuning.rates import rates_of
from relay_ops.tuning.report import AT_LIMIT, TaskResult
from relay_ops.tuning.roofline import limit_of
from relay_ops.tuning.tasks import Task
from relay_ops.tuning.trials import Trials

TRIALS_PER_TASK = 64
# A round has this many trials for each worker, so that few wait for the last build. The cost model learns between.
_ROUND = 4


@dataclass(frozen=True)
class Settings:
    trials: int | None = None
    deadline: float | None = None  # of the search, by time.monotonic
    tuner: str = "xgb"
    early_stopping: int | None = None
    seed: int = 0
    skips_at_limit: bool = True
    # Whether the tasks count alike, as they do when they are of no one model.
    is_even: bool = False


class Session:
    """`records` are those that the log holds already."""

    def __init__(self, lab: Lab, log: LogPath, records: Sequence[Record]) -> None:
        self._lab, self._log, self.records = lab, log, list(records)
        self._model = cost_model(lab.device.target, records)

    def _write(self, record: Record) -> None:
        logs.append(self._log, [record])

    def keep(self, record: Record) -> None:
        self._write(record)
        self.records.append(record)
        self._model.learn(record)

    def run(
        self, tasks: Sequence[Task], settings: Settings, judge: Callable[[list[Record]], list[Record]] = list
    ) -> list[TaskResult]:
        """`judge` takes the verdicts that the tasks propose, and gives those that are to stand."""
        entries = self._prepare(tasks)
        self._search(entries, settings)
        self._settle([entry for entry in entries if entry.needs_verdict], judge)
        return [entry.result() for entry in entries]

    def _prepare(self, tasks: Sequence[Task]) -> list[Trials]:
        lab, prepared, size = self._lab, [], _ROUND * _ROUND * self._lab.width
        tunable = lab.tunable(tasks)
        rates = rates_of(lab.machine) if lab.is_this_cpu else None
        with progress(total=len(tunable), desc="Timing the defaults", unit="task", leave=False) as bar:
            for start in range(0, len(tunable), size):
                batch = tunable[start : start + size]
                defaults = lab.build([(task.kernel, {}) for task, _ in batch])
                for (task, space), default in zip(batch, defaults, strict=True):
                    prepared.append(entry := Trials(lab, task, space, default, self.records, self.keep))
                    if rates:
                        given = rates, lab.device.threads, task.footprint
                        entry.limit_seconds = sum(limit_of(task.kernel, case, *given).seconds for case in task.cases)
                    bar.update()
        return prepared

    def _search(self, entries: Sequence[Trials], settings: Settings) -> None:
        lab, searches = self._lab, dict[Trials, Search]()
        budget = settings.trials or (math.inf if settings.deadline else TRIALS_PER_TASK * len(entries))
        done = sum(len(entry.done) for entry in entries)
        with progress(desc="Tuning", initial=done, total=settings.trials, unit="trial", leave=False) as bar:
            while time.monotonic() < (settings.deadline or math.inf):
                size = int(min(budget - done, _ROUND * lab.width))
                if not (quotas := share_out(entries, size, settings, most=max(_ROUND, lab.width))):
                    break
                batches = {}
                for entry in (entry for entry in entries if entry in quotas):
                    if entry not in searches:
                        searches[entry] = entry.start_search(self._model, lab.device, settings.tuner, settings.seed)
                    searches[entry].costs.update(entry.costs)
                    batches[entry] = searches[entry].propose(quotas[entry])
                lab.build([candidate for entry, batch in batches.items() for candidate in entry.candidates(batch)])
                for entry, batch in batches.items():
                    entry.measure(batch)
                done += quotas.total()
                before = sum(entry.task.load(entry.default_seconds) for entry in entries)
                after = sum(entry.task.load(entry.best_seconds) for entry in entries)
                bar.set_postfix_str(f"kernels {before / after:.2f}x", refresh=False)
                bar.update(quotas.total())

    def _settle(self, entries: Sequence[Trials], judge: Callable[[list[Record]], list[Record]]) -> None:
        known = known_records(self._lab.device.target, self.records)
        incumbents = {entry: entry.incumbent(known) for entry in entries}
        self._lab.build([each for e in entries for each in e.candidates(e.finalists(incumbents[e]))])
        finals = progress(entries, desc="Timing the best again", unit="task", leave=False)
        proposed = [entry.propose_verdict(incumbents[entry]) for entry in finals]
        accepted = {verdict.workload: verdict for verdict in judge(proposed)}
        for entry, verdict in zip(entries, proposed, strict=True):
            if verdict.workload in accepted:
                entry.adopt(accepted.pop(verdict.workload))
            elif not (entry.verdict or incumbents[entry]):  # It changes no build, and says that the task is settled.
                entry.adopt(replace(verdict, knobs={}, seconds=verdict.default_seconds, exact_only=True))
        for verdict in accepted.values():  # the judge's own
            self.keep(verdict)


def share_out(entries: Sequence[History], size: int, settings: Settings, most: float = math.inf) -> Counter[History]:
    """The next `size` trials, at `most` so many for a task. Each goes to the one that it should gain the most for.

    That is the task's room, of which each trial finds less than the one before, and less still after fruitless ones.
    """
    if settings.skips_at_limit:
        entries = [entry for entry in entries if entry.limit_seconds < AT_LIMIT * (entry.best_seconds or math.inf)]
    # A task that has never been timed may be the slowest.
    longest = max((entry.default_seconds for entry in entries), default=0) or 1
    rooms = {entry: entry.room if entry.default_seconds else entry.task.load(longest) for entry in entries}
    rooms = dict.fromkeys(entries, 1.0) if settings.is_even else rooms
    spent = {entry: 1 + len(entry.done) + entry.since_gain for entry in entries}
    left = {entry: min(entry.trials_left(settings.early_stopping), most) for entry in entries}
    quotas = Counter[History]()
    for _ in range(size):
        if wanting := [entry for entry in entries if quotas[entry] < left[entry]]:
            quotas[max(wanting, key=lambda entry: rooms[entry] / (spent[entry] + quotas[entry]))] += 1
    return quotas


def known_records(target: str, own: Sequence[Record]) -> list[Record]:
    return [record for record in (*logs.shipped_records(target), *own) if record.device.target == target]


def cost_model(target: str, own: Sequence[Record]) -> CostModel:
    """It starts from what ships, and from the user's log. CPUs share their templates, and so what ships."""
    shipped = (record for name in (ISAS if target in ISAS else [target]) for record in logs.shipped_trials(name))
    return CostModel([*shipped, *known_records(target, own)])
