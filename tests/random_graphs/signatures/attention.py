"""Attention."""

import numpy as np

import relay_ops as relay
from relay_ops.dtypes import SHORT_FLOATS
from tests.random_graphs.draft import require
from tests.random_graphs.signatures import signature
from tests.random_graphs.tolerance import epsilon, peak, stored

_ROUNDINGS = 64


def _error(attrs, operands, errors, result):
    """The data are the values. Scores are small, so each weight errs by a few roundings."""
    value = operands[2]
    return stored(errors[2] + (value.shape[-2] + _ROUNDINGS) * epsilon(np.dtype("float32")) * peak(value), result)


@signature("nn.attention", dtypes=SHORT_FLOATS, ranks=range(2, 5), weight=0.3, error=_error)
def _attention(draft, x, name):
    generator, shapes, rank = np.random.default_rng(draft.getrandbits(64)), draft.shapes(x), draft.rank(x)
    require(all(np.prod(shape[:-1]) <= 1024 for shape in shapes))
    depth, counts = draft.choice([1, 8, 19]), [draft.choice([1, 3, 18, 70]) for _ in shapes]

    def floats(sizes, name):
        return draft.input([generator.uniform(-1, 1, size).astype(draft.dtype(x)) for size in sizes], name)

    query = floats([(*shape[:-2], count, depth) for shape, count in zip(shapes, counts, strict=True)], "query")
    key = floats([(*shape[:-1], depth) for shape in shapes], "key")
    seen = [generator.random((count, shape[-2])) < 0.6 for shape, count in zip(shapes, counts, strict=True)]
    masks = [draft.input(seen, "seen"), floats([shape[-2:-1] for shape in shapes], "bias")][: draft.randint(0, 2)]
    attrs = {"fills": [-np.inf] * len(masks), "cap": draft.choice([None, 2.0])}
    attrs |= {
        "zeros": draft.choice(["result", "weights", "nan"]),
        "axes": [*draft.sample(range(rank - 1), rank - 1), rank - 1],
    }
    return [query, key, x, relay.Tuple(masks), relay.const(0.5), relay.const(0.7)], attrs
