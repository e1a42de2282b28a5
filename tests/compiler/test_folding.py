import numpy as np
import pytest

import relay_ops as relay
from relay_ops.cli import main
from relay_ops.codegen import folding
from relay_ops.codegen.choices import Choices
from relay_ops.codegen.target import machine_for
from relay_ops.graph.elaborate import Example
from relay_ops.plan import fixed
from relay_ops.plan.bands.settings import Banding, banding
from relay_ops.store.cache import Cache
from relay_ops.transform.pipeline import optimized
from relay_ops.tuning.tasks import extract_tasks

TABLE = np.arange(12, dtype="float32").reshape(1, 1, 3, 4)


def positions():
    """Adds a resized table and a wave to each image, and returns the wave too."""
    x = relay.var("x", shape=(2, 1, relay.Any(), relay.Any()))
    size = relay.strided_slice(relay.shape_of(x), [2], [4])
    table = relay.image.resize2d(
        relay.const(TABLE),
        size,
        method="nearest_neighbor",
        rounding_method="floor",
        coordinate_transformation_mode="asymmetric",
    )
    width = relay.cast(relay.take(size, relay.const(1)), "float32")
    wave = relay.sin(relay.arange(relay.const(0.0), width, relay.const(1.0)))
    return relay.IRModule.from_expr(relay.Tuple([x + table + relay.cumsum(wave), relay.reshape(wave, (1, -1))]))


def plan_for(module, shape, target="cpu"):
    return folding.specialised_plan(optimized(module), [Example(shape)], Choices(machine_for(target)), Cache())


def folded_bytes(plan):
    return sorted(step.data.nbytes for step in plan.steps if step.data is not None)


def test_what_needs_only_sizes_and_weights_is_computed_once_in_a_model_and_in_its_folder(tmp_path):
    plan = plan_for(positions(), (2, 1, 6, 8))
    assert folded_bytes(plan) == [8 * 4, 6 * 8 * 4]
    assert not any("resize" in kernel.name or "cumsum" in kernel.name for kernel in plan.kernels)
    data, wave = np.ones((2, 1, 6, 8), "float32"), np.sin(np.arange(8, dtype="float32"))
    model = relay.compile(positions(), specialize=False)
    model.specialize([data])
    model.export(tmp_path / "folder")
    for runner in (model, relay.runtime.load(tmp_path / "folder")):
        for _ in range(2):
            total, own = runner(data)
            np.testing.assert_allclose(total, data + TABLE.repeat(2, 2).repeat(2, 3) + wave.cumsum(), atol=1e-5)
            np.testing.assert_allclose(own, [wave], atol=1e-6)
            own[:] = 7  # A result is the caller's to change.
        assert runner.stats.hits == 2


def test_what_is_computed_once_is_neither_listed_nor_tuned(tmp_path, capsys):
    (tmp_path / "model.relay").write_text(positions().astext())
    assert main(["inspect", str(tmp_path / "model.relay"), "--input", "x=2x1x6x8"]) == 0
    generic, specialised = (part for part in capsys.readouterr().out.split("\n\n") if part.startswith("Kernels"))
    assert "resize" in generic and "resize" not in specialised
    tasks = extract_tasks(optimized(positions()), [{"x": np.ones((2, 1, 6, 8), "float32")}])
    assert [task.workload.generic for task in tasks if task.workload.template == "resize"] == [True]


def test_a_model_with_sizes_that_kernels_decide_has_its_tasks_too():
    [total, _] = positions()["main"].body.fields
    found = relay.cast(relay.argwhere(relay.greater(total, relay.const(9.0))), "float32")
    module = optimized(relay.IRModule.from_expr(relay.nn.softmax(found)))
    tasks = extract_tasks(module, [{"x": np.ones((2, 1, 6, 8), "float32")}])
    assert "softmax" in [task.workload.template for task in tasks]


def test_a_specialised_module_loads_where_a_fixed_tensor_is_empty():
    x = relay.var("x", shape=(2, relay.Any()))
    model = relay.compile(relay.IRModule.from_expr(x + relay.cumsum(relay.ones_like(x), axis=1)), specialize=False)
    model.specialize([empty := np.ones((2, 0), "float32")])
    assert model(empty).shape == (2, 0) and model.stats.hits == 1


def test_chains_read_what_is_folded():
    x = relay.var("x", shape=(1, 1, relay.Any(), 4))
    ramp = relay.cumsum(relay.ones_like(x), axis=2)
    module = relay.IRModule.from_expr(
        relay.nn.upsampling(relay.nn.upsampling(x, 2, 1) + relay.tile(ramp, (1, 1, 2, 1)), 1, 2)
    )
    data = np.arange(24, dtype="float32").reshape(1, 1, 6, 4)
    assert folded_bytes(plan_for(module, data.shape))
    with banding(Banding(rows=2)):
        model = relay.compile(module, specialize=False)
        model.specialize([data])
    np.testing.assert_array_equal(model(data), (data.repeat(2, 2) + np.arange(12)[:, None] % 6 + 1).repeat(2, 3))


def test_a_module_keeps_no_more_than_the_limit_and_a_gpus_nothing(monkeypatch):
    assert not folded_bytes(plan_for(positions(), (2, 1, 6, 8), "cuda-sm_90"))
    monkeypatch.setattr(fixed, "MAX_FOLDED_BYTES", 100)
    assert folded_bytes(plan_for(positions(), (2, 1, 6, 8))) == [8 * 4]


def test_indices_that_follow_from_sizes_are_still_checked():
    x = relay.var("x", shape=(2, relay.Any()))
    length = relay.take(relay.shape_of(x), relay.const(1))
    indices = relay.cumsum(relay.full(relay.const(1), relay.reshape(length, (1,)), "int32"))
    module = relay.IRModule.from_expr(x + relay.take(relay.const(np.arange(50, dtype="float32")), indices, mode="fast"))
    assert folded_bytes(plan_for(module, (2, 40)))
    model = relay.compile(module, specialize=False)
    good, bad = np.zeros((2, 40), "float32"), np.zeros((2, 60), "float32")
    for data in (good, bad):
        model.specialize([data])
    np.testing.assert_array_equal(model(good), good + np.arange(1, 41))
    with pytest.raises(relay.Error, match="take"):
        model(bad)
