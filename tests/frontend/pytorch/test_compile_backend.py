"""`torch.compile` with our backend."""

import pkgutil
import tomllib
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from relay_ops.executors import torch_backend
from tests.frontend.pytorch.eager import image, trained


@pytest.fixture
def compiles(monkeypatch):
    """The names of the constants of each compile."""
    made, compile = [], torch_backend.compile

    def counted(module, params, **options):
        made.append(list(params))
        return compile(module, params=params, **options)

    monkeypatch.setattr(torch_backend, "compile", counted)
    torch.compiler.reset()
    return made


def ours(function, **options):
    return torch.compile(function, backend=torch_backend.backend, dynamic=True, options={"specialize": False} | options)


def network():
    return trained(nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), nn.LeakyReLU(0.2)))


def test_the_entry_point_names_the_backend():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    assert pkgutil.resolve_name(project["entry-points"]["torch_dynamo_backends"]["relay_ops"]) is torch_backend.backend


@torch.no_grad()
def test_a_new_size_compiles_nothing_and_a_changed_weight_is_never_stale(compiles):
    fast = ours(model := network())
    for size in ((8, 9), (20, 5), (6, 6)):
        torch.testing.assert_close(fast(x := image(1, 3, *size)), model(x))
    assert [len(constants) for constants in compiles] == [6]
    changes = (
        lambda: model[0].weight.data.mul_(2),
        lambda: model[1].running_mean.numpy().fill(3),
        lambda: model.load_state_dict(network().state_dict()),
    )
    for change in changes:
        change()
        torch.testing.assert_close(fast(x), model(x))
    assert [len(constants) for constants in compiles] == [6, 0]


@torch.no_grad()
def test_numbers_as_arguments_and_results(compiles):
    def resized(x, rows, gain):
        return F.interpolate(x, rows) * gain, x.shape[2] + rows

    fast = ours(resized, threads=1)
    for length, rows, gain in ((5, 7, 0.5), (9, 4, 0.5), (9, 4, 2.5)):
        torch.testing.assert_close(fast(x := image(1, 1, length), rows, gain), resized(x, rows, gain))
    assert len(compiles) == 2


def test_gradients_and_unknown_options_are_refused(compiles):
    with pytest.raises(Exception, match=r"computes no gradients.*torch\.no_grad"):
        ours(network())(image(1, 3, 4, 5))
    with pytest.raises(Exception, match="no option 'speed'"):
        ours(torch.relu, speed=11)(image(3))
