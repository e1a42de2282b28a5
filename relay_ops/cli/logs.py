"""Merge tuning logs, or shrink them to their best records."""

import argparse
import contextlib
from pathlib import Path

from relay_ops.cli.destinations import same_file, user_path
from relay_ops.cli.messages import report
from relay_ops.errors import InputError
from relay_ops.schedules.tuning.records import best_verdicts, to_line
from relay_ops.store.logs import Log, locked, read_for_writing, read_log, rewrite


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        choices=("merge", "shrink"),
        help="merge keeps every trial; shrink keeps only the records that builds use",
    )
    parser.add_argument("logs", metavar="LOG", nargs="+", type=user_path)
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        type=user_path,
        required=True,
        help="a new file, or one of the logs to replace it",
    )


def execute(options: argparse.Namespace) -> None:
    output = options.output
    if output.exists() and not any(same_file(output, path) for path in options.logs):
        raise InputError(f"{output} exists; name a new file, or list it among the logs to keep its records")
    # A session may be appending to the log that is replaced.
    with locked(output) if output.exists() else contextlib.nullcontext():
        _combine(options.logs, output, keep_trials=options.action == "merge")


def _combine(paths: list[Path], output: Path, *, keep_trials: bool) -> None:
    logs = [read_for_writing(path) if path.exists() else read_log(path) for path in paths]
    records = list({to_line(record): record for log in logs for record in log.records}.values())
    kept = best_verdicts(log.records for log in logs)
    kept += [record for record in records if keep_trials and not record.best]
    kept.sort(key=lambda record: record.time)
    if unfinished := {(r.workload, r.device) for r in records} - {(r.workload, r.device) for r in kept}:
        report("note", f"the trials of {len(unfinished)} unfinished tasks are kept, so that they can resume")
        kept += [record for record in records if (record.workload, record.device) in unfinished]
    rewrite(output, Log(kept, list(dict.fromkeys(line for log in logs for line in log.later))))
    print(f"{output}: {len(kept)} of {len(records)} records")
