"""Tuning a whole network: its convolutions, pools and matrix products."""

import re
from functools import partial

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.codegen.choices import Choices
from relay_ops.codegen.lower import offered_knobs
from relay_ops.store import logs
from relay_ops.tuning import session
from relay_ops.tuning.building import build_kernel
from relay_ops.tuning.rates import WORKING_SETS, Rates
from relay_ops.tuning.roofline import limit_of
from relay_ops.tuning.tasks import extract_tasks
from relay_ops.tuning.timing import hold_here
from tests.support import random_data
from tests.tuning.support import MACHINE, kernel_of, verdict

LAYOUTS = {"data_layout": "NHWC", "kernel_layout": "HWIO"}


def weight(*shape):
    return relay.const(random_data(shape) / (50 * np.sqrt(np.prod(shape[:-1], dtype="float32"))))


def image(size, channels=16):
    return relay.var("x", shape=(1, size, size, channels))


def convolution(x, filters=24, size=3, channels=16, **attrs):
    return relay.nn.conv2d(x, weight(size, size, channels, filters), padding=(size // 2,) * 2, **LAYOUTS, **attrs)


def depthwise(x, channels=16, **attrs):
    return convolution(x, channels, channels=1, groups=channels, **attrs)


def pool(x, size=3):
    return relay.nn.max_pool2d(x, (size, size), padding=(size // 2,) * 2, layout="NHWC")


def transposed(x, stride=2):
    return relay.nn.conv2d_transpose(x, weight(3, 3, 16, 8), strides=(stride, stride), **LAYOUTS)


def matmul(x, columns=40):
    return relay.nn.matmul(x, weight(16, columns))


def module_of(expr):
    return relay.IRModule.from_expr(expr)


@pytest.mark.parametrize(
    ("layer", "other"),
    [
        (convolution, {"filters": 32}),
        (convolution, {"dilation": (2, 2)}),
        (depthwise, {"size": 5}),
        (pool, {"size": 5}),
        (transposed, {"stride": 3}),
        (matmul, {"columns": 48}),
    ],
)
def test_a_record_serves_its_layer_at_other_sizes_and_no_other_layer(tmp_path, layer, other):
    tuned = module_of(layer(image(36)))
    name, values = [item for item in offered_knobs(kernel_of(tuned), MACHINE).items() if len(item[1]) > 1][-1]
    logs.append(tmp_path / "log", [verdict(tuned, {name: values[-1]})])
    choices = Choices(MACHINE, tmp_path / "log")
    exact, nearby, unlike = (
        choices.match(kernel_of(module_of(expr)))
        for expr in (layer(image(36)), layer(image(48)), layer(image(36), **other))
    )
    assert (exact.exact, nearby.exact) == (True, False)
    assert exact.config[name] == nearby.config[name] == values[-1]
    assert unlike is None or unlike.source == "shipped"


def test_winograd_is_not_taken_for_a_wrong_result(tmp_path):
    module = module_of(relay.tanh(convolution(image(80, 64), 16, channels=64)))
    [task] = extract_tasks(module, [{"x": np.zeros((1, 80, 80, 64), "float32")}])
    libraries = [build_kernel(task.kernel, MACHINE, {"winograd": side}, tmp_path) for side in (0, 4)]
    assert hold_here(task.contest(libraries, 0)).shape == (2, 1, 0)


@pytest.mark.parametrize(
    ("layer", "dtype", "products"),
    [
        (partial(convolution, size=1), "float32", 16 * 24),
        (partial(convolution, strides=(2, 2)), "float32", 9 * 16 * 24 / 4),
        (convolution, "float32", (36 * 16 * 24 + 144 * 16 + 100 * 24) / 16),  # by Winograd's squares of 4
        (depthwise, "float32", 9 * 16),
        (transposed, "float32", 9 * 16 * 8),
        (matmul, "float32", 16 * 40),
        (
            lambda x: relay.nn.conv2d(
                x, relay.const(np.ones((3, 3, 16, 8), "int8")), padding=(1, 1), out_dtype="int32", **LAYOUTS
            ),
            "int8",
            9 * 16 * 8 / 4,
        ),
    ],
)
def test_a_limit_counts_the_products_of_the_best_method_at_its_type_s_rate(layer, dtype, products):
    module = module_of(layer(relay.var("x", shape=(1, relay.Any(), 8, 16), dtype=dtype)))
    for task in extract_tasks(module, [{"x": np.zeros((1, 8, 8, 16), dtype)}]):
        limit = limit_of(task.kernel, task.cases[0], Rates(1, 4, (1e9,) * len(WORKING_SETS)))
        assert (limit.seconds, limit.bound) == (pytest.approx(64 * products), "arithmetic")


def test_weights_come_from_the_cache_that_holds_the_model():
    [task] = extract_tasks(module_of(matmul(image(1))), [{"x": np.zeros((1, 1, 1, 16), "float32")}])
    rates = Rates(1e9, 1e9, (*[4.0] * (len(WORKING_SETS) - 1), 1.0))
    alone, among = (limit_of(task.kernel, task.cases[0], rates, footprint=size) for size in (0, 2**30))
    assert (alone.seconds, among.seconds, among.bound) == (16 + 40 + 16 * 40, 16 + 40 + 4 * 16 * 40, "memory")


def test_a_global_pool_reads_all_of_its_input():
    module = module_of(relay.nn.global_avg_pool2d(image(64), layout="NHWC"))
    [task] = extract_tasks(module, [{"x": np.zeros((1, 64, 64, 16), "float32")}])
    limit = limit_of(task.kernel, task.cases[0], Rates(1e9, 1e9, (4.0,) * len(WORKING_SETS)))
    assert limit.seconds == 64 * 64 * 16 + 16


def test_a_small_budget_goes_to_the_slowest_layer(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(session, "rates_of", lambda machine: Rates(1e15, 1e15, (1e15,) * len(WORKING_SETS)))
    module = module_of(convolution(relay.nn.relu(convolution(pool(image(40)), 96, size=7)), 2, size=1, channels=96))
    inputs = {"x": random_data((1, 40, 40, 16)) / 100}
    results = relay.tune(module, inputs, log=tmp_path / "log", trials=2, tuner="random")
    assert [(result.name.split()[0], result.trials, result.failures) for result in results] == [
        ("pool", 0, 0),
        ("conv2d", 2, 0),
        ("conv2d", 0, 0),
    ]
    _, slowest, *others, whole = capsys.readouterr().out.splitlines()
    assert slowest.startswith(results[1].name) and ["not tried" in line for line in others] == [True, True]
    assert re.match(r"Whole model: [\d.]+ ms before, [\d.]+ ms after", whole)
    assert {str(record.workload) for record in logs.read_log(tmp_path / "log").records} == {results[1].name}
