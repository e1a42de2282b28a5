"""A pack on its host: what `run.py` does, and what a pack's program may ask of it."""

import argparse
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from relay_ops.errors import Error
from relay_ops.runtime.gpu import Card, best_arch, find_card
from relay_ops.runtime.manifest import read_file, read_manifest

RESULTS = "results.jsonl"
UNFINISHED = 3  # the exit status when time ran out

Job = dict[str, Any]


@dataclass
class Pack:
    """Only workers run code on the GPU, since a fault there spoils the process. They can be sent this."""

    folder: Path
    manifest: dict[str, Any]
    card: Card
    results: Path
    deadline: float  # by time.monotonic
    ran_out: bool = False

    @property
    def target(self) -> str:
        return f"cuda-sm_{self.manifest['pack']['cuda_arch']}"

    @property
    def jobs(self) -> list[Job]:
        return self.manifest["pack"]["jobs"]

    @property
    def support_path(self) -> Path:
        return self.folder / self.manifest["pack"]["support"]

    def in_time(self, jobs: list[Job]) -> Iterator[Job]:
        """As many as can be started before the deadline."""
        for job in jobs:
            self.ran_out = time.monotonic() > self.deadline
            if self.ran_out:
                return
            yield job


def main(folder: Path, program: Callable[[Pack], bool]) -> int:
    """The exit status. `program` says whether all went well."""
    parser = argparse.ArgumentParser(description=f"{program.__doc__} The same command takes up where it stopped.")
    parser.add_argument("-o", "--results", type=Path, default=folder / RESULTS, help=f"default: {RESULTS} in the pack")
    parser.add_argument("--minutes", type=float, default=math.inf, help="start nothing new after this long")
    parser.add_argument("--device", type=int, default=0, help="the number of the GPU")
    options = parser.parse_args()
    if not options.minutes > 0:
        parser.error(f"--minutes is {options.minutes}; it must be a positive number")
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    try:
        manifest, card = read_manifest(folder), find_card(options.device)
        best_arch([manifest["pack"]["cuda_arch"]], card)
        for name in manifest["checksums"]:
            read_file(folder, manifest, name)
        pack = Pack(folder, manifest, card, options.results, time.monotonic() + 60 * options.minutes)
        went_well = program(pack)
    except (Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted; the same command takes up where it stopped", file=sys.stderr)
        return 130
    advice = "Time ran out; run this again to go on. " if pack.ran_out else ""
    print(f"\n{advice}The results are in {pack.results}")
    if not went_well:
        return 1
    return UNFINISHED if pack.ran_out else 0
