"""What this process may use: memory, which is checked before any kernel runs, and cores."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

from relay_ops.errors import Error

MAX_TENSOR_BYTES = 2**40
# Of recursive calls other than tail calls. Each takes four kilobytes of the calling thread's stack.
MAX_CALL_DEPTH = 1500
MAX_THREADS = 1024
_MEMBERSHIP, _CONTROL_GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def setting(name: str, unit: str, most: int) -> int | None:
    """The number in an environment variable, if it is set."""
    text = os.environ.get(name, "").strip()
    if text and not (text.isdecimal() and len(text) < 20 and 1 <= int(text) <= most):
        raise Error(f"{name} is {text!r}; it must be a number of {unit} from 1 to {most}")
    return int(text) if text else None


def memory_limit(gpu_memory: int = 0) -> int:
    """The bytes that one call may hold: `RELAY_OPS_MEMORY_LIMIT`, or a GPU's memory, or half of this process's."""
    default = min(gpu_memory or _memory() // 2, MAX_TENSOR_BYTES)
    return setting("RELAY_OPS_MEMORY_LIMIT", "bytes", MAX_TENSOR_BYTES) or default


def core_limit() -> int:
    """The cores that this process may run on and its container's quota pays for."""
    quotas = [*_limits("cpu", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([len(os.sched_getaffinity(0)), *(math.ceil(quota / period) for quota, period in quotas)])


def thread_limit() -> int:
    """For running kernels: `TVM_NUM_THREADS`, or else every core."""
    return setting("TVM_NUM_THREADS", "threads", MAX_THREADS) or core_limit()


@functools.cache
def _memory() -> int:
    limits = [*_limits("memory", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *(limit for [limit] in limits)])


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files of this process's control groups and their ancestors, wherever they set a limit."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        for level in (Path(group), *Path(group).parents):
            folder = _CONTROL_GROUPS / controllers / level.relative_to("/")
            with contextlib.suppress(OSError):
                words = [word for file in files for word in (folder / file).read_text().split()]
                if words and all(word.isdecimal() for word in words):  # No limit is spelled "max" or "-1".
                    yield list(map(int, words))
