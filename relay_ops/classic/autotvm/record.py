"""Tuning records as AutoTVM's pairs of an input and a result, and the logs that hold them.

A task's last record is its verdict, which is all that a build reads.
"""

from __future__ import annotations

import enum
import os
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from relay_ops.errors import InputError
from relay_ops.executors.compiled import applied_logs
from relay_ops.schedules.template import Config
from relay_ops.schedules.tuning.records import Record, best_verdicts, from_line, to_line, verdicts
from relay_ops.store import logs
from relay_ops.store.files import scratch_folder
from relay_ops.store.logs import LogPath


class MeasureErrorNo(enum.IntEnum):
    NO_ERROR = 0
    UNKNOWN_ERROR = 8


class MeasureInput(NamedTuple):
    target: Any
    task: Any
    config: Config


@dataclass(frozen=True)
class MeasureResult:
    """`costs` holds the seconds of one run, or else why it failed."""

    costs: tuple[Any, ...]
    error_no: MeasureErrorNo
    timestamp: float
    record: Record = field(repr=False)


Pair: TypeAlias = tuple[MeasureInput, MeasureResult]


def as_pair(record: Record, task: Any = None) -> Pair:
    """One that is read from a log has only the workload of its `task`."""
    error_no = MeasureErrorNo.NO_ERROR if record.error is None else MeasureErrorNo.UNKNOWN_ERROR
    result = MeasureResult((record.error or record.seconds,), error_no, record.time, record)
    return MeasureInput(task.target if task else record.device.target, task or record.workload, record.knobs), result


def check_protocol(protocol: str) -> None:
    if protocol != "json":
        raise InputError(f"protocol is {protocol!r}; it must be 'json', as a log never holds pickles")


def encode(inp: MeasureInput, result: MeasureResult, protocol: str = "json") -> str:
    check_protocol(protocol)
    return to_line(result.record).rstrip("\n")


def decode(row: str, protocol: str = "json") -> Pair:
    check_protocol(protocol)
    try:
        return as_pair(from_line(row))
    except ValueError as error:
        reason = str(error) or "another program or release wrote it"
        raise InputError(f"the line is not a tuning record of relay-ops: {reason}") from None


def load_from_buffer(file: Iterable[str]) -> Iterator[Pair]:
    return (decode(row) for row in file if row.strip() and not row.startswith("#"))


def load_from_file(filepath: LogPath) -> Iterator[Pair]:
    return map(as_pair, records_in(filepath))


def _is_there(path: LogPath) -> bool:
    """A script may apply its log before it has tuned, or after it found nothing to tune."""
    if not (found := os.path.exists(os.path.expanduser(path))):
        warnings.warn(f"there is no tuning log {os.fspath(path)}, so the shipped schedules are used", stacklevel=1)
    return found


def records_in(source: Any) -> list[Record]:
    """Those of a path, an open file, a pair, or a list of any of these."""
    if isinstance(source, str | os.PathLike):
        return logs.read_log(source).records if _is_there(source) else []
    if hasattr(source, "read"):
        source = load_from_buffer(source)
    if isinstance(source, tuple) and len(source) == 2 and isinstance(source[1], MeasureResult):
        return [source[1].record]
    if not isinstance(source, Iterable) or isinstance(source, bytes):
        raise InputError(f"records are given as {source!r}; give a log's path, or pairs from load_from_file")
    return [record for item in source for record in records_in(item)]


def pick_best(in_file: Any, out_file: Any) -> None:
    """Leave in `out_file` the best verdict on each task, of its own and those in `in_file`."""
    if hasattr(out_file, "write"):
        return out_file.writelines(map(to_line, best_verdicts([records_in(in_file)])))
    kept = logs.read_for_writing(out_file)
    logs.rewrite(out_file, logs.Log(best_verdicts([records_in(in_file), kept.records]), kept.later))


class _HeldLog(os.PathLike[str]):
    """Verdicts as a log, which lasts as long as a build refers to it."""

    def __init__(self, records: Iterable[Record]) -> None:
        self._folder = scratch_folder(self)
        logs.append(self, verdicts(records))

    def __fspath__(self) -> str:
        return str(self._folder / "records.jsonl")


class ApplyHistoryBest:
    """Within `with`, builds take their schedules from these records, and from those of any outer `with`."""

    def __init__(self, records: Any) -> None:
        self._logs: list[LogPath] = []
        if records is not None:
            self.load(records)

    def load(self, records: Any) -> None:
        are_paths = isinstance(records, list | tuple) and all(isinstance(item, str | os.PathLike) for item in records)
        self._logs += [_HeldLog(records_in(source)) for source in (records if are_paths else [records])]

    def __enter__(self) -> ApplyHistoryBest:
        applied_logs.set((*applied_logs.get(), self._logs))
        return self

    def __exit__(self, *error: object) -> None:
        applied_logs.set(applied_logs.get()[:-1])


apply_history_best = ApplyHistoryBest
