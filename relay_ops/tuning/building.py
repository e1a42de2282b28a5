"""Making one kernel into a library of its own. Runs in a worker."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from relay_ops.codegen.cuda.toolkit import device_object, support_library
from relay_ops.codegen.linker import link
from relay_ops.plan.kernel import Kernel
from relay_ops.schedules.machine import PORTABLE, Machine
from relay_ops.schedules.template import Config, Knobs
from relay_ops.store.cache import Cache
from relay_ops.store.files import write_private
from relay_ops.tuning.timing import PACKERS_SUFFIX, SYMBOL


def knobs_of(kernel: Kernel, machine: Machine) -> Knobs | None:
    from relay_ops.codegen.lower import offered_knobs

    return offered_knobs(kernel, machine)


def build_kernel(kernel: Kernel, machine: Machine, config: Config, folder: Path) -> Path:
    """With the packers of its constants, which a file beside the library lists."""
    from relay_ops.codegen.lower import lower

    lowered = lower(kernel, machine, SYMBOL, config)
    library = build_functions(lowered.functions, machine, folder, [code for _, code in lowered.packers.values()])
    if packers := [(number, *packer) for number, (packer, _) in lowered.packers.items()]:
        write_private(library.with_suffix(PACKERS_SUFFIX), json.dumps(packers).encode())
    return library


def build_functions(
    functions: Mapping[Any, Any], machine: Machine, folder: Path, packers: Sequence[Mapping[Any, Any]] = ()
) -> Path:
    """The file is named after the TIR, so that knobs which change nothing cost no second build."""
    import tvm
    import tvm_ffi

    from relay_ops.codegen.thread_pool import thread_pool_object
    from relay_ops.schedules.cpu.codegen import generate
    from relay_ops.schedules.cuda.builder import split_functions

    code = tvm_ffi.structural_hash([tvm.IRModule(dict(each)) for each in (functions, *packers)], map_free_vars=True)
    library = folder / f"{machine.name}-{code % 2**64:016x}.so"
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
                parts.append(thread_pool_object(Path(scratch)))
            link(f"{scratch}/kernel.so", parts)
            Path(scratch, "kernel.so").replace(library)
    return library
