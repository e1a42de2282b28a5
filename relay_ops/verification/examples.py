"""The inputs on which a model is verified when none are given."""

from collections.abc import Callable, Iterator

from relay_ops.compiler.model import Model
from relay_ops.errors import Error, InputError
from relay_ops.graph.elaborate import elaborate
from relay_ops.verification.data import ID_LIMITS, made_up
from relay_ops.verification.report import described
from relay_ops.verification.runtimes import Inputs
from relay_ops.verification.sizes import accepted_shapes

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
        free = [
            shapes[name][a]
            for name, t in model.inputs.items()
            for a, dim in enumerate(t.shape)
            if a and not isinstance(dim, int)
        ]
        for limit in ID_LIMITS:
            length = free[-1] if free else 1
            inputs = {name: made_up(name, shapes[name], t.dtype, length, limit) for name, t in model.inputs.items()}
            try:
                source(inputs)
            except Error as error:
                refusal = f"{described(shapes)}: {error}"
            else:
                yield inputs
                break
        else:
            skipped.append(refusal)
