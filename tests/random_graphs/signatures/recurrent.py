"""The steps of LSTMs, GRUs and plain RNNs."""

import numpy as np

import relay_ops as relay
from tests.random_graphs.draft import require
from tests.random_graphs.signatures import signature
from tests.random_graphs.tolerance import epsilon, stored

# The weights are so small that a step shrinks the errors before it, and the cell's limit bounds every state.
_ROUNDINGS = 64


def _error(attrs, operands, errors, result):
    return stored(_ROUNDINGS * epsilon(result.dtype), result)


@signature("nn.recurrence", dtypes=["float32"], ranks=[2], weight=0.1, error=_error)
def _recurrence(draft, x, name):
    """`x` gives only the numbers of steps and of rows."""
    generator, units = np.random.default_rng(draft.getrandbits(64)), draft.choice([1, 5, 16, 35])
    kind, gates, states = draft.choice([("lstm", 4, 2), ("gru", 3, 1), ("rnn", 1, 1)])
    direction, ways = draft.choice([("forward", 1), ("reverse", 1), ("bidirectional", 2)])
    sizes, columns = draft.shapes(x), gates * units
    require(all(max(size) <= 64 for size in sizes))

    def floats(*shape):
        return generator.uniform(-1, 1, shape).astype("float32")

    data = draft.input([floats(*size, ways, columns) for size in sizes], "shares")
    initial = draft.input([floats(states, batch, ways, units) for _, batch in sizes], "initial")
    lengths = draft.input([generator.integers(0, steps + 1, batch, "int32") for steps, batch in sizes], "lengths")
    weight, bias = relay.const(floats(ways, units, columns) / (2 * units)), relay.const(floats(ways, columns))
    attrs = {"kind": kind, "direction": direction, "clip": draft.choice([None, 0.75]), "cell_clip": 1.5}
    attrs |= {"coupled": draft.choice([None, "input", "forget"]), "linear_before_reset": draft.chance()}
    peepholes = relay.const(floats(ways, 3 * units) / 4)
    unused = bias, relay.const(np.zeros((ways, columns), "int32"))
    return [data, weight, bias, initial, lengths, *unused, peepholes], attrs | {"has_peepholes": draft.chance()}
