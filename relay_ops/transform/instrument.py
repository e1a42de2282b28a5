"""Objects that a `PassContext` tells of each pass."""

from __future__ import annotations

import time
from collections.abc import Collection
from typing import Any

from relay_ops.errors import ProgramError
from relay_ops.ir.module import IRModule
from relay_ops.transform.context import PassContext, PassInfo

__all__ = [
    "PassInstrument",
    "PassPrintingInstrument",
    "PassTimingInstrument",
    "PrintAfterAll",
    "PrintBeforeAll",
    "pass_instrument",
]


class PassInstrument:
    """Watches the passes that run in a `PassContext`. A subclass overrides what it needs."""

    def enter_pass_ctx(self) -> None:
        """Called as the context is entered."""

    def exit_pass_ctx(self) -> None:
        """Called as it is left."""

    def should_run(self, mod: IRModule, info: PassInfo) -> bool:
        """False skips the pass, unless the context requires it."""
        return True

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        """Called with the module that a pass takes."""

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        """Called with the module that it gave."""


def pass_instrument(pi_cls: type | None = None) -> Any:
    """Makes a `PassInstrument` of the class that it decorates, which has some of the methods of one."""
    if pi_cls is None:
        return pass_instrument
    if not isinstance(pi_cls, type):
        raise ProgramError(f"pass_instrument decorates a class, not {pi_cls!r}")
    if issubclass(pi_cls, PassInstrument):
        return pi_cls
    return type(pi_cls.__name__, (pi_cls, PassInstrument), {"__doc__": pi_cls.__doc__, "__module__": pi_cls.__module__})


class PassTimingInstrument(PassInstrument):
    """Times each pass."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        # The line and the starting time of each pass that has not ended.
        self._running: list[tuple[int, float]] = []

    def exit_pass_ctx(self) -> None:
        self._lines, self._running = [], []

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        self._lines.append("\t" * len(self._running) + info.name)
        self._running.append((len(self._lines) - 1, time.perf_counter()))

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        line, start = self._running.pop()
        self._lines[line] += f": {(time.perf_counter() - start) * 1e6:.0f}us"

    @staticmethod
    def render() -> str:
        """A line for each pass that has run in the current context, with those that it ran indented below it."""
        timers = [item for item in PassContext.current().instruments if isinstance(item, PassTimingInstrument)]
        return "".join(f"{line}\n" for timer in timers[:1] for line in timer._lines)


class PassPrintingInstrument(PassInstrument):
    """Prints the module before the passes of some names, and after those of others."""

    def __init__(self, print_before_pass_names: Collection[str], print_after_pass_names: Collection[str]) -> None:
        self._before, self._after = print_before_pass_names, print_after_pass_names

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        if info.name in self._before:
            print(f"Print IR before: {info.name}\n{mod}")

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        if info.name in self._after:
            print(f"Print IR after: {info.name}\n{mod}")


class PrintBeforeAll(PassInstrument):
    """Prints the module before every pass."""

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        print(f"Before Running Pass: {info}\n{mod}")


class PrintAfterAll(PassInstrument):
    """Prints the module after every pass."""

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        print(f"After Running Pass: {info}\n{mod}")
