"""Whether a session's verdicts make the whole model faster. Kernels that gain alone may lose beside each other."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from relay_ops.codegen.choices import Choices
from relay_ops.compiler.model import Model
from relay_ops.errors import InputError
from relay_ops.ir.module import IRModule
from relay_ops.limits import thread_limit
from relay_ops.runtime.library import Library
from relay_ops.schedules.tuning.records import Record
from relay_ops.tuning.neighbours import clock_for
from relay_ops.tuning.profile import whole_call
from relay_ops.tuning.report import change

_LEAST_ROUNDS = 9
# Rounds go on until each ratio has this standard error, or for this long.
_PRECISION, _SECONDS = 0.003, 4.0
_TURN_SECONDS = 0.005
# Two builds of the same model differ by about this much, as their memory happens to lie.
_NOISE = 0.01


def time_in_turns(runs: Sequence[tuple[Model, Mapping[str, Any]]], seconds: float = _SECONDS) -> list[float]:
    """The seconds of each model's call. Each ratio to the first is the median over rounds in which all take a turn."""
    calls, rounds = [whole_call(*run) for run in runs], list[list[float]]()
    clock, end = time.perf_counter if runs[0][0]._gpu else clock_for(thread_limit()), time.perf_counter() + seconds

    def turn(call: Callable[[], object]) -> float:
        """The least of two or more, as the first finds another's weights in the cache."""
        times, stop = list[float](), time.perf_counter() + _TURN_SECONDS
        while len(times) < 2 or time.perf_counter() < stop:
            start = clock()
            call()
            times.append(max(clock() - start, 1e-9))
        return min(times)

    while True:
        order = -1 if len(rounds) % 2 else 1
        rounds.append([turn(call) for call in calls[::order]][::order])
        times = np.array(rounds)
        low, ratios, high = np.quantile(times / times[:, :1], (0.25, 0.5, 0.75), axis=0)
        is_precise = ((high - low) / ratios).max() < _PRECISION * math.sqrt(len(rounds))
        if len(rounds) >= _LEAST_ROUNDS and (is_precise or time.perf_counter() > end):
            return (np.median(times[:, 0]) * ratios).tolist()


@dataclass(frozen=True)
class _Times:
    """Of one module, over some inputs: with no log, with the log as it was, and with the verdicts proposed."""

    untuned: float
    standing: float
    proposed: float
    # The most that `proposed` is over `standing` for any one of the inputs.
    worst: float


class Judge:
    """For a model on this machine's CPU or GPU. `standing` are the choices that its log gave before the session."""

    def __init__(
        self, module: IRModule, examples: Sequence[Mapping[str, Any]], near: Mapping[str, Any] | None, standing: Choices
    ) -> None:
        self._module, self._examples, self._near, self._standing = module, examples, near, standing
        self._findings: list[str] = []

    @property
    def line(self) -> str:
        """What was measured, from no log to the log as it is left."""
        return f"Whole model: {'; '.join(self._findings)}"

    def accepted(self, verdicts: Sequence[Record]) -> list[Record]:
        """Those of the generic module stand or fall together, and so do those of the specialised ones."""
        contenders = Choices(self._standing.machine), self._standing, self._standing.amended(verdicts)
        models = [Model(self._module, choices, specialize=False) for choices in contenders]
        try:
            for inputs in self._examples:
                models[0].run(inputs)
        except InputError as error:  # An example may give only dims, and the model refuse the ones that fill them.
            self._findings = [f"not timed, so each kernel's own winner is kept. It refuses an example: {error}"]
            return list(verdicts)
        if models[0]._interface.is_static:
            return self._judge(models, list(verdicts), "")
        # The generic module goes first, as a model then keeps to the modules that it has specialised.
        generic = self._judge(models, [verdict for verdict in verdicts if verdict.workload.generic], "generic")
        return generic + self._judge(models, [each for each in verdicts if not each.workload.generic], "specialised")

    def _judge(self, models: Sequence[Model], verdicts: list[Record], kind: str) -> list[Record]:
        given = _time(models, self._examples, kind)
        is_changed = any(verdict.knobs for verdict in verdicts)
        is_kept = not is_changed or (given.proposed <= given.standing and given.worst <= 1 + _NOISE)
        note = "" if is_kept else ", as the kernels' winners made it no faster"
        if is_kept and is_changed and (near := self._time_near(models, kind)):
            if near.worst <= 1 + _NOISE:
                note = f", and {near.untuned / near.proposed:.2f}x a third larger"
            elif kind == "generic":
                is_kept, note = False, ", as the kernels' winners lost a third larger"
            else:
                verdicts = [replace(verdict, exact_only=bool(verdict.knobs)) for verdict in verdicts]
                note = ", kept to the given sizes as it lost a third larger"
        found = change(given.untuned, given.proposed if is_kept else given.standing)
        self._findings.insert(0, f"{kind} {found}{note}".lstrip())
        return verdicts if is_kept else []

    def _time_near(self, models: Sequence[Model], kind: str) -> _Times | None:
        try:
            return _time(models, [self._near], kind) if self._near else None
        except InputError:  # Only a run shows that it passes the memory limit, or the end of a table of positions.
            return None


def _library(model: Model, inputs: Mapping[str, Any]) -> Library:
    """The one that serves these inputs."""
    tier = model._tiers.specialised.get(model._interface.signature(model._prepare(model._in_order(inputs))))
    return tier.library if tier else model._library


def _time(models: Sequence[Model], examples: Sequence[Mapping[str, Any]], kind: str) -> _Times:
    rows = []
    for inputs in examples:
        for model in models if kind == "specialised" else ():
            model.specialize(inputs)
        # Those with the same code are timed as one, so that noise cannot tell them apart.
        codes = [_library(model, inputs) for model in models]
        distinct = dict(zip(codes, models, strict=True))
        seconds = time_in_turns([(model, inputs) for model in distinct.values()])
        rows.append([seconds[list(distinct).index(code)] for code in codes])
    untuned, standing, proposed = np.mean(rows, axis=0).tolist()
    return _Times(untuned, standing, proposed, max(after / before for _, before, after in rows))
