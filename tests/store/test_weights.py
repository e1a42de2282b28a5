"""A weight is packed once, kept in the cache, and mapped by every module and process that needs it."""

import os
import pickle
import shutil
from pathlib import Path

import cloudpickle
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import relay_ops as relay
from relay_ops.codegen.lower import lower
from relay_ops.compiler import background
from relay_ops.schedules.machine import MACHINES
from relay_ops.store.cache import Cache
from tests.runtime.faults import flip
from tests.runtime.serving import make_calls_seem_slow, run, wait_for
from tests.support import both_tiers, plan_of

SIDE = 320


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RELAY_OPS_CACHE", str(tmp_path / "cache"))
    return Cache()


def whole(*shape, seed=0, dtype="float32"):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


@pytest.fixture
def weight(request):
    """Each test has its own, so that none finds another's still mapped."""
    return whole(SIDE, SIDE, seed=list(request.node.name.encode()))


def dense(weight):
    return relay.nn.dense(relay.var("x", shape=(relay.Any(), SIDE)), relay.const(weight))


def check(model, weight, rows=3):
    np.testing.assert_array_equal(model(whole(rows, SIDE)), whole(rows, SIDE) @ weight.T)


def save(path, weight, **options):
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n", SIDE]) for name in "xy")
    node = helper.make_node("Gemm", ["x", "w"], ["y"], transB=1)
    graph = helper.make_graph([node], "dense", [x], [y], [numpy_helper.from_array(weight, "w")])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path, **options)
    return path


