"""All that lowering a kernel needs to know of its target."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from relay_ops.schedules import registry
from relay_ops.schedules.cpu.memory import prefer_huge_pages
from relay_ops.schedules.cuda.builder import CudaBuilder
from relay_ops.schedules.cuda.stages import write_on_device
from relay_ops.schedules.loops.builder import Array, Builder
from relay_ops.schedules.loops.stages import write_stages
from relay_ops.schedules.machine import Machine
from relay_ops.schedules.template import Template


@dataclass(frozen=True)
class Backend:
    builder: Callable[[], Builder]
    # The template for a built-in name or for a user's own, or None for plain loops.
    template: Callable[[str | Template], Template | None]
    # Plain loops: computes a TE tensor into an array, given the operations that are already in memory.
    write_stages: Callable[[Builder, Any, Array, Mapping[Any, Array]], None]
    prepare_output: Callable[[Builder, Array], None]


def _cpu_template(template: str | Template) -> Template | None:
    if isinstance(template, Template):
        return template
    return registry.CPU[template].load() if template in registry.CPU else None


def _cuda_template(template: str | Template) -> Template | None:
    """A user's own template is written for a CPU."""
    return registry.CUDA[template].load() if isinstance(template, str) and template in registry.CUDA else None


def backend_for(machine: Machine) -> Backend:
    if machine.cuda_arch:
        return Backend(CudaBuilder, _cuda_template, partial(write_on_device, machine), lambda builder, output: None)
    return Backend(Builder, _cpu_template, partial(write_stages, machine), prefer_huge_pages)
