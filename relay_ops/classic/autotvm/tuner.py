"""AutoTVM's tuners, each over the nearest of our searches. Options that steer only AutoTVM's own are not read."""

from collections.abc import Iterable, Mapping
from typing import Any

from relay_ops.classic.autotvm import callback as callback
from relay_ops.classic.autotvm.measure import search
from relay_ops.classic.autotvm.record import Pair, as_pair, records_in
from relay_ops.classic.autotvm.task import Task
from relay_ops.errors import InputError
from relay_ops.schedules.template import Config
from relay_ops.schedules.tuning.records import Record


class Tuner:
    """Searches the candidates of one task."""

    _search = "xgb"

    def __init__(self, task: Task, *steering: Any, **options: Any) -> None:
        if not isinstance(task, Task):
            raise InputError(f"the task is a {type(task).__name__}; it must come from extract_from_program")
        self.task, self.space = task, task.config_space
        self._history: list[Record] = []
        self.reset()

    def reset(self) -> None:
        self.best_config: Config | None = None
        self.best_measure_pair: Pair | None = None

    def load_history(self, data_set: Iterable[Pair], min_seed_records: int = 500) -> None:
        """Learn from these records, and do not repeat their trials."""
        self._history += records_in(data_set)

    def tune(
        self,
        n_trial: int,
        measure_option: Mapping[str, Any],
        early_stopping: int | None = None,
        callbacks: Iterable[callback.Callback] = (),
        si_prefix: str = "G",
    ) -> None:
        """The callbacks get each of at most `n_trial` trials, and then the verdict."""
        if not isinstance(measure_option, Mapping) or not {"builder", "runner"} <= measure_option.keys():
            raise InputError(f"measure_option is {measure_option!r}; it must come from autotvm.measure_option")
        listeners = list(callbacks)

        def report(record: Record) -> None:
            self._history.append(record)
            measured, result = as_pair(record, self.task)
            if record.best:
                self.best_config, self.best_measure_pair = record.knobs, (measured, result)
            for listener in listeners:
                listener(self, [measured], [result])

        builder, runner = measure_option["builder"], measure_option["runner"]
        search([self.task], builder, runner, n_trial, self._search, early_stopping, self._history, report)


class XGBTuner(Tuner):
    """Measures what a cost model ranks first."""


class GATuner(Tuner):
    """Searches as `XGBTuner` does, which also tries the neighbours of its best."""


class DropletTuner(GATuner):
    pass


class RandomTuner(Tuner):
    _search = "random"


class GridSearchTuner(Tuner):
    _search = "exhaustive"
