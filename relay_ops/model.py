"""Compiling a module, and the model that results."""

from __future__ import annotations

import functools
import os
import threading
import warnings
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from relay_ops.compiler import background
from relay_ops.compiler.choices import Choices
from relay_ops.compiler.job import Job
from relay_ops.compiler.plan import make_plan, weights_of
from relay_ops.compiler.target import machine_for
from relay_ops.errors import InputError, ProgramError
from relay_ops.graph.elaborate import Example, elaborate, public_type
from relay_ops.graph.nodes import flatten
from relay_ops.ir import scalar
from relay_ops.ir.expr import Expr
from relay_ops.ir.module import IRModule
from relay_ops.ir.types import TensorType
from relay_ops.runtime.cpu import check_runs_here
from relay_ops.runtime.library import Library
from relay_ops.runtime.runner import Interface, Runner, Signature, Stats
from relay_ops.transform.bind import bind_params_by_name

_CALLS_BEFORE_SPECIALISING = 3
_MAX_COUNTED_SIGNATURES = 1024
_MAX_SPECIALISED = 64


def compile(
    module: IRModule,
    target: str = "cpu",
    *,
    params: Mapping[str, Any] | None = None,
    tune_logs: Iterable[str | os.PathLike[str]] = (),
    specialize: bool = True,
) -> Model:
    """Compile `module` once for inputs of every size that its types allow.

    `params` gives weights by input name. Unless `specialize` is False, inputs whose shapes and scales
    keep coming back get a module of their own, which is built in the background.

    >>> import numpy as np, relay_ops as relay
    >>> x, s = relay.var("x", shape=(1, 1, relay.Any(), relay.Any())), relay.var("s", shape=())
    >>> model = relay.compile(relay.IRModule.from_expr(relay.nn.upsampling(x, s, s)))
    >>> model(np.zeros((1, 1, 4, 6), "float32"), 1.5).shape
    (1, 1, 6, 9)
    """
    if not isinstance(module, IRModule | Expr):
        raise ProgramError(f"relay.compile takes a module, not a {type(module).__name__}; see relay.load")
    module = IRModule(module.functions) if isinstance(module, IRModule) else IRModule.from_expr(module)
    if params:
        module["main"] = bind_params_by_name(module["main"], params)
    return Model(module, Choices(machine_for(target), tune_logs), specialize)


class Model(Runner):
    """A compiled module, which can build more specialised ones as it runs."""

    def __init__(self, module: IRModule, choices: Choices, specialize: bool) -> None:
        plan = make_plan(module)
        check_runs_here(choices.machine.name)
        inputs = {str(tensor.name): public_type(tensor) for tensor in plan.inputs}
        by_value = tuple(position for position, tensor in enumerate(plan.inputs) if tensor in plan.read_by_value)
        self._job = Job.generic(module, plan, choices)
        self._is_static = not by_value and all(scalar.known(*tensor.type.shape) for tensor in plan.inputs)
        self._builds_in_background = specialize and not self._is_static
        self._calls: OrderedDict[Signature, int] = OrderedDict()
        self._lock = threading.Lock()
        self._result_types_for = functools.lru_cache(_MAX_COUNTED_SIGNATURES)(self._infer_result_types)
        stats = Stats()
        interface = Interface(inputs, public_type(plan.result), by_value)  # type: ignore[arg-type]
        super().__init__(interface, weights_of(module), _obtain(self._job, stats), stats)

    def specialize(self, inputs: Mapping[str, Any] | Sequence[Any]) -> None:
        """Build, or load from the cache, the module for these inputs now, so that later calls use it."""
        arrays = self._prepare(inputs if isinstance(inputs, list | tuple) else self._in_order(inputs))  # type: ignore[arg-type]
        self._result_types(*arrays)
        signature = self._signature(arrays)
        if not self._is_static and signature not in self._specialised:
            self._install(signature, _obtain(self._job.specialised(self._examples(signature)), self.stats))

    def _result_types(self, *inputs: Any) -> list[TensorType]:
        """The types of the outputs for these inputs, which are checked but not run."""
        return self._result_types_for(self._signature(self._prepare(inputs)))

    def _infer_result_types(self, signature: Signature) -> list[TensorType]:
        try:
            return [tensor.type for tensor in flatten(elaborate(self._job.module, self._examples(signature)).result)]
        except ProgramError as error:
            raise InputError(*error.args) from None

    def _examples(self, signature: Signature) -> tuple[Example, ...]:
        data = dict(zip(self._interface.by_value, signature[len(self.inputs) :], strict=True))
        return tuple(
            Example(shape, np.frombuffer(data[position], declared.dtype).reshape(shape) if position in data else None)
            for position, (shape, declared) in enumerate(zip(signature, self.inputs.values(), strict=False))
        )

    def _missed(self, signature: Signature) -> None:
        if not self._builds_in_background or not self._lock.acquire(blocking=False):
            return
        try:
            count = self._calls[signature] = self._calls.pop(signature, 0) + 1
            if len(self._calls) > _MAX_COUNTED_SIGNATURES:
                self._calls.popitem(last=False)
            if count == _CALLS_BEFORE_SPECIALISING:
                job = self._job.specialised(self._examples(signature))
                if not background.submit(job, functools.partial(self._deliver, signature)):
                    self._calls[signature] = 0
        finally:
            self._lock.release()

    def _deliver(self, signature: Signature, result: bytes | Exception, built: bool) -> None:
        try:
            if isinstance(result, Exception):
                raise result
            library = Library(result)
        except Exception as error:
            if self._builds_in_background:
                self._builds_in_background = False
                warnings.warn(f"a background build failed, so the generic module serves on: {error}", stacklevel=1)
            return
        self.stats.builds += built
        self.stats.loads += not built
        self._install(signature, library)

    def _install(self, signature: Signature, library: Library) -> None:
        self._specialised[signature] = library
        while len(self._specialised) > _MAX_SPECIALISED:
            self._specialised.popitem(last=False)


def _obtain(job: Job, stats: Stats) -> Library:
    content = job.cached()
    stats.builds += content is None
    stats.loads += content is not None
    return Library(content or job.build())
