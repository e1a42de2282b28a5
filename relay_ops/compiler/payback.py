"""When a specialised module is worth building, and whether it is worth keeping. It is told times, and reads no clock.

Nothing here takes a lock, which a fork could leave held. Threads that race lose a count at worst.
"""

from __future__ import annotations

import contextlib
import enum
import itertools
import os
import statistics
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass

_MAX_ACCOUNTS = 1024
# Of the CPU time that generic modules have served for, what background builds may take.
BUILD_SHARE = 0.08
_CALLS_BEFORE_LOOKING, _CALLS_BEFORE_LOOKING_AGAIN = 3, 16
# What is expected until a model's own builds and trials say better: the share of a call that its module saves, and the
# CPU time of a build, which starts a compiler and then follows the size of the generic code.
_FIRST_GAIN, _LEAST_GAIN = 0.1, 0.01
_START_SECONDS, _SECONDS_PER_BYTE = 0.7, 2e-5
# Timing a call costs microseconds, so of quick ones only a few are timed.
_SECONDS_BETWEEN_TIMED, _MAX_UNTIMED = 0.002, 1000
# A trial's modules take turns of a few calls, as the first of a turn finds the other's code in the caches.
_CALLS_IN_A_TURN, _MAX_ROUNDS = 3, 40
# A round is won by this ratio, and a trial by this many more rounds than are lost.
_WINNING_RATIO, _WINNING_LEAD = 0.995, 6


class Standing(enum.Enum):
    """What is known of a module in the cache. The cache keeps it beside one that was built in the background."""

    UNTRIED = b"untried"
    TRUSTED = b"trusted"
    NO_FASTER = b"no faster"


@dataclass
class Budget:
    """CPU seconds of a process."""

    served: float = 0
    built: float = 0

    def allows(self, seconds: float) -> bool:
        return self.built + seconds <= BUILD_SHARE * self.served


budget = Budget()
# Or each child would spend what its parent has earned.
os.register_at_fork(after_in_child=lambda: vars(budget).update(served=0, built=0))


class Trial:
    """A specialised module and the generic one serve calls in turns, until one leads by more than chance would give."""

    def __init__(self) -> None:
        self._calls = itertools.count()
        self._times: dict[bool, list[float]] = {True: [], False: []}

    def is_candidates_turn(self) -> bool:
        """Asked once for each call."""
        return next(self._calls) // _CALLS_IN_A_TURN % 2 == 0

    def record(self, is_candidate: bool, seconds: float) -> bool | None:
        """Whether the candidate is faster, once that is decided."""
        self._times[is_candidate].append(seconds)
        ratios = self._ratios()
        lead = sum(1 if ratio < _WINNING_RATIO else -1 for ratio in ratios)
        return lead >= _WINNING_LEAD if abs(lead) >= _WINNING_LEAD or len(ratios) >= _MAX_ROUNDS else None

    @property
    def gain(self) -> float:
        return 1 - statistics.median(self._ratios())

    def _ratios(self) -> list[float]:
        """For each round, of the best call of each turn."""
        ends = range(_CALLS_IN_A_TURN, min(map(len, self._times.values())) + 1, _CALLS_IN_A_TURN)
        best = ([min(times[end - _CALLS_IN_A_TURN : end]) for end in ends] for times in self._times.values())
        return [candidate / generic if generic else 1 for candidate, generic in zip(*best, strict=True)]


@dataclass(slots=True)
class Account:
    """The generic module's calls at one shape."""

    # How many more may pass untimed. The caller counts it down.
    untimed: int = 0
    # Of the timed ones.
    calls: int = 0
    # Of all.
    seconds: float = 0
    # Whether the cache has been found to lack its module.
    is_unbuilt: bool = False
    has_lost: bool = False
    _skipped: int = 0
    _last_seconds: float = 0


class Ledger:
    """A model's accounts, for the shapes that it has most recently seen."""

    def __init__(self, generic_code_bytes: int, shared: Budget = budget) -> None:
        self.accounts: OrderedDict[Hashable, Account] = OrderedDict()
        self._budget = shared
        self._cost, self._gain = _START_SECONDS + _SECONDS_PER_BYTE * generic_code_bytes, _FIRST_GAIN

    def _account(self, shape: Hashable) -> Account:
        account = self.accounts.get(shape) or self.accounts.setdefault(shape, Account())
        with contextlib.suppress(KeyError):  # Another thread has just removed it.
            self.accounts.move_to_end(shape)
        if len(self.accounts) > _MAX_ACCOUNTS:
            self.accounts.popitem(last=False)
        return account

    def record_call(self, shape: Hashable, seconds: float) -> bool:
        """Takes a timed call, which stands for the untimed ones before it. Says whether to ask for a module."""
        account = self._account(shape)
        # The lesser, so that a call that was held up is not multiplied.
        spent = seconds + account._skipped * min(seconds, account._last_seconds)
        account.calls += 1
        account.seconds += spent
        self._budget.served += spent
        is_settled = account.is_unbuilt or account.has_lost
        if is_settled:
            quick_calls = int(_SECONDS_BETWEEN_TIMED / seconds) if seconds else _MAX_UNTIMED
            account.untimed = account._skipped = min(quick_calls, _MAX_UNTIMED)
        account._last_seconds = seconds
        if not is_settled:
            return account.calls >= _CALLS_BEFORE_LOOKING
        # Another process may have built it since, so the cache is asked again, ever less often.
        looks_again = account.calls >= _CALLS_BEFORE_LOOKING_AGAIN and account.calls.bit_count() == 1
        return (looks_again and not account.has_lost) or self.is_worth_building(shape)

    def is_worth_building(self, shape: Hashable) -> bool:
        """Whether the module would by now have saved what it costs. A shape is taken to last as long again."""
        account = self.accounts.get(shape)
        is_repaid = account is not None and not account.has_lost and account.seconds * self._gain >= self._cost
        return is_repaid and self._budget.allows(self._cost)

    def record_unbuilt(self, shape: Hashable) -> None:
        if account := self.accounts.get(shape):
            account.is_unbuilt = True

    def record_loss(self, shape: Hashable) -> None:
        self._account(shape).has_lost = True

    def record_build(self, seconds: float | None) -> None:
        """One that failed has no time of its own."""
        seconds = self._cost if seconds is None else seconds
        self._budget.built += seconds
        self._cost = (self._cost + seconds) / 2

    def record_trial(self, gain: float) -> None:
        self._gain = max((self._gain + gain) / 2, _LEAST_GAIN)
