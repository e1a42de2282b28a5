"""Random operators have PyTorch's distributions, and give new numbers on each call."""

import numpy as np
import pytest
import torch

import relay_ops as relay
from tests.frontend.pytorch.eager import Lambda

WEIGHTS = torch.tensor([1.0, 0, 2, 5])


def draws(x):
    return {
        "rand": torch.rand(x.shape),
        "half": torch.rand_like(x, dtype=torch.half),
        "randn": torch.randn_like(x) - torch.randn(x.shape),
        "uniform": torch.empty_like(x).uniform_(-2, 5),
        "normal": torch.normal(x + 1, 2) + torch.empty_like(x).normal_(3, 0.5),
        "exponential": torch.empty_like(x).exponential_(2),
        "bernoulli": torch.bernoulli(x + 0.3),
        "randint": torch.randint(-2, 3, x.shape) * torch.randint_like(x, 2),
        "with replacement": torch.multinomial(WEIGHTS.expand(x.shape[0], 4), 2, replacement=True)[:, 1],
        "without": torch.multinomial(WEIGHTS.expand(x.shape[0], 4), 2)[:, 1],
        "randperm": torch.randperm(x.shape[0]),
    }


def test_distributions():
    module, params = relay.frontend.from_pytorch(Lambda(draws), [("x", (None,))])
    model, x = relay.compile(module, params=params, specialize=False), torch.zeros(20_000)
    for (name, wanted), first, second in zip(draws(x).items(), model(x), model(x), strict=True):
        assert (name, first.shape, first.dtype) == (name, x.shape, wanted.numpy().dtype)
        assert not np.array_equal(first, second), name
        # Kolmogorov and Smirnov's distance. Samples of one distribution exceed this once in 10**10 times.
        ours, theirs = np.sort(first), np.sort(wanted.numpy())
        gaps = np.searchsorted(ours, ours, "right") - np.searchsorted(theirs, ours, "right")
        assert np.abs(gaps).max() / len(x) < 0.035, name
    np.testing.assert_array_equal(ours, np.arange(len(x)))


def test_a_draw_in_a_loop_is_refused():
    model = Lambda(lambda x: torch.while_loop(lambda x: x.sum() < 9, lambda x: (x + torch.rand_like(x),), (x,)))
    with pytest.raises(relay.Error, match="it draws random numbers in a loop"):
        relay.frontend.from_pytorch(model, [("x", (3,))])
