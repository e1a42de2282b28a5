"""What a verification found, as values and as text."""

from __future__ import annotations

import enum
import io
import os
import re
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from relay_ops.errors import abridged, printable
from relay_ops.store.files import write_files
from relay_ops.tuning.report import table
from relay_ops.verification.search import Finding

_NAMES_SHOWN = 8


class Verdict(enum.StrEnum):
    AGREES = "agrees"
    # The outputs are apart, but each kernel agrees when the source runtime is given our inputs to it.
    ROUNDING = "rounding"
    DIFFERS = "DIFFERS"


@dataclass(frozen=True)
class Trial:
    """One set of inputs in one tier. `errors` are by output: see docs/verifying.md for their measure."""

    shapes: Mapping[str, tuple[int, ...]]
    tier: str
    verdict: Verdict
    errors: Mapping[str, float]
    seconds: float
    source_seconds: float


@dataclass(frozen=True)
class Mismatch:
    """`node` is the first that differs, and `folder` holds a program that shows it. Both are None if none was found."""

    message: str
    node: str | None = None
    folder: Path | None = None


@dataclass(frozen=True)
class Verification:
    """It is true if the model passed, and prints as a report. Trials end at the first `mismatch`."""

    runtime: str
    trials: Sequence[Trial]
    mismatch: Mismatch | None
    # What was left out, and why.
    skipped: Sequence[str] = ()

    def __bool__(self) -> bool:
        return self.mismatch is None

    def __str__(self) -> str:
        rows: list[Sequence[object]] = []
        for trial in self.trials:
            start = [
                described(trial.shapes),
                trial.tier,
                trial.verdict,
                1e3 * trial.seconds,
                1e3 * trial.source_seconds,
            ]
            for place, (name, error) in enumerate(trial.errors.items()):
                rows.append([*([""] * len(start) if place else start), f"{error:.2g}", printable(name)])
        header = ["Inputs", "Tier", "Verdict", "ms", f"{self.runtime} ms", "Error", "Output"]
        closing = f"FAILED: {self.mismatch.message}" if self.mismatch else f"Passed: the results are {self.runtime}'s."
        return "\n".join([table(header, rows), "", *(f"Left out {printable(why)}" for why in self.skipped), closing])


def described(shapes: Mapping[str, tuple[int, ...]]) -> str:
    return abridged(list(dict.fromkeys("x".join(map(str, shape)) or "scalar" for shape in shapes.values())), 3)


def saved(finding: Finding, stem: str, parent: str | os.PathLike[str] | None, options: str) -> Mismatch:
    """In a new folder within `parent`. `options` are those with which the command shows it again."""
    assert finding.program.file
    if parent is not None:
        os.makedirs(parent, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f"{re.sub(r'[^0-9A-Za-z_.]', '_', stem)[:50]}-mismatch-", dir=parent))
    name, content = finding.program.file()
    arrays = {"input": finding.inputs.values(), "ours": finding.found, "expected": finding.expected}
    files = {f"{kind}-{n}.npy": _npy(array) for kind, each in arrays.items() for n, array in enumerate(each)}
    command = ["relay-ops", "run" if name.endswith(".relay") else "verify", name, *options.split()]
    command += [f"--input={given}=input-{n}.npy" for n, given in enumerate(finding.inputs)]
    write_files({folder / file: data for file, data in {name: content, **files}.items()})
    message = (
        f"the first node that differs is {printable(finding.node)}.\n"
        f"{folder} holds a program that shows it, made of {printable(abridged(finding.nodes, _NAMES_SHOWN))}, "
        f"with its inputs and both results. Run it there with:\n  {printable(shlex.join(command))}"
    )
    return Mismatch(message, finding.node, folder)


def _npy(array: np.ndarray) -> bytes:
    np.save(content := io.BytesIO(), array)
    return content.getvalue()
