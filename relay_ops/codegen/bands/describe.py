"""Saying which kernels form chains, and how a call would run them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import groupby

from relay_ops.codegen.bands.forecast import Course, Forecast
from relay_ops.plan.bands.chains import Chain
from relay_ops.plan.bands.pieces import WAYS
from relay_ops.plan.bands.plans import Plans

_WAY_NAMES = ("images", "rows", "columns")


def _chains(plans: Plans) -> list[Chain]:
    sections = [step.section for step in plans.banded.steps if step.section] if plans.banded else []
    return [chain for section in sections for chain in section.chains if chain.links[0].piece.is_cut]


def describe_chains(plans: Plans) -> list[str]:
    """A line for each, in the order in which they run. A kernel is named by its first operator."""
    lines = []
    for number, chain in enumerate(_chains(plans), 1):
        pieces = [link.piece for link in chain.links]
        operators = [(piece.kernel.anchor or piece.kernel.operations[0]).op.name for piece in pieces]
        names = " > ".join(_repeated(name, len(list(run))) for name, run in groupby(operators))
        ways = [_WAY_NAMES[way] for way in WAYS if any(piece.frame.axes[way] is not None for piece in pieces)]
        listed = " and ".join(filter(None, [", ".join(ways[:-1]), ways[-1]]))
        ends = [reader for link in chain.links if link.gives_rows for reader in link.whole_readers]
        end = f"; {ends[0].piece.kernel.name} then needs the whole image" if ends else ""
        lines.append(f"{number}: {names}, cut by {listed}{end}")
    return lines


def _repeated(name: str, count: int) -> str:
    return name if count == 1 else f"{count} x {name}"


def describe_memory(plans: Plans, forecast: Callable[..., Forecast], limit: int, result_bytes: int) -> list[str]:
    """`forecast` takes a `limit`. Results that go to the caller's arrays are exempt from it."""
    if (found := forecast(limit=limit)).fits(limit):
        return _describe_peak(plans, found, "with the results")
    refusal = f"refused: {found.refusal or f'it needs {_size(found.peak_bytes)}, over the limit of {_size(limit)}'}"
    if not (result_bytes and (found := forecast(limit=limit + result_bytes)).fits(limit + result_bytes)):
        return [refusal]
    found = replace(found, peak_bytes=found.peak_bytes - result_bytes, whole_bytes=found.whole_bytes - result_bytes)
    return [f"without out=, {refusal}", *_describe_peak(plans, found, "beside results in out= or in streamed files")]


def _describe_peak(plans: Plans, found: Forecast, counted: str) -> list[str]:
    peak = f"peak of {_size(found.peak_bytes)} {counted}"
    if found.courses is None:
        return [f"{peak}, on whole tensors"]
    courses = [(number, found.courses.get(chain)) for number, chain in enumerate(_chains(plans), 1)]
    return [
        f"{peak}, in bands ({_size(found.whole_bytes)} on whole tensors)",
        *(f"chain {number}: {_course(course)}" for number, course in courses if course),
    ]


def _course(course: Course) -> str:
    counts = [f"{count} parts of its {name}" for count, name in zip(course.parts, _WAY_NAMES, strict=True) if count > 1]
    cut = f", in {' by '.join(counts)}" if counts else ""
    return f"bands of {course.rows} rows{cut}{'; later chains compute it again' * course.is_repeated}"


def _size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB"
