"""Searching from which size a network runs in bands, and how high they are. Each trial times the whole model."""

import functools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from relay_ops.codegen.choices import Choices, bands_of, this_device
from relay_ops.compiler.model import Model
from relay_ops.ir import scalar
from relay_ops.ir.module import IRModule
from relay_ops.plan.bands.plans import plans_for
from relay_ops.plan.memory import plan_memory
from relay_ops.schedules.template import Config
from relay_ops.schedules.tuning.bands import BAND_KNOBS
from relay_ops.schedules.tuning.records import Record
from relay_ops.schedules.tuning.workload import Workload
from relay_ops.tuning.acceptance import time_in_turns
from relay_ops.tuning.calls import Run
from relay_ops.tuning.report import TaskResult

# Feature maps of fewer megabytes than this stay in cache, and bands only add calls.
_LEAST_MEGABYTES = 8
_LEAST_GAIN = 1.02
_TRIAL_SECONDS = 1.0


class BandSearch:
    """For one module: the generic one at all the `runs`, or else the one that is specialised for the only run."""

    def __init__(self, module: IRModule, runs: Sequence[Run], workload: Workload, standing: Choices) -> None:
        self._module, self._runs, self._standing = module, runs, standing
        self._default = Record(workload, this_device(standing.machine), True, {}, None, None, None, 0)
        self.candidates = list(_candidates(runs, standing))
        self._trials: list[Record] = []
        self.verdict: Record | None = None

    def recall(self, records: Sequence[Record]) -> None:
        own = [r for r in records if (r.workload, r.device) == (self._default.workload, self._default.device)]
        self._trials = [record for record in own if not record.best and record.knobs in self.candidates]
        self.verdict = max((record for record in own if record.best), key=lambda record: record.time, default=None)

    @property
    def trial_count(self) -> int:
        return len(self._trials)

    def search(self, trials: float, deadline: float, keep: Callable[[Record], None]) -> Record | None:
        """The verdict to propose, if there were new trials. `trials` counts those of the log too."""
        before = self.trial_count
        for knobs in self.candidates:
            is_new = all(record.knobs != knobs for record in self._trials)
            if is_new and self.trial_count < trials and time.monotonic() < deadline:
                self._trials.append(replace(self._timed(knobs), best=False))
                keep(self._trials[-1])
        if not self._trials or (self.verdict and self.trial_count == before):
            return None
        leader = min(self._trials, key=lambda record: record.cost)
        if leader.cost * _LEAST_GAIN < 1 and (again := self._timed(leader.knobs)).cost * _LEAST_GAIN < 1:
            return again
        return replace(leader, best=True, knobs={}, seconds=leader.default_seconds, time=time.time())

    def result(self) -> TaskResult:
        """After a trial."""
        default = float(np.median([record.default_seconds or 0 for record in self._trials]))
        knobs, cost = (self.verdict.knobs, self.verdict.cost) if self.verdict and self.verdict.knobs else ({}, 1)
        history = default * np.minimum.accumulate([1, *(record.cost for record in self._trials)])[1:]
        workload = self._default.workload
        counts = len(self.candidates) + 1, self.trial_count, 0
        name = f"bands of the whole {'generic' if workload.generic else 'specialised'} module"
        return TaskResult(name, *counts, default, default * cost, knobs, tuple(history), generic=workload.generic)

    @functools.cached_property
    def _untuned(self) -> Model:
        return self._model({})

    def _model(self, knobs: Config) -> Model:
        verdict = replace(self._default, knobs=knobs, time=time.time())
        model = Model(self._module, self._standing.amended([verdict]), specialize=False)
        if not verdict.workload.generic and not model._interface.is_static:
            model.specialize(self._runs[0].inputs)
        return model

    def _timed(self, knobs: Config) -> Record:
        models = self._untuned, self._model(knobs)
        turns = ([(model, run.inputs) for model in models] for run in self._runs)
        default, seconds = np.sum([time_in_turns(runs, _TRIAL_SECONDS) for runs in turns], axis=0).tolist()
        return replace(self._default, knobs=knobs, seconds=seconds, default_seconds=default, time=time.time())


def band_searches(
    module: IRModule, runs: Sequence[Run], standing: Choices, records: Sequence[Record]
) -> list[BandSearch]:
    """Those of the modules that have large feature maps, the generic one first."""
    searches: dict[Workload, BandSearch] = {}
    for plan, served in [(runs[0].generic, runs), *((run.specialised, [run]) for run in runs)]:
        if (workload := bands_of(plan, standing.machine)) and workload not in searches:
            searches[workload] = BandSearch(module, served, workload, standing)
            searches[workload].recall(records)
    return [search for search in searches.values() if search.candidates]


def search_all(
    searches: Sequence[BandSearch], trials: float, deadline: float, keep: Callable[[Record], None]
) -> list[Record]:
    """The verdicts to propose. They take their turns, until the budget ends."""
    proposed = []
    for search in searches:
        others = sum(other.trial_count for other in searches if other is not search)
        proposed.append(search.search(trials - others, deadline, keep))
    return list(filter(None, proposed))


def _candidates(runs: Sequence[Run], standing: Choices) -> Iterator[Config]:
    """Bands of each height from half the size of the smallest large example, and as few bands as there can be."""
    sizes = (plan_memory(run.specialised).size for run in runs)
    megabytes = [size / 2**20 for size in sizes if scalar.known(size) and size >= _LEAST_MEGABYTES * 2**20]
    if not megabytes:
        return
    most = max(BAND_KNOBS["whole_megabytes"])
    early = min(2 ** int(math.log2(min(megabytes) / 2)), most)
    if plans_for(runs[0].generic, replace(standing.banding, whole_megabytes=early), gpu=False).banded:
        yield from ({"whole_megabytes": early, "band_kilobytes": size} for size in BAND_KNOBS["band_kilobytes"])
        if min(megabytes) <= most:
            yield {"whole_megabytes": most}