def file_at(address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, stop = (int(end, 16) for end in line.split()[0].split("-"))
        if start <= address < stop:
            return Path(line.split()[-1])


def test_every_module_of_a_model_reads_one_mapped_copy(cache, weight):
    model = relay.compile(dense(weight), specialize=False)
    for rows in (1, 7, 197):
        model.specialize([whole(rows, SIDE)])
        check(model, weight, rows)
    arrays = [model._weights, *(each.weights for each in model._tiers.specialised.values())]
    (address,) = {tensor.data_ptr() for tensors in arrays for tensor in tensors}
    (entry,) = [entry for entry in cache.entries() if entry.label.startswith("packed weight")]
    assert (file_at(address), address % 64, model.stats.hits) == (entry.path, 0, 3)


def test_a_loaded_module_holds_its_weights_in_the_cache_and_not_in_the_file(cache, tmp_path, weight):
    path = save(tmp_path / "model.onnx", weight)
    for module in [relay.load(path), relay.load(path)]:
        path.write_bytes(bytes(100))
        data = module["main"].body.args[1].data
        assert file_at(data.ctypes.data).parent == cache.folder and not data.flags.writeable
        check(relay.compile(module), weight)
        assert pickle.loads(pickle.dumps(module)) == module


def test_a_new_process_neither_imports_nor_rewrites_nor_packs(tmp_path, weight):
    relay.compile(relay.load(save(tmp_path / "model.onnx", weight)))
    copy = shutil.copy(tmp_path / "model.onnx", tmp_path / "renamed.ONNX")
    code = f"""
        from relay_ops.codegen import packing
        from relay_ops.compiler import program
        program.optimized = program.make_plan = packing.load_module = None
        result = relay.compile(relay.load({str(copy)!r}))(np.ones((1, {SIDE}), "float32"))
        print(result[0, :5].tolist(), sorted(sys.modules.keys() & {{"onnx", "torch", "tvm"}}))
    """
    assert run(code) == f"{weight.sum(1)[:5].tolist()} []"


@pytest.mark.parametrize("options", [{}, {"save_as_external_data": True, "location": "data"}], ids=["own", "external"])
def test_a_file_that_changed_is_imported_again_whatever_its_size_and_time(tmp_path, weight, options):
    for each in (weight, -weight, weight):
        (tmp_path / "data").unlink(missing_ok=True)
        path = save(tmp_path / "model.onnx", each, **options)
        for file in tmp_path.glob("[dm]*"):
            os.utime(file, (0, 0))
        check(relay.compile(relay.load(path)), each)


def test_a_file_that_changes_as_it_is_imported_leaves_nothing_under_its_digest(tmp_path, weight, monkeypatch):
    from relay_ops.frontend import files

    path, imported = save(tmp_path / "model.onnx", weight), files._typed_module
    with monkeypatch.context() as patch:
        patch.setattr(files, "_typed_module", lambda *given: (imported(*given), save(path, -weight))[0])
        relay.load(path)
    check(relay.compile(relay.load(path)), -weight)


def test_the_shapes_and_the_parameter_file_are_part_of_an_import(tmp_path, weight):
    x, w = relay.var("x", shape=(3, SIDE)), relay.var("w", shape=weight.shape)
    (path := tmp_path / "model.relay").write_text(relay.IRModule.from_expr(relay.nn.dense(x, w)).astext())
    for each, rows in ((weight, 3), (-weight, 3), (-weight, 5)):
        (tmp_path / "w.params").write_bytes(relay.save_param_dict({"w": each}))
        check(relay.compile(relay.load(path, params=tmp_path / "w.params", shapes={"x": (rows, SIDE)})), each, rows)


@pytest.mark.parametrize("label", ["import", "program", "weight", "packed weight"])
def test_a_damaged_entry_is_made_again(cache, tmp_path, weight, label):
    path = save(tmp_path / "model.onnx", weight)
    relay.compile(relay.load(path))
    damaged = [entry for entry in cache.entries() if entry.label.startswith(label)]
    for entry in damaged:
        content = entry.path.read_bytes()
        entry.path.unlink()
        entry.path.write_bytes(flip(content))
    code = f"""
        import warnings
        with warnings.catch_warnings(record=True) as caught:
            result = relay.compile(relay.load({str(path)!r}))(np.eye({SIDE}, dtype="float32"))
        np.save({str(tmp_path / "result.npy")!r}, result)
        print(["damaged" in str(warning.message) for warning in caught])
    """
    assert run(code) == "[True]"
    np.testing.assert_array_equal(np.load(tmp_path / "result.npy"), weight.T)
    assert all(cache.read(entry.path.name) for entry in damaged)


def test_a_background_build_is_not_sent_the_weights(cache, weight, monkeypatch):
    make_calls_seem_slow(monkeypatch)
    model = relay.compile(dense(weight))
    cache.clear()
    assert len(cloudpickle.dumps(model._job)) < weight.nbytes / 10
    cache.clear()
    for _ in range(3):
        check(model, weight)
    background.wait_until_idle()
    check(model, weight)
    assert model.stats.hits == 1


def test_weights_too_large_for_the_cache_stay_in_memory_and_evict_nothing(cache, weight, monkeypatch):
    monkeypatch.setenv("RELAY_OPS_CACHE_LIMIT", str(2 * weight.nbytes))
    model = relay.compile(dense(weight))
    assert not [entry for entry in cache.entries() if "weight" in entry.label]
    job = pickle.loads(cloudpickle.dumps(model._job))
    assert job.program.module == model._job.program.module
    model.specialize([whole(3, SIDE)])
    check(model, weight)
    assert relay.compile(dense(weight)).stats.builds == 0


def test_a_folder_holds_the_form_that_each_of_its_targets_reads(tmp_path, weight):
    from relay_ops.cli import main
    from relay_ops.codegen.target import supported_targets

    targets = [word for target in MACHINES for word in ("--target", target)]
    arguments = ["build", str(save(tmp_path / "model.onnx", weight)), "-o", str(tmp_path / "deploy"), *targets]
    assert main([*arguments, "--specialize", f"x=3,{SIDE}"]) == 0
    sizes = [file.stat().st_size for file in (tmp_path / "deploy").glob("weights*.bin")]
    assert len(sizes) > 1 and max(sizes) < 1.15 * weight.nbytes
    for target in supported_targets():
        model = relay.runtime.load(tmp_path / "deploy", target=target)
        check(model, weight, 3)
        check(model, weight, 4)
        assert (model.stats.hits, model._weights[0].data_ptr() % 64) == (1, 0)


def image(channels, dtype="float32"):
    return relay.var("x", shape=(1, relay.Any(), relay.Any(), channels), dtype=dtype)


def layer(name, data, weight, *operands, **attrs):
    layouts = {"data_layout": "NHWC", "kernel_layout": "HWIO"}
    return relay.Call(name, [data, relay.const(weight), *operands], layouts | attrs)


QUANTISED = [*map(relay.const, np.int32([3, 1])), *map(relay.const, np.float32([1, 1]))]


@pytest.mark.parametrize(
    "expr",
    [
        layer("nn.conv2d", image(8), whole(1, 1, 8, 24)),
        layer("nn.conv2d", image(32), whole(3, 3, 32, 32) + 0.25),
        layer("nn.conv2d_transpose", image(8), whole(4, 4, 8, 16), strides=(2, 2)),
        layer("qnn.conv2d", image(8, "uint8"), whole(3, 3, 8, 16, dtype="int8"), *QUANTISED),
        layer("qnn.conv2d", image(8, "uint8"), whole(3, 3, 1, 8, dtype="int8"), *QUANTISED, groups=8),
        layer("nn.conv2d", image(8, "float16"), whole(3, 3, 1, 8, dtype="float16"), groups=8),
        relay.nn.dense(relay.var("x", shape=(1, 64)), relay.const(whole(48, 64))),
        relay.nn.matmul(relay.var("x", shape=(relay.Any(), 2, 5, 8)), relay.const(whole(2, 8, 24))),
    ],
    ids=["pointwise", "winograd", "transposed", "8-bit", "8-bit depthwise", "half depthwise", "one row", "batch"],
)
def test_no_kernel_packs_a_constant_in_a_call(expr):
    """Lowering refuses a kernel that has a packer and still reads the constant as it came."""
    (kernel,) = [kernel for kernel in plan_of(expr).kernels if kernel.anchor]
    assert all(list(lower(kernel, machine, "kernel", {}).packers) == [1] for machine in MACHINES.values())


def test_a_constant_that_others_read_too_keeps_its_own_form():
    w, x, data = relay.const(weight := whole(24, 24)), relay.var("x", shape=(24, 24)), whole(24, 24, seed=1)
    outputs = relay.Tuple([relay.nn.matmul(x, w) + w, relay.nn.matmul(x * x, w), x - w, w])
    for found in both_tiers(outputs, {"x": data}):
        np.testing.assert_array_equal(found, [data @ weight + weight, data**2 @ weight, data - weight, weight])


def test_weights_whose_zero_point_comes_with_the_call_are_packed_in_it():
    weight, data = whole(24, 16, dtype="int8"), whole(5, 16, dtype="int8")
    x, zero = relay.var("x", shape=(relay.Any(), 16), dtype="int8"), relay.var("zero", shape=(), dtype="int32")
    model = relay.compile(relay.Call("qnn.dense", [x, relay.const(weight), QUANTISED[0], zero, *QUANTISED[2:]]))
    for point in (0, -7):
        np.testing.assert_array_equal(model(data, point), (data.astype(int) - 3) @ (weight.astype(int) - point).T)


def test_a_model_that_is_gone_unmaps_its_weights(cache, weight):
    check(relay.compile(dense(weight), specialize=False), weight)
    assert str(cache.folder) not in Path("/proc/self/maps").read_text()


def test_a_background_build_with_no_memory_to_pack_leaves_the_builder_serving(weight, monkeypatch):
    def exhausted(*_):
        raise MemoryError("no room to pack")

    make_calls_seem_slow(monkeypatch)
    failing, other = relay.compile(dense(weight)), relay.compile(dense(-weight))
    monkeypatch.setattr(failing._tiers, "_ready", exhausted)
    with pytest.warns(UserWarning, match="the generic module serves on: no room to pack"):
        for _ in range(3):
            check(failing, weight)
        wait_for(lambda: not failing._tiers.in_background)
        background.wait_until_idle()
    for _ in range(3):
        check(other, -weight)
    background.wait_until_idle()
    assert other._tiers.specialised


def test_entries_are_read_only_so_that_a_copy_over_the_cache_cannot_change_mapped_weights(cache, weight):
    relay.compile(dense(weight))
    assert {entry.path.stat().st_mode & 0o777 for entry in cache.entries()} == {0o400}
