"""Templates that users write. These few calls are public, so that the builder under them can change."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

from relay_ops.dtypes import item_bytes
from relay_ops.schedules.template import Config, Knobs, Template, Work

if TYPE_CHECKING:
    from relay_ops.schedules.loops.builder import Array, Builder


class Memory:
    """A row-major tensor. Dims, indices and values are numbers or TIR expressions. No index is checked."""

    def __init__(self, builder: Builder, array: Array) -> None:
        self._builder, self._array = builder, array
        self.shape, self.dtype = array.shape, array.dtype

    def load(self, indices: Sequence[Any], lanes: int = 1, count: Any = None) -> Any:
        """A vector of the `lanes` elements from `indices` on. With `count`, only that many are read."""
        return self._builder.let(self._array.pointer.load(self._array.offset(indices), lanes, count))

    def store(self, indices: Sequence[Any], value: Any, count: Any = None) -> None:
        """Write an element or a vector. With `count`, only that many lanes are written."""
        self._array.pointer.store(self._array.offset(indices), value, count)


class Loops:
    """What a template writes its kernel with: `inputs` and `output` are `Memory`, and `parameters` the keywords."""

    def __init__(self, builder: Builder, work: Work) -> None:
        self._builder, self._work = builder, work
        self.inputs = [self._memory(item) for item in work.inputs]
        self.output = Memory(builder, work.output)
        self.parameters: Mapping[str, Any] = work.parameters

    def _memory(self, item: Any) -> Any:
        return tuple(map(self._memory, item)) if isinstance(item, tuple) else Memory(self._builder, item)

    def serial(self, start: Any, stop: Any = None) -> AbstractContextManager[Any]:
        """`with loops.serial(n) as i`: a loop, with the bounds of `range`."""
        return self._builder.loop(start, stop)

    @contextmanager
    def parallel(self, count: Any) -> Iterator[Any]:
        """`with loops.parallel(n) as i`: a loop that the threads share, where the output is large enough."""
        output = self._work.output
        with self._builder.parallel(count, cost=output.size * 2 * item_bytes(output.dtype)) as (start, stop):
            with self._builder.loop(start, stop) as i:
                yield i

    def vectors(self, length: Any, lanes: int) -> Iterator[tuple[Any, Any]]:
        """`for start, count in loops.vectors(n, lanes)`: each vector's start, and a count to load and store with."""
        return self._builder.strips(length, lanes)


def _offer(knobs: Knobs, work: Work) -> Knobs:
    return knobs


def _emit(emit: Callable[[Loops, Config], None], builder: Builder, work: Work, config: Config) -> None:
    emit(Loops(builder, work), config)


def custom_template(emit: Callable[[Loops, Config], None], knobs: Knobs) -> Template:
    name = getattr(emit, "__name__", "custom")
    return Template(name, functools.partial(_offer, knobs), functools.partial(_emit, emit))
