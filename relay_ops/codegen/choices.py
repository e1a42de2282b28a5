"""Which knobs each kernel is built with. A module's key in the cache depends on it, and needs no TVM."""

from __future__ import annotations

import copy
import functools
import hashlib
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from relay_ops.errors import BuildError
from relay_ops.graph.nodes import flatten, map_nested
from relay_ops.limits import thread_limit
from relay_ops.plan.bands.settings import Banding, current_banding
from relay_ops.plan.kernel import Kernel, Parameter, map_leaves
from relay_ops.plan.steps import Plan
from relay_ops.runtime.gpu import find_card
from relay_ops.schedules.machine import PORTABLE, Machine
from relay_ops.schedules.template import Config
from relay_ops.schedules.tuning.bands import BAND_KNOBS, bands_workload
from relay_ops.schedules.tuning.records import Device, Record, best_verdicts
from relay_ops.schedules.tuning.space import Space
from relay_ops.schedules.tuning.versions import version_of
from relay_ops.schedules.tuning.workload import Workload, classify, known_integer
from relay_ops.store.logs import LogPath, read_log, shipped_records

# In the doublings by which `Workload.distance` counts.
_OTHER_CPU_DISTANCE = 2
_OTHER_THREADS_DISTANCE = 1


def workload_of(kernel: Kernel, machine: Machine = PORTABLE) -> Workload | None:
    """Of the operation that has a template, whatever is fused with it. None if there is none. CPUs share theirs."""
    anchor = kernel.anchor
    if anchor is None:
        return None
    template = anchor.template
    slots: list[Any] = [*flatten(map_nested(kernel.inputs.__getitem__, anchor.inputs)), anchor.result]
    symbols: list[Parameter] = []
    map_leaves(symbols.append, (slots, anchor.parameters))
    shapes = tuple(tuple(map(known_integer, slot.shape)) for slot in slots)
    built_in = template if isinstance(template, str) else ""
    family, form = classify(built_in, [slot.dtype for slot in slots], shapes, anchor.parameters)
    return Workload(built_in or anchor.op.name, version_of(template, machine), family, form, bool(symbols), shapes)


def bands_of(plan: Plan, machine: Machine) -> Workload | None:
    return bands_workload(list(filter(None, (workload_of(kernel, machine) for kernel in plan.kernels))))


def cpu_model(cpuinfo: str) -> str:
    """Cloud machines of different generations share a name, so the numbers go with it."""
    pairs = (line.partition(":") for line in cpuinfo.partition("\n\n")[0].splitlines())
    fields = {name.strip(): value.strip() for name, _, value in pairs}
    return f"{fields.get('model name', 'unknown')} (family {fields.get('cpu family')}, model {fields.get('model')})"


@functools.cache
def this_cpu() -> str:
    return cpu_model(Path("/proc/cpuinfo").read_text())


def gpu_device(target: str, card_name: str) -> Device:
    return Device(target, card_name, threads=1)


def this_device(machine: Machine, gpu: int = 0, threads: int | None = None) -> Device:
    if not machine.cuda_arch:
        return Device(machine.name, this_cpu(), threads or thread_limit())
    try:
        return gpu_device(machine.name, find_card(gpu).name)
    except BuildError:  # It builds for a GPU elsewhere, to which every card's records are equally near.
        return gpu_device(machine.name, "")


@dataclass(frozen=True)
class Match:
    record: Record
    source: str
    exact: bool
    config: Config


