"""A bad call raises our error before any kernel runs, and leaves the model working."""

import numpy as np
import pytest
import torch

import relay_ops as relay
from relay_ops.plan.bands.settings import Banding, banding
from tests.support import assert_matches, random_data

DATA = random_data((1, 3, 4, 6))
DOUBLED = DATA.repeat(2, axis=2).repeat(2, axis=3)


def upsampling(**options):
    x, scale = relay.var("x", shape=(1, 3, relay.Any(), relay.Any())), relay.var("s", shape=())
    return relay.compile(relay.nn.upsampling(x, scale, scale), specialize=False, **options)


@pytest.fixture(scope="module")
def model():
    return upsampling()


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": DATA[0], "s": 2}, r"input 'x' is float32 of shape \(3, 4, 6\), but must be Tensor\[\(1, 3, \?, \?\)"),
        ({"x": DATA.astype("float64"), "s": 2}, "input 'x' is float64"),
        ({"x": DATA[:, :2], "s": 2}, r"input 'x' has shape \(1, 2, 4, 6\), but must be"),
        ({"x": "photo.png", "s": 2}, "input 'x' is a str"),
        ({"x": DATA, "s": None}, "input 's' is a NoneType"),
        ({"x": DATA, "s": [2.0]}, r"input 's' is float32 of shape \(1,\)"),
        ({"x": DATA}, "input 's' is missing"),
        ({"x": DATA, "s": 2, "t": 2}, "input 't' is unknown"),
        ({"x": DATA, "s": 0}, "dyn.nn.upsampling: scale_h is 0"),
        ({"x": DATA, "s": -1.5}, "scale_h is -1.5; it must be positive and finite"),
        ({"x": DATA, "s": np.nan}, "scale_h is nan"),
        ({"x": DATA, "s": np.inf}, "scale_h is inf"),
        ({"x": DATA, "s": 1e300}, "which float32 cannot hold"),
        ({"x": DATA, "s": 0.01}, "axis H would go from 4 to 0"),
        ({"x": DATA, "s": 1e30}, r"the size must be from 1 to 2\^31 - 1"),
        ({"x": DATA, "s": 3e8}, "over the memory limit"),
        ({"x": DATA[:, :, :0], "s": 2}, "the data is empty on axis H"),
    ],
)
def test_bad_calls(model, inputs, message):
    for attempt in (model.run, model.specialize):
        with pytest.raises(relay.Error, match=message):
            attempt(inputs)
    assert_matches(model(DATA, 2), DOUBLED)


def test_the_wrong_number_of_inputs(model):
    with pytest.raises(relay.Error, match=r"the model takes x: Tensor.*, s: float32"):
        model(DATA)


def test_a_number_is_not_rounded_on_its_way_to_an_integer():
    copy = relay.compile(relay.copy(relay.var("x", shape=(2,), dtype="int64")))
    assert copy([2**53 + 1, 1]).tolist() == [2**53 + 1, 1]
    with pytest.raises(relay.Error, match="which int64 cannot hold"):
        copy([2**53 + 1, 1.0])


def test_the_memory_limit_is_the_users(monkeypatch):
    monkeypatch.setenv("RELAY_OPS_MEMORY_LIMIT", str(DOUBLED.nbytes))
    model = upsampling()
    assert_matches(model(DATA, 2), DOUBLED)
    with pytest.raises(relay.Error, match=r"shape \(1, 3, 12, 18\) takes 2592 bytes, over the memory limit of 1152"):
        model(DATA, 3)
    with pytest.raises(relay.Error, match="over the memory limit of 1152"):
        relay.compile(relay.nn.upsampling(relay.var("x", shape=DATA.shape), 3, 3))(DATA)
    with pytest.raises(relay.Error, match="over the memory limit of 1152"):
        relay.compile(relay.argsort(relay.var("x", shape=(1000,))))


def test_bad_blocks_at_run_time():
    x = relay.var("x", shape=(1, relay.Any(), 2))
    block, paddings = relay.var("b", shape=(1,), dtype="int64"), relay.var("p", shape=(1, 2), dtype="int64")
    model, data = relay.compile(relay.nn.space_to_batch_nd(x, block, paddings)), random_data((1, 5, 2))
    for operands, message in [
        (([2], [[0, 0]]), "the padded size of axis 1 is 5, which block 2 does not divide"),
        (([0], [[0, 0]]), r"block_shape is \(0\)"),
        (([-1], [[0, 0]]), r"block_shape is \(-1\)"),
        (([2], [[-1, 0]]), r"paddings is \(\(-1, 0\)\)"),
        (([2], [[2**63 - 1, 2**63 - 1]]), "paddings is"),
        (([2.5], [[0, 0]]), "which int64 cannot hold"),
    ]:
        with pytest.raises(relay.Error, match=message):
            model(data, *operands)
    assert model(data, [2], [[0, 1]]).shape == (2, 3, 2)


