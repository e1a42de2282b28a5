"""Compiling a module, and the model that results."""

from __future__ import annotations

import functools
import itertools
import os
import warnings
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from relay_ops.codegen.choices import Choices
from relay_ops.codegen.cuda.toolkit import support_library
from relay_ops.codegen.forms import Build
from relay_ops.codegen.target import machine_for
from relay_ops.compiler import background
from relay_ops.compiler.job import Job
from relay_ops.compiler.program import prepare
from relay_ops.errors import BuildError, InputError, ProgramError
from relay_ops.graph.elaborate import elaborate
from relay_ops.graph.nodes import flatten
from relay_ops.ir.module import Defaults, IRModule
from relay_ops.ir.types import TensorType
from relay_ops.plan.interface import examples_of
from relay_ops.runtime.cpu import check_runs_here
from relay_ops.runtime.gpu import Gpu, best_arch
from relay_ops.runtime.interface import Interface, Signature
from relay_ops.runtime.library import Library
from relay_ops.runtime.runner import Runner, Stats, checked_device
from relay_ops.runtime.threads import this_caller
from relay_ops.store.cache import Cache
from relay_ops.transform.bind import with_params

if TYPE_CHECKING:
    import tvm_ffi

_CALLS_BEFORE_SPECIALISING = 3
_MAX_COUNTED_SIGNATURES = 1024
_MAX_SPECIALISED = 64
_MAX_OVERRIDDEN = 8


def compile(
    module: IRModule,
    target: str = "cpu",
    *,
    params: Mapping[str, object] | None = None,
    tune_logs: Iterable[str | os.PathLike[str]] = (),
    specialize: bool = True,
    device: int = 0,
) -> Model:
    """Compile `module` once for inputs of every size that its types allow.

    `params` gives weights by input name. Unless `specialize` is False, inputs whose shapes and scales
    keep coming back get a module of their own, which is built in the background.

    `device` is the number of the GPU; a CPU is 0. A target that names a kind of GPU, such as `cuda-sm_90`, compiles
    and exports where there is none.

    >>> import numpy as np, relay_ops as relay
    >>> x, s = relay.var("x", shape=(1, 1, relay.Any(), relay.Any())), relay.var("s", shape=())
    >>> model = relay.compile(relay.IRModule.from_expr(relay.nn.upsampling(x, s, s)))
    >>> model(np.zeros((1, 1, 4, 6), "float32"), 1.5).shape
    (1, 1, 6, 9)
    """
    module = with_params("relay.compile", module, params)
    machine = machine_for(target, device := checked_device(device))
    checked_device(device, on_cpu=not machine.cuda_arch)
    return Model(module, Choices(machine, tune_logs, device), specialize, device)


