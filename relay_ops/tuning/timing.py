"""Checking and timing built kernels, here or on a remote device. Runs in a worker."""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from relay_ops.dtypes import FLOATS, item_bytes
from relay_ops.limits import MAX_TENSOR_BYTES, thread_limit

if TYPE_CHECKING:
    from relay_ops.plan.kernel import Slot

SYMBOL = "kernel"
PACKERS_SUFFIX = ".packers"
TRIAL_SECONDS = 10
# For the first run of a kernel, whose time is unknown, and for the wait for a device that others use.
PATIENT_SECONDS = 600
# A candidate this many times slower than the default counts as hung.
_HANG_FACTOR = 50
# Filling, checking and copying tensors take time too, which a GPU's short kernels would not cover.
_CHECKED_BYTES_A_SECOND = 20e6
TURN_SECONDS = 0.004
_KEPT_CALLS = 8
_UNWRITTEN_BYTE = 0x7B
# A schedule may reorder a float sum, which moves it by tens of ulps. Half
# floats are summed in float32, and differ only in their last rounding.
_TOLERANCE = {"float16": 2**-8, "float32": 2**-15, "float64": 2**-44}
# Winograd's squares move a sum by 2^-15 of a typical one, and an activation such as tanh makes the typical
# output far smaller than the typical sum.
_LONG_SUM_TOLERANCE = _TOLERANCE | {"float32": 2**-11, "float64": 2**-38}


class WrongResult(Exception):
    """A candidate's output is not the default's."""


@dataclass(frozen=True)
class Arguments:
    """What one call gives a kernel: the types of its inputs and its output, and its scalars as it takes them."""

    tensors: tuple[Slot, ...]
    scalars: tuple[int, ...]


def bytes_in(slot: Slot) -> int:
    return math.prod(slot.shape) * item_bytes(slot.dtype)


@dataclass(frozen=True)
class Contest:
    """Libraries of one kernel, to be checked against the first and then timed in turns."""

    libraries: Sequence[Path]
    cases: Sequence[Arguments]
    rounds: int
    long_sums: bool = False
    # The bytes that the model touches between two of these calls, and which of the inputs are its weights.
    footprint: int = 0
    constants: tuple[int, ...] = ()

    def patience(self, default_seconds: float | None) -> float:
        """The seconds after which it counts as hung."""
        if not default_seconds:
            return PATIENT_SECONDS
        size = sum(bytes_in(slot) for case in self.cases for slot in case.tensors)
        runs = 2 * (self.rounds + 2)
        each = _HANG_FACTOR * runs * default_seconds + size / _CHECKED_BYTES_A_SECOND
        return TRIAL_SECONDS + len(self.libraries) * each


class Site:
    """Where kernels run: this CPU, or one that RPC reaches."""

    def __init__(self, load: Callable[[Path], Any], device: Any, threads: int) -> None:
        self.load, self.device, self.threads = load, device, threads
        self._tensors: dict[Arguments, list[Any]] = {}

    def tensors(self, arguments: Arguments) -> list[Any]:
        """The inputs and the output for a call. Those of the last few calls are kept."""
        self._tensors[arguments] = self._tensors.pop(arguments, []) or self.upload(arguments)
        if len(self._tensors) > _KEPT_CALLS:
            del self._tensors[next(iter(self._tensors))]
        return self._tensors[arguments]

    def upload(self, arguments: Arguments) -> list[Any]:
        return make_tensors(arguments, self.device)

    def packed(self, library: Path, module: Any, tensors: Sequence[Any]) -> list[Any]:
        """`tensors`, with each constant in the form that this library's kernel takes."""
        tensors, listing = list(tensors), library.with_suffix(PACKERS_SUFFIX)
        for number, symbol, dtype, length in json.loads(listing.read_bytes()) if listing.exists() else ():
            import tvm

            form = tvm.runtime.empty([length], dtype, self.device)
            module[symbol](tensors[number], form, 1, MAX_TENSOR_BYTES)
            tensors[number] = form
        return tensors

    def run(self, module: Any, call: Sequence[Any], output: Any, before: np.ndarray) -> np.ndarray:
        """What a call leaves in `output`, which starts as `before`."""
        output.copyfrom(before)
        module[SYMBOL](*call)
        return output.numpy()

    def timer(self, module: Any, calls: int) -> Callable[..., float]:
        """From a kernel's arguments to the mean seconds of that many calls."""
        evaluate = module.time_evaluator(SYMBOL, self.device, number=calls)
        return lambda *call: evaluate(*call).mean

    def turn(self, module: Any, call: Sequence[Any], contest: Contest, arguments: Arguments) -> Callable[[], float]:
        """Gives the mean seconds of as many calls as fill a turn."""
        once = max(self.timer(module, 1)(*call), 1e-7)
        return functools.partial(self.timer(module, max(1, round(TURN_SECONDS / once))), *call)


