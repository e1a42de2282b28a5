"""The search of one task: its trials, and the duel that ends it."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from relay_ops.errors import BuildError
from relay_ops.plan.kernel import Kernel
from relay_ops.schedules.template import Config
from relay_ops.schedules.tuning.records import Device, Record
from relay_ops.schedules.tuning.space import Space
from relay_ops.tuning.history import History
from relay_ops.tuning.report import TaskResult
from relay_ops.tuning.tasks import Task
from relay_ops.tuning.timing import Contest
from relay_ops.workers import Failure

TRIAL_ROUNDS = 3
_FINAL_ROUNDS = 7
DUEL_ROUNDS = 21
# A sign test: a candidate that is no faster wins this many of the rounds in 1.3% of duels.
_ROUNDS_TO_WIN = 16
# Where a kernel's code and data happen to lie moves its time by about this much.
_MARGIN = 0.02


def wins(candidate: np.ndarray, default: np.ndarray, given: int | None = None) -> bool:
    """From the seconds of each, by shape and round. It must gain over the first `given` shapes, and lose at none."""
    gains = candidate[:given].sum(axis=0) < (1 - _MARGIN) * default[:given].sum(axis=0)
    loses = np.median(candidate / default, axis=1) > 1 + _MARGIN
    return bool(gains.sum() >= _ROUNDS_TO_WIN and not loses.any())


def paired_seconds(candidate: np.ndarray, default: np.ndarray) -> tuple[float, float]:
    """One time for each, whose ratio is the median of the rounds' ratios."""
    default_seconds = float(np.median(default.sum(axis=0)))
    return default_seconds * float(np.median(candidate.sum(axis=0) / default.sum(axis=0))), default_seconds


class Bench(Protocol):
    """A `Lab`, or on a GPU's host a pack of candidates that are already built."""

    device: Device

    def build(self, candidates: Sequence[tuple[Kernel, Config]]) -> list[Path | Failure]: ...

    def time(
        self, contests: Sequence[Contest], default_seconds: float | None = None
    ) -> Iterator[tuple[int, np.ndarray | Failure]]: ...


class Trials(History):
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
        super().__init__(task, space, earlier, lab.device)
        self._lab, self._keep = lab, keep
        timed = default if isinstance(default, Failure) else self._contest([default], TRIAL_ROUNDS, None)
        if isinstance(timed, Failure) or isinstance(default, Failure):
            raise BuildError(f"{task.kernel.name} fails with its default knobs: {timed}")
        self.default_seconds = float(np.median(timed[0].sum(axis=0)))
        self._default, self._default_times = default, [self.default_seconds]
        self._outcomes: dict[Path, np.ndarray | Failure] = {default: timed[[0, 0]]}

    def _contest(
        self, libraries: Sequence[Path], rounds: int, seconds: float | None, *, near: bool = False
    ) -> np.ndarray | Failure:
        return next(self._lab.time([self.task.contest(libraries, rounds, near=near)], seconds))[1]

    def candidates(self, numbers: Sequence[int]) -> list[tuple[Kernel, Config]]:
        return [(self.task.kernel, self.space.config(number) if number else {}) for number in numbers]

    def _build(self, numbers: Sequence[int]) -> list[Path | Failure]:
        return self._lab.build(self.candidates(numbers))

    def _record(self, number: int, outcome: np.ndarray | Failure, *, best: bool = False) -> Record:
        seconds = default_seconds = error = None
        if isinstance(outcome, Failure):
            error = str(outcome)
        else:
            seconds, default_seconds = (float(f"{t:.5g}") for t in paired_seconds(outcome[1], outcome[0]))
        knobs, changes = self.space.config(number) if number else {}, {} if best else self.space.changes(number)
        found = seconds, default_seconds, error, time.time()
        return Record(self.task.workload, self._lab.device, best, knobs, *found, changes=changes)

    def _finish(self, number: int, outcome: np.ndarray | Failure) -> None:
        trial = self.done[number] = self._record(number, outcome)
        self._keep(trial)
        # The first timing may have met a busy machine, and would then draw the whole budget to this task.
        self._default_times += filter(None, [trial.default_seconds])
        self.default_seconds = statistics.median(self._default_times)

    def measure(self, numbers: Sequence[int]) -> None:
        """All are built before any is timed, so that nothing else runs meanwhile."""
        self.needs_verdict = True
        waiting: dict[Path, list[int]] = {}
        for number, library in zip(numbers, self._build(numbers), strict=True):
            if isinstance(library, Failure):
                self._finish(number, library)
            elif library in self._outcomes:
                self._finish(number, self._outcomes[library])
            else:
                waiting.setdefault(library, []).append(number)
        libraries = list(waiting)
        contests = [self.task.contest([self._default, library], TRIAL_ROUNDS) for library in libraries]
        for place, outcome in self._lab.time(contests, self.default_seconds):
            outcome = self._outcomes[libraries[place]] = self._confirmed(libraries[place], outcome)
            for number in waiting[libraries[place]]:
                self._finish(number, outcome)

    def _confirmed(self, library: Path, outcome: np.ndarray | Failure) -> np.ndarray | Failure:
        """A new leader gets more rounds, as the search would stay near one that was only lucky."""
        if isinstance(outcome, Failure):
            return outcome
        own, default = paired_seconds(outcome[1], outcome[0])
        if own / default > (1 - _MARGIN) * min([1, *self.costs.values()]):
            return outcome
        again = self._contest([self._default, library], TRIAL_ROUNDS + 1, self.default_seconds)
        return outcome if isinstance(again, Failure) else np.concatenate([outcome, again], axis=2)

    def propose_verdict(self, incumbent: int) -> Record:
        """Time the best again, with the default and what builds now use, and say who won."""
        return self._record(*self._final(incumbent), best=True)

    def adopt(self, verdict: Record) -> None:
        self.verdict = verdict
        self._keep(verdict)

    def settle(self, incumbent: int) -> TaskResult:
        """A task that got no trials gets no verdict, which would only hide the records near it."""
        if self.needs_verdict:
            self.adopt(self.propose_verdict(incumbent))
        return self.result()

    def _final(self, incumbent: int) -> tuple[int, np.ndarray]:
        numbers = self.finalists(incumbent)
        finalists: dict[Path, int] = {}  # each distinct library, with its first number
        for number, built in zip(numbers, self._build(numbers), strict=True):
            if isinstance(built, Path):
                finalists.setdefault(built, number)
        default, *others = finalists
        if others:
            heat = self._contest([default, *others], _FINAL_ROUNDS, self.default_seconds)
            if not isinstance(heat, Failure):
                costs = np.median(heat.sum(axis=1) / heat[0].sum(axis=0), axis=1)[1:]
                others = [others[place] for place in np.argsort(costs)[:2] if costs[place] < 1]
        # The winner of a heat was partly lucky, so it is judged on fresh rounds.
        for library in others:
            duel = self._contest([default, library], DUEL_ROUNDS, self.default_seconds, near=True)
            if not isinstance(duel, Failure) and wins(duel[1], duel[0], len(self.task.cases)):
                return finalists[library], duel[:, : len(self.task.cases)]
        return 0, np.full((2, 1, 1), self.default_seconds)
