"""A template restates one compute as fast loops, with knobs that change its speed and never its meaning."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from relay_ops.schedules.cpu.isa import Isa
from relay_ops.schedules.machine import Machine

if TYPE_CHECKING:  # These import TVM, which declaring a template or reading its records must not.
    from relay_ops.schedules.loops.builder import Array, Builder, Pointer
    from relay_ops.schedules.loops.epilogue import Epilogue
    from relay_ops.topi.arithmetic import Expr

Config: TypeAlias = Mapping[str, Any]
Knobs: TypeAlias = Mapping[str, Sequence[Any]]
# Emits the loops that read an input through the first pointer, and write its packed form through the second.
Packing: TypeAlias = Callable[["Builder", "Pointer", "Pointer"], None]


@dataclass(frozen=True)
class Work:
    """One call of a compute: its tensors, its keywords and the machine that runs it."""

    inputs: Sequence[Array]
    # The compute's own result. A template writes all of it: here, or better through `epilogue`. If the fused
    # operators cannot run in place, any write here costs scratch of its whole size.
    output: Array
    parameters: Mapping[str, Any]
    machine: Machine
    epilogue: Epilogue
    # Emits plain loops for the whole kernel, fused operators included.
    plain: Callable[[], None]
    # The positions of the inputs that are constants.
    constants: frozenset[int]
    # Takes an input's position, the dtype and the length of its packed form, and the `Packing` that writes that.
    # A constant is packed once, when the model is compiled, and the kernel gets the packed form in its place: read
    # it through the pointer that this returns. It returns None if the input or the packing can vary between calls.
    prepack: Callable[[int, str, Expr, Packing], Pointer | None]

    @property
    def isa(self) -> Isa:
        return self.machine.isa

    def finish(self, outer: Sequence[Expr], start: Expr, stop: Expr) -> None:
        self.epilogue.finish(outer, start, stop)

    def store(self, indices: Sequence[Any], value: Expr, count: Expr = None) -> None:
        self.epilogue.store(indices, value, count)


@dataclass(frozen=True)
class Template:
    name: str
    # The values that each knob may take, the default first; or None if the template does not apply.
    knobs: Callable[[Work], Knobs | None]
    emit: Callable[[Builder, Work, Config], None]
    # Whether TE cannot state the compute, which then has no plain loops.
    is_definition: bool = False