class Choices:
    def __init__(
        self, machine: Machine, tune_logs: Iterable[LogPath] | LogPath = (), gpu: int = 0, threads: int | None = None
    ) -> None:
        self.machine, self.banding = machine, current_banding()
        paths = tune_logs if isinstance(tune_logs, Iterable) and not isinstance(tune_logs, str) else [tune_logs]
        logs = {str(path): read_log(path).records for path in paths if path is not None}
        sources = {id(record): source for source, log in logs.items() for record in log}
        self._own = [(r, sources[id(r)]) for r in best_verdicts(logs.values()) if r.device.target == machine.name]
        self._own.sort(key=lambda entry: -entry[0].time)
        self._device = this_device(machine, gpu, threads)

    def amended(self, verdicts: Sequence[Record]) -> Choices:
        """As they would be with these verdicts at the end of the user's log."""
        replaced, amended = {(record.workload, record.device) for record in verdicts}, copy.copy(self)
        kept = [entry for entry in self._own if (entry[0].workload, entry[0].device) not in replaced]
        amended._own = [*((record, "proposed") for record in sorted(verdicts, key=lambda r: -r.time)), *kept]
        return amended

    def _entries(self) -> list[tuple[Record, str]]:
        """The user's come first, and of those the latest."""
        return [*self._own, *((record, "shipped") for record in shipped_records(self.machine.name))]

    def _remoteness(self, record: Record) -> int:
        there, here = record.device, self._device
        return _OTHER_CPU_DISTANCE * (there.cpu != here.cpu) + _OTHER_THREADS_DISTANCE * (there.threads != here.threads)

    def _ranked(self, workload: Workload) -> list[tuple[Record, str]]:
        def rank(entry: tuple[Record, str]) -> tuple[bool, float]:
            found = entry[0].workload
            return found != workload, workload.distance(found) + self._remoteness(entry[0])

        alike = (entry for entry in self._entries() if entry[0].serves(workload))
        return sorted((entry for entry in alike if rank(entry)[1] < math.inf), key=rank)

    def match(self, kernel: Kernel) -> Match | None:
        """The nearest record whose knobs the template offers here. Asking the template imports TVM."""
        workload = workload_of(kernel, self.machine)
        if workload is None or not (ranked := self._ranked(workload)):
            return None
        from relay_ops.codegen.lower import offered_knobs

        knobs = offered_knobs(kernel, self.machine)
        space = Space(knobs or {})
        for record, source in ranked if knobs else ():
            if (number := space.number(record.knobs)) is not None:
                return Match(record, source, record.workload == workload, space.config(number) if number else {})
        return None

    def config(self, kernel: Kernel) -> Config:
        """The knobs to build with. Those that are left out keep the template's defaults."""
        match = self.match(kernel)
        return match.config if match else {}

    def banding_of(self, plan: Plan) -> Banding:
        """Where the plan's calls start to run in bands, and how high those are."""
        workload = bands_of(plan, self.machine)
        for record, _ in self._ranked(workload) if workload else ():
            if Space(BAND_KNOBS).number(record.knobs) is not None:
                return replace(self.banding, **record.knobs)
        return self.banding

    def unusable(self, kernel: Kernel) -> int:
        """How many of the user's records would serve the kernel, had its template not changed."""
        workload = workload_of(kernel, self.machine)
        return sum(
            workload is not None
            and (record.workload.template, record.workload.family) == (workload.template, workload.family)
            and record.workload.version != workload.version
            for record, _ in self._own
        )

    def digest(self, workloads: Sequence[Workload]) -> str:
        """Changes whenever `config` or `banding_of` could, for generic kernels with these workloads, at any shape."""
        workloads = [*workloads, *filter(None, [bands_workload(workloads)])]
        fixed = {workload.kind for workload in workloads}
        families = {(w.template, w.version, w.family) for w in workloads if w.generic}
        records = [
            record
            for record, _ in self._entries()
            if (w := record.workload).kind in fixed or (w.template, w.version, w.family) in families
        ]
        # A remoteness that all share changes no choice, so the key survives a change of threads or of CPU.
        least = min(map(self._remoteness, records), default=0)
        relevant = [(repr(r.workload), r.knobs, r.exact_only, self._remoteness(r) - least) for r in records]
        return hashlib.sha256(json.dumps(relevant).encode()).hexdigest() if relevant else ""
