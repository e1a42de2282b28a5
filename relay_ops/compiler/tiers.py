"""The modules of one model: how a specialised one is asked for, put on trial, installed and unloaded."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter, thread_time
from typing import Any

from relay_ops.codegen.forms import Build
from relay_ops.compiler import background
from relay_ops.compiler.job import Job
from relay_ops.compiler.payback import Ledger, Standing, Trial
from relay_ops.plan.interface import examples_of
from relay_ops.runtime.interface import Signature
from relay_ops.runtime.library import Library, as_tensor, ffi
from relay_ops.runtime.runner import Stats
from relay_ops.runtime.threads import this_caller

_MAX_SPECIALISED = 64


@dataclass(slots=True)
class Tier:
    """A module that is ready to be called."""

    library: Library
    weights: Any
    last_used: int = 0
    # Until it has proved faster.
    trial: Trial | None = None


def obtain(job: Job, stats: Stats) -> tuple[Build, Library]:
    """From the cache, or else built in this thread."""
    cached = job.cached()
    build = cached or job.build()
    return build, _load(build, stats, is_new=cached is None)


def _load(build: Build, stats: Stats, *, is_new: bool) -> Library:
    library = Library.shared(build.code)
    stats.builds += is_new
    stats.loads += not is_new
    return library


class Tiers:
    """Its tables change only by single dictionary operations, so calls take no lock that a fork could leave held."""

    def __init__(self, job: Job, build: Build, generic: Tier, stats: Stats, *, in_background: bool) -> None:
        self._job, self._forms, self._generic, self._stats = job, build.forms, generic, stats
        self.in_background = in_background
        self.specialised: dict[Signature, Tier] = {}
        self.ledger = Ledger(len(build.code))
        self.clock = itertools.count()
        # Those that the cache has yet to be told.
        self._verdicts: dict[Signature, Standing] = {}

    def specialize(self, signature: Signature) -> None:
        """Now, in this thread, and with no trial."""
        if not (tier := self.specialised.get(signature)):
            with this_caller().no_fork:
                tier = self._ready(*obtain(self._specialised_job(signature), self._stats))
        tier.trial = None
        self._install(signature, tier)

    def timed_call(self, signature: Signature, call: Callable[[Tier], Any]) -> Any:
        """Of the generic module, which may earn the shape its own."""
        start = thread_time()
        result = call(self._generic)
        self._stats.misses += 1
        if self.ledger.record_call(signature, thread_time() - start):
            background.request(self, signature)
        return result

    def trial_call(self, signature: Signature, candidate: Tier, trial: Trial, call: Callable[[Tier], Any]) -> Any:
        """Of whichever module's turn it is."""
        is_candidate = trial.is_candidates_turn()
        start = perf_counter()
        result = call(candidate if is_candidate else self._generic)
        is_faster = trial.record(is_candidate, perf_counter() - start)
        self._stats.hits += is_candidate
        self._stats.misses += not is_candidate
        candidate.last_used = next(self.clock)
        if is_faster is not None and candidate.trial:
            candidate.trial = None
            self.ledger.record_trial(trial.gain)
            if not is_faster:
                self.ledger.record_loss(signature)
                self.specialised.pop(signature, None)
            self._verdicts[signature] = Standing.TRUSTED if is_faster else Standing.NO_FASTER
            background.request(self, signature)  # Writing could hold up this call.
        return result

    def job_for(self, signature: Signature) -> Job | None:
        for judged in list(self._verdicts):
            self._specialised_job(judged).record(self._verdicts.pop(judged))
        account = self.ledger.accounts.get(signature)
        is_wanted = account and not account.has_lost and signature not in self.specialised
        return self._specialised_job(signature) if self.in_background and is_wanted else None

    def wants_built(self, signature: Signature) -> bool:
        self.ledger.record_unbuilt(signature)
        return self.ledger.is_worth_building(signature)

    def deliver(self, signature: Signature, result: background.Outcome | Exception) -> None:
        try:
            if isinstance(result, background.Outcome):
                return self._accept(signature, result)
        except Exception as error:  # It would end the thread that serves every model.
            result = error
        self.in_background = False
        self.ledger.record_build(None)
        warnings.warn(f"a background build failed, so the generic module serves on: {result}", stacklevel=1)

    def _accept(self, signature: Signature, outcome: background.Outcome) -> None:
        build, standing, seconds = outcome
        if seconds is not None:
            self.ledger.record_build(seconds)
        if build is None:
            self.ledger.record_loss(signature)
        elif signature not in self.specialised:
            tier = self._ready(build, _load(build, self._stats, is_new=seconds is not None))
            # A call on a GPU returns before its kernels end, so its time tells nothing of them.
            if standing is Standing.UNTRIED and not self._job.choices.machine.cuda_arch:
                tier.trial = Trial()
            self._install(signature, tier)

    def _specialised_job(self, signature: Signature) -> Job:
        return self._job.specialised(examples_of(self._job.program.interface, signature))

    def _ready(self, build: Build, library: Library) -> Tier:
        is_alike = build.forms == self._forms  # as it always is on a GPU
        return Tier(library, self._generic.weights if is_alike else ffi().Array(self._packed(build)))

    def _packed(self, build: Build) -> list[Any]:
        return list(map(as_tensor, self._job.weights(build)))

    def _install(self, signature: Signature, tier: Tier) -> None:
        tier.last_used = next(self.clock)
        self.specialised[signature] = tier
        self.ledger.accounts.pop(signature, None)
        loaded = self.specialised.copy()
        for stale in sorted(loaded, key=lambda other: loaded[other].last_used)[:-_MAX_SPECIALISED]:
            self.specialised.pop(stale, None)
