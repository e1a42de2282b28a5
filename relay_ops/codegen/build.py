"""Generating code for a plan and linking it into one shared library."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import tvm

from relay_ops.codegen.bytecode import Variant, assemble
from relay_ops.codegen.choices import Choices
from relay_ops.codegen.cuda.strided import Gather
from relay_ops.codegen.cuda.toolkit import device_object, support_library
from relay_ops.codegen.linker import find_linker, link
from relay_ops.codegen.lower import lower
from relay_ops.codegen.overlap import run_all
from relay_ops.codegen.thread_pool import thread_pool_object
from relay_ops.errors import BuildError
from relay_ops.plan.kernel import Kernel
from relay_ops.plan.steps import Plan
from relay_ops.progress import progress
from relay_ops.schedules.cpu.codegen import generate, llvm_target
from relay_ops.schedules.cuda.builder import split_functions
from relay_ops.schedules.machine import Machine
from relay_ops.schedules.template import Config
from relay_ops.store.cache import Cache, make_key

_Task = Callable[[], object]
# nvcc takes about a second to start, so it gets several seconds of source at a time.
_BATCH_CHARACTERS = 100_000


def fingerprint(kernel: Kernel, machine: Machine, config: Config | None = None) -> str:
    """What decides a kernel's code. A user's compute can change at any time, so its TIR stands for it."""
    if all(operation.op.built_in for operation in kernel.operations):
        return repr(kernel)
    return hashlib.sha256(
        tvm.IRModule(lower(kernel, machine, "kernel", config or {}).functions).script(show_meta=True).encode()
    ).hexdigest()


def build(plan: Plan, choices: Choices, cache: Cache, variants: Sequence[Variant] = ()) -> bytes:
    """The shared library for a plan, which hands inputs that fit one of `variants` to that one's code.

    Kernels are cached one by one, so that other plans can share them.
    """
    try:
        return _build(plan, choices, cache, variants)
    except OSError as error:
        raise BuildError(f"the build failed: {error}") from None


def _build(plan: Plan, choices: Choices, cache: Cache, variants: Sequence[Variant]) -> bytes:
    find_linker()  # before the long part
    machine, target = choices.machine, choices.machine.name
    kernels = {repr(kernel): kernel for each in (plan, *(v.plan for v in variants)) for kernel in each.kernels}
    symbols: dict[str, str] = {}

    def tasks(objects: _Objects) -> Iterator[_Task]:
        """Lowering is Python, and may be a user's. Generating code is native, and most of the time."""
        for kernel in progress(kernels.values(), desc="Compiling", unit="kernel", delay=1, leave=False):
            config = choices.config(kernel)
            key = make_key(kernel=fingerprint(kernel, machine, config), config=repr(config), target=target)
            symbol = symbols[repr(kernel)] = f"kernel_{key[:24]}"
            yield from objects.add(key, f"kernel {kernel.name}", partial(_lower, kernel, machine, symbol, config))
        for gather in dict.fromkeys(Gather.of(t) for t in plan.inputs if machine.cuda_arch and t.type.rank):
            yield from objects.add(make_key(kernel=gather.symbol, target=target), gather.symbol, gather.lower)
        yield from objects.flush()

    with cache.scratch() as scratch:
        folder = Path(scratch)
        objects, libraries = _Objects(machine, cache, folder), []
        if machine.cuda_arch:
            support = support_library(cache)
            libraries.append(folder / support.name)
            libraries[0].write_bytes(support.code)
        else:
            libraries.append(thread_pool_object(folder))
        run_all(tasks(objects))
        program, functions = assemble(plan, lambda kernel: symbols[repr(kernel)], variants, gpu=bool(machine.cuda_arch))
        link_vm = tvm.get_global_func("relax.VMLink")
        module = link_vm(program, llvm_target(machine), generate(functions, machine, optimise=False), [], {})
        library = folder / "module.so"
        addons = [*objects.paths.values(), *libraries]
        module.export_library(str(library), fcompile=link, addons=addons, workspace_dir=scratch)
        return library.read_bytes()


def _lower(kernel: Kernel, machine: Machine, symbol: str, config: Config) -> Mapping[Any, Any]:
    return lower(kernel, machine, symbol, config).functions


class _Objects:
    """The object files of a build, and the tasks that write those that the cache lacks.

    A kernel's entry in the cache is a line with the source of its device functions, then its code for the host.
    """

    def __init__(self, machine: Machine, cache: Cache, folder: Path) -> None:
        self._machine, self._cache, self._folder = machine, cache, folder
        self.paths: dict[str, Path] = {}
        self._device_functions: set[str] = set()
        self._batch: dict[str, str] = {}

    def _path(self, name: str) -> Path:
        return self.paths.setdefault(name, self._folder / f"{name}.o")

    def add(self, key: str, label: str, lower: Callable[[], Mapping[Any, Any]]) -> Iterator[_Task]:
        if key in self.paths:
            return
        path = self._path(key)
        if (entry := self._cache.read(key)) is not None:
            line, _, code = entry.partition(b"\n")
            path.write_bytes(code)
            sources = json.loads(line)
        else:
            functions, sources = split_functions(lower())
            yield partial(self._generate, functions, sources, key, f"{self._machine.name} {label}")
        self._batch |= {name: source for name, source in sources.items() if name not in self._device_functions}
        self._device_functions.update(sources)
        if sum(map(len, self._batch.values())) >= _BATCH_CHARACTERS:
            yield from self.flush()

    def _generate(self, functions: Mapping[Any, Any], sources: Mapping[str, str], key: str, label: str) -> None:
        # A GPU's kernel does little on the host.
        generate(functions, self._machine, optimise=not self._machine.cuda_arch).write_to_file(str(self.paths[key]))
        self._cache.write(key, json.dumps(sources).encode() + b"\n" + self.paths[key].read_bytes(), label)

    def flush(self) -> Iterator[_Task]:
        if batch := self._batch:
            self._batch, path = {}, self._path(next(iter(batch)))
            yield lambda: path.write_bytes(device_object(batch, self._machine, self._cache))
