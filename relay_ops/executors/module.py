"""Relay's runtime module: functions by name, and a way to time them."""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from relay_ops.errors import Error, InputError
from relay_ops.executors.devices import Device


class NoSuchFunction(Error, AttributeError):
    """Relay raises the second, and scripts catch it."""


class BenchmarkResult:
    """The seconds that one run took in each repeat, and their statistics."""

    def __init__(self, results: Sequence[float]) -> None:
        self.results = tuple(results)
        self.mean, self.median = statistics.fmean(results), statistics.median(results)
        self.min, self.max, self.std = min(results), max(results), statistics.pstdev(results)

    def __repr__(self) -> str:
        return f"BenchmarkResult({', '.join(f'{name}={value}' for name, value in vars(self).items())})"

    def __str__(self) -> str:
        names = ("mean", "median", "max", "min", "std")
        titles = " ".join(f"{name + ' (ms)':^12}" for name in names)
        values = " ".join(f"{getattr(self, name) * 1000:^12.4f}" for name in names)
        return f"Execution time summary:\n{titles}\n{values}"


class Module:
    """Functions by name, as in `module["run"]()`."""

    entry_name = "__tvm_main__"

    def _functions(self) -> Mapping[str, Callable[..., Any]]:
        raise NotImplementedError

    def get_function(self, name: str, query_imports: bool = False) -> Callable[..., Any]:
        if name not in (functions := self._functions()):
            raise NoSuchFunction(f"the module has no function {name!r}; it has {', '.join(functions)}")
        return functions[name]

    def __getitem__(self, name: str) -> Callable[..., Any]:
        return self.get_function(name)

    def implements_function(self, name: str, query_imports: bool = False) -> bool:
        return name in self._functions()

    def time_evaluator(
        self,
        func_name: str,
        dev: Device,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
        limit_zero_time_iterations: int = 100,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        cache_flush_bytes: int = 0,
        f_preproc: str = "",
    ) -> Callable[..., BenchmarkResult]:
        """A function that times the one named, on its own arguments. Caches are not flushed between runs."""
        function = self[func_name]
        timing = Timing(number, repeat, min_repeat_ms, cooldown_interval_ms, repeats_to_cooldown)
        return lambda *args: timing.of(lambda: function(*args))


class Timing:
    """`repeat` means, each of at least `number` runs and `min_repeat_ms`."""

    def __init__(
        self, number: int, repeat: int, min_repeat_ms: float | None, cooldown_ms: float, repeats_to_cooldown: int
    ) -> None:
        for name, count in {"number": number, "repeat": repeat, "repeats_to_cooldown": repeats_to_cooldown}.items():
            if not isinstance(count, int) or count < 1:
                raise InputError(f"{name} is {count!r}; it must be a whole number of at least 1")
        self._number, self._repeat, self._least = number, repeat, (min_repeat_ms or 0) / 1000
        self._cooldown, self._repeats_to_cooldown = cooldown_ms / 1000, repeats_to_cooldown

    def of(self, run: Callable[[], object]) -> BenchmarkResult:
        run()  # The first touches the weights and starts the threads.
        number, means = self._number, list[float]()
        while len(means) < self._repeat:
            start = time.perf_counter()
            for _ in range(number):
                run()
            if (elapsed := time.perf_counter() - start) < self._least:
                number = math.ceil(1.2 * number * self._least / elapsed)
                continue
            means.append(elapsed / number)
            if self._cooldown and len(means) % self._repeats_to_cooldown == 0:
                time.sleep(self._cooldown)
        return BenchmarkResult(means)
