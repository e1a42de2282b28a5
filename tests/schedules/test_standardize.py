"""The templates of layer, instance and RMS norms."""

import numpy as np
import pytest

import relay_ops as relay
from tests import emulator
from tests.random_graphs.runner import problem_with_calls_of
from tests.schedules.test_templates import TARGETS, check, free
from tests.support import random_data


def norms(x):
    """An RMS norm of each plane, and a layer norm of each of its rows."""
    planes = relay.Call("nn.standardize", [x], {"axis": 1, "centred": False})
    return relay.Call("nn.standardize", [x], {"epsilon": 1e-12}) * planes


def calls(*shapes):
    """Then rows that are constant, far from zero, huge, infinite and NaN."""
    extreme = random_data((6, 1, 50)) * np.float32([0, 1, 1e16, 1, 1, 1])[:, None, None]
    extreme[0] += 0.7
    extreme[1] += 1e7
    extreme[3, 0, 0], extreme[4, 0, 49], extreme[5, 0, 7] = np.inf, -np.inf, np.nan
    return [[data] for data in (*map(random_data, shapes), extreme)]


@pytest.mark.parametrize("target", TARGETS)
def test_the_cpu_template(target):
    check(norms(free(3)), target, calls((1, 1, 1), (2, 3, 37), (3, 2, 64), (7, 30, 301)))


def test_the_cuda_template():
    emulator.check(norms(free(3)), calls((3, 3, 37), (1, 2, 2100)), tolerance=2e-5)


def test_calls_that_the_signature_draws():
    assert problem_with_calls_of("nn.standardize", count=2) is None
