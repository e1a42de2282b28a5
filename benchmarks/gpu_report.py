"""The GPU benchmark's results as Markdown."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Result = Mapping[str, Any]

COPY, PYTORCH, PYTORCH_FLOAT32 = "copy", "PyTorch", "PyTorch without TF32"
_OURS = ("specialised", "generic")


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def _cell(value: object) -> str:
    return "" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)


def _ratio(result: Result, who: str) -> float | None:
    """Their time over our specialised module's."""
    seconds = result["seconds"]
    return seconds[who] / seconds["specialised"] if who in seconds else None


def _row(result: Result, columns: Sequence[str]) -> list[object]:
    times = [1e3 * result["seconds"][who] if who in result["seconds"] else None for who in columns]
    return [result["name"], f"{result['dtype']} {'x'.join(map(str, result['shape']))}", *times]


def _mean(results: Sequence[Result], who: str) -> float | None:
    ratios = [ratio for result in results if (ratio := _ratio(result, who))]
    return statistics.geometric_mean(ratios) if ratios else None


def _case_tables(cases: Sequence[Result]) -> list[str]:
    columns, rows, means = (*_OURS, COPY, PYTORCH), [], []
    for case in cases:
        bandwidth = round(case["bytes"] / case["seconds"][COPY] / 1e9)
        rows.append([*_row(case, columns), bandwidth, f"{_ratio(case, COPY):.0%}", _ratio(case, PYTORCH)])
    for dtype in sorted({case["dtype"] for case in cases}):
        group = [case for case in cases if case["dtype"] == dtype]
        means.append([f"{len(group)} {dtype}", f"{_mean(group, COPY):.0%}", _mean(group, PYTORCH)])
    return [
        _table(["Case", "Input", *columns, "Copy, GB/s", "Share of copy", "Speed-up"], rows),
        _table(["Geometric mean", "Share of copy", "Speed-up"], means),
    ]


def _model_table(models: Sequence[Result]) -> str:
    peers = (PYTORCH, PYTORCH_FLOAT32)
    columns, rows = (*_OURS, *peers), []
    for model in models:
        rows.append([*_row(model, columns), *(_ratio(model, who) for who in peers)])
    rows.append(["Geometric mean", None, *[None] * len(columns), *(_mean(models, who) for who in peers)])
    return _table(["Model", "Input", *columns, "Speed-up", "Speed-up without TF32"], rows)


def report(results: Sequence[Result]) -> str:
    cases = [result for result in results if result.get("kind") == "case"]
    models = [result for result in results if result.get("kind") == "model"]
    parts = [f"{first['card']}, target {first['target']}. Times are in milliseconds." for first in results[:1]]
    if cases:
        parts += _case_tables(cases)
    if models:
        parts.append(_model_table(models))
    timed = cases + models
    for note in dict.fromkeys(result["note"] for result in timed):
        names = [result["name"] for result in timed if result["note"] == note]
        parts.append(f"{note}." if len(names) == len(timed) else f"{', '.join(names)}: {note}.")
    parts += [f"{result['name']} FAILED: {result['error']}" for result in results if "error" in result]
    return "\n\n".join(parts)
