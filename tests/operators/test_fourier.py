"""The fast Fourier transform keeps the accuracy of its dtype, at lengths of every kind."""

import numpy as np
import pytest
import torch

import relay_ops as relay
from tests import emulator, reference
from tests.support import both_tiers, free_like, random_data

# Every radix, alone and mixed, and primes that pad to 1, 3 and 5 times a power of two.
LENGTHS = (0, 1, 2, 3, 4, 5, 7, 8, 11, 13, 17, 49, 210, 400, 509, 1024)
FORMS = [("float32", 2, {}), ("float64", 2, {"inverse": True}), ("float32", 1, {"onesided": True})]


def assert_accurate(model, data, attrs):
    """Roundings add up as a random walk, over some twenty passes at most."""
    exact = reference.compute("fft", [data.astype("float64")], attrs)
    errors, sizes = (np.sqrt((item**2).sum((-1, -2))) for item in (model(data) - exact, exact))
    assert np.all(errors <= 6 * np.finfo(data.dtype).eps * sizes), data.shape


def module_of(dtype, parts, attrs):
    x = relay.var("x", shape=(relay.Any(), relay.Any(), parts), dtype=dtype)
    return relay.IRModule.from_expr(relay.Call("fft", [x], attrs))


@pytest.mark.parametrize(("dtype", "parts", "attrs"), FORMS)
def test_one_kernel_serves_every_length(dtype, parts, attrs):
    model = relay.compile(module_of(dtype, parts, attrs), specialize=False)
    for shape in [*((rows, n) for n in LENGTHS for rows in (1, 3, 19)), (0, 4), (5, 2**14), (2, 65537), (1, 3**11)]:
        assert_accurate(model, random_data((*shape, parts), dtype), attrs)


def test_the_gpu_serves_every_length():
    model = emulator.compile_with(module_of(*FORMS[0]), "cuda", lambda kernel, knobs: {})
    for length in LENGTHS:
        assert_accurate(model, random_data((3, length, 2)), {})


def test_a_row_is_not_spoilt_by_its_neighbours():
    data, model = random_data((3, 60, 2)), relay.compile(module_of(*FORMS[0]), specialize=False)
    data[0], data[2] = np.nan, np.inf
    np.testing.assert_array_equal(model(data)[1], model(data[1:2])[0])


@pytest.mark.parametrize("n_fft", [22, 30])
def test_stft_is_pytorch_s(n_fft):
    signal, window = random_data((2, 100), "float64"), np.hanning(17)
    module = relay.IRModule.from_expr(relay.stft(free_like(signal), n_fft, None, 17, relay.const(window), True))
    wanted = torch.stft(
        torch.tensor(signal), n_fft, None, 17, torch.tensor(window), center=False, normalized=True, return_complex=True
    )
    for [found] in both_tiers(module, {"x": signal}):
        np.testing.assert_allclose(found, torch.view_as_real(wanted), rtol=0, atol=1e-12)
