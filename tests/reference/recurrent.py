"""The steps of LSTMs, GRUs and plain RNNs."""

import numpy as np

_FUNCTIONS = {"sigmoid": lambda x: 1 / (1 + np.exp(-x)), "tanh": np.tanh, "relu": lambda x: np.maximum(x, 0)}
_USUAL = {"lstm": ("sigmoid", "tanh", "tanh"), "gru": ("sigmoid", "tanh"), "rnn": ("tanh",)}


def _step(attrs, given, fed_by, states, peepholes):
    functions, hidden = [_FUNCTIONS[name] for name in attrs.activations or _USUAL[attrs.kind]], states[0]

    def limited(x, limit):
        return x if limit is None else np.clip(x, -limit, limit)

    def gate(total, number=0):
        return functions[number](limited(total, attrs.clip))

    sums = given + fed_by(hidden)
    if attrs.kind == "rnn":
        return [gate(sums[0])]
    if attrs.kind == "gru":
        reset, update = gate(sums[:2])
        fed = reset * fed_by(hidden) if attrs.linear_before_reset else fed_by(reset * hidden)
        candidate = gate(given[2] + fed[2], 1)
        return [candidate + update * (hidden - candidate)]
    admit, forget = gate(sums[:2] + peepholes[:2] * states[1])
    admit, forget = {"input": (1 - forget, forget), "forget": (admit, 1 - admit), None: (admit, forget)}[attrs.coupled]
    memory = limited(forget * states[1] + admit * gate(sums[2], 1), attrs.cell_clip)
    return [gate(sums[3] + peepholes[2] * memory) * functions[2](memory), memory]


def _recurrence(attrs, data, weight, bias, initial, lengths, scale, zero_point, peepholes):
    assert weight.dtype.kind == "f", "ONNX Runtime is the reference for weights of integers"
    count, units = len(initial), weight.shape[1]
    result = np.zeros((count + len(data), *initial.shape[1:]))
    for row, way in np.ndindex(initial.shape[1:3]):
        states, times = initial[:, row, way].astype("float64"), range(lengths[row])
        seen = peepholes[way].reshape(3, units) * attrs.has_peepholes

        def fed_by(hidden, way=way):
            return (hidden @ weight[way] + bias[way]).reshape(-1, units)

        for time in reversed(times) if way or attrs.direction == "reverse" else times:
            states = _step(attrs, data[time, row, way].reshape(-1, units), fed_by, states, seen)
            result[count + time, row, way] = states[0]
        result[:count, row, way] = states
    return result.astype("float32")


OPERATORS = {"nn.recurrence": _recurrence}
