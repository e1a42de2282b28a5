"""What every model does, whether it was compiled here or loaded from a folder."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn, TypeAlias

import numpy as np

from relay_ops.errors import BuildError, InputError
from relay_ops.ir import types
from relay_ops.ir.types import TensorType, TupleType, Type
from relay_ops.limits import memory_limit
from relay_ops.runtime import pool
from relay_ops.runtime.arrays import Input
from relay_ops.runtime.gpu import Gpu, Stream
from relay_ops.runtime.gpu_arrays import GpuTensor, callers_stream
from relay_ops.runtime.library import Library, ffi, refusal
from relay_ops.runtime.random_state import RANDOM_STATE, RandomStates, without_state
from relay_ops.runtime.threads import this_caller
from relay_ops.runtime.tvm_pool import call_on_tvm_pool

# What picks a specialised module: each input's shape, then the bytes of those that sizes depend on.
Signature: TypeAlias = tuple
_shape_of = operator.attrgetter("shape")


@dataclass(frozen=True)
class Interface:
    inputs: Mapping[str, TensorType]
    result: Type
    # The positions of the inputs whose values, such as scales, decide sizes.
    by_value: tuple[int, ...]

    @property
    def is_static(self) -> bool:
        """Whether the generic module is already as specialised as can be."""
        return not self.by_value and all(types.Any() not in declared.shape for declared in self.inputs.values())

    def signature(self, arrays: Sequence[np.ndarray]) -> Signature:
        signature = (arrays[0].shape,) if len(arrays) == 1 else tuple(map(_shape_of, arrays))
        for position in self.by_value:
            signature += (arrays[position].tobytes(),)
        return signature

    def to_json(self) -> dict[str, Any]:
        inputs = [{"name": name, **types.type_to_json(declared)} for name, declared in self.inputs.items()]
        return {"inputs": inputs, "outputs": types.type_to_json(self.result), "by_value": self.by_value}

    @staticmethod
    def from_json(record: Mapping[str, Any]) -> Interface:
        inputs = {item["name"]: types.type_from_json(item) for item in record["inputs"]}
        return Interface(inputs, types.type_from_json(record["outputs"]), tuple(record["by_value"]))


@dataclass
class Stats:
    """`hits` and `misses` count the calls that a specialised module served, and that the generic one served.

    `builds` and `loads` count the modules that were compiled for this model, and that were found on disk.
    """

    hits: int = 0
    misses: int = 0
    builds: int = 0
    loads: int = 0


def checked_device(device: Any, *, on_cpu: bool = False) -> int:
    if isinstance(device, bool) or not isinstance(device, int | np.integer) or device < 0:
        raise BuildError(f"device is {device!r}; it must be the number of a GPU, or 0 for the CPU")
    if on_cpu and device:
        raise BuildError(f"device is {device!r}, but the only CPU device is 0")
    return int(device)


class Runner:
    """A compiled model. Call it with its inputs in order, or `run` it with them by name."""

    def __init__(
        self,
        interface: Interface,
        weights: Sequence[np.ndarray],
        library: Library,
        stats: Stats,
        gpu: Gpu | None = None,
    ) -> None:
        self.inputs = without_state(interface.inputs)
        self._random_states = RandomStates() if RANDOM_STATE in interface.inputs else None
        self.stats = stats
        self._interface, self._library, self._gpu = interface, library, gpu
        self._declared = [Input(name, declared) for name, declared in interface.inputs.items()]
        self._preparers = [declared.prepare for declared in self._declared]
        self._has_one_result = isinstance(interface.result, TensorType)
        self._ffi = ffi()
        self._weights = self._ffi.Array(self._tensors(weights))
        self._memory_limit = memory_limit()
        self._identity, self._small_limit = id(self), pool.small_limit(self._memory_limit)
        weakref.finalize(self, pool.empty).atexit = False

    def __call__(self, *inputs: Any) -> Any:
        """One output, or a tuple of them."""
        if self._gpu:
            return _nest(self._interface.result, iter(self._run_on_gpu(self._gpu, inputs)))
        result = self._execute("main", self._prepare(inputs))
        if self._has_one_result:
            return pool.hand_over(result)
        return _nest(self._interface.result, map(pool.hand_over, result))

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        """All outputs, in a flat list."""
        if self._gpu:
            return self._run_on_gpu(self._gpu, self._in_order(inputs))
        result = self._execute("main", self._prepare(self._in_order(inputs)))
        return [pool.hand_over(result)] if self._has_one_result else list(map(pool.hand_over, result))

    def __reduce__(self) -> NoReturn:
        raise TypeError("a model cannot be pickled or copied; compile or load it in each process that uses it")

    def _move_to(self, gpu: Gpu) -> None:
        """Before the first call."""
        self._memory_limit = memory_limit(gpu.card.memory)
        self._weights = self._ffi.Array(gpu.upload(self._weights))

    def _run_on_gpu(self, gpu: Gpu, inputs: Sequence[Any]) -> list[Any]:
        """With an input on the GPU, the outputs stay there and nothing waits for them."""
        stream = callers_stream(inputs, gpu)
        arrays = self._prepare(inputs, stream)
        with stream or gpu.on():
            result = self._execute("main", arrays)
            results = [result] if self._has_one_result else result
            return [GpuTensor(tensor, stream) if stream else gpu.download(tensor) for tensor in results]

    def _execute(self, entry: str, arrays: list[np.ndarray]) -> Any:
        return self._call(
            self._library, self._weights, entry, self._arguments(arrays), self._interface.signature(arrays)
        )

    def _in_order(self, inputs: Mapping[str, Any]) -> list[Any]:
        if type(inputs) is dict and len(inputs) == len(self.inputs):
            try:  # The usual case, in half the time of comparing the names.
                return [inputs[name] for name in self.inputs]
            except KeyError:
                pass
        if not isinstance(inputs, Mapping):
            raise InputError(f"the inputs are a {type(inputs).__name__}; give a mapping from their names")
        if inputs.keys() != self.inputs.keys():
            if inputs.keys() == self._interface.inputs.keys():
                return list(map(inputs.__getitem__, self._interface.inputs))
            faults = [f"{name!r} is unknown" for name in inputs if name not in self.inputs]
            faults += [f"{name!r} is missing" for name in self.inputs if name not in inputs]
            raise InputError(f"input {' and '.join(faults)}; the model takes {self._listing()}")
        return list(map(inputs.__getitem__, self.inputs))

    def _listing(self) -> str:
        return ", ".join(f"{name}: {declared}" for name, declared in self.inputs.items()) or "none"

    def _prepare(self, inputs: Sequence[Any], stream: Stream | None = None) -> list[Any]:
        if self._random_states and len(inputs) == len(self.inputs):
            inputs = [*inputs, next(self._random_states)]
        if len(inputs) != len(self._preparers):
            raise InputError(f"{len(inputs)} inputs were given, but the model takes {self._listing()}")
        if self._gpu and (stream := stream or callers_stream(inputs, self._gpu)):
            arrays = [item.prepare_for(stream, value) for item, value in zip(self._declared, inputs, strict=True)]
            for position in self._interface.by_value:
                arrays[position] = self._preparers[position](np.asarray(arrays[position]))
            return arrays
        return (
            [self._preparers[0](inputs[0])] if len(inputs) == 1 else list(map(operator.call, self._preparers, inputs))
        )

    def _tensors(self, arrays: Sequence[Any]) -> list[Any]:
        # Only the versioned protocol can carry a read-only array.
        return [
            array._tensor if type(array) is GpuTensor else self._ffi.from_dlpack(array.__dlpack__(max_version=(1, 0)))
            for array in arrays
        ]

    def _arguments(self, arrays: Sequence[Any]) -> Sequence[Any]:
        """As compiled code takes them. It is quickest to leave the arrays to `tvm_ffi`, if they can be written."""
        for array in arrays:
            if type(array) is not np.ndarray or not array.flags.writeable:
                return self._tensors(arrays)
        return arrays

    def _call(
        self, library: Library, weights: Any, entry: str, tensors: Sequence[Any], signature: Signature | None
    ) -> Any:
        """An entry that takes no buffers from the pool, and no threads, needs no `signature`."""
        caller = this_caller()
        try:
            with caller.no_fork:
                if self._gpu or signature is None:  # A GPU has a pool of its own.
                    return library.call(entry, weights, tensors, 1, self._memory_limit)
                threads = caller.threads or caller.read_threads()
                call = partial(call_on_tvm_pool, library) if library.uses_tvm_pool and threads > 1 else library.call
                if not pool.is_known_large(self._identity, signature):
                    try:
                        return call(entry, weights, tensors, threads, self._small_limit)
                    except Exception as error:
                        if not pool.is_for_room(error):
                            raise
                whole = partial(call, entry, weights, tensors, threads, self._memory_limit)
                return pool.call_large(whole, self._identity, signature)
        except Exception as error:
            if not (ours := refusal(error)):
                raise
        try:
            raise ours  # Out here it holds no native frames.
        finally:
            del ours  # Nor is it in a cycle with this one, which would keep the inputs alive.


def _nest(result: Type, arrays: Iterator[np.ndarray]) -> Any:
    return tuple(_nest(item, arrays) for item in result.fields) if isinstance(result, TupleType) else next(arrays)
