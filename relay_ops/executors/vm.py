"""Relay's virtual machine: `relay.vm.compile`, and the `VirtualMachine` that runs its result."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from relay_ops.compiler.model import Model
from relay_ops.errors import BuildError, InputError
from relay_ops.executors import archive
from relay_ops.executors.build import optimize
from relay_ops.executors.compiled import Built, Compiled, bound
from relay_ops.executors.devices import Device
from relay_ops.executors.evaluate import call, with_main
from relay_ops.executors.graph import one_device
from relay_ops.executors.module import BenchmarkResult, Module, Timing
from relay_ops.executors.nd import NDArray
from relay_ops.executors.target import resolved
from relay_ops.graph.nodes import flatten
from relay_ops.ir.expr import Function
from relay_ops.ir.module import IRModule

__all__ = ["VMCompiler", "compile"]

_BYTECODE = b"relay-ops: the library holds the bytecode\n"


class Executable(Module):
    """A compiled module. A function other than `main` is compiled when it is first asked for, and is not saved."""

    def __init__(self, mod: Executable | Compiled, others: Callable[[str], Compiled] | None = None) -> None:
        if not isinstance(mod, Executable | Compiled):
            raise InputError(f"the executable is a {type(mod).__name__}; it must come from relay.vm.compile")
        self._compiled: dict[str, Compiled] = mod._compiled if isinstance(mod, Executable) else {"main": mod}
        self._others: Callable[[str], Compiled] | None = mod._others if isinstance(mod, Executable) else others

    def _functions(self) -> Mapping[str, Callable[..., Any]]:
        return {"get_function_arity": lambda name: len(self.get_function_params(name))}

    def _function(self, name: str) -> Compiled:
        if name not in self._compiled:
            if not self._others:
                raise InputError(f"a saved executable holds only main, not {name!r}")
            self._compiled[name] = self._others(name)
        return self._compiled[name]

    def get_function_params(self, func_name: str) -> list[str]:
        """The names of a function's parameters."""
        return list(self._function(func_name).names)

    @property
    def lib(self) -> Executable:
        """The library, which holds the bytecode and the weights too."""
        return self

    mod = module = lib

    def export_library(self, file_name: str | os.PathLike[str], **options: Any) -> None:
        """Save it as one file, for `runtime.load_module`. No C compiler runs, so none can be named."""
        archive.write(file_name, self._compiled["main"], None, options)

    def save(self) -> tuple[bytearray, Executable]:
        """The bytecode, which here only marks itself as ours, and the library to export."""
        return bytearray(_BYTECODE), self

    @staticmethod
    def load_exec(bytecode: bytes | bytearray, lib: Executable) -> Executable:
        """The executable whose parts `save` gave."""
        if bytecode != _BYTECODE:
            raise BuildError("this bytecode was not saved by relay-ops; compile the module again")
        return Executable(lib)


def compile(
    mod: IRModule | Function, target: Any = None, target_host: Any = None, params: Mapping[str, Any] | None = None
) -> Executable:
    """Compile a module for `VirtualMachine`, as in Relay. The code is that of `relay.compile`."""
    chosen = resolved(target, target_host)
    main = Built(*bound("relay.vm.compile", mod, params), chosen)
    module = IRModule(mod.functions) if isinstance(mod, IRModule) else IRModule.from_expr(mod)
    return Executable(main, lambda name: Built(with_main(module, module[name]), {}, chosen))


class VMCompiler:
    """`relay.vm.compile` in steps: `set_params`, `lower`, `codegen` and `get_exec`."""

    def __init__(self) -> None:
        self._params: dict[str, Any] = {}
        self._executable: Executable | None = None

    def set_params(self, params: Mapping[str, Any]) -> None:
        """Give weights by name."""
        self._params.update(params)

    def get_params(self) -> dict[str, Any]:
        """The weights that were given."""
        return dict(self._params)

    def lower(self, mod: IRModule, target: Any = None, target_host: Any = None) -> None:
        """Compile the module."""
        self._executable = compile(mod, target, target_host, self._params)

    def codegen(self) -> None:
        """Check that `lower` has generated the code."""
        self.get_exec()

    def optimize(
        self, mod: IRModule, target: Any = None, target_host: Any = None, params: Mapping[str, Any] | None = None
    ) -> tuple[IRModule, dict[str, Any]]:
        """The module after the passes, and the weights."""
        self.set_params(params or {})
        return optimize(mod, target, self._params)[0], self.get_params()

    def get_exec(self) -> Executable:
        """The compiled module."""
        if not self._executable:
            raise BuildError("nothing is compiled yet: call lower first")
        return self._executable


