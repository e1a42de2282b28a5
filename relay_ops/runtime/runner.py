"""Calling a generic module and its specialised ones as one model."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from relay_ops.errors import InputError
from relay_ops.ir.types import TensorType, TupleType, Type
from relay_ops.limits import memory_limit
from relay_ops.runtime.arrays import Input
from relay_ops.runtime.library import Library, ffi
from relay_ops.runtime.threads import thread_count

# What picks a specialised module: each input's shape, then the bytes of those that sizes depend on.
Signature: TypeAlias = tuple


@dataclass(frozen=True)
class Interface:
    inputs: Mapping[str, TensorType]
    result: Type
    # The positions of the inputs whose values, such as scales, decide sizes.
    by_value: tuple[int, ...]


@dataclass
class Stats:
    hits: int = 0  # calls that a specialised module served
    misses: int = 0  # calls that the generic module served
    builds: int = 0  # modules compiled for this model
    loads: int = 0  # modules that were found on disk


class Runner:
    """A compiled model. Call it with its inputs in order, or `run` it with them by name."""

    def __init__(self, interface: Interface, weights: Sequence[np.ndarray], generic: Library, stats: Stats) -> None:
        self.inputs = dict(interface.inputs)
        self.stats = stats
        self._interface = interface
        self._preparers = [Input(name, declared).prepare for name, declared in interface.inputs.items()]
        self._ffi = ffi()
        self._weights = self._ffi.Array([self._tensor(weight) for weight in weights])
        self._memory_limit = memory_limit()
        self._generic = generic
        self._specialised: OrderedDict[Signature, Library] = OrderedDict()

    def __call__(self, *inputs: Any) -> Any:
        """One output, or a tuple of them."""
        result = self._execute("main", self._prepare(inputs))
        if isinstance(self._interface.result, TensorType):
            return np.from_dlpack(result)
        return _nest(self._interface.result, map(np.from_dlpack, result))

    def run(self, inputs: Mapping[str, Any]) -> list[np.ndarray]:
        """All outputs, in a flat list."""
        result = self._execute("main", self._prepare(self._in_order(inputs)))
        return list(map(np.from_dlpack, [result] if isinstance(self._interface.result, TensorType) else result))

    def _run_into(self, out: np.ndarray, *inputs: Any) -> None:
        """The caller vouches that `out` is contiguous, of the result's type, and apart from the inputs."""
        self._execute("main_into", self._prepare(inputs), out)

    def _in_order(self, inputs: Mapping[str, Any]) -> list[Any]:
        if not isinstance(inputs, Mapping):
            raise InputError(f"the inputs are a {type(inputs).__name__}; give a mapping from their names")
        if inputs.keys() != self.inputs.keys():
            faults = [f"{name!r} is unknown" for name in inputs if name not in self.inputs]
            faults += [f"{name!r} is missing" for name in self.inputs if name not in inputs]
            raise InputError(f"input {' and '.join(faults)}; the model takes {self._listing()}")
        return [inputs[name] for name in self.inputs]

    def _listing(self) -> str:
        return ", ".join(f"{name}: {declared}" for name, declared in self.inputs.items()) or "none"

    def _prepare(self, inputs: Sequence[Any]) -> list[np.ndarray]:
        if len(inputs) != len(self._preparers):
            raise InputError(f"{len(inputs)} inputs were given, but the model takes {self._listing()}")
        return [prepare(value) for prepare, value in zip(self._preparers, inputs, strict=True)]

    def _tensor(self, array: np.ndarray) -> Any:
        # Only the versioned protocol can carry a read-only array.
        return self._ffi.from_dlpack(array.__dlpack__(max_version=(1, 0)))

    def _signature(self, arrays: Sequence[np.ndarray]) -> Signature:
        return (*[array.shape for array in arrays], *[arrays[i].tobytes() for i in self._interface.by_value])

    def _execute(self, entry: str, arrays: list[np.ndarray], *outputs: np.ndarray) -> Any:
        signature = self._signature(arrays)
        library = self._specialised.get(signature)
        try:
            result = (library or self._generic).function(entry)(
                self._weights, thread_count(self._ffi), self._memory_limit, *map(self._tensor, arrays), *outputs
            )
        except InputError as error:
            raise InputError(*error.args) from None  # without the native frames
        except MemoryError:
            raise InputError("this machine has too little free memory for inputs of these sizes") from None
        if library:
            self.stats.hits += 1
        else:
            self.stats.misses += 1
            self._missed(signature)
        return result

    def _missed(self, signature: Signature) -> None:
        """Called after the generic module has served a call."""


def _nest(result: Type, arrays: Iterator[np.ndarray]) -> Any:
    return tuple(_nest(item, arrays) for item in result.fields) if isinstance(result, TupleType) else next(arrays)