class Model(Runner):
    """A compiled module, which can build more specialised ones as it runs."""

    # Its tables change only by single dictionary operations, so calls take no lock that a fork could leave held.
    def __init__(self, module: IRModule, choices: Choices, specialize: bool, device: int = 0) -> None:
        if not choices.machine.cuda_arch:
            check_runs_here(choices.machine.name, choices.machine.isa.cpu_flags)
        with this_caller().no_fork:
            cache = Cache()
            program = prepare(module, choices.machine, cache)
            self._job = Job(program, choices, cache)
            gpu = Gpu(device, support_library(cache)) if choices.machine.cuda_arch else None
            interface, defaults, self.stats = program.interface, module.defaults, Stats()
            build, is_new = _obtain(self._job)
            self._forms, weights, library = build.forms, self._job.weights(build), self._load(build, is_new)
        super().__init__(interface, weights, library, self.stats, gpu)
        self._cannot_run = ""
        if gpu:
            try:
                best_arch([choices.machine.cuda_arch], gpu.card)
            except BuildError as error:  # It can still be exported.
                self._cannot_run = str(error)
            else:
                self._move_to(gpu)
        self._builds_in_background = specialize and not interface.is_static
        self._specialised: dict[Signature, _Specialised] = {}
        self._misses: OrderedDict[Signature, int] = OrderedDict()
        self._named: dict[Signature, None] = {}
        self._clock = itertools.count()
        infer = functools.partial(_infer_result_types, program.module, interface)
        self._result_types_for = functools.lru_cache(_MAX_COUNTED_SIGNATURES)(infer)
        self._defaults = defaults.names if defaults else frozenset()
        if defaults:
            overriding = functools.partial(_overriding, defaults, choices, specialize, device)
            self._overriding = functools.lru_cache(_MAX_OVERRIDDEN)(overriding)

    def run(self, inputs: Mapping[str, object], out: Sequence[Any] | None = None) -> list[Any]:
        """All outputs, in a flat list. `out` has for each an array to fill, such as a `numpy.memmap`, or None.

        The first call that overrides some defaults compiles a model that takes them.
        """
        if self._defaults and (names := self._overridden(inputs)):
            return self._overriding(names).run(inputs, out)
        return Runner.run(self, inputs, out)  # `super` would show in the time of a tiny model.

    def outputs_for(self, inputs: Mapping[str, Any]) -> dict[str, TensorType]:
        """`outputs` with the dims that they have for these inputs. One that only a run can tell stays free."""
        if names := self._overridden(inputs):
            return self._overriding(names).outputs_for(inputs)
        return super().outputs_for(inputs)

    def _overridden(self, inputs: object) -> frozenset[str]:
        return self._defaults.intersection(inputs if isinstance(inputs, Mapping) else ())

    def specialize(self, inputs: Mapping[str, object] | Sequence[object]) -> None:
        """Build, or load from the cache, the module for these inputs now, so that later calls use it."""
        if names := self._overridden(inputs):
            return self._overriding(names).specialize(inputs)
        arrays = self._prepare(inputs if isinstance(inputs, list | tuple) else self._in_order(inputs))  # type: ignore[arg-type]
        signature = self._interface.signature(arrays)
        self._result_types_for(signature)
        if not self._interface.is_static:
            if not (specialised := self._specialised.get(signature)):
                with this_caller().no_fork:
                    job = self._job.specialised(examples_of(self._interface, signature))
                    specialised = self._ready(*_obtain(job))
            self._install(signature, specialised)
            self._named[signature] = None

    def export(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder that `relay_ops.runtime.load`, or C++, runs with no compiler.

        It holds this model's target, and a specialised module for all that `specialize` was called with.
        """
        from relay_ops.export import export

        shapes = [examples_of(self._interface, signature) for signature in list(self._named)]
        with this_caller().no_fork:
            export(folder, self._job.program.module, [self._job.choices], shapes)

    def _run_on_gpu(self, gpu: Gpu, inputs: Sequence[object]) -> list[Any]:
        if self._cannot_run:
            raise BuildError(self._cannot_run)
        return super()._run_on_gpu(gpu, inputs)

    def _execute(self, arrays: list[np.ndarray], out: Sequence[np.ndarray | None] = ()) -> Any:
        signature = self._interface.signature(arrays)
        specialised = self._specialised.get(signature)
        library, weights = (specialised.library, specialised.weights) if specialised else (self._library, self._weights)
        result = self._enter(library, weights, "main", arrays, signature, out)
        if specialised:
            self.stats.hits += 1
            specialised.last_used = next(self._clock)
        else:
            self.stats.misses += 1
            if self._builds_in_background:
                self._count_miss(signature)
        return result

    def _count_miss(self, signature: Signature) -> None:
        count = self._misses[signature] = self._misses.pop(signature, 0) + 1
        if len(self._misses) > _MAX_COUNTED_SIGNATURES:
            self._misses.popitem(last=False)
        if count >= _CALLS_BEFORE_SPECIALISING:
            background.request(self, signature)

    def _job_for(self, signature: Signature) -> Job | None:
        if self._builds_in_background and signature not in self._specialised:
            return self._job.specialised(examples_of(self._interface, signature))
        return None

    def _deliver(self, signature: Signature, result: Build | Exception, built: bool) -> None:
        try:
            if isinstance(result, Build):
                return self._install(signature, self._ready(result, built))
        except Exception as error:  # It would end the thread that serves every model.
            result = error
        self._builds_in_background = False
        warnings.warn(f"a background build failed, so the generic module serves on: {result}", stacklevel=1)

    def _load(self, build: Build, is_new: bool) -> Library:
        library = Library.shared(build.code)
        self.stats.builds += is_new
        self.stats.loads += not is_new
        return library

    def _ready(self, build: Build, is_new: bool) -> _Specialised:
        is_alike = build.forms == self._forms  # as it always is on a GPU
        weights = self._weights if is_alike else self._ffi.Array(self._tensors(self._job.weights(build)))
        return _Specialised(self._load(build, is_new), weights)

    def _install(self, signature: Signature, specialised: _Specialised) -> None:
        specialised.last_used = next(self._clock)
        self._specialised[signature] = specialised
        self._misses.pop(signature, None)
        loaded = self._specialised.copy()
        for stale in sorted(loaded, key=lambda other: loaded[other].last_used)[:-_MAX_SPECIALISED]:
            self._specialised.pop(stale, None)


@dataclass(slots=True)
class _Specialised:
    library: Library
    weights: tvm_ffi.Array[tvm_ffi.Tensor]
    last_used: int = 0


def _obtain(job: Job) -> tuple[Build, bool]:
    """The build, and whether it is new."""
    cached = job.cached()
    return cached or job.build(), cached is None


def _overriding(defaults: Defaults, choices: Choices, specialize: bool, device: int, names: frozenset[str]) -> Model:
    try:
        return Model(defaults.opened(names), choices, specialize, device)
    except ProgramError as error:
        raise InputError(f"{', '.join(map(repr, sorted(names)))} cannot be overridden in a call: {error}") from None


def _infer_result_types(module: IRModule, interface: Interface, signature: Signature) -> list[TensorType]:
    try:
        with this_caller().no_fork:
            return [tensor.type for tensor in flatten(elaborate(module, examples_of(interface, signature)).result)]
    except ProgramError as error:
        raise InputError(*error.args) from None
