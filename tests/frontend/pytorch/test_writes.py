"""A write reaches every tensor that shares its storage, through any view, or is refused."""

import pytest
import torch
from torch.export import Dim
from torch.nn import functional as F

import relay_ops as relay
from relay_ops.frontend import from_pytorch
from tests.frontend.pytorch.eager import Lambda, checked, image, reloaded

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

VIEWS = {
    "expand": lambda y: y.expand(3, -1, -1)[1],
    "expand to itself": lambda y: y.expand_as(y),
    "broadcast_tensors": lambda y: torch.broadcast_tensors(y[:1] > 0, y[1:2], y)[1][0],
    "meshgrid": lambda y: torch.meshgrid(y[0] * 2, y[1], indexing="ij")[1][0],
    "meshgrid of one vector": lambda y: torch.meshgrid(y[0], y[0], indexing="xy")[1][:, 1],
    "unfold": lambda y: y.unfold(1, 1, 3),
    "one of windows that overlap": lambda y: y.unfold(1, 3, 1)[:, 1],
    "diagonal": lambda y: y.diagonal(1),
    "view of a diagonal": lambda y: y.T.diagonal().view(1, -1),
    "einsum": lambda y: torch.einsum("ij->ji", y),
    "unbind": lambda y: y.unbind(1)[2],
    "split": lambda y: y.split(3, 1)[1],
    "hsplit": lambda y: y.hsplit(2)[0],
    "unsafe_chunk": lambda y: y.unsafe_chunk(2, 1)[1],
    "atleast_3d": lambda y: torch.atleast_3d(y + 1, y)[1],
    "cartesian_prod": lambda y: torch.cartesian_prod(y[0]),
    "dropout": lambda y: F.dropout(y, training=False),
    "dropout1d": lambda y: F.dropout1d(y, training=False),
    "the same tensor": lambda y: (+y).float().contiguous().type_as(y).detach(),
    "sum_to_size": lambda y: y.sum_to_size(y.shape),
    "a copy": lambda y: y.T.reshape(-1),
    "a padded copy": lambda y: F.pad(y, (0, 0)),
}


def through_every_view(x):
    results = {}
    for name, view in VIEWS.items():
        base = x.clone()
        row, part = base[1], view(base)
        part.mul_(1e-30).add_(1)
        base[1] += 2
        results[name] = [base, row, part.clone()]
    return results


def across_a_region(x):
    base = x.clone()
    spread = base.expand(2, -1, -1)
    with torch.no_grad():
        spread[0, 1:].zero_()
    spread[..., 0].fill_(3)
    return {"region": [base, spread + 1]}


def assert_equal(program, model, x):
    found = iter(checked(*from_pytorch(program))(x))
    expected = model(x)
    differing = [name for name in expected for item in expected[name] if next(found).tolist() != item.tolist()]
    assert not differing


@pytest.mark.parametrize(
    ("function", "form"), [(through_every_view, "free"), (through_every_view, "reloaded"), (across_a_region, "free")]
)
def test_a_write_through_a_view(function, form):
    """The values are so large that a write which is carried back as a difference is lost."""
    model, free = Lambda(function), (({0: Dim("rows", min=5)},),)
    if form == "free":
        assert_equal(torch.export.export(model, (image(5, 4),), dynamic_shapes=free), model, image(6, 4) * 1e20)
    else:
        assert_equal(reloaded(torch.export.export(model, (image(3, 4),))), model, image(3, 4) * 1e20)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.clone().expand(2, 3, 4).add_(1), "elements share a place"),
        (lambda x: x.clone().unfold(1, 2, 1).mul_(2), "elements share a place"),
        (lambda x: torch.broadcast_tensors(x + 1, x)[1].relu_(), "writes to its input"),
        (lambda x: F.dropout(x, training=False).relu_(), "writes to its input"),
    ],
)
def test_refused_writes(function, message):
    with pytest.raises(relay.Error, match=message):
        from_pytorch(Lambda(function), [("x", (3, 4))])
