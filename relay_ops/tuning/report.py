"""What a session found, as values, a table and a plot."""

import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from relay_ops.store.files import write_files

# A kernel that reaches this share of its limit has nothing to gain that a trial could show.
AT_LIMIT = 0.92


@dataclass(frozen=True)
class TaskResult:
    """The outcome for one kernel. A generic kernel's times are sums over the shapes that it was timed at.

    `trials` and `failures` count those that the log already held. `knobs` is empty where nothing beat the default.
    `history` is the best time after each trial, as first measured, and `calls` how often the examples run the kernel.
    `limit_seconds` is what its arithmetic or its memory alone would take, or 0 on a GPU or another machine.
    `generic` says whether the kernel takes any size.
    """

    name: str
    candidates: int
    trials: int
    failures: int
    default_seconds: float
    tuned_seconds: float
    knobs: Mapping[str, Any]
    history: tuple[float, ...]
    calls: int = 1
    limit_seconds: float = 0.0
    generic: bool = False

    @property
    def speedup(self) -> float:
        """The default's time over the tuned one."""
        return self.default_seconds / self.tuned_seconds


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [header]
    for row in rows:
        cells.append([f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def closing_table(results: Sequence[TaskResult]) -> str:
    """The tasks that take the most time come first."""
    if not results:
        return "No kernel of this module has knobs to tune."
    rows = [
        (
            result.name,
            f"{result.trials} of {result.candidates}",
            result.failures,
            result.calls,
            1e3 * result.default_seconds,
            1e3 * result.tuned_seconds,
            f"{result.limit_seconds / result.tuned_seconds:.0%}" if result.limit_seconds else "",
            _gain(result),
            ", ".join(f"{name}={value}" for name, value in result.knobs.items()) or "the default",
        )
        for result in sorted(results, key=lambda result: -result.calls * result.default_seconds)
    ]
    return table(["Task", "Trials", "Failed", "Calls", "Default ms", "Tuned ms", "Of limit", "Gain", "Knobs"], rows)


def _gain(result: TaskResult) -> str:
    if result.trials or result.knobs:
        return f"{result.speedup:.2f}x"
    return "at the limit" if result.limit_seconds >= AT_LIMIT * result.default_seconds else "not tried"


def change(before: float, after: float) -> str:
    return f"{1e3 * before:.3g} ms before, {1e3 * after:.3g} ms after ({before / after:.2f}x)"


def kernels_line(results: Sequence[TaskResult]) -> str:
    """Where the whole model cannot be timed."""
    findings = []
    for kind, generic in (("specialised", False), ("generic", True)):
        if own := [result for result in results if result.generic == generic]:
            before = sum(result.calls * result.default_seconds for result in own)
            findings.append(f"{kind} {change(before, sum(result.calls * result.tuned_seconds for result in own))}")
    return f"These kernels together: {'; '.join(findings)}"


def plot(results: Sequence[TaskResult], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 5), layout="constrained")
    axes = figure.subplots()
    for result in results:
        best = [1e3 * seconds for seconds in (result.default_seconds, *result.history)]
        axes.step(range(len(best)), best, where="post", label=result.name)
    axes.set(xlabel="Trials", ylabel="Best time (ms)", yscale="log")
    if results:
        axes.legend(fontsize="small")
    figure.savefig(drawn := io.BytesIO(), format=path.suffix[1:].lower())
    write_files({path: drawn.getvalue()})
