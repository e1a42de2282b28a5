"""Making one kernel into a library of its own. Runs in a worker."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relay_ops.codegen.cuda.toolkit import device_object, support_library
from relay_ops.codegen.linker import link
from relay_ops.plan.kernel import Kernel
from relay_ops.schedules.machine import PORTABLE, Machine
from relay_ops.schedules.template import Config, Knobs
from relay_ops.store.cache import Cache, make_key
from relay_ops.store.files import write_private
from relay_ops.tuning.timing import PACKERS_SUFFIX, SYMBOL

if TYPE_CHECKING:
    from relay_ops.codegen.lower import Lowered


def knobs_of(kernel: Kernel, machine: Machine) -> Knobs | None:
    from relay_ops.codegen.lower import offered_knobs

    return offered_knobs(kernel, machine)


def build_kernel(kernel: Kernel, machine: Machine, config: Config, folder: Path) -> Path:
    """With the packers of its constants, which a file beside the library lists."""
    from relay_ops.codegen.lower import lower

    lowered = lower(kernel, machine, SYMBOL, config)
    library = build_functions(lowered.functions, machine, folder, [code for _, code in lowered.packers.values()])
    _list_packers(library, lowered)
    return library


def build_candidate(kernel: Kernel, machine: Machine, config: Config, folder: Path) -> Path:
    """The same, with a CPU's code taken from the cache and left there, as the model's builds want it too."""
    from tvm import ir

    from relay_ops.codegen.build import Objects, kernel_names
    from relay_ops.codegen.lower import Lowered, lower

    if machine.cuda_arch:
        return build_kernel(kernel, machine, config, folder)
    lowered = lower(kernel, machine, SYMBOL, config)
    library = _library_for([lowered.functions, *(code for _, code in lowered.packers.values())], machine, folder)
    if library.exists():
        return library
    key, symbol = kernel_names(kernel, machine, config)
    *private, (_, entry) = lowered.functions.items()
    functions = {**dict(private), ir.GlobalVar(symbol): entry.with_attr("global_symbol", symbol)}
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        own, packers = Objects(machine, Cache(), Path(scratch)), Objects(PORTABLE, Cache(), Path(scratch))
        tasks = list(own.add(key, f"kernel {kernel.name}", partial(Lowered, functions, lowered.packers)))
        for packer, code in lowered.packers.values():
            tasks += packers.add(make_key(packer=packer.symbol), f"packer for {kernel.name}", partial(Lowered, code))
        for task in tasks:
            task()
        parts = [*own.paths.values(), *packers.paths.values(), _thread_pool(folder)]
        link(f"{scratch}/kernel.so", parts, f"--defsym=__tvm_ffi_{SYMBOL}=__tvm_ffi_{symbol}")
        _list_packers(library, lowered)
        return Path(scratch, "kernel.so").replace(library)


def _list_packers(library: Path, lowered: Lowered) -> None:
    if packers := [(number, *packer) for number, (packer, _) in lowered.packers.items()]:
        write_private(library.with_suffix(PACKERS_SUFFIX), json.dumps(packers).encode())


def _library_for(modules: Sequence[Mapping[Any, Any]], machine: Machine, folder: Path) -> Path:
    """The file is named after the TIR, so that knobs which change nothing cost no second build."""
    import tvm
    import tvm_ffi

    code = tvm_ffi.structural_hash([tvm.IRModule(dict(each)) for each in modules], map_free_vars=True)
    return folder / f"{machine.name}-{code % 2**64:016x}.so"


def _thread_pool(folder: Path) -> Path:
    """Compiled once for all the libraries in `folder`."""
    from relay_ops.codegen.thread_pool import thread_pool_object

    if not (shared := folder / "thread_pool.o").exists():
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            thread_pool_object(Path(scratch)).replace(shared)
    return shared


def build_functions(
    functions: Mapping[Any, Any], machine: Machine, folder: Path, packers: Sequence[Mapping[Any, Any]] = ()
) -> Path:
    from relay_ops.schedules.cpu.codegen import generate
    from relay_ops.schedules.cuda.builder import split_functions

    library = _library_for([functions, *packers], machine, folder)
    if not library.exists():
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            on_host, sources = split_functions(functions)
            parts = [Path(scratch, "kernel.o")]
            generate(on_host, machine, optimise=not machine.cuda_arch).write_to_file(str(parts[0]))
            for number, packer in enumerate(packers):
                parts.append(Path(scratch, f"packer{number}.o"))
                generate(packer, PORTABLE).write_to_file(str(parts[-1]))
            if machine.cuda_arch:
                support = support_library(Cache())
                for name, content in (("device.o", device_object(sources, machine, Cache())), support):
                    parts.append(Path(scratch, name))
                    parts[-1].write_bytes(content)
            else:
                parts.append(_thread_pool(folder))
            link(f"{scratch}/kernel.so", parts)
            Path(scratch, "kernel.so").replace(library)
    return library
