"""Tuning records, and their stored form: a JSON object on each line of a log."""

import dataclasses
import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from relay_ops.schedules.template import Config
from relay_ops.schedules.tuning.workload import Workload

FORMAT = 1
_MAX_DIM = 2**63
_OPTIONAL = {"exact_only": False, "changes": {}}


class LaterFormat(ValueError):
    """A line that a later release wrote."""


class AutoTVMRecord(ValueError):
    """A line that AutoTVM or the auto-scheduler wrote."""


@dataclass(frozen=True)
class Device:
    """Where a time was measured."""

    target: str
    cpu: str
    threads: int


@dataclass(frozen=True)
class Record:
    """One trial or, with `best`, the verdict of a session. Only verdicts decide how kernels are built."""

    workload: Workload
    device: Device
    best: bool
    # A verdict with none says that no candidate beat the default.
    knobs: Config
    # The two times were taken in turns. A trial that failed has an `error` in their place.
    seconds: float | None
    default_seconds: float | None
    error: str | None
    time: float  # since 1970
    # The rest are left out of a line where they are empty. Whether a verdict is kept from nearby shapes:
    exact_only: bool = False
    # For the cost model, of each knob that a trial changes: its default, and the value's place among those offered.
    changes: Mapping[str, Any] = field(default_factory=dict)

    def serves(self, workload: Workload) -> bool:
        return self.workload == workload if self.exact_only else self.workload.kind == workload.kind

    @property
    def cost(self) -> float:
        """The time as a share of the default's, which a machine's drifting speed leaves alone."""
        return self.seconds / self.default_seconds if self.seconds and self.default_seconds else math.inf


def to_line(record: Record) -> str:
    fields = {name: value for name, value in dataclasses.asdict(record).items() if value or name not in _OPTIONAL}
    return json.dumps({"format": FORMAT, **fields.pop("workload"), **fields.pop("device"), **fields}) + "\n"


def from_line(line: str | bytes) -> Record:
    """Raises a ValueError that says what is wrong."""
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        raise ValueError("it is not JSON") from None
    if not isinstance(fields, dict):
        raise ValueError("it is not a JSON object")
    if fields.keys() >= {"input", "config", "result"} or fields.keys() >= {"i", "r"}:
        raise AutoTVMRecord

    def read(name: str, *kinds: type, valid: Any = lambda value: True) -> Any:
        value = fields.get(name, _OPTIONAL.get(name, ...))
        if type(value) not in kinds or (value is not None and not valid(value)):
            raise ValueError(f"its {name} is missing or wrong")
        return value

    if read("format", int, valid=lambda number: number >= FORMAT) > FORMAT:
        raise LaterFormat
    shapes = tuple(map(tuple, read("shapes", list, valid=_are_shapes)))
    template, version, family, form = (read(name, str) for name in ("template", "version", "family", "form"))
    seconds, default_seconds = (
        read(name, float, int, type(None), valid=lambda value: 1e-15 < value < 1e15)
        for name in ("seconds", "default_seconds")
    )
    return Record(
        Workload(template, version, family, form, read("generic", bool), shapes),
        Device(read("target", str), read("cpu", str), read("threads", int)),
        read("best", bool),
        read("knobs", dict),
        seconds,
        default_seconds,
        read("error", str, type(None)),
        read("time", float, int, valid=lambda value: 0 <= value < 1e15),
        read("exact_only", bool),
        read("changes", dict, valid=_are_changes),
    )


def _are_changes(changes: dict[str, Any]) -> bool:
    return all(type(c) is list and len(c) == 2 and type(c[1]) is int and 0 <= c[1] < _MAX_DIM for c in changes.values())


def _are_shapes(shapes: list[Any]) -> bool:
    return bool(shapes) and all(
        type(shape) is list and all(dim is None or (type(dim) is int and 0 <= dim < _MAX_DIM) for dim in shape)
        for shape in shapes
    )


def verdicts(records: Iterable[Record]) -> list[Record]:
    """The latest verdict on each workload and device. A session times the verdict before it among its finalists."""
    latest = {(r.workload, r.device): r for r in sorted(records, key=lambda record: record.time) if r.best}
    return list(latest.values())


def best_verdicts(logs: Iterable[Iterable[Record]]) -> list[Record]:
    """The sessions of separate logs never met, so between those the verdict with the greatest gain stands."""
    ranked = sorted((record for log in logs for record in verdicts(log)), key=lambda r: (-r.cost, r.time))
    return list({(record.workload, record.device): record for record in ranked}.values())
