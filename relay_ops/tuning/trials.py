"""The search of one task: its trials, and the duel that ends it."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from relay_ops.errors import BuildError
from relay_ops.plan.kernel import Kernel
from relay_ops.schedules.template import Config
from relay_ops.schedules.tuning import verdict
from relay_ops.schedules.tuning.records import Device, Record, verdicts
from relay_ops.schedules.tuning.space import Space
from relay_ops.tuning.report import TaskResult
from relay_ops.tuning.tasks import Task
from relay_ops.tuning.timing import Contest
from relay_ops.workers import Failure

_TRIAL_ROUNDS = 3
_FINALISTS = 4
_FINAL_ROUNDS = 7


class Bench(Protocol):
    """A `Lab`, or on a GPU's host a pack of candidates that are already built."""

    device: Device

    def build(self, candidates: Sequence[tuple[Kernel, Config]]) -> list[Path | Failure]: ...

    def time(
        self, contests: Sequence[Contest], default_seconds: float | None = None
    ) -> Iterator[tuple[int, np.ndarray | Failure]]: ...


def trials_among(records: Sequence[Record], space: Space) -> dict[int, Record]:
    """By the number of their candidate."""
    return {number: record for record in records if not record.best and (number := space.number(record.knobs))}


def is_settled(done: Mapping[int, Record], ruling: Record | None) -> bool:
    return bool(ruling and all(record.time <= ruling.time for record in done.values()))


def since_improvement(done: Mapping[int, Record]) -> int:
    costs = [1.0, *(record.cost for record in done.values())]
    return len(costs) - 1 - costs.index(min(costs))


def finalists_of(space: Space, done: Mapping[int, Record], ruling: Record | None, incumbent: int) -> list[int]:
    """The default, those that verdicts have chosen unless they have failed since, and the best trials."""
    # Trials of the same code share one measurement, and so one cost.
    promising = {record.cost: number for number, record in reversed(list(done.items())) if record.cost < 1}
    leaders = [promising[cost] for cost in sorted(promising)[:_FINALISTS]]
    earlier = space.number(ruling.knobs) or 0 if ruling else 0
    holders = [n for n in (earlier, incumbent) if n not in done or done[n].error is None]
    return list(dict.fromkeys([0, *holders, *leaders]))


def result_of(
    task: Task, space: Space, done: Mapping[int, Record], ruling: Record | None, seconds: float
) -> TaskResult:
    """`seconds` are the default's, for a task that has no verdict."""
    default_seconds = (ruling and ruling.default_seconds) or seconds
    costs = [trial.cost for trial in done.values()]
    return TaskResult(
        name=str(task.workload),
        candidates=space.size,
        trials=len(costs),
        failures=costs.count(math.inf),
        default_seconds=default_seconds,
        tuned_seconds=(ruling and ruling.seconds) or default_seconds,
        knobs=ruling.knobs if ruling else {},
        calls=task.calls // len(task.cases) if task.workload.generic else task.calls,
        history=tuple(default_seconds * cost for cost in itertools.accumulate([1.0, *costs], min))[1:],
    )


