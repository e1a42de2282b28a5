"""XGBoost beside random search, on some models' heaviest layers.

Each candidate is measured once, into a table that is kept. Random search is replayed in many orders over a sample of
each space. XGBoost gets a third of its trials, anywhere in the space.
"""

from __future__ import annotations

import json
import math
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import timing
from relay_ops.schedules.tuning.cost_model import CostModel
from relay_ops.schedules.tuning.records import Device, Record
from relay_ops.schedules.tuning.search import ModelSearch
from relay_ops.schedules.tuning.space import Space
from relay_ops.tuning.calls import Run
from relay_ops.tuning.lab import Lab
from relay_ops.tuning.rates import rates_of
from relay_ops.tuning.roofline import limit_of
from relay_ops.tuning.session import cost_model
from relay_ops.tuning.tasks import Task, tasks_of
from relay_ops.tuning.trials import TRIAL_ROUNDS, paired_seconds
from relay_ops.workers import Failure

_TASKS_A_MODEL = 2
_MOST_TRIALS = 48
# The best of many quick timings is a lucky one. So a search sees a trial's rounds, and is scored by further ones.
_SCORED_ROUNDS = 5
_FINALISTS = 2
_ORDERS = 200
# Of the minutes. The two searches by XGBoost take two thirds as many trials.
_RANDOM_SHARE = 0.6


@dataclass
class Layer:
    task: Task
    space: Space
    # For each candidate that was measured: the cost that a trial finds, and that which scores it.
    costs: dict[int, list[float]]

    def speed(self, tried: Sequence[int]) -> float:
        """Over the default's, of what a session would keep of these."""
        finalists = sorted({tuple(self.costs[n]) for n in tried if self.costs[n][0] < 1})
        return 1 / min([1, *(scored for _, scored in finalists[:_FINALISTS])])


def _heaviest(lab: Lab, run: Run) -> list[tuple[Task, Space]]:
    rates, tasks = rates_of(lab.machine), [task for task in tasks_of([run], lab.machine) if not task.workload.generic]
    tasks.sort(key=lambda task: -task.load(limit_of(task.kernel, task.cases[0], rates, 1, task.footprint).seconds))
    return [pair for pair in lab.tunable(tasks[: 4 * _TASKS_A_MODEL]) if pair[1].size > _MOST_TRIALS][:_TASKS_A_MODEL]


class Table:
    def __init__(self, lab: Lab, runs: Sequence[Run], work: Path) -> None:
        self._lab, self._file = lab, work / f"table-{lab.device.target}-{lab.device.threads}.json"
        self._saved = json.loads(self._file.read_text()) if self._file.exists() else {}
        self._timed: dict[Path, list[float]] = {}
        self.layers = [
            Layer(task, space, {int(n): costs for n, costs in self._saved.get(repr(task.workload), {}).items()})
            for run in runs
            for task, space in _heaviest(lab, run)
        ]

    def measure(self, batches: Sequence[Sequence[int]]) -> None:
        """A batch for each layer."""
        pairs = zip(self.layers, batches, strict=True)
        wanted = [(layer, number) for layer, batch in pairs for number in batch if number not in layer.costs]
        built = self._lab.build([(layer.task.kernel, layer.space.config(number)) for layer, number in wanted])
        for (layer, number), library in zip(wanted, built, strict=True):
            layer.costs[number] = self._costs(layer.task, library)
        self._saved |= {repr(layer.task.workload): layer.costs for layer in self.layers}
        self._file.write_text(json.dumps(self._saved))

    def _costs(self, task: Task, library: Path | Failure) -> list[float]:
        [default] = self._lab.build([(task.kernel, {})])
        if isinstance(library, Failure) or isinstance(default, Failure):
            return [math.inf] * 2
        if library != default and library not in self._timed:
            [(_, seconds)] = self._lab.time([task.contest([default, library], TRIAL_ROUNDS + _SCORED_ROUNDS)])
            if isinstance(seconds, Failure):
                return [math.inf] * 2
            parts = (paired_seconds(part[1], part[0]) for part in np.split(seconds, [TRIAL_ROUNDS], axis=2))
            self._timed[library] = [own / of_default for own, of_default in parts]
        return self._timed.get(library, [1.0] * 2)

    def speeds(self, tried: Sequence[Sequence[int]]) -> list[float]:
        """The layers' geometric mean after each number of trials, from 1."""
        pairs = list(zip(self.layers, tried, strict=True))
        return [timing.geometric_mean(layer.speed(own[: n + 1]) for layer, own in pairs) for n in range(len(tried[0]))]


def _by_chance(table: Table, minutes: float) -> np.ndarray:
    """With as many trials as there is time to measure."""
    generator, end, trials = random.Random(0), time.monotonic() + 60 * minutes, 0
    samples = [generator.sample(range(1, layer.space.size), _MOST_TRIALS) for layer in table.layers]
    while not trials or (trials < _MOST_TRIALS and time.monotonic() < end):
        trials += 3
        table.measure([sample[:trials] for sample in samples])
    orders = ([generator.sample(sample[:trials], trials) for sample in samples] for _ in range(_ORDERS))
    return np.mean([table.speeds(order) for order in orders], axis=0)


def _by_model(table: Table, device: Device, model: CostModel, trials: int) -> list[float]:
    """The layers take turns, as in a session."""
    searches = [ModelSearch(layer.space, 0, model, (layer.task.workload, device)) for layer in table.layers]
    for _ in range(trials):
        table.measure(batches := [search.propose(1) for search in searches])
        for layer, search, [number] in zip(table.layers, searches, batches, strict=True):
            cost = search.costs[number] = layer.costs[number][0]
            knobs, changes = layer.space.config(number), layer.space.changes(number)
            model.learn(Record(layer.task.workload, device, False, knobs, cost, 1.0, None, 0, changes=changes))
    return table.speeds([list(search.costs)[1:] for search in searches])


def report(runs: Sequence[Run], work: Path, target: str, minutes: float) -> None:
    with Lab(target) as lab:
        table = Table(lab, runs, work)
        chance = _by_chance(table, _RANDOM_SHARE * minutes)
        third, rows = len(chance) // 3, list[list[object]]()
        models = {"XGBoost": cost_model(lab.device.target, []), "XGBoost with no shipped trials": CostModel()}
        for name, model in models.items():
            speed = _by_model(table, lab.device, model, third)[-1]
            needed = np.argmax(chance >= speed) + 1 if chance.max() >= speed else f"over {len(chance)}"
            rows.append([name, third, f"{speed:.3f}", needed])
    print(f"\nSpeed over the defaults', as the geometric mean of {len(table.layers)} layers.\n")
    rows = [*(["Random", trials, f"{chance[trials - 1]:.3f}", None] for trials in (third, len(chance))), *rows]
    timing.print_table(["Search", "Trials for each layer", "Speed", "Random trials to match it"], rows)
