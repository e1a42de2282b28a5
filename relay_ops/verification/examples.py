"""The inputs on which a model is verified when none are given."""

import itertools
from collections.abc import Callable, Iterator, Mapping

from relay_ops.compiler.model import Model
from relay_ops.errors import Error, InputError
from relay_ops.graph.elaborate import elaborate
from relay_ops.ir.types import TensorType
from relay_ops.verification.data import ID_LIMITS, made_up
from relay_ops.verification.report import described
from relay_ops.verification.runtimes import Inputs
from relay_ops.verification.sizes import Shape, accepted_shapes

# The batch, and the last two free dims: a round size, then odd ones that leave parts of tiles and vectors over.
_NEAR = ((1, (96, 128)), (2, (75, 53)), (1, (33, 131)), (3, (17, 9)), (1, (250, 333)), (1, (480, 640)))
MAX_SIZES = len(_NEAR)


def made_up_examples(
    model: Model, count: int, source: Callable[[Inputs], object], skipped: list[str]
) -> Iterator[Inputs]:
    """Up to `count` of different sizes, which `source` runs without an error. `skipped` is told of those left out."""
    graph, seen = elaborate(model._job.program.module), []
    for batch, lengths in _NEAR[:count]:
        try:
            shapes = dict(zip(model.inputs, accepted_shapes(graph, batch, lengths), strict=False))
        except InputError as error:
            skipped.append(f"a size near {described({'': lengths})}: {error}")
            continue
        if shapes in seen:
            continue
        seen.append(shapes)
        for inputs in _attempts(model.inputs, shapes):
            try:
                source(inputs)
            except Error as error:
                refusal = f"{described(shapes)}: {error}"
            else:
                yield inputs
                break
        else:
            skipped.append(refusal)


def _attempts(types: Mapping[str, TensorType], shapes: Mapping[str, Shape]) -> Iterator[Inputs]:
    """For what no check on sizes tells: how long a table is, and whether a mask covers past tokens as well as new."""
    free = [(name, axis) for name in types for axis, dim in enumerate(types[name].shape) if not isinstance(dim, int)]
    length = next((shapes[name][axis] for name, axis in reversed(free) if axis), 1)
    masks = [name for name, axis in free if "mask" in name.lower() and axis == types[name].rank - 1]
    longer = {name: (*shapes[name][:-1], 2 * shapes[name][-1]) for name in masks}
    for limit, change in itertools.product(ID_LIMITS, [{}, longer] if longer else [{}]):
        dims = {**shapes, **change}
        yield {name: made_up(name, dims[name], declared.dtype, length, limit) for name, declared in types.items()}
