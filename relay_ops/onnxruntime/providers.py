"""Execution providers, as our targets."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from relay_ops.codegen.cuda.toolkit import find_nvcc
from relay_ops.errors import BuildError
from relay_ops.onnxruntime.options import refuse
from relay_ops.runtime.gpu import find_card

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
# The beginnings of the options that only steer ONNX Runtime's own memory and choice of kernels.
_IDLE_OPTIONS = (
    "arena_",
    "cudnn_",
    "do_copy_in_default_stream",
    "gpu_mem_limit",
    "tunable_op_",
    "use_arena",
    "use_tf32",
)


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_available_providers() -> list[str]:
    try:
        find_card(0)
        find_nvcc()
    except BuildError:
        return [CPU]
    return [CUDA, CPU]


def get_device() -> str:
    return "GPU" if CUDA in get_available_providers() else "CPU"


def chosen_providers(
    providers: Sequence[Any] | None, provider_options: Sequence[Mapping[str, Any]] | None
) -> dict[str, dict[str, str]]:
    """Those that are available, with their options. As in ONNX Runtime, the CPU's stands behind all others."""
    chosen: dict[str, dict[str, str]] = {}
    for name, options in _pairs(providers or (), provider_options):
        if name != CPU and name not in (available := get_available_providers()):
            warnings.warn(f"{name} is not available, and is left out; there is {', '.join(available)}", stacklevel=3)
            continue
        for key in options:
            if key != "device_id" and not key.startswith(_IDLE_OPTIONS):
                refuse(f"the option {key} of {name}")
        chosen.setdefault(name, {key: str(value) for key, value in options.items()})
    return {**chosen, CPU: chosen.get(CPU, {})}


def target_of(providers: Mapping[str, Mapping[str, str]]) -> tuple[str, int]:
    """The target and the device of the first."""
    return ("cuda", int(providers[CUDA].get("device_id", 0))) if next(iter(providers)) == CUDA else ("cpu", 0)


def _pairs(providers: Sequence[Any], options: Sequence[Any] | None) -> list[tuple[str, Mapping[str, Any]]]:
    if options and len(options) != len(providers):
        raise ValueError(f"there are {len(providers)} providers and {len(options)} provider_options; give one for each")
    pairs = list(zip(providers, options, strict=True) if options else providers)
    pairs = [(pair, {}) if isinstance(pair, str) else pair for pair in pairs]
    for pair in pairs:
        match pair:
            case (str(), Mapping()) if not isinstance(providers, str):
                continue
        raise ValueError(f"providers is {providers!r}; it must be a list of names, or of pairs of a name and options")
    return pairs
