"""Functions that a tuner calls with its records."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from relay_ops.classic.autotvm.record import MeasureInput, MeasureResult, check_protocol
from relay_ops.schedules.tuning.records import to_line
from relay_ops.store import logs

Callback: TypeAlias = Callable[[Any, Sequence[MeasureInput], Sequence[MeasureResult]], None]


def log_to_file(file_out: Any, protocol: str = "json") -> Callback:
    """Appends each record to a log, given by its path or open for writing."""
    check_protocol(protocol)
    if not (is_open := hasattr(file_out, "write")):
        logs.read_for_writing(file_out)

    def write(tuner: Any, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        records = [result.record for result in results]
        file_out.writelines(map(to_line, records)) if is_open else logs.append(file_out, records)

    return write


def progress_bar(total: int, prefix: str = "", si_prefix: str = "G") -> Callback:
    """Prints the outcome of a task. The tuner draws the bar itself."""

    def show(tuner: Any, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        for record in (result.record for result in results):
            if record.best and record.seconds:
                print(f"{prefix}{record.workload}: {1e3 * record.seconds:.3g} ms, {1 / record.cost:.2f}x the default")

    return show
