import numpy as np
import pytest

import relay_ops as relay
from relay_ops.plan.steps import make_plan
from relay_ops.tuning.calls import Run
from relay_ops.tuning.nearby import a_third_larger
from relay_ops.tuning.tasks import extract_tasks, runs_of

HEAD = "def @main(%x: Tensor[(1, 2, ?, ?), float32], %s: float32)"


def example(size, scale=1.5):
    return {"x": np.zeros((1, 2, size, size), "float32"), "s": scale}


def outputs(task):
    return [case.tensors[-1].shape[2] for case in task.cases]


def test_equal_kernels_are_one_task_and_the_generic_one_takes_every_shape():
    module = relay.parse(HEAD + "{ (dyn.nn.upsampling(%x, %s, %s), nn.relu(dyn.nn.upsampling(tanh(%x), %s, %s))) }")
    tasks = extract_tasks(module, [example(10)])
    assert [(task.workload.generic, task.calls, outputs(task)) for task in tasks] == [(False, 2, [15]), (True, 2, [15])]
    tasks = extract_tasks(module, [example(10), example(5, 2.5), example(10)])
    assert [(task.workload.generic, outputs(task)) for task in tasks] == [
        (False, [15]),
        (False, [13]),
        (True, [15, 13]),
    ]


def test_a_branch_that_is_not_taken_has_no_task():
    module = relay.parse(HEAD + "{ if (less(%s, 2f)) { dyn.nn.upsampling(%x, %s, %s) } else { %x } }")
    assert [len(extract_tasks(module, [example(8, scale)])) for scale in (1.5, 3.0)] == [2, 0]


@pytest.mark.parametrize(
    ("body", "size", "larger"),
    [
        ("tanh(%x)", 30, 40),
        ("nn.space_to_depth(%x, block_size=32)", 96, 128),
        ("nn.space_to_depth(%x, block_size=14)", 70, 98),
        ("tanh(%x)", 4, None),
    ],
)
def test_the_nearby_example_is_a_third_larger_and_one_that_the_model_takes(body, size, larger):
    [run] = runs_of(relay.parse(HEAD + "{" + body + "}"), [example(size)])
    near = a_third_larger(run)
    assert (near and near.inputs["x"].shape) == (larger and (1, 2, larger, larger))


def test_a_size_that_a_kernel_computes():
    module = relay.parse(HEAD + "{ %0 = add(tanh(%s), 1f); dyn.nn.upsampling(%x, %0, %0) }")
    run = Run(module, make_plan(module), example(100, 0.5))
    assert run.calls(run.specialised)[-1][1].tensors[-1].shape == (1, 2, 146, 146)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": {"x": 1}}, "each of"),
        ({"inputs": []}, "empty"),
        ({"inputs": example(4, -1.0)}, "positive"),
        ({"trials": 0}, "trials is 0"),
        ({"minutes": float("nan")}, "minutes"),
        ({"tuner": "ga"}, "xgb, random, exhaustive"),
        ({"target": "abacus"}, "abacus"),
        ({"key": "k"}, "no tracker"),
        ({"tracker": "127.0.0.1"}, "HOST:PORT"),
        ({"tracker": "127.0.0.1:1"}, "needs a key"),
        ({"log": None}, "must be a path"),
        ({"log": "no/such/folder"}, "cannot be written"),
    ],
)
def test_bad_arguments(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(relay.Error, match=message):
        module = relay.parse(HEAD + "{ dyn.nn.upsampling(%x, %s, %s) }")
        relay.tune(module, **{"inputs": example(4), "log": "log", **options})
    assert not list(tmp_path.iterdir())
