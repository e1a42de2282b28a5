"""All that lowering a kernel needs to know of its target."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from relay_ops.schedules.cpu.lines import prefer_huge_pages
from relay_ops.schedules.cuda.builder import CudaBuilder
from relay_ops.schedules.cuda.stages import write_on_device
from relay_ops.schedules.loops.builder import Array, Builder
from relay_ops.schedules.loops.stages import write_stages
from relay_ops.schedules.machine import Machine
from relay_ops.schedules.registry import templates_for
from relay_ops.schedules.template import Template


@dataclass(frozen=True)
class Backend:
    builder: Callable[[], Builder]
    # The template for a built-in name or for a user's own, or None for plain loops.
    template: Callable[[str | Template], Template | None]
    # Plain loops: computes a TE tensor into an array, given the operations that are already in memory.
    write_stages: Callable[[Builder, Any, Array, Mapping[Any, Array]], None]
    prepare_output: Callable[[Builder, Array], None]


def _template(machine: Machine, template: str | Template) -> Template | None:
    if isinstance(template, Template):
        return None if machine.cuda_arch else template  # A user's own is written for a CPU.
    entry = templates_for(machine).get(template)
    return entry.load() if entry else None


def backend_for(machine: Machine) -> Backend:
    template = partial(_template, machine)
    if machine.cuda_arch:
        return Backend(CudaBuilder, template, partial(write_on_device, machine), lambda builder, output: None)
    return Backend(Builder, template, partial(write_stages, machine), prefer_huge_pages)
