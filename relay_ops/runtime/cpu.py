"""Which targets this CPU can run."""

import functools
from collections.abc import Iterable
from pathlib import Path

from relay_ops.errors import BuildError

_LEVEL_2 = {"cx16", "lahf_lm", "pni", "popcnt", "sse4_1", "sse4_2", "ssse3"}
_LEVEL_3 = _LEVEL_2 | {"avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe"}
# The fastest target first, with Linux's names for the instructions that it needs.
REQUIRED_FLAGS = {
    "x86-avx512": _LEVEL_3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"},
    "x86-avx2": _LEVEL_3,
    "portable": set(),
}


@functools.cache
def _flags() -> frozenset[str]:
    with Path("/proc/cpuinfo").open() as lines:
        return frozenset(next((line for line in lines if line.startswith("flags")), "").split())


def lacking(flags: Iterable[str]) -> list[str]:
    return sorted(set(flags) - _flags())


def supported_targets() -> list[str]:
    """The fastest first."""
    return [name for name, required in REQUIRED_FLAGS.items() if not lacking(required)]


def check_runs_here(target: str, flags: Iterable[str] | None = None) -> None:
    if missing := lacking(REQUIRED_FLAGS[target] if flags is None else flags):
        raise BuildError(f"code for {target} cannot run on this CPU, which lacks {', '.join(missing)}")
