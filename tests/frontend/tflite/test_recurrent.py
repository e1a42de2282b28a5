"""The LSTMs and RNNs that take a whole sequence, against LiteRT."""

import numpy as np
import pytest

import relay_ops as relay
from tests.frontend.tflite.litert import Writer, assert_same_outputs, schema

BATCH, FEATURES, UNITS, ABSENT = 2, 4, 6, -1
ACTIVATIONS = schema.ActivationFunctionType
LSTM = {"table": "UnidirectionalSequenceLSTMOptions", "fusedActivationFunction": ACTIVATIONS.TANH}


class Layers(Writer):
    """Matrices may have 8 bits."""

    def __init__(self, *, quantised=False):
        super().__init__()
        self.random, self.quantised = np.random.default_rng(0), quantised

    def weight(self, *shape):
        values = self.random.uniform(-0.5, 0.5, shape)
        if not self.quantised or len(shape) == 1:
            return self.constant(values, "float32")
        return self.constant(np.rint(values * 254), "int8", quantization=(1 / 254, 0))

    def lstm_weights(self, *, coupled=False, peepholes=False, outputs=UNITS, bias=None):
        def gates(count, make, *shape):
            return [ABSENT if coupled else make(*shape), *(make(*shape) for _ in range(count - 1))]

        found = [*gates(4, self.weight, UNITS, FEATURES), *gates(4, self.weight, UNITS, outputs)]
        found += gates(3, self.weight, UNITS) if peepholes else [ABSENT] * 3
        found += gates(4, bias or self.weight, UNITS)
        return found + ([ABSENT] * 2 if outputs == UNITS else [self.weight(outputs, UNITS), self.weight(outputs)])

    def states(self, outputs=UNITS):
        return [self.variable((BATCH, outputs)), self.variable((BATCH, UNITS))]

    def rnn_operands(self):
        return [self.weight(UNITS, FEATURES), self.weight(UNITS, UNITS), self.weight(UNITS), self.states()[0]]


def sequences():
    return [np.random.default_rng(steps).uniform(-1, 1, (BATCH, steps, FEATURES)).astype("float32") for steps in (7, 1)]


def test_float_layers():
    writer, result = Layers(), ("y", (BATCH, None, None))
    x = writer.input("x", (BATCH, None, FEATURES))
    by_time = writer.node("TRANSPOSE", [x, [1, 0, 2]], "t", (None, BATCH, FEATURES))
    plain = [x, *writer.lstm_weights(coupled=True, peepholes=True), *writer.states()]
    norms = [writer.weight(UNITS) for _ in range(4)]
    rare = [by_time, *writer.lstm_weights(peepholes=True, outputs=3), *writer.states(3), *norms]
    both = [by_time, *writer.lstm_weights(), *writer.lstm_weights(), *writer.states(), *writer.states(), *[ABSENT] * 9]
    merged = LSTM | {"table": "BidirectionalSequenceLSTMOptions", "mergeOutputs": True, "timeMajor": True}
    outputs = [
        writer.node("UNIDIRECTIONAL_SEQUENCE_LSTM", plain, *result, **LSTM, cellClip=0.3),
        writer.node("UNIDIRECTIONAL_SEQUENCE_LSTM", rare, *result, **LSTM, projClip=0.4, timeMajor=True),
        writer.node("BIDIRECTIONAL_SEQUENCE_LSTM", both, *result, **merged),
    ]
    options = {"table": "SequenceRNNOptions", "fusedActivationFunction": ACTIVATIONS.RELU_N1_TO_1}
    outputs.append(writer.node("UNIDIRECTIONAL_SEQUENCE_RNN", [x, *writer.rnn_operands()], *result, **options))
    options = {"table": "BidirectionalSequenceRNNOptions", "fusedActivationFunction": ACTIVATIONS.RELU}
    operands = [by_time, *writer.rnn_operands(), *writer.rnn_operands(), *[ABSENT] * 3]
    writer.node("BIDIRECTIONAL_SEQUENCE_RNN", operands, *result, **options, timeMajor=True)
    assert_same_outputs(writer.finish(*outputs, *writer.more_outputs(1)), *zip(sequences()), atol=2e-6)


def test_8_bit_weights_with_float_data():
    writer = Layers(quantised=True)
    operands = [writer.input("x", (BATCH, None, FEATURES)), *writer.lstm_weights(), *writer.states()]
    writer.node("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, "y", (BATCH, None, UNITS), **LSTM)
    assert_same_outputs(writer.finish(), *zip(sequences()), atol=1 / 254)  # LiteRT rounds its data to twice that.


def test_an_lstm_in_integers():
    given, hidden = (1 / 127, 3), (1 / 128, -1)
    writer = Layers(quantised=True)

    def bias(units):
        return writer.constant(writer.random.integers(-9000, 9000, units), quantization=(given[0] / 254, 0))

    x = writer.input("x", (BATCH, None, FEATURES), "int8", given)
    states = writer.variable((BATCH, UNITS), "int8", hidden), writer.variable((BATCH, UNITS), "int16", (2**-12, 0))
    operands = [x, *writer.lstm_weights(bias=bias), *states]
    writer.node("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, "y", (BATCH, None, UNITS), "int8", hidden, **LSTM)
    writer.graph.operators[-1].intermediates = [writer.tensor("within", [0], "int8", hidden) for _ in range(5)]
    assert_same_outputs(writer.finish(), *([(data * 120).astype("int8")] for data in sequences()), atol=1)


def test_a_state_that_two_layers_share_is_refused():
    writer = Layers()
    operands = [writer.input("x", (BATCH, None, FEATURES)), *writer.lstm_weights(), *writer.states()]
    for _ in range(2):
        writer.node("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, "y", (BATCH, None, UNITS), **LSTM)
    with pytest.raises(relay.Error, match=r"node 1 .* must be a variable that nothing else uses"):
        relay.frontend.from_tflite(writer.finish())
