"""A size of 1 or 0 gets PyTorch's result or is refused, and is taken wherever the model has no branch on it."""

import copy

import pytest
import torch
from torch import nn
from torch.export import Dim

import relay_ops as relay
from relay_ops.frontend import from_pytorch
from tests.frontend.pytorch.eager import Lambda, assert_same, checked, image, reloaded

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def is_alone(count):
    return count == 1


class Helped(nn.Module):
    def forward(self, x):
        count = len(x.shape) and x.shape[0]
        x = (x + 1).contiguous()
        return x if is_alone(count) else x - x.mean(0)


class Gate(nn.Module):
    """Leaves no node in a trace of two rows or more."""

    def forward(self, x):
        return x if x.size(0) > 1 else -x


class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.doubles = nn.ModuleList([nn.Linear(3, 4), nn.ReLU()]), True

    def forward(self, x):
        return self.finish(self.run(x).contiguous().view(x.size(0), 2, 2).transpose(0, 1).contiguous())

    def run(self, x):
        for layer in self.layers:
            x = layer(x)
        return x

    def finish(self, x, bias=None):
        return x * 2 if self.doubles and bias is None else x


def in_a_region(x):
    with torch.no_grad():
        return x + 1 if x.numel() < 4 else x - 1


def imported(model, form, dim=Dim.AUTO):
    if form == "module":
        return from_pytorch(model, [("x", (None, 3))])
    free = torch.export.ShapesCollection()
    free[example := image(6, 3)] = {0: dim}
    program = torch.export.export(model, (example,), dynamic_shapes=free, strict=form == "strict")
    change = {"decomposed": type(program).run_decompositions, "copied": copy.deepcopy, "reloaded": reloaded}
    return from_pytorch(change[form](program) if form in change else program)


FORMS = ("module", "program", "decomposed", "copied", "reloaded", "strict")
# Each model, with a number of rows that takes the side that was not traced.
BRANCHING = {
    "helper": (Helped(), 1),
    "silent submodule": (nn.Sequential(nn.ReLU(), Gate()), 1),
    "region": (Lambda(in_a_region), 1),
    "a kernel asked first": (Lambda(lambda x: (y := x[::2] + 1).T.reshape(-1) * (2 if y.shape[0] > 1 else 3)), 2),
    "length of a slice": (Lambda(lambda x: (y := x[:2]) / y.shape[0]), 1),
    "empty": (Lambda(lambda x: x.sum(0) + (1 if x.shape[0] else 5)), 0),
}


@pytest.mark.parametrize(
    ("name", "form"),
    [*(("helper", form) for form in FORMS[3:]), *((name, form) for name in BRANCHING for form in FORMS[:3])],
)
def test_the_other_side_of_a_branch_is_never_given_the_traced_result(name, form):
    model, rows = BRANCHING[name]
    run = checked(*imported(model, form))
    assert_same(run, model, image(8, 3))
    try:
        assert_same(run, model, image(rows, 3))
    except relay.Error as error:
        assert "the export's assumption" in str(error)


def test_the_refusal_quotes_the_branch_though_the_dim_was_declared_to_start_at_one():
    run = checked(*imported(Gate(), "program", Dim("batch", min=1)))
    with pytest.raises(relay.Error, match=r"x\.shape\[0\] > 1 .*test_branches\.py:\d+, `return x if x\.size"):
        run(image(1, 3))


@pytest.mark.parametrize("form", FORMS)
def test_a_model_with_no_branch_on_a_size_takes_one_row(form):
    assert_same(checked(*imported(model := Plain(), form)), model, image(1, 3))


@pytest.mark.parametrize("form", ["module", "program"])
def test_a_branch_on_something_else_leaves_one_row_free(form):
    model = Lambda(lambda x: x.T.contiguous() if x.shape[1] == 3 and x.shape[0] < 999 else x)
    assert_same(checked(*imported(model, form)), model, image(1, 3))


@pytest.mark.parametrize("form", ["module", "program"])
@pytest.mark.parametrize("batch_first", [True, False])
def test_a_transformer_takes_one_sequence_of_one_token(batch_first, form):
    def network(x, encoder, decoder, attention):
        return attention(y := decoder(x, encoder(x)), x, y)

    model = Lambda(
        network,
        encoder=nn.TransformerEncoderLayer(4, 2, 8, batch_first=batch_first),
        decoder=nn.TransformerDecoderLayer(4, 2, 8, batch_first=batch_first),
        attention=nn.MultiheadAttention(4, 2, batch_first=batch_first),
    ).eval()
    if form == "module":
        run = checked(*from_pytorch(model, [("x", (None, None, 4))]))
    else:
        free = (({0: Dim.AUTO, 1: Dim.AUTO},),)
        run = checked(*from_pytorch(torch.export.export(model, (image(3, 5, 4),), dynamic_shapes=free)))
    for shape in ((1, 6, 4), (6, 1, 4), (1, 1, 4)):
        assert_same(run, model, image(*shape))
