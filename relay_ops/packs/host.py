"""A pack on its host: what `run.py` does, and what a pack's program may ask of it."""

from __future__ import annotations

import argparse
import io
import math
import os
import sys
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from relay_ops.errors import Error
from relay_ops.runtime.gpu import Card, Gpu, Support, best_arch, find_card
from relay_ops.runtime.library import Library
from relay_ops.runtime.manifest import read_file, read_manifest, type_from_json
from relay_ops.runtime.runner import Interface, Runner, Stats

RESULTS = "results.jsonl"
UNFINISHED = 3  # the exit status when time ran out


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
    def jobs(self) -> list[dict[str, Any]]:
        return self.manifest["pack"]["jobs"]

    def in_time(self, items: list[Any]) -> Iterator[Any]:
        """As many as can be started before the deadline."""
        for item in items:
            self.ran_out = time.monotonic() > self.deadline
            if self.ran_out:
                return
            yield item

    def read(self, name: str) -> bytes:
        return read_file(self.folder, self.manifest, name)

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        with np.load(io.BytesIO(self.read(name)), allow_pickle=False) as stored:
            return {str(key): stored[f"arr_{place}"] for place, key in enumerate(stored["names"])}

    @property
    def support(self) -> Support:
        name = self.manifest["pack"]["support"]
        return Support(Path(name).name, self.read(name))

    def model(self, entry: Mapping[str, Any], tier: str) -> Runner:
        """One that `Writer.add_model` added."""
        inputs = {name: type_from_json(declared) for name, declared in entry["inputs"].items()}
        interface = Interface(inputs, type_from_json(entry["outputs"]), tuple(entry["by_value"]))
        gpu, weights = Gpu(self.card.number, self.support), list(self.arrays(entry["weights"]).values())
        library = Library(zlib.decompress(self.read(entry["tiers"][tier])))
        model = Runner(interface, weights, library, Stats(loads=1), gpu)
        model._move_to(gpu)
        return model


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
    print(f"\n{'Time ran out; run this again to go on. ' * pack.ran_out}The results are in {pack.results}")
    return 1 if not went_well else UNFINISHED if pack.ran_out else 0
