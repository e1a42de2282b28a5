"""The networks of `relay.testing`. Their counts of parameters are those of Relay 0.19."""

import math

import numpy as np
import pytest

import relay_ops as relay
from relay_ops import testing
from tests import reference


@pytest.mark.parametrize(
    ("network", "count", "elements", "last", "shape"),
    [
        (lambda: testing.resnet.get_net(1, 1000, 18), 99, 11_699_892, "fc1_bias", (1, 1000)),
        (lambda: testing.resnet.get_net(1, 1000, 50, (64, 64, 3), "NHWC"), 259, 25_595_060, "fc1_bias", (1, 1000)),
        (lambda: testing.resnet_3d.get_net(1, 1000, 18), 99, 33_689_652, "fc1_bias", (1, 1000)),
        (lambda: testing.mobilenet.mobile_net(), 137, 4_253_864, "fc_bias", (1, 1000)),
        (
            lambda: testing.vgg.get_net(1, (3, 224, 224), 1000, "float32", 11, True),
            54,
            132_874_344,
            "fc8_bias",
            (1, 1000),
        ),
        (lambda: testing.dqn.get_net(1, 18, (84, 84, 4), layout="NHWC"), 10, 1_693_362, "dense2_bias", (1, 18)),
        (lambda: testing.dcgan.get_net(1), 17, 12_658_176, "g5_deconv_weight", (1, 3, 64, 64)),
        (lambda: testing.densenet.get_workload(batch_size=1)[0]["main"], 606, 3_568_808, "dense_bias", (1, 1000)),
        (
            lambda: testing.squeezenet.get_net(1, (3, 224, 224), 1000, "1.1", "float32"),
            52,
            1_235_496,
            "conv_final_bias",
            (1, 1000),
        ),
        (
            lambda: testing.inception_v3.get_net(1, 1000, (3, 299, 299), "float32"),
            472,
            23_869_000,
            "fc2_bias",
            (1, 1000),
        ),
    ],
)
def test_a_network_has_the_parameters_that_it_had_in_relay(network, count, elements, last, shape):
    typed = testing.run_infer_type(network())
    weights = [param for param in typed.params if param.name_hint != "data"]
    assert (len(weights), weights[-1].name_hint, typed.ret_type.shape) == (count, last, shape)
    assert sum(math.prod(weight.checked_type.shape) for weight in weights) == elements


def test_a_seed_fixes_the_weights_and_statistics_are_neutral():
    network = testing.resnet.get_net(1, 10, 8, (3, 8, 8))
    first, again, other = (testing.create_workload(network, seed=seed)[1] for seed in (0, 0, 1))
    weight = first["conv0_weight"].numpy()
    assert np.array_equal(weight, again["conv0_weight"].numpy())
    assert not np.array_equal(weight, other["conv0_weight"].numpy())
    assert 0.9 < np.abs(weight).max() / math.sqrt(3 / ((3 + 16) / 2 * 9)) <= 1
    assert (first["bn1_moving_var"].numpy() == 1).all()
    assert not first["bn1_beta"].numpy().any()


def test_a_workload_compiles():
    module, params = testing.synthetic.get_workload()
    data = np.random.default_rng(0).random((1, 3, 24, 12), "float32")
    [expected] = reference.run(module, {**{name: value.numpy() for name, value in params.items()}, "data": data})
    np.testing.assert_allclose(relay.compile(module, params=params)(data), expected, rtol=1e-5)


def test_the_lstm_is_pytorchs():
    torch = pytest.importorskip("torch")
    module, params = testing.lstm.get_workload(2, 4)
    steps, state = np.random.default_rng(0).random((2, 1, 4), "float32"), (torch.zeros(1, 4),) * 2
    for number, step in enumerate(steps):
        names = [f"{source}_{number}_{role}" for role in ("weight", "bias") for source in ("i2h", "h2h")]
        state = torch.lstm_cell(torch.tensor(step), state, *(torch.tensor(params[name].numpy()) for name in names))
    found = relay.create_executor(mod=module, params=params).evaluate()(*steps)
    np.testing.assert_allclose(found.numpy(), state[0].numpy(), atol=1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: testing.resnet.get_workload(num_layers=19), "num_layers is 19; it must be one of 18, 34"),
        (lambda: testing.mobilenet.get_workload(layout="CHWN"), "layout is 'CHWN'"),
        (lambda: testing.create_workload(relay.var("odd", shape=(1,))), "'odd' cannot be filled"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(relay.Error, match=message):
        make()


def test_count_ops_counts_a_shared_call_once():
    shared = relay.exp(relay.var("x"))
    assert testing.count_ops(shared + shared + shared) == {"exp": 1, "add": 2}
