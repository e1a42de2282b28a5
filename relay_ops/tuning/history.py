"""Where the search of one task stands, going by its records. Sessions and packs decide from this what to try next."""

import itertools
import math
from collections.abc import Sequence

from relay_ops.schedules.tuning.cost_model import CostModel
from relay_ops.schedules.tuning.records import Device, Record, verdicts
from relay_ops.schedules.tuning.search import SEARCHES, Search
from relay_ops.schedules.tuning.space import Space
from relay_ops.tuning.report import TaskResult
from relay_ops.tuning.tasks import Task

_FINALISTS = 4
_CLOSE = 1.01


class History:
    """Of the task's records among `records`: those of one `device`, or else of all. Candidates go by their numbers."""

    def __init__(self, task: Task, space: Space, records: Sequence[Record], device: Device | None = None) -> None:
        self.task, self.space, self._device = task, space, device
        self.own = list(filter(self._is_own, records))
        self.done: dict[int, Record] = {}
        self.default_seconds = 0.0  # until it has been timed
        self.limit_seconds = 0.0  # where the machine's rates are not known
        for record in self.own:
            self.default_seconds = record.default_seconds or self.default_seconds
            if not record.best and (number := space.number(record.knobs)):
                self.done[number] = record
        self.verdict = max(verdicts(self.own), key=lambda record: record.time, default=None)
        judged = self.verdict.time if self.verdict else -math.inf
        self.needs_verdict = any(trial.time > judged for trial in self.done.values())

    def _is_own(self, record: Record) -> bool:
        return record.workload == self.task.workload and self._device in (None, record.device)

    @property
    def costs(self) -> dict[int, float]:
        return {number: trial.cost for number, trial in self.done.items()}

    @property
    def since_gain(self) -> int:
        """The trials since the first that came close to the best, which is a little lucky."""
        costs = [1.0, *self.costs.values()]
        return len(costs) - 1 - next(place for place, cost in enumerate(costs) if cost <= _CLOSE * min(costs))

    def trials_left(self, early_stopping: int | None) -> int:
        """Until the candidates run out, or that many in a row have gained nothing."""
        untried = self.space.size - 1 - len(self.done)
        return min(untried, early_stopping - self.since_gain) if early_stopping else untried

    @property
    def best_seconds(self) -> float:
        return self.default_seconds * min([1.0, *self.costs.values()])

    @property
    def room(self) -> float:
        """The time that the examples could still gain, if the kernel reached its limit."""
        return self.task.load(max(self.best_seconds - self.limit_seconds, 0))

    def start_search(self, model: CostModel, device: Device, tuner: str, seed: int) -> Search:
        search = SEARCHES[tuner](self.space, seed, model, (self.task.workload, device))
        search.costs.update(self.costs)
        return search

    def incumbent(self, known: Sequence[Record]) -> int:
        """The candidate of the nearest verdict. A new one will take its place, so it must have met it."""
        workload = self.task.workload
        alike = [record for record in known if record.best and record.serves(workload)]
        rivals = [record for record in alike if self._chosen_by(record)]
        nearest = min(reversed(rivals), key=lambda record: workload.distance(record.workload), default=None)
        return self._chosen_by(nearest)

    def _chosen_by(self, verdict: Record | None) -> int:
        return (self.space.number(verdict.knobs) or 0) if verdict else 0

    def finalists(self, incumbent: int) -> list[int]:
        """The default, those that verdicts have chosen unless they have failed since, and the best trials."""
        failed = {number for number, trial in self.done.items() if trial.error is not None}
        holders = [number for number in (self._chosen_by(self.verdict), incumbent) if number not in failed]
        # Trials of the same code share one measurement, and so one cost.
        promising = {cost: number for number, cost in reversed(self.costs.items()) if cost < 1}
        leaders = [promising[cost] for cost in sorted(promising)[:_FINALISTS]]
        return list(dict.fromkeys([0, *holders, *leaders]))

    def result(self) -> TaskResult:
        task, verdict, costs = self.task, self.verdict, list(self.costs.values())
        default_seconds = (verdict and verdict.default_seconds) or self.default_seconds
        _, *best_so_far = itertools.accumulate(costs, min, initial=1.0)
        return TaskResult(
            name=str(task.workload),
            candidates=self.space.size,
            trials=len(costs),
            failures=costs.count(math.inf),
            default_seconds=default_seconds,
            tuned_seconds=(verdict and verdict.seconds) or default_seconds,
            knobs=verdict.knobs if verdict else {},
            calls=task.calls // len(task.cases) if task.workload.generic else task.calls,
            history=tuple(default_seconds * cost for cost in best_so_far),
            limit_seconds=self.limit_seconds,
            generic=task.workload.generic,
        )
