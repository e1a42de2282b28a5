"""The times of a model's kernels in the Trace Event format, which Perfetto and Chrome open."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from relay_ops.tuning.profile import TimedKernel

_TRACKS = _WHOLE, _KERNELS, _LIMITS = "Whole model", "Kernels, each timed alone", "Their limits on this machine"


def trace(model: str, whole: Mapping[str, float], kernels: Sequence[TimedKernel]) -> bytes:
    """`whole` has the seconds of a call in each tier. The kernels are laid end to end, in their order."""
    events = [_naming("process_name", 0, model), *(_naming("thread_name", n, t) for n, t in enumerate(_TRACKS, 1))]
    # Slices of one track must nest, so the longest comes first.
    events += [_slice(_WHOLE, tier, 0, whole[tier]) for tier in sorted(whole, key=lambda tier: -whole[tier])]
    start = 0
    for kernel in kernels:
        details: dict[str, Any] = {"nodes": kernel.nodes, "schedule": kernel.schedule, "result": str(kernel.result)}
        if limit := kernel.limit:
            details |= {"share of the limit": round(limit.seconds / kernel.seconds, 3), "bound by": limit.bound}
            events.append(_slice(_LIMITS, limit.bound, start, min(limit.seconds, kernel.seconds)))
        events.append(_slice(_KERNELS, kernel.name, start, kernel.seconds) | {"args": details})
        start += _nanoseconds(kernel.seconds) + 1  # A reader's rounding could otherwise make two overlap.
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}, indent=1).encode()


def _naming(kind: str, track: int, name: str) -> dict[str, Any]:
    return {"ph": "M", "name": kind, "pid": 1, "tid": track, "args": {"name": name}}


def _slice(track: str, name: str, start_nanoseconds: int, seconds: float) -> dict[str, Any]:
    times = {"ts": start_nanoseconds / 1e3, "dur": _nanoseconds(seconds) / 1e3}
    return {"ph": "X", "name": name, "pid": 1, "tid": _TRACKS.index(track) + 1, **times}


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)