def _kept(value: Any) -> Any:
    """For a later run. As in Relay, a NumPy array is copied and an `NDArray` is shared."""
    if isinstance(value, tuple | list):
        return list(map(_kept, value))
    return value.copy() if isinstance(value, np.ndarray) else value


class VirtualMachine(Module):
    """Runs what `relay.vm.compile` gave."""

    def __init__(self, exe: Executable, device: Device | Sequence[Device], memory_cfg: Any = None) -> None:
        self._exec, self._device = Executable(exe), one_device(device)
        self._exec._function("main").model(self._device)
        self._inputs: dict[str, dict[int, Any]] = {}
        self._outputs: list[NDArray] = []

    @property
    def module(self) -> VirtualMachine:
        return self

    def _functions(self) -> Mapping[str, Callable[..., Any]]:
        names = ("invoke", "invoke_stateful", "set_input", "set_one_input", "get_input_index")
        outputs = {"get_output": self._outputs.__getitem__, "get_num_outputs": self._outputs.__len__}
        return {name: getattr(self, name) for name in names} | outputs  # type: ignore[return-value]

    def set_input(self, func_name: str, /, *args: Any, **kwargs: Any) -> None:
        """Set all of a function's inputs."""
        self._set(func_name, args, kwargs, _kept)

    def _set(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], keep: Callable[[Any], Any]) -> None:
        self._inputs[name] = dict(enumerate(map(keep, self._exec._function(name).in_order(args, kwargs))))

    def set_one_input(self, func_name: str, /, *args: Any, **kwargs: Any) -> None:
        """Set one input, as `name=value`, or as a name or position and then the value."""
        if (len(args), len(kwargs)) not in ((2, 0), (0, 1)):
            raise InputError("set_one_input takes name=value, or a name or position and then the value")
        key, value = args or kwargs.popitem()
        self._inputs.setdefault(func_name, {})[self._exec._function(func_name).position(key)] = _kept(value)

    def _tensors(self, name: str) -> list[Any]:
        function, given = self._exec._function(name), self._inputs.get(name, {})
        if missing := [param for position, param in enumerate(function.names) if position not in given]:
            raise InputError(f"@{name} has no value yet for {', '.join(missing)}")
        return function.tensors([given[position] for position in range(len(given))])

    def invoke(self, func_name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call a function, on these inputs or on those that were last set."""
        if args or kwargs:
            self._set(func_name, args, kwargs, lambda value: value)
        return call(self._exec._function(func_name).model(self._device), self._tensors(func_name), self._device)

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call `main`."""
        return self.invoke("main", *args, **kwargs)

    def invoke_stateful(self, func_name: str, /, *args: Any, **kwargs: Any) -> None:
        """Call a function, and keep its result for `get_outputs`."""
        self._outputs[:] = flatten(self.invoke(func_name, *args, **kwargs))  # type: ignore[assignment]

    def invoke_with_outputs(
        self, func_name: str, input_args: Mapping[str, Any], output_args: Sequence[NDArray]
    ) -> None:
        """Call a function, and leave its results in `output_args`."""
        self.invoke_stateful(func_name, **input_args)
        if len(output_args) != len(self._outputs):
            raise InputError(f"{len(output_args)} outputs were given, but @{func_name} has {len(self._outputs)}")
        for result, destination in zip(self._outputs, output_args, strict=True):
            result.copyto(destination)

    def get_outputs(self) -> list[NDArray]:
        """The results of the last `invoke_stateful`."""
        return list(self._outputs)

    def get_input_index(self, input_name: str, func_name: str = "main") -> int:
        """The position of an input, or -1."""
        names = self._exec.get_function_params(func_name)
        return names.index(input_name) if input_name in names else -1

    def benchmark(
        self,
        device: Device,
        *args: Any,
        func_name: str = "main",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: float | None = None,
        limit_zero_time_iterations: int = 100,
        end_to_end: bool = False,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        **kwargs: Any,
    ) -> BenchmarkResult:
        """Time a call, once the module for these shapes is built. Inputs are not copied, so it is end to end."""
        if args or kwargs:
            self.set_input(func_name, *args, **kwargs)
        if isinstance(model := self._exec._function(func_name).model(self._device), Model):
            model.specialize(self._tensors(func_name))
        timing = Timing(number, repeat, min_repeat_ms, cooldown_interval_ms, repeats_to_cooldown)
        return timing.of(lambda: self.invoke(func_name))