def misaligned(array):
    memory = np.zeros(array.nbytes + 1, "uint8")[1:].view(array.dtype).reshape(array.shape)
    memory[...] = array
    return memory


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        lambda x: x[..., ::-1].copy()[..., ::-1],
        lambda x: x.astype(">f4"),
        lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
        misaligned,
        lambda x: torch.from_numpy(x).contiguous(memory_format=torch.channels_last),
        lambda x: torch.from_numpy(x).requires_grad_(),
        lambda x: torch.from_numpy(x * np.complex64(-1j)).conj().imag,
        np.ndarray.tolist,
    ],
    ids=[
        "fortran",
        "reversed",
        "big-endian",
        "read-only",
        "misaligned",
        "channels-last",
        "with-grad",
        "negated",
        "lists",
    ],
)
def test_arrays_as_users_hold_them(model, disguise):
    assert_matches(model(disguise(DATA), np.float64(2)), DOUBLED)


def test_a_name_in_a_message_stays_text():
    name = '%s%n{} "é\\'
    model = relay.compile(relay.nn.relu(relay.var(name, shape=(2,))))
    with pytest.raises(relay.Error) as caught:
        model(np.zeros(3, "float32"))
    assert f"input {name!r} has shape (3)" in str(caught.value)


def _through_four_enlargements(x):
    """Holds two tensors of 16 times the input's size at once."""
    for _ in range(4):
        x = relay.nn.upsampling(relay.nn.max_pool2d(relay.nn.upsampling(x, 4, 4), (3, 3), padding=(1, 1)), 0.25, 0.25)
    return x


def _sized_by_data(x):
    scale = relay.max(x) * relay.const(0.0) + relay.const(4.0)
    return relay.mean(relay.nn.max_pool2d(relay.nn.upsampling(x, scale, scale), (3, 3), padding=(1, 1)))


def _in_a_branch(x):
    return relay.If(relay.greater(relay.max(x), relay.const(0.0)), _through_four_enlargements(x), x)


@pytest.mark.parametrize("build", [_through_four_enlargements, _sized_by_data, _in_a_branch])
def test_the_memory_limit_bounds_all_that_a_call_holds(build, monkeypatch):
    monkeypatch.setenv("RELAY_OPS_MEMORY_LIMIT", str(36 * 4 * 100 * 100))
    with banding(Banding(enabled=False)):
        model = relay.compile(build(relay.var("x", shape=(1, 1, relay.Any(), 100))), specialize=False)
    fitting, larger = np.ones((1, 1, 100, 100), "float32"), np.ones((1, 1, 130, 100), "float32")
    for _ in ("generic", "specialised"):
        assert model(fitting).min() == 1
        with pytest.raises(relay.Error, match=r"needs 1\d{6} bytes at once, over the memory limit of 1440000"):
            model(larger)
        model.specialize([larger])
    if build is _in_a_branch:
        assert model(-larger).max() == -1


def test_the_memory_limit_counts_a_kernels_scratch(monkeypatch):
    monkeypatch.setenv("RELAY_OPS_MEMORY_LIMIT", str(8 * 10**6))
    model = relay.compile(relay.argsort(relay.var("x", shape=(relay.Any(),))), specialize=False)
    with pytest.raises(relay.Error, match=r"argsort.*scratch would take this call over the memory limit"):
        model(np.zeros(10**6, "float32"))
    np.testing.assert_array_equal(model(np.zeros(10**5, "float32")), np.arange(10**5))


def test_the_memory_limit_bounds_the_copy_of_a_strided_input(monkeypatch):
    monkeypatch.setenv("RELAY_OPS_MEMORY_LIMIT", str(2 * 10**6))
    model, data = relay.compile(relay.max(relay.var("x", shape=(1000, 1000)))), np.ones((1000, 1000), "float32")
    assert model(data) == 1
    with pytest.raises(relay.Error, match="a copy of it takes 4000000 bytes, over the memory limit"):
        model(data.T)