def _noise(slot: Slot, seed: int) -> np.ndarray:
    generator = np.random.default_rng(seed)
    if slot.dtype in FLOATS:
        return np.asarray(generator.random(slot.shape, "float32") * 2 - 1, slot.dtype)
    return np.asarray(generator.integers(0, 2 if slot.dtype == "bool" else 256, slot.shape, "uint8"), slot.dtype)


def make_arrays(arguments: Arguments) -> list[np.ndarray]:
    *inputs, output = arguments.tensors
    return [*(_noise(slot, seed) for seed, slot in enumerate(inputs)), np.zeros(output.shape, output.dtype)]


def make_tensors(arguments: Arguments, device: Any) -> list[Any]:
    import tvm

    return [tvm.runtime.tensor(array, device) for array in make_arrays(arguments)]


def agrees(found: np.ndarray, expected: np.ndarray, *, long_sums: bool = False) -> bool:
    if np.array_equal(found, expected):
        return True
    if expected.dtype.kind != "f":
        return False
    tolerance = (_LONG_SUM_TOLERANCE if long_sums else _TOLERANCE)[expected.dtype.name]
    with np.errstate(all="ignore"):  # The usual case, in a fifth of the time.
        typical = float(np.abs(expected).mean(dtype="float64"))
        if np.abs(found - expected).max() <= tolerance * typical < math.inf:
            return True
    finite = np.abs(expected[np.isfinite(expected)])
    typical = float(finite.mean(dtype="float64")) if finite.size else 0
    return np.allclose(found, expected, rtol=tolerance, atol=tolerance * typical, equal_nan=True)


def hold(contest: Contest, site: Site) -> np.ndarray:
    """Seconds by library, case and round."""
    modules = [site.load(library) for library in contest.libraries]
    seconds = np.empty((len(modules), len(contest.cases), contest.rounds))
    for case, arguments in enumerate(contest.cases):
        tensors = site.tensors(arguments)
        rest = (*arguments.scalars, site.threads, MAX_TENSOR_BYTES)
        calls = [(*site.packed(*each, tensors), *rest) for each in zip(contest.libraries, modules, strict=True)]
        _check(site, modules, calls, tensors[-1], arguments.tensors[-1], contest.long_sums)
        timers = [site.turn(*each, contest, arguments) for each in zip(modules, calls, strict=True) if contest.rounds]
        for turn in range(contest.rounds):
            for place in np.roll(range(len(modules)), turn):
                seconds[place, case, turn] = max(timers[place](), 1e-9)
    return seconds


def _check(
    site: Site, modules: Sequence[Any], calls: Sequence[Sequence[Any]], output: Any, slot: Slot, long_sums: bool
) -> None:
    unwritten = np.empty(slot.shape, slot.dtype)
    unwritten.reshape(-1).view("uint8").fill(_UNWRITTEN_BYTE)
    results = (site.run(module, call, output, unwritten) for module, call in zip(modules, calls, strict=True))
    expected = next(results)
    if not all(agrees(found, expected, long_sums=long_sums) for found in results):
        raise WrongResult("its output differs from the default's")


@functools.cache
def _this_cpu() -> Site:
    import tvm

    return Site(tvm.runtime.load_module, tvm.cpu(), thread_limit())


def hold_here(contest: Contest) -> np.ndarray:
    return hold(contest, _this_cpu())
