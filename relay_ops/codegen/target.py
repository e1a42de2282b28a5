"""Reading the name of a target."""

from __future__ import annotations

import platform
import re
import reprlib

from relay_ops.codegen.cuda.toolkit import find_nvcc
from relay_ops.errors import BuildError
from relay_ops.runtime.cpu import cpu_flags
from relay_ops.runtime.gpu import find_card
from relay_ops.schedules.cpu.isa import runnable_with
from relay_ops.schedules.machine import MACHINES, PORTABLE, Machine, cuda_machine

_ACCEPTED = f"cpu, {', '.join(MACHINES)}, llvm with -mcpu=NAME, cuda, or one such as cuda-sm_90"
# For the product of four bytes.
_LEAST_CUDA_ARCH = 61
# Relay's ways to describe a GPU and to pick libraries. Neither changes a result.
_IDLE_CUDA_OPTION = re.compile(r"keys|libs|model|max_\w+|registers_per_block|thread_warp_size|l2_cache_size_bytes")
_IDLE_LLVM_OPTION = re.compile(r"keys|libs|model|device|num-cores|opt-level|link-params|mattr")


def supported_targets() -> list[str]:
    """Those that this CPU can run, the fastest first."""
    return runnable_with(cpu_flags())


def machine_for(target: str, device: int = 0) -> Machine:
    """A bare `cuda` is the kind of GPU that `device` is."""
    if not isinstance(target, str):
        raise BuildError(f"the target is {reprlib.repr(target)}; it must be a string: {_ACCEPTED}")
    kind, *options = target.split() or [""]
    if kind == "cuda" or kind.startswith("cuda-"):
        return _cuda_machine(target, [f"-arch={kind[5:]}", *options] if kind != "cuda" else options, device)
    if kind == "llvm":
        kind = _llvm_machine(target, options).name
    elif options or kind not in ("cpu", *MACHINES):
        raise BuildError(f"target {target!r} is not supported: it is unknown; use {_ACCEPTED}")
    machine = MACHINES[supported_targets()[0] if kind == "cpu" else kind]
    needed, here = machine.isa.architecture, platform.machine()
    if needed not in ("", here):
        raise BuildError(f"target {target!r} must be built on an {needed} machine, and this is {here}")
    return machine


def _cuda_machine(target: str, options: list[str], device: int) -> Machine:
    archs = set()
    for option in options:
        name, _, value = option.lstrip("-").partition("=")
        if name == "arch":
            found = re.fullmatch(r"sm_([0-9]{2,3})[af]?", value)
            if not found or int(found[1]) < _LEAST_CUDA_ARCH:
                raise BuildError(
                    f"target {target!r} is not supported: name sm_{_LEAST_CUDA_ARCH} or later, as in cuda-sm_90"
                )
            archs.add(int(found[1]))
        elif not _IDLE_CUDA_OPTION.fullmatch(name):
            raise BuildError(f"target {target!r}: the option {option} is not supported; use {_ACCEPTED}")
    if len(archs) > 1:
        raise BuildError(f"target {target!r} names {len(archs)} kinds of GPU; it must name one")
    if archs:
        return cuda_machine(*archs)
    try:
        return cuda_machine(find_card(device).arch)
    except BuildError as error:
        missing = str(error)
    try:
        find_nvcc()
    except BuildError as error:
        raise BuildError(f"{missing}; and {error}") from None
    raise BuildError(f"{missing}; to build for a GPU elsewhere, name its kind, as in cuda-sm_90")


def _machine_of_llvm_cpu(name: str) -> Machine:
    for machine in MACHINES.values():
        if name == machine.isa.llvm_cpu or name in machine.isa.llvm_aliases.split():
            return machine
    return PORTABLE


def _llvm_machine(target: str, options: list[str]) -> Machine:
    machine = PORTABLE
    for option in options:
        name, _, value = option.lstrip("-").partition("=")
        if name == "mcpu" and value == "native":
            machine = MACHINES[supported_targets()[0]]
        elif name == "mcpu":
            machine = _machine_of_llvm_cpu(value)
        elif not _IDLE_LLVM_OPTION.fullmatch(name) and not (name == "mtriple" and value.startswith(platform.machine())):
            raise BuildError(f"target {target!r}: the option {option} is not supported; use {_ACCEPTED}")
    # Added features are a licence that need not be used, but a removed one is a limit.
    return PORTABLE if re.search(r"mattr=(\S*,)?-", target) else machine
