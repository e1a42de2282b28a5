"""What a call would do about bands, and the memory that it would hold, as the driver's own code decides."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tvm_ffi
from tvm import ir

from relay_ops.codegen.bands import records
from relay_ops.codegen.bands.driver import PLAN, planning_functions
from relay_ops.codegen.bands.table import Table
from relay_ops.codegen.dltensor import packed_number
from relay_ops.graph.nodes import MEMORY_LIMIT
from relay_ops.graph.substitute import substituted
from relay_ops.ir.scalar import Value
from relay_ops.plan.bands.chains import Chain, Section
from relay_ops.plan.bands.plans import Plans
from relay_ops.plan.footprint import footprint
from relay_ops.plan.memory import plan_memory
from relay_ops.runtime.library import refusal
from relay_ops.schedules.cpu.codegen import generate
from relay_ops.schedules.machine import PORTABLE

_GEOMETRY = "geometry"


@dataclass(frozen=True)
class Course:
    """How a chain runs."""

    # Into how many parts it is cut: images, rows and columns.
    parts: tuple[int, ...]
    # The rows that its first kernel makes at a time.
    rows: int
    # Whether some result that later chains read is not held, but computed again.
    is_repeated: bool


@dataclass(frozen=True)
class Forecast:
    """Bytes count the results, but not the inputs or the scratch of kernels."""

    whole_bytes: int
    peak_bytes: int
    # None if the call runs whole.
    courses: dict[Chain, Course] | None = None
    # Why the bands do not fit, if the driver says so.
    refusal: str = ""

    def fits(self, limit: int) -> bool:
        return not self.refusal and self.peak_bytes <= limit


def forecast(
    plans: Plans, numbers: Callable[[Sequence[Value]], list[Any]], *, threads: int, limit: int, gpu: bool
) -> Forecast:
    """`numbers` gives what values come to for the call's inputs."""

    def evaluate(values: Sequence[Value]) -> list[Any]:
        return numbers(substituted(values, {MEMORY_LIMIT: limit}))

    arena = plan_memory(plans.whole)
    rooms = footprint(plans.whole, arena).room.values()
    prefers_bands, *left = evaluate([plans.prefers_bands(arena.size), *rooms])
    whole = limit - min(left, default=limit)
    if not plans.banded or not (prefers_bands or whole > limit):
        return Forecast(whole, whole)
    room = footprint(plans.banded, plan_memory(plans.banded)).room
    room = dict(zip(room, evaluate(list(room.values())), strict=True))
    peak, courses = limit - min(room.values()), dict[Chain, Course]()
    for step in plans.banded.steps:
        if step.section and evaluate([step.guard])[0] and room[step.output] >= 0:
            try:
                head = _planned(step.section, evaluate, (threads, room[step.output], limit), gpu)
            except Exception as error:
                if not (ours := refusal(error)):
                    raise
                return Forecast(whole, limit + 1, {}, str(ours))
            peak = max(peak, limit - room[step.output] + head.workspace_bytes)
            courses |= _courses(step.section, head)
    return Forecast(whole, peak, courses)


def _planned(
    section: Section, evaluate: Callable[[Sequence[Value]], list[Any]], limits: tuple[int, ...], gpu: bool
) -> records.Head:
    table = Table(section, 0, 1, gpu=gpu)
    slots = {value: slot for slot, value in enumerate(dict.fromkeys(table.scalars))}
    heap = np.array([*map(packed_number, evaluate(list(slots))), 0], "int64")
    functions = {**planning_functions(gpu=gpu), ir.GlobalVar(_GEOMETRY): table.geometry.function(_GEOMETRY)}
    module, words = generate(functions, PORTABLE, optimise=False), np.zeros(table.head.size, "int64")
    content = tvm_ffi.Shape(table.content(slots))
    given = tvm_ffi.Array([module[_GEOMETRY], *[0] * (table.head.given_count - 1)])
    module[PLAN](words, content, heap, given, *limits)
    return records.Head(words.tolist(), 0)


def _courses(section: Section, head: records.Head) -> dict[Chain, Course]:
    found = {}
    for number, chain in enumerate(section.chains):
        record = records.Chain(head.words, head.chains).after(number)
        links = [records.Link(head.words, record.first).after(place) for place in range(len(chain.links))]
        is_repeated = any(link.is_read_later and not link.is_held for link in links)
        found[chain] = Course(tuple(record.chosen.parts[way] for way in range(3)), record.chosen.band, is_repeated)
    return found
