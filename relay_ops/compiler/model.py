"""Compiling a module, and the model that results."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from relay_ops.codegen.choices import Choices
from relay_ops.codegen.cuda.toolkit import support_library
from relay_ops.codegen.target import machine_for
from relay_ops.compiler.job import Job
from relay_ops.compiler.program import prepare
from relay_ops.compiler.tiers import Tier, Tiers, obtain
from relay_ops.errors import BuildError, InputError, ProgramError
from relay_ops.graph.elaborate import elaborate
from relay_ops.ir.module import Defaults, IRModule
from relay_ops.plan.interface import examples_of
from relay_ops.runtime.cpu import check_runs_here
from relay_ops.runtime.gpu import Gpu, best_arch
from relay_ops.runtime.interface import Interface, Signature
from relay_ops.runtime.runner import Runner, Stats, checked_device, checked_threads
from relay_ops.runtime.threads import this_caller
from relay_ops.stages import stage
from relay_ops.store.cache import Cache
from relay_ops.transform.bind import with_params

_MAX_OVERRIDDEN = 8


def compile(
    module: IRModule,
    target: str = "cpu",
    *,
    params: Mapping[str, object] | None = None,
    tune_logs: Iterable[str | os.PathLike[str]] = (),
    specialize: bool = True,
    device: int = 0,
    threads: int | None = None,
) -> Model:
    """Compile `module` once for inputs of every size that its types allow.

    `params` gives weights by input name. Unless `specialize` is False, inputs whose shapes and scales
    take enough time to repay it get a module of their own, built in the background and kept if it is faster.

    `device` is the number of the GPU; a CPU is 0. A target that names a kind of GPU, such as `cuda-sm_90`, compiles
    and exports where there is none.

    `threads` is the most that one call uses. The default is `TVM_NUM_THREADS`, or else every core.

    >>> import numpy as np, relay_ops as relay
    >>> x, s = relay.var("x", shape=(1, 1, relay.Any(), relay.Any())), relay.var("s", shape=())
    >>> model = relay.compile(relay.IRModule.from_expr(relay.nn.upsampling(x, s, s)))
    >>> model(np.zeros((1, 1, 4, 6), "float32"), 1.5).shape
    (1, 1, 6, 9)
    """
    module = with_params("relay.compile", module, params)
    machine = machine_for(target, device := checked_device(device))
    checked_device(device, on_cpu=not machine.cuda_arch)
    threads = checked_threads(threads)
    return Model(module, Choices(machine, tune_logs, device, threads), specialize, device, threads)


class Model(Runner):
    """A compiled module, which can build more specialised ones as it runs."""

    @stage("compiling")
    def __init__(
        self, module: IRModule, choices: Choices, specialize: bool, device: int = 0, threads: int | None = None
    ) -> None:
        _check_machine(choices)
        with this_caller().no_fork:
            cache = Cache()
            job = Job(prepare(module, choices.machine, cache), choices, cache)
        self._start(job, module.defaults, specialize, device, threads)

    def _start(self, job: Job, defaults: Defaults | None, specialize: bool, device: int, threads: int | None) -> None:
        self._job, self._defaults, self._settings = job, defaults, (specialize, device, threads)
        program, choices = job.program, job.choices
        with this_caller().no_fork:
            gpu = Gpu(device, support_library(job.cache)) if choices.machine.cuda_arch else None
            interface, self.stats = program.interface, Stats()
            build, library = obtain(self._job, self.stats)
            weights = self._job.weights(build)
        super().__init__(interface, weights, library, self.stats, gpu, threads)
        self._cannot_run = ""
        if gpu:
            try:
                best_arch([choices.machine.cuda_arch], gpu.card)
            except BuildError as error:  # It can still be exported.
                self._cannot_run = str(error)
            else:
                self._move_to(gpu)
        generic, in_background = Tier(library, self._weights), specialize and not interface.is_static
        self._tiers = Tiers(self._job, build, generic, self.stats, in_background=in_background)
        self._named: dict[Signature, None] = {}
        if defaults:
            overriding = functools.partial(_overriding, defaults, choices, self._settings)
            self._overriding = functools.lru_cache(_MAX_OVERRIDDEN)(overriding)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process finds the code and the weights in the cache."""
        return _received, (self._job, self._defaults, self._settings, list(self._named))

    def _taking(self, inputs: object) -> Model:
        names = self._defaults and isinstance(inputs, Mapping) and self._defaults.names.intersection(inputs)
        return self._overriding(names) if names else self

    @stage("specialising")
    def specialize(self, inputs: Mapping[str, object] | Sequence[object]) -> None:
        """Build, or load from the cache, the module for these inputs now, so that later calls use it."""
        if (model := self._taking(inputs)) is not self:
            return model.specialize(inputs)
        arrays = self._prepare(inputs if isinstance(inputs, list | tuple) else self._in_order(inputs))  # type: ignore[arg-type]
        self._specialize(self._interface.signature(arrays))

    def _specialize(self, signature: Signature) -> None:
        if signature not in self._named:
            _check_sizes(self._job.program.module, self._interface, signature)
        if not self._interface.is_static:
            self._tiers.specialize(signature)
            self._named[signature] = None

    def export(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder that `relay_ops.runtime.load`, C or C++ runs with no compiler.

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
        signature, tiers = self._interface.signature(arrays), self._tiers
        if tiers.specialised and (tier := tiers.specialised.get(signature)):
            if trial := tier.trial:
                return tiers.trial_call(signature, tier, trial, functools.partial(self._on, arrays, signature, out))
            result = self._enter(tier.library, tier.weights, "main", arrays, signature, out)
            self.stats.hits += 1
            tier.last_used = next(tiers.clock)
            return result
        if tiers.in_background:
            if not (account := tiers.ledger.accounts.get(signature)) or account.untimed <= 0:
                return tiers.timed_call(signature, functools.partial(self._on, arrays, signature, out))
            account.untimed -= 1
        result = self._enter(self._library, self._weights, "main", arrays, signature, out)
        self.stats.misses += 1
        return result

    def _on(self, arrays: list[np.ndarray], signature: Signature, out: Sequence[np.ndarray | None], tier: Tier) -> Any:
        return self._enter(tier.library, tier.weights, "main", arrays, signature, out)


def _check_machine(choices: Choices) -> None:
    if not choices.machine.cuda_arch:
        check_runs_here(choices.machine.name, choices.machine.isa.cpu_flags)


def _received(job: Job, defaults: Defaults | None, settings: tuple[Any, ...], named: Sequence[Signature]) -> Model:
    _check_machine(job.choices)
    model = Model.__new__(Model)
    model._start(job, defaults, *settings)
    for signature in named:
        model._specialize(signature)
    return model


def _overriding(defaults: Defaults, choices: Choices, settings: tuple[Any, ...], names: frozenset[str]) -> Model:
    try:
        return Model(defaults.opened(names), choices, *settings)
    except ProgramError as error:
        raise InputError(f"{', '.join(map(repr, sorted(names)))} cannot be overridden in a call: {error}") from None


def _check_sizes(module: IRModule, interface: Interface, signature: Signature) -> None:
    try:
        with this_caller().no_fork:
            elaborate(module, examples_of(interface, signature))
    except ProgramError as error:
        raise InputError(*error.args) from None
