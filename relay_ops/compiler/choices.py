"""Which knobs each kernel is built with. Needs no TVM, as the answer is part of a module's key in the cache."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from relay_ops.compiler.kernel import Kernel
from schedules.machine import Machine


class Choices:
    def __init__(self, machine: Machine, tune_logs: Iterable[str | os.PathLike[str]] = ()) -> None:
        self.machine = machine

    def config(self, kernel: Kernel) -> Mapping[str, Any] | None:
        """The knobs that differ from the template's defaults, or None for plain loops."""
        return {}

    def digest(self, generic_kernels: Sequence[Kernel]) -> str:
        """Changes whenever `config` could, for these kernels at any shape."""
        return ""