class Trials:
    """Carries on from the task's records among `earlier`, and gives each new one to `keep`."""

    def __init__(
        self,
        lab: Bench,
        task: Task,
        space: Space,
        default: Path | Failure,
        earlier: Sequence[Record],
        keep: Callable[[Record], None],
    ) -> None:
        self.task, self.space, self._lab, self._keep = task, space, lab, keep
        own = [record for record in earlier if (record.workload, record.device) == (task.workload, lab.device)]
        self.done = trials_among(own, space)
        self._verdict = next(iter(verdicts(own)), None)
        self._is_settled = is_settled(self.done, self._verdict)
        timed = default if isinstance(default, Failure) else self._contest([default], _TRIAL_ROUNDS, None)
        if isinstance(timed, Failure) or isinstance(default, Failure):
            raise BuildError(f"{task.kernel.name} fails with its default knobs: {timed}")
        self.default_seconds = float(np.median(timed[0].sum(axis=0)))
        self._libraries: dict[int, Path | Failure] = {0: default}
        self._outcomes: dict[Path, np.ndarray | Failure] = {default: timed[[0, 0]]}

    def _contest(self, libraries: Sequence[Path], rounds: int, seconds: float | None) -> np.ndarray | Failure:
        return next(self._lab.time([self.task.contest(libraries, rounds)], seconds))[1]

    def _build(self, numbers: Sequence[int]) -> list[Path | Failure]:
        missing = [number for number in numbers if number not in self._libraries]
        built = self._lab.build([(self.task.kernel, self.space.config(number)) for number in missing])
        self._libraries.update(zip(missing, built, strict=True))
        return [self._libraries[number] for number in numbers]

    def _record(self, number: int, outcome: np.ndarray | Failure, *, best: bool = False) -> Record:
        failed = isinstance(outcome, Failure)
        times = (None, None) if isinstance(outcome, Failure) else verdict.paired_seconds(outcome[1], outcome[0])
        seconds, default_seconds = (value and float(f"{value:.5g}") for value in times)
        knobs, error = self.space.config(number) if number else {}, str(outcome) if failed else None
        record = Record(self.task.workload, self._lab.device, best, knobs, seconds, default_seconds, error, time.time())
        self._keep(record)
        return record

    def measure(self, numbers: Sequence[int]) -> None:
        """All are built before any is timed, so that nothing else runs meanwhile."""
        self._is_settled = False
        built = dict(zip(numbers, self._build(numbers), strict=True))
        waiting: dict[Path, list[int]] = {}
        for number, library in built.items():
            if isinstance(library, Failure) or library in self._outcomes:
                outcome = library if isinstance(library, Failure) else self._outcomes[library]
                self.done[number] = self._record(number, outcome)
            else:
                waiting.setdefault(library, []).append(number)
        libraries, [default] = list(waiting), self._working([0])
        contests = [self.task.contest([default, library], _TRIAL_ROUNDS) for library in libraries]
        for place, outcome in self._lab.time(contests, self.default_seconds):
            self._outcomes[libraries[place]] = outcome
            for number in waiting[libraries[place]]:
                self.done[number] = self._record(number, outcome)

    def _working(self, numbers: Sequence[int]) -> dict[Path, int]:
        """The distinct libraries of those that build, each with its first number."""
        found: dict[Path, int] = {}
        for number, library in zip(numbers, self._build(numbers), strict=True):
            if not isinstance(library, Failure):
                found.setdefault(library, number)
        return found

    def settle(self, incumbent: int) -> TaskResult:
        """Time the best again, with the default and what builds now use, and record who won.

        A task that got no trials gets no verdict, which would only hide the records near it.
        """
        if self.done and not self._is_settled:
            self._verdict = self._record(*self._final(incumbent), best=True)
        return result_of(self.task, self.space, self.done, self._verdict, self.default_seconds)

    def _final(self, incumbent: int) -> tuple[int, np.ndarray]:
        finalists = self._working(finalists_of(self.space, self.done, self._verdict, incumbent))
        default, *others = finalists
        if len(others) > 1:
            heat = self._contest([default, *others], _FINAL_ROUNDS, self.default_seconds)
            if not isinstance(heat, Failure):
                costs = np.median(heat.sum(axis=1) / heat[0].sum(axis=0), axis=1)[1:]
                others = [others[place] for place in np.argsort(costs)[:2]]
        # The winner of a heat was partly lucky, so it is judged on fresh rounds.
        for library in others:
            duel = self._contest([default, library], verdict.ROUNDS, self.default_seconds)
            if not isinstance(duel, Failure) and verdict.wins(duel[1], duel[0]):
                return finalists[library], duel
        return 0, np.full((2, 1, 1), self.default_seconds)
