"""What every model does, whether it was compiled here or loaded from a folder."""

from __future__ import annotations

import contextlib
import operator
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from relay_ops.errors import BuildError, InputError
from relay_ops.ir import types
from relay_ops.ir.types import TensorType, TupleType, Type
from relay_ops.limits import MAX_THREADS, memory_limit
from relay_ops.runtime import pool
from relay_ops.runtime.arrays import Input
from relay_ops.runtime.destinations import Destinations
from relay_ops.runtime.gpu import Gpu, Stream
from relay_ops.runtime.gpu_arrays import GpuTensor, callers_stream
from relay_ops.runtime.interface import Interface, Signature
from relay_ops.runtime.library import Library, as_tensor, ffi, refusal
from relay_ops.runtime.random_state import RANDOM_STATE, STATE_TYPE, RandomStates, without_state
from relay_ops.runtime.threads import this_caller
from relay_ops.runtime.tvm_pool import call_on_tvm_pool

# Sizes are worked out whatever they come to, as the results may go to a disk.
_NO_MEMORY_LIMIT = 2**56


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


def checked_threads(threads: Any) -> int | None:
    is_count = isinstance(threads, int | np.integer) and not isinstance(threads, bool) and 1 <= threads <= MAX_THREADS
    if threads is not None and not is_count:
        raise BuildError(
            f"threads is {threads!r}; it must be a number from 1 to {MAX_THREADS}, or None for the default"
        )
    return threads and int(threads)


