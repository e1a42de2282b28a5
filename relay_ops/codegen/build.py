"""Generating code for a plan and linking it into one shared library."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import tvm

from relay_ops.codegen.bands.driver import lower_driver
from relay_ops.codegen.bytecode import Variant, assemble
from relay_ops.codegen.choices import Choices, workload_of
from relay_ops.codegen.cuda.strided import Gather
from relay_ops.codegen.cuda.toolkit import device_object, support_library
from relay_ops.codegen.forms import Build, Form, Packer
from relay_ops.codegen.linker import find_linker, link
from relay_ops.codegen.lower import Functions, Lowered, digest, lower, offered_knobs
from relay_ops.codegen.overlap import run_all
from relay_ops.codegen.thread_pool import thread_pool_object
from relay_ops.codegen.vm_function import Linkage
from relay_ops.errors import BuildError
from relay_ops.plan.bands.plans import plans_for
from relay_ops.plan.kernel import Kernel
from relay_ops.plan.steps import Plan
from relay_ops.schedules.cpu.codegen import generate, llvm_target
from relay_ops.schedules.cuda.builder import split_functions
from relay_ops.schedules.machine import PORTABLE, Machine
from relay_ops.schedules.template import Config
from relay_ops.stages import stage
from relay_ops.store.cache import Cache, make_key

_Task = Callable[[], object]
# nvcc takes about a second to start, so it gets several seconds of source at a time.
_BATCH_CHARACTERS = 100_000


def fingerprint(kernel: Kernel, machine: Machine, config: Config | None = None) -> str:
    """What decides a kernel's code. A user's compute can change at any time, so its TIR stands for it."""
    if all(operation.op.built_in for operation in kernel.operations):
        return repr(kernel)
    return digest(lower(kernel, machine, "kernel", config or {}).functions)


def kernel_names(kernel: Kernel, machine: Machine, config: Config) -> tuple[str, str]:
    """Its key in the cache, and its symbol."""
    key = make_key(kernel=fingerprint(kernel, machine, config), config=repr(config), target=machine.name)
    return key, f"kernel_{key[:24]}"


def build(plan: Plan, choices: Choices, cache: Cache, variants: Sequence[Variant] = ()) -> Build:
    """The shared library for a plan, which hands inputs that fit one of `variants` to that one's code.

    Kernels are cached one by one, so that other plans can share them.
    """
    try:
        with stage("generating code") as report:
            return _build(plan, choices, cache, variants, report)
    except OSError as error:
        raise BuildError(f"the build failed: {error}") from None


def _build(
    plan: Plan, choices: Choices, cache: Cache, variants: Sequence[Variant], report: Callable[[str], None]
) -> Build:
    find_linker()  # before the long part
    machine, target = choices.machine, choices.machine.name
    gpu = bool(machine.cuda_arch)
    plans = [
        plans_for(each, choices.banding_of(each), gpu=gpu) for each in (plan, *(variant.plan for variant in variants))
    ]
    kernels = {repr(kernel): kernel for each in plans for kernel in each.whole.kernels}
    origins = {name: origin for each in reversed(plans) for name, origin in each.origins.items()}
    linkage = Linkage()
    if machine.cuda_arch:  # All of a model's modules then take the same weights, which go to the GPU once.
        linkage.forms = {Form(place): place for place in range(plan.constant_count)}

    def tasks(objects: Objects, packer_objects: Objects) -> Iterator[_Task]:
        """Lowering is Python, and may be a user's. Generating code is native, and most of the time."""
        if any(each.banded for each in plans):
            where = machine if gpu else PORTABLE
            key = make_key(driver="bands", target=where.name)
            yield from objects.add(key, "band driver", partial(lower_driver, where), hot=False)
        for count, kernel in enumerate(kernels.values(), 1):
            report(f"{target} kernel {count} of {len(kernels)}")
            config = config_of(kernel, origins.get(repr(kernel), kernel), choices)
            key, symbol = kernel_names(kernel, machine, config)
            lowered = functools.cache(partial(lower, kernel, machine, symbol, config))
            yield from objects.add(key, f"kernel {kernel.name}", lowered)
            linkage.kernels[repr(kernel)] = symbol, objects.packers[key]
            for number, packer in objects.packers[key].items():
                label = f"packer for {kernel.name}"
                yield from packer_objects.add(make_key(packer=packer.symbol), label, partial(_packer, lowered, number))
        for gather in dict.fromkeys(Gather.of(t) for t in plan.inputs if machine.cuda_arch and t.type.rank):
            yield from objects.add(make_key(kernel=gather.symbol, target=target), gather.symbol, gather.lower)
        yield from objects.flush()

    with cache.scratch() as folder:
        objects, packer_objects = Objects(machine, cache, folder), Objects(PORTABLE, cache, folder)
        libraries = []
        if machine.cuda_arch:
            support = support_library(cache)
            libraries.append(folder / support.name)
            libraries[0].write_bytes(support.code)
        else:
            libraries.append(thread_pool_object(folder))
        run_all(tasks(objects, packer_objects))
        report("linking")
        program, functions = assemble(plans, linkage, [variant.examples for variant in variants], gpu=gpu)
        link_vm = tvm.get_global_func("relax.VMLink")
        module = link_vm(program, llvm_target(machine), generate(functions, machine, optimise=False), [], {})
        library, packers = folder / "module.so", folder / "packers.so"
        addons = [*objects.paths.values(), *libraries]
        module.export_library(str(library), fcompile=link, addons=addons, workspace_dir=str(folder))
        if packer_objects.paths:
            link(packers, [*packer_objects.paths.values(), *libraries])
        return Build(library.read_bytes(), tuple(linkage.forms), packers.read_bytes() if packers.exists() else b"")


