"""Whether this CPU has the instructions that some code needs."""

import functools
from collections.abc import Iterable
from pathlib import Path

from relay_ops.errors import BuildError


def flags_in(cpuinfo: Iterable[str]) -> frozenset[str]:
    """From the lines of a /proc/cpuinfo."""
    return frozenset(next((line for line in cpuinfo if line.startswith("flags")), "").split())


@functools.cache
def cpu_flags() -> frozenset[str]:
    with Path("/proc/cpuinfo").open() as lines:
        return flags_in(lines)


def lacking(flags: Iterable[str]) -> list[str]:
    return sorted(set(flags) - cpu_flags())


def check_runs_here(target: str, flags: Iterable[str]) -> None:
    if missing := lacking(flags):
        raise BuildError(f"code for {target} cannot run on this CPU, which lacks {', '.join(missing)}")
