"""Relay's graph executor: set the inputs, run, and get the outputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from relay_ops.errors import InputError
from relay_ops.executors.compiled import Compiled
from relay_ops.executors.devices import Device
from relay_ops.executors.module import BenchmarkResult, Module, Timing
from relay_ops.executors.nd import NDArray, numbers
from relay_ops.frontend.relay.params import load_param_dict
from relay_ops.ir.types import TensorType, tensor_types


def one_device(device: Device | Sequence[Device]) -> Device:
    """Of a list, the GPU if there is one: the CPU beside it is its host."""
    devices = list(device) if isinstance(device, list | tuple) else [device]
    if not devices or not all(isinstance(item, Device) for item in devices):
        raise InputError(f"the device is {device!r}; it must be one such as tvm.cpu()")
    return max(devices, key=lambda item: item.is_gpu)  # type: ignore[union-attr, return-value]


def _blank(declared: TensorType, device: Device) -> NDArray:
    """Its pages take no memory until they are written."""
    return NDArray(np.zeros([dim if isinstance(dim, int) else 0 for dim in declared.shape], declared.dtype), device)


class GraphExecutor(Module):
    """What `lib["default"](device)` gives. As in Relay, each input and output is one array for all runs."""

    def __init__(self, compiled: Compiled, device: Device) -> None:
        self._compiled, self._device, self._model = compiled, device, compiled.model(device)
        self._names, self._types = list(self._model.inputs), list(self._model.inputs.values())
        self._inputs = [_blank(declared, device) for declared in self._types]
        # What a run reads: those, or the caller's own arrays.
        self._sources = list(self._inputs)
        self._outputs = [_blank(item, device) for item in tensor_types(self._model._interface.result)]
        self._destinations: dict[int, NDArray] = {}

    def _functions(self) -> Mapping[str, Callable[..., Any]]:
        return {name: getattr(self, name) for name in vars(GraphExecutor) if not name.startswith("_")}

    def _position(self, key: str | int) -> int:
        if key in self._compiled.weights:
            raise self._compiled.already_bound(str(key))
        if isinstance(key, str) and self._compiled.names.count(key) > 1:
            self._compiled.position(key)  # which refuses it
        if key not in (known := self._names if isinstance(key, str) else range(len(self._names))):
            raise InputError(f"there is no input {key!r}; the inputs are {', '.join(self._names) or 'none'}")
        return known.index(key)  # type: ignore[arg-type]

    def _checked(self, position: int, value: Any) -> np.ndarray:
        name, declared = f"input {self._names[position]!r}", self._types[position]
        data = numbers(value, name)
        if not declared.allows(data.shape):
            raise InputError(f"{name} has shape {data.shape}, but must be {declared}")
        return data

    def _settable(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return self._compiled.settable(values, self._names)

    def set_input(self, key: str | int, value: Any) -> None:
        position = self._position(key)
        data, own = self._checked(position, value), self._inputs[position]
        if data.shape != own.shape:
            own._array = np.empty(data.shape, own.dtype)
        self._sources[position] = own.copyfrom(data)

    def set_input_zero_copy(self, key: str | int, value: Any) -> None:
        position = self._position(key)
        data = self._checked(position, value)
        self._sources[position] = value if isinstance(value, NDArray) else NDArray(data)

    def set_output_zero_copy(self, key: int, value: NDArray) -> None:
        output = self.get_output(key)
        if not isinstance(value, NDArray) or value.dtype != output.dtype:
            raise InputError(f"output {key} must be written to an NDArray of {output.dtype}")
        self._destinations[key] = value

    def run(self) -> None:
        results = self._model.run(dict(zip(self._names, [item._array for item in self._sources], strict=True)))
        for output, result in zip(self._outputs, results, strict=True):
            output._array = result
        for index, destination in self._destinations.items():
            destination.copyfrom(results[index])

    def get_input(self, key: str | int) -> NDArray:
        return self._inputs[self._position(key)]

    def get_output(self, index: int, out: NDArray | None = None) -> NDArray:
        if index not in range(len(self._outputs)):
            raise InputError(f"there is no output {index!r}; they are numbered from 0 to {len(self._outputs) - 1}")
        return self._outputs[index] if out is None else self._outputs[index].copyto(out)

    def get_num_inputs(self) -> int:
        return len(self._inputs)

    def get_num_outputs(self) -> int:
        return len(self._outputs)

    def get_input_index(self, name: str) -> int:
        return self._names.index(name) if name in self._names else -1

    def get_input_info(self) -> dict[str, dict[str, Any]]:
        types = self._model.inputs.items()
        return {"shape": {name: t.shape for name, t in types}, "dtype": {name: t.dtype for name, t in types}}

    def load_params(self, params_bytes: bytes) -> None:
        for name, value in self._settable(load_param_dict(params_bytes)).items():
            self.set_input(name, value)

    def share_params(self, other: GraphExecutor, params_bytes: bytes) -> None:
        for name in self._settable(load_param_dict(params_bytes)):
            position, shared = self._position(name), other.get_input(name)
            self._checked(position, shared)
            self._inputs[position] = self._sources[position] = shared


class GraphModule:
    """Runs `lib["default"](device)`. An input is zero until it is set."""

    def __init__(self, module: GraphExecutor) -> None:
        if not isinstance(module, GraphExecutor):
            raise InputError(f'GraphModule takes lib["default"](device), not a {type(module).__name__}')
        self.module = module

    def set_input(self, key: str | int | None = None, value: Any = None, **params: Any) -> None:
        """Copy in one input, by name or position, or several by keyword. Values are cast to the input's dtype."""
        self._set(self.module.set_input, key, value, params)

    def set_input_zero_copy(self, key: str | int | None = None, value: Any = None, **params: Any) -> None:
        """As `set_input`, but each run reads the caller's own array."""
        self._set(self.module.set_input_zero_copy, key, value, params)

    def _set(self, setter: Callable[[Any, Any], None], key: Any, value: Any, params: Mapping[str, Any]) -> None:
        if key is not None:
            setter(key, value)
        for pair in self.module._settable(params).items() if params else ():
            setter(*pair)

    def set_output_zero_copy(self, key: int, value: NDArray) -> None:
        """Have each run leave output number `key` in `value`."""
        self.module.set_output_zero_copy(key, value)

    def run(self, **input_dict: Any) -> None:
        """Set these inputs, and run."""
        self._set(self.module.set_input, None, None, input_dict)
        self.module.run()

    def get_input(self, index: str | int, out: NDArray | None = None) -> NDArray:
        """An input, or a copy of it in `out`."""
        return self.module.get_input(index) if out is None else self.module.get_input(index).copyto(out)

    def get_output(self, index: int, out: NDArray | None = None) -> NDArray:
        """An output, which the next run replaces, or a copy of it in `out`."""
        return self.module.get_output(index, out)

    def get_num_inputs(self) -> int:
        return self.module.get_num_inputs()

    def get_num_outputs(self) -> int:
        return self.module.get_num_outputs()

    def get_input_index(self, name: str) -> int:
        """The position of an input, or -1."""
        return self.module.get_input_index(name)

    def get_input_info(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The shapes and the dtypes of the inputs, by name."""
        info = self.module.get_input_info()
        return info["shape"], info["dtype"]

    def load_params(self, params_bytes: bytes) -> None:
        """Set the inputs that `save_param_dict` saved."""
        self.module.load_params(params_bytes)

    def share_params(self, other: GraphModule, params_bytes: bytes) -> None:
        """Read the inputs that `params_bytes` names from the arrays of `other`."""
        self.module.share_params(other.module, params_bytes)

    def __getitem__(self, key: str) -> Callable[..., Any]:
        return self.module[key]

    def benchmark(
        self,
        device: Device,
        func_name: str = "run",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: float | None = None,
        limit_zero_time_iterations: int = 100,
        end_to_end: bool = False,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        **kwargs: Any,
    ) -> BenchmarkResult:
        """Time a run on the inputs in `kwargs`. `end_to_end` also counts the copying of those."""
        self.set_input(**kwargs)
        run = (lambda: self.run(**kwargs)) if end_to_end else self.module[func_name]
        return Timing(number, repeat, min_repeat_ms, cooldown_interval_ms, repeats_to_cooldown).of(run)


AotModule = GraphModule
