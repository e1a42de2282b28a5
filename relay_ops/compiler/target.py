"""Reading the name of a target."""

from __future__ import annotations

import platform

from relay_ops.errors import BuildError
from relay_ops.runtime.cpu import supported_targets
from schedules.machine import AVX2, AVX512, MACHINES, PORTABLE, Machine

# LLVM's names for the CPUs that have each instruction set. Any other gets the portable build.
_LLVM_CPUS = {
    AVX512: "x86-64-v4 skylake-avx512 skx cascadelake cooperlake cannonlake icelake-client icelake-server tigerlake "
    "rocketlake sapphirerapids emeraldrapids graniterapids znver4 znver5",
    AVX2: "x86-64-v3 core-avx2 haswell broadwell skylake alderlake raptorlake meteorlake arrowlake lunarlake "
    "sierraforest znver1 znver2 znver3",
}
_ACCEPTED = "cpu, x86-avx2, x86-avx512, portable, or llvm with -mcpu=NAME"


def machine_for(target: str) -> Machine:
    if not isinstance(target, str):
        raise BuildError(f"the target is {target!r}; it must be a string: {_ACCEPTED}")
    kind, *options = target.split() or [""]
    if kind == "llvm":
        kind = _llvm_machine(target, options).name
    elif options or kind not in ("cpu", *MACHINES):
        reason = "there is no CUDA code generation" if kind.startswith("cuda") else "it is unknown"
        raise BuildError(f"target {target!r} is not supported: {reason}; use {_ACCEPTED}")
    if kind.startswith("x86") and platform.machine() != "x86_64":
        raise BuildError(f"target {target!r} must be built on an x86-64 machine, and this is {platform.machine()}")
    return MACHINES[supported_targets()[0] if kind == "cpu" else kind]


def _llvm_machine(target: str, options: list[str]) -> Machine:
    machine = PORTABLE
    for option in options:
        name, _, value = option.lstrip("-").partition("=")
        if name == "mcpu" and value == "native":
            machine = MACHINES[supported_targets()[0]]
        elif name == "mcpu":
            machine = next((found for found, cpus in _LLVM_CPUS.items() if value in cpus.split()), PORTABLE)
        elif name != "num-cores" and not (name == "mtriple" and value.startswith(platform.machine())):
            raise BuildError(f"target {target!r}: the option {option} is not supported; use {_ACCEPTED}")
    return machine
