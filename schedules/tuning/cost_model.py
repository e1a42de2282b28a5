"""One XGBoost model of every task's candidates, so that each layer teaches the next."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from relay_ops.schedules.template import Config
from relay_ops.schedules.tuning.features import Features, Row
from relay_ops.schedules.tuning.records import Device, Record
from relay_ops.schedules.tuning.workload import Workload

_TREES = 40
_PARAMETERS = {
    "objective": "reg:squarederror",
    "base_score": 0,
    "eta": 0.2,
    "max_depth": 6,
    "min_child_weight": 2,
    "colsample_bylevel": 0.5,
    "max_bin": 32,
    "nthread": 1,
    "verbosity": 0,
}
# How much slower than the default a bad candidate is does not matter. A failed one counts as this.
_WORST_COST = 1.5
_LEAST_ROWS = 4
# Of a long log it learns the latest, and it learns again once they have grown by this share.
_MOST_ROWS, _STALE = 6000, 0.03
# Defaults are chosen with care. Until trials show otherwise, each knob that is changed is taken to cost this much.
_COST_OF_A_CHANGE = 0.005
# A gain that is worth trying at a similar task.
_PROMISING = 0.98


def log_cost(cost: float) -> float:
    return math.log(min(max(cost, 1 / 16), _WORST_COST))


class CostModel:
    """Estimates the `log_cost` of candidates. Records of a template's other versions teach it too."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self._features: dict[tuple[Workload, Device], Features] = {}
        self._columns: dict[str, int] = {}
        self._rows: list[Row] = []
        self._labels: list[float] = []
        self._learnt = 0
        self._booster: Any = None
        self._winners: dict[tuple[str, str, str], dict[Workload, Record]] = defaultdict(dict)
        for record in records:
            self.learn(record)

    def learn(self, record: Record) -> None:
        workload = record.workload
        winners = self._winners[workload.template, workload.family, workload.form]
        if record.knobs and record.cost < (winners[workload].cost if workload in winners else _PROMISING):
            winners[workload] = record
        if not record.changes:
            return
        if (key := (workload, record.device)) not in self._features:
            features = self._features[key] = Features(*key)
            default = {**record.knobs, **{name: value for name, (value, _) in record.changes.items()}}
            self._rows.append(features.row(default, {}))
            self._labels.append(0.0)
        self._rows.append(self._features[key].row(record.knobs, record.changes))
        self._labels.append(log_cost(record.cost) - _COST_OF_A_CHANGE * len(record.changes))

    def winners_near(self, workload: Workload) -> list[Config]:
        """The best knobs of the same layer at other sizes, in the other module or in another version. Nearest first."""
        winners = self._winners[workload.template, workload.family, workload.form]
        return [winners[other].knobs for other in sorted(winners, key=workload.distance) if other != workload]

    def estimate(self, rows: Sequence[Row]) -> np.ndarray:
        prior = _COST_OF_A_CHANGE * np.array([row["changes"] for row in rows])
        if len(self._rows) < _LEAST_ROWS:
            return prior
        if len(self._rows) > (1 + _STALE) * self._learnt:
            self._train()
        return prior + self._booster.inplace_predict(self._matrix(rows))

    def _train(self) -> None:
        import xgboost

        rows, self._learnt = self._rows[-_MOST_ROWS:], len(self._rows)
        self._columns = {name: n for n, name in enumerate(dict.fromkeys(name for row in rows for name in row))}
        measured = xgboost.DMatrix(self._matrix(rows), self._labels[-_MOST_ROWS:], nthread=1)
        self._booster = xgboost.train(_PARAMETERS, measured, _TREES)

    def _matrix(self, rows: Sequence[Row]) -> np.ndarray:
        """Features that it has never learnt from go to a last column, which is cut off."""
        columns = self._columns
        matrix = np.full((len(rows), len(columns) + 1), np.nan, "float32")
        for line, row in zip(matrix, rows, strict=True):
            line[[columns.get(name, -1) for name in row]] = list(row.values())
        return np.ascontiguousarray(matrix[:, :-1])
