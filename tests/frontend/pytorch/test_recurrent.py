"""Recurrent layers against eager PyTorch, at a free length and batch."""

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import relay_ops as relay
from tests.frontend.pytorch.eager import Lambda, assert_same, compiled, image, interpreted

torch.manual_seed(0)
pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections", "ignore:The tensor attribute")


def layers(x, deep, projected, gru, tanh, relu):
    state = x[:1].repeat(2, 1, 1)
    return [deep(x), projected(x), gru(x, state), tanh(x[:, 0]), relu(x)]


def cells(x, lstm, gru, tanh, relu):
    return [lstm(x[0]), lstm(x[0], (x[-1], x[0] * 2)), gru(x[0], x[-1]), tanh(x[0]), relu(x[0], x[-1])]


LAYERS = Lambda(
    layers,
    deep=nn.LSTM(3, 5, 2, batch_first=True, bidirectional=True, dropout=0.5),
    projected=nn.LSTM(3, 4, proj_size=2, bias=False),
    gru=nn.GRU(3, 3, bidirectional=True),
    tanh=nn.RNN(3, 4, 2),
    relu=nn.RNN(3, 2, nonlinearity="relu"),
).eval()
CELLS = Lambda(
    cells, lstm=nn.LSTMCell(3, 3), gru=nn.GRUCell(3, 3), tanh=nn.RNNCell(3, 4), relu=nn.RNNCell(3, 3, False, "relu")
)


@pytest.mark.parametrize(("model", "runner"), [(LAYERS, compiled), (CELLS, interpreted)], ids=["layers", "cells"])
def test_any_length_and_batch(model, runner):
    run = runner(*relay.frontend.from_pytorch(model, [("x", (None, None, 3))]))
    for size in ((1, 1), (7, 2), (3, 20)):
        assert_same(run, model, image(*size, 3))


@pytest.mark.parametrize("decomposed", [False, True])
def test_a_program_that_the_user_exported(decomposed):
    program = torch.export.export(LAYERS, (x := image(3, 2, 3),))
    imported = relay.frontend.from_pytorch(program.run_decompositions() if decomposed else program)
    assert_same(interpreted(*imported), LAYERS, x)


def packed(x, lengths, lstm, gru):
    sequences = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
    outputs, states = lstm(sequences)
    more, state = gru(outputs)
    whole, _ = pad_packed_sequence(more, padding_value=-1, total_length=x.shape[1])
    return [outputs.data, pad_packed_sequence(outputs, batch_first=True), states, whole, state]


def test_packed_sequences():
    model = Lambda(packed, lstm=nn.LSTM(3, 2, bidirectional=True), gru=nn.GRU(4, 3)).eval()
    run = compiled(*relay.frontend.from_pytorch(model, [("x", (None, None, 3)), ("lengths", ((None,), "int64"))]))
    for lengths in ([2, 6, 1, 4], [1], [3, 2]):
        assert_same(run, model, image(len(lengths), 6, 3), torch.tensor(lengths))
    with pytest.raises(relay.Error, match="a length is below 1"):
        run(image(2, 6, 3), torch.tensor([3, 0]))
