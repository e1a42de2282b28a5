"""Running a pack's jobs one by one, and the file of their results: a JSON object on each line."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from relay_ops.errors import Error, InputError
from relay_ops.packs.host import Pack
from relay_ops.runtime.manifest import checksum
from relay_ops.workers import Failure, Worker

FORMAT = 1
_FIELDS = {"format": int, "pack": str, "target": str, "card": str, "name": str}
_JOB_SECONDS = 180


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


def run_jobs(pack: Pack, function: Callable[[Pack, Any], Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Call `function` in a worker for each job that the file lacks. A crash, a fault or a hang costs that job."""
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
                outcome = worker.call(_JOB_SECONDS, function, pack, job)
            except (Failure, Error) as error:
                outcome = {"error": str(error)}
            results.append({"format": FORMAT, **origin, "name": job["name"], **outcome})
            print(json.dumps(results[-1]), file=file, flush=True)
            said = [f"{word}: {outcome[word]}" for word in ("error", "skipped") if word in outcome]
            print(f"[{len(results)}/{len(pack.jobs)}] {job['name']}:", *said or ["ok"], flush=True)
    return results
