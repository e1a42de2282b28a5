"""Which targets this CPU can run."""

import functools
from pathlib import Path

from relay_ops.errors import BuildError

_LEVEL_3 = {"avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe"}
_REQUIRED_FLAGS = {
    "x86-avx512": _LEVEL_3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"},
    "x86-avx2": _LEVEL_3,
    "portable": set(),
}


@functools.cache
def _flags() -> frozenset[str]:
    with Path("/proc/cpuinfo").open() as lines:
        return frozenset(next((line for line in lines if line.startswith("flags")), "").split())


def supported_targets() -> list[str]:
    """The fastest first."""
    return [name for name, required in _REQUIRED_FLAGS.items() if required <= _flags()]


def check_runs_here(target: str) -> None:
    missing = _REQUIRED_FLAGS[target] - _flags()
    if missing:
        raise BuildError(f"code for {target} cannot run on this CPU, which lacks {', '.join(sorted(missing))}")
