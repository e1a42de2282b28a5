"""A pack of GPU tests or of the benchmark on its host. The result of each job is a line of JSON."""

from __future__ import annotations

import contextlib
import io
import json
import lzma
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from relay_ops.errors import BuildError, InputError
from relay_ops.packs.host import Job, Pack
from relay_ops.runtime import no_torch  # noqa: F401  In a pack, its package does not import it.
from relay_ops.runtime.gpu import Gpu, Support
from relay_ops.runtime.interface import Interface
from relay_ops.runtime.library import Library, ffi
from relay_ops.runtime.manifest import RUNTIME, checksum, read_file
from relay_ops.runtime.runner import Runner, Stats
from relay_ops.workers import Failure, Worker

FORMAT = 1
_FIELDS = {"format": int, "pack": str, "target": str, "card": str, "name": str}
_JOB_SECONDS = 180


class ModelPack(Pack):
    """One that a `ModelWriter` wrote."""

    def read(self, name: str) -> bytes:
        return read_file(self.folder, self.manifest, name)

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        with np.load(io.BytesIO(lzma.decompress(self.read(name))), allow_pickle=False) as stored:
            return {str(key): stored[f"arr_{place}"] for place, key in enumerate(stored["names"])}

    @property
    def support(self) -> Support:
        return Support(self.support_path.name, self.support_path.read_bytes())

    def model(self, entry: Mapping[str, Any], tier: str) -> Runner:
        """One that `ModelWriter.add_model` added."""
        gpu, weights = Gpu(self.card.number, self.support), list(self.arrays(entry["weights"]).values())
        library = Library(lzma.decompress(self.read(entry["tiers"][tier])))
        model = Runner(Interface.from_json(entry), weights, library, Stats(loads=1), gpu)
        model._move_to(gpu)
        return model


def read_results(path: Path) -> list[dict[str, Any]]:
    """Each has the fields above, and then an `error`, a reason that it was `skipped`, or what its job returned."""
    try:
        lines = path.read_bytes().splitlines()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    results = []
    for number, line in enumerate(lines, 1):
        try:
            result = json.loads(line)
        except (ValueError, RecursionError):
            if b'{"format"'.startswith(line.strip()[:9]):  # blank, or torn by a kill
                continue
            result = None
        if isinstance(result, dict) and isinstance(result.get("format"), int) and result["format"] > FORMAT:
            raise InputError(f"{path} has format {result['format']}, and this relay-ops reads up to {FORMAT}")
        if not isinstance(result, dict) or any(type(result.get(name)) is not kind for name, kind in _FIELDS.items()):
            raise InputError(f"{path}, line {number} is not a result of a pack of tests or benchmarks")
        results.append(result)
    return results


Task = Callable[[ModelPack, Job], Mapping[str, Any]]


def _in_worker(function: Task, pack: ModelPack, job: Job) -> Mapping[str, Any]:
    ffi(lambda: pack.read(RUNTIME))
    return function(pack, job)


def run_jobs(pack: Pack, function: Task) -> list[dict[str, Any]]:
    """Call `function` in a worker for each job that the file lacks. A crash, a fault or a hang costs that job."""
    major, minor = sys.version_info[:2]
    if not any(pack.folder.glob(f"python/tvm_ffi/core.cpython-{major}{minor}-*")):
        raise BuildError(f"this pack is for another version of Python; make it again with --python {major}.{minor}")
    origin = {"pack": checksum(json.dumps(pack.manifest).encode()), "target": pack.target, "card": pack.card.name}
    with pack.results.open("a+") as file, contextlib.closing(Worker(on_gpu=True)) as worker:
        results = read_results(pack.results)
        if any(result[name] != value for result in results for name, value in origin.items()):
            raise InputError(f"{pack.results} is from another pack or GPU; remove it, or name a new file with -o")
        if pack.results.read_bytes()[-1:].strip():
            file.write("\n")
        done = {result["name"] for result in results}
        for job in pack.in_time([job for job in pack.jobs if job["name"] not in done]):
            try:
                outcome = worker.call(_JOB_SECONDS, _in_worker, function, ModelPack(**vars(pack)), job)
            except Failure as error:
                outcome = {"error": str(error)}
            results.append({"format": FORMAT, **origin, "name": job["name"], **outcome})
            print(json.dumps(results[-1]), file=file, flush=True)
            said = [f"{word}: {outcome[word]}" for word in ("error", "skipped") if word in outcome]
            print(f"[{len(results)}/{len(pack.jobs)}] {job['name']}:", *said or ["ok"], flush=True)
    return results