def config_of(kernel: Kernel, origin: Kernel, choices: Choices) -> Config:
    """A kernel that makes parts of a tensor takes the knobs of the `origin` that it replaces, if it offers them."""
    if workload_of(kernel, choices.machine) != workload_of(origin, choices.machine) and (
        config := choices.config(origin)
    ):
        knobs = offered_knobs(kernel, choices.machine) or {}
        if all(value in knobs.get(name, ()) for name, value in config.items()):
            return config
    return choices.config(kernel)


def _packer(lowered: Callable[[], Lowered], number: int) -> Lowered:
    return Lowered(lowered().packers[number][1])


class Objects:
    """The object files of a build, and the tasks that write those that the cache lacks.

    An entry in the cache is a line with a kernel's packers and the source of its device functions, then its code for
    the host.
    """

    def __init__(self, machine: Machine, cache: Cache, folder: Path) -> None:
        self._machine, self._cache, self._folder = machine, cache, folder
        self.paths: dict[str, Path] = {}
        # By each kernel's key, and then by the input that it takes packed.
        self.packers: dict[str, dict[int, Packer]] = {}
        self._device_functions: set[str] = set()
        self._batch: dict[str, str] = {}

    def _path(self, name: str) -> Path:
        return self.paths.setdefault(name, self._folder / f"{name}.o")

    def add(self, key: str, label: str, lower: Callable[[], Lowered], *, hot: bool = True) -> Iterator[_Task]:
        """Code that is not `hot` is for any CPU, and built with less optimisation."""
        if key in self.paths:
            return
        path = self._path(key)
        if (entry := self._cache.read(key)) is not None:
            line, _, code = entry.partition(b"\n")
            path.write_bytes(code)
            packers, sources = json.loads(line)
        else:
            lowered = lower()
            functions, sources = split_functions(lowered.functions)
            packers = [(number, packer) for number, (packer, _) in lowered.packers.items()]
            line = json.dumps([packers, sources]).encode()
            yield partial(self._generate, functions, line, key, f"{self._machine.name} {label}", hot)
        self.packers[key] = {number: Packer(*packer) for number, packer in packers}
        self._batch |= {name: source for name, source in sources.items() if name not in self._device_functions}
        self._device_functions.update(sources)
        if sum(map(len, self._batch.values())) >= _BATCH_CHARACTERS:
            yield from self.flush()

    def _generate(self, functions: Functions, line: bytes, key: str, label: str, hot: bool) -> None:
        # A GPU's kernel does little on the host.
        machine, optimise = self._machine if hot else PORTABLE, hot and not self._machine.cuda_arch
        generate(functions, machine, optimise=optimise).write_to_file(str(self.paths[key]))
        self._cache.write(key, line + b"\n" + self.paths[key].read_bytes(), label)

    def flush(self) -> Iterator[_Task]:
        if batch := self._batch:
            self._batch, path = {}, self._path(next(iter(batch)))
            yield lambda: path.write_bytes(device_object(batch, self._machine, self._cache))