class Runner:
    """A compiled model. Call it with its inputs in order, or `run` it with them by name."""

    # Whether its code can tell the shapes of results, and write to given arrays. That of older folders cannot.
    _takes_out = True

    def __init__(
        self,
        interface: Interface,
        weights: Sequence[np.ndarray],
        library: Library,
        stats: Stats,
        gpu: Gpu | None = None,
        threads: int | None = None,
    ) -> None:
        self.inputs = without_state(interface.inputs)
        self.outputs, self.metadata = interface.outputs, dict(interface.metadata)
        self._random_states = RandomStates() if RANDOM_STATE in interface.inputs else None
        self.stats = stats
        self._interface, self._library, self._gpu, self._threads = interface, library, gpu, threads
        self._declared = [Input(name, declared) for name, declared in interface.inputs.items()]
        self._preparers = [declared.prepare for declared in self._declared]
        # The usual model, for which the rest of `_prepare` would show in the time of a tiny call.
        self._prepare_only = self._preparers[0] if len(self._preparers) == len(self.inputs) == 1 and not gpu else None
        self._names = tuple(self.inputs)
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
        result = self._execute(self._prepare(inputs))
        if self._has_one_result:
            return pool.hand_over(result)
        return _nest(self._interface.result, map(pool.hand_over, result))

    def run(self, inputs: Mapping[str, Any], out: Sequence[Any] | None = None) -> list[Any]:
        """All outputs, in a flat list. `out` has for each an array to fill, such as a `numpy.memmap`, or None.

        The first call that overrides some defaults compiles a model that takes them.
        """
        names = self._names
        try:  # The usual case, in a fraction of the time of comparing the names.
            is_plain = type(inputs) is dict and len(inputs) == len(names)
            values = is_plain and ([inputs[names[0]]] if len(names) == 1 else list(map(inputs.__getitem__, names)))
        except KeyError:
            values = False
        if not values:
            if (model := self._taking(inputs)) is not self:
                return model.run(inputs, out)
            values = self._in_order(inputs)
        if out is not None:
            return self._run_into(values, out)
        if self._gpu:
            return self._run_on_gpu(self._gpu, values)
        result = self._execute(self._prepare(values))
        return [pool.hand_over(result)] if self._has_one_result else list(map(pool.hand_over, result))

    def outputs_for(self, inputs: Mapping[str, Any]) -> dict[str, TensorType]:
        """`outputs` with the dims that they have for these inputs, which are checked but not run.

        A dim that only a run can tell, such as a count of boxes, stays free.
        """
        if (model := self._taking(inputs)) is not self:
            return model.outputs_for(inputs)
        values = self._in_order(inputs)
        if self._random_states and len(values) == len(self.inputs):  # The next call's draws stay as they are.
            values.append(np.zeros(STATE_TYPE.concrete_shape, STATE_TYPE.dtype))
        stream = callers_stream(values, self._gpu) if self._gpu else None
        return self._outputs_for(self._prepare(values, stream), stream)

    def _taking(self, inputs: Mapping[str, Any]) -> Runner:
        """The model that takes inputs of these names."""
        return self

    def _move_to(self, gpu: Gpu) -> None:
        """Before the first call."""
        self._memory_limit = memory_limit(gpu.card.memory)
        self._weights = self._ffi.Array(gpu.upload(self._weights))

    def _run_on_gpu(self, gpu: Gpu, inputs: Sequence[Any]) -> list[Any]:
        """With an input on the GPU, the outputs stay there and nothing waits for them."""
        stream = callers_stream(inputs, gpu)
        arrays = self._prepare(inputs, stream)
        with stream or gpu.on():
            result = self._execute(arrays)
            results = [result] if self._has_one_result else result
            return [GpuTensor(tensor, stream) if stream else gpu.download(tensor) for tensor in results]

    def _outputs_for(self, arrays: list[np.ndarray], stream: Stream | None = None) -> dict[str, TensorType]:
        if not self._takes_out:
            return dict(self.outputs)
        with (stream or self._gpu.on()) if self._gpu else contextlib.nullcontext():
            shapes = self._enter(self._library, self._weights, "shapes", arrays, None, exempt=_NO_MEMORY_LIMIT)
        return {
            name: TensorType([types.Any() if dim < 0 else dim for dim in shape], declared.dtype)
            for (name, declared), shape in zip(self.outputs.items(), shapes, strict=True)
        }

    def _run_into(self, inputs: Sequence[Any], out: Sequence[Any]) -> list[Any]:
        if self._gpu or not self._takes_out:
            named = dict(zip(self._interface.inputs, inputs, strict=False))
            return Destinations(out, self.outputs_for(named), named).filled(self.run(named))
        arrays = self._prepare(inputs)
        for position in self._interface.by_value:  # Were one to change meanwhile, a result would overrun its array.
            arrays[position] = arrays[position].copy()
        named = dict(zip(self._interface.inputs, arrays, strict=True))
        destinations = Destinations(out, self._outputs_for(arrays), named)
        result = self._execute(arrays, destinations.direct)
        results = zip([result] if self._has_one_result else result, destinations.direct, strict=True)
        return destinations.filled([pool.hand_over(tensor) if direct is None else None for tensor, direct in results])

    def _execute(self, arrays: list[np.ndarray], out: Sequence[np.ndarray | None] = ()) -> Any:
        """The caller vouches that each of `out` is contiguous, of its result's type, and apart from all else."""
        return self._enter(self._library, self._weights, "main", arrays, self._interface.signature(arrays), out)

    def _in_order(self, inputs: Mapping[str, Any]) -> list[Any]:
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
        if len(inputs) == 1 and self._prepare_only:
            return [self._prepare_only(inputs[0])]
        if self._random_states and len(inputs) == len(self.inputs):
            inputs = [*inputs, next(self._random_states)]
        if len(inputs) != len(self._preparers):
            raise InputError(f"{len(inputs)} inputs were given, but the model takes {self._listing()}")
        if self._gpu and (stream := stream or callers_stream(inputs, self._gpu)):
            arrays = [item.prepare_for(stream, value) for item, value in zip(self._declared, inputs, strict=True)]
            for position in self._interface.by_value:
                arrays[position] = self._preparers[position](np.asarray(arrays[position]))
            return arrays
        return list(map(operator.call, self._preparers, inputs))

    def _tensors(self, arrays: Sequence[Any]) -> list[Any]:
        return [array._tensor if type(array) is GpuTensor else as_tensor(array) for array in arrays]

    def _enter(
        self,
        library: Library,
        weights: Any,
        entry: str,
        arrays: Sequence[Any],
        signature: Signature | None,
        out: Sequence[np.ndarray | None] = (),
        exempt: int = 0,
    ) -> Any:
        """An entry that takes no buffers from the pool, and no threads, needs no `signature`.

        `exempt` bytes are added to the memory limit. So are those of `out`, as compiled code counts all results.
        """
        tensors = arrays
        for array in arrays:  # It is quickest to leave the arrays to `tvm_ffi`, if they can be written.
            if type(array) is not np.ndarray or not array.flags.writeable:
                tensors = self._tensors(arrays)
                break
        if out:
            entry, tensors = f"{entry}_out", [*tensors, *out, *(int(array is None) for array in out)]
            exempt = sum(array.nbytes for array in out if array is not None)
        caller = this_caller()
        try:
            with caller.no_fork:
                if self._gpu or signature is None:  # A GPU has a pool of its own.
                    return library.call(entry, weights, tensors, 1, self._memory_limit + exempt)
                threads = self._threads or caller.threads or caller.read_threads()
                call = partial(call_on_tvm_pool, library) if library.uses_tvm_pool and threads > 1 else library.call
                if not pool.is_known_large(self._identity, signature):
                    # With a negative limit, bands refuse rather than take a slower way that would fit.
                    trial = -self._small_limit - exempt if library.has_bands else self._small_limit + exempt
                    try:
                        return call(entry, weights, tensors, threads, trial)
                    except Exception as error:
                        if not pool.is_for_room(error):
                            raise
                whole = partial(call, entry, weights, tensors, threads, self._memory_limit + exempt)
                return pool.call_large(whole, self._identity, signature)
        except Exception as error:
            if not (ours := refusal(error)):
                raise
        if self._library.has_bands and not library.has_bands and pool.LIMIT_NAME in str(ours):
            return self._enter(self._library, self._weights, "main", arrays, signature, out)  # The generic one may fit.
        if out and exempt and pool.LIMIT_NAME in str(ours):
            ours.args = (f"{ours}; both figures count the {exempt} bytes of out",)
        try:
            raise ours  # Out here it holds no native frames.
        finally:
            del ours  # Nor is it in a cycle with this one, which would keep the inputs alive.


def _nest(result: Type, arrays: Iterator[np.ndarray]) -> Any:
    return tuple(_nest(item, arrays) for item in result.fields) if isinstance(result, TupleType) else next(arrays)
