"""What all of Relay's executors run: a compiled function, whose parameters may be tuples or share a name."""

import itertools
import os
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

from relay_ops.codegen.choices import Choices
from relay_ops.compiler.model import Model
from relay_ops.compiler.program import prepare
from relay_ops.errors import BuildError, InputError
from relay_ops.executors.devices import Device
from relay_ops.executors.nd import numbers
from relay_ops.executors.target import Target, is_any_cpu, machines_for
from relay_ops.ir.expr import Constant, Expr
from relay_ops.ir.module import IRModule
from relay_ops.ir.types import TupleType, Type
from relay_ops.runtime.cpu import lacking
from relay_ops.runtime.random_state import RANDOM_STATE
from relay_ops.runtime.runner import Runner
from relay_ops.runtime.threads import this_caller
from relay_ops.schedules.machine import MACHINES
from relay_ops.store.cache import Cache
from relay_ops.store.logs import LogPath, read_log
from relay_ops.transform.bind import with_params, with_weights

# The tuning logs that builds apply, from each `apply_history_best` that is entered.
applied_logs: ContextVar[tuple[Sequence[LogPath], ...]] = ContextVar("applied_logs", default=())

# Where a parameter is among the model's inputs: a position, or a list of these for a tuple.
Place: TypeAlias = Any


class Compiled:
    """A function that is ready to run."""

    def __init__(self, names: Sequence[str], places: Sequence[Place], weights: Mapping[str, str]) -> None:
        self.names, self.places = list(names), list(places)
        # A digest of each parameter that was bound as it was built.
        self.weights = dict(weights)

    def model(self, device: Device) -> Runner:
        raise NotImplementedError

    def export(self, folder: str | os.PathLike[str]) -> None:
        raise NotImplementedError

    def position(self, key: str | int) -> int:
        """Of the parameter with this name or number."""
        if isinstance(key, str) and self.names.count(key) > 1:
            raise InputError(f"{self.names.count(key)} inputs are named {key!r}; give them by position")
        if key not in (known := self.names if isinstance(key, str) else range(len(self.names))):
            raise InputError(f"there is no input {key!r}; the inputs are {', '.join(self.names) or 'none'}")
        return known.index(key)  # type: ignore[arg-type]

    def settable(self, values: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
        """Those of `values` that have one of `names`. Scripts pass their weights again, though a build bound them."""
        others = [name for name in values if name not in names]
        for name in others:
            if name not in self.weights:
                warnings.warn(f"{name!r} is ignored, as the inputs are {', '.join(names) or 'none'}", stacklevel=4)
            elif _constant(name, values[name]).digest != self.weights[name]:
                raise self.already_bound(name)
        return {name: value for name, value in values.items() if name not in others}

    def already_bound(self, name: str) -> InputError:
        return InputError(f"{name!r} was given in params, so it is a constant; build without it to change it")

    def in_order(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        """One value for each parameter. `args` go to those that `kwargs` does not name."""
        named = {self.position(name): value for name, value in self.settable(kwargs, self.names).items()}
        if (count := len(args) + len(named)) != len(self.names):
            raise InputError(f"{count} inputs were given, but the function takes {', '.join(self.names) or 'none'}")
        rest = iter(args)
        return [named[position] if position in named else next(rest) for position in range(count)] if named else args

    def tensors(self, values: Sequence[Any]) -> list[Any]:
        """The model's inputs, from one value for each parameter."""
        return [item for triple in zip(self.names, self.places, values, strict=True) for item in _tensors(*triple)]


def _tensors(name: str, place: Place, value: Any) -> list[Any]:
    if isinstance(place, int):
        return [value]
    if not isinstance(value, tuple | list) or len(value) != len(place):
        given = f"has {len(value)}" if isinstance(value, tuple | list) else f"is a {type(value).__name__}"
        raise InputError(f"input {name!r} must be a tuple of {len(place)} fields, but {given}")
    return [item for pair in zip(place, value, strict=True) for item in _tensors(name, *pair)]


def _place(declared: Type | None, positions: Iterator[int]) -> Place:
    if isinstance(declared, TupleType):
        return [_place(field, positions) for field in declared.fields]
    return next(positions)


def _constant(name: str, value: Any) -> Constant:
    return value if isinstance(value, Constant) else Constant(numbers(value, f"params[{name!r}]"))


def bound(caller: str, module: IRModule | Expr, params: Mapping[str, Any] | None) -> tuple[IRModule, dict[str, str]]:
    """The module with its weights, and their digests, which compiling needs anyway."""
    if not isinstance(params, Mapping):
        return with_weights(caller, module, params), {}
    constants = {name: _constant(name, value) for name, value in params.items()}
    # Python's numbers are left to take the dtype of their input.
    arrays = {name: constants[name] for name, value in params.items() if hasattr(value, "dtype")}
    return with_weights(caller, module, {**params, **arrays}), {name: c.digest for name, c in constants.items()}


class Built(Compiled):
    """The `main` of a module. Code that this machine cannot run is compiled only as it is exported."""

    def __init__(self, module: IRModule, weights: Mapping[str, str], target: Target) -> None:
        inputs = [param for param in module["main"].params if param.name_hint != RANDOM_STATE]
        positions = itertools.count()
        places = [_place(param.type_annotation, positions) for param in inputs]
        super().__init__([param.name_hint for param in inputs], places, weights)
        module, self._target = with_params("a build", module, None), target
        self._logs = [log for logs in applied_logs.get() for log in logs]
        self._machines, self._models = machines_for(target), dict[int, Model]()
        if lacking((first := self._machines[0]).isa.cpu_flags):
            self._program = prepare(module, first, Cache())
        else:
            self._models[0] = Model(module, Choices(first, self._logs), specialize=True)
            self._program = self._models[0]._job.program

    def model(self, device: Device) -> Runner:
        if device.is_gpu != bool(self._machines[0].cuda_arch):
            raise BuildError(f"the module was built for {self._target}, so it cannot run on {device}")
        if (gpu := device.device_id * device.is_gpu) not in self._models:
            choices = Choices(machines_for(self._target, gpu)[0], self._logs, gpu)
            self._models[gpu] = Model(self._program.module, choices, specialize=True, device=gpu)
        return self._models[gpu]

    def export(self, folder: str | os.PathLike[str]) -> None:
        from relay_ops.export import export

        machines = list(self._machines)
        if is_any_cpu(self._target):  # It may have been tuned on others, over RPC.
            tuned = {record.device.target for log in self._logs for record in read_log(log).records}
            machines += [MACHINES[name] for name in tuned & MACHINES.keys()]
        with this_caller().no_fork:
            export(folder, self._program.module, [Choices(machine, self._logs) for machine in machines], [])
