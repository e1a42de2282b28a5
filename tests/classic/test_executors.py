"""`relay.build`, the virtual machine and `create_executor`."""

import io
import json
import tarfile

import numpy as np
import pytest
from relay_ops.classic.runtime.vm import Executable, VirtualMachine

import relay_ops
import relay_ops.classic as tvm
from relay_ops.classic import relay
from relay_ops.classic.contrib import graph_executor
from relay_ops.codegen.target import supported_targets
from relay_ops.executors.target import machines_for
from tests import emulator
from tests.stored import FORMATS
from tests.support import assert_matches

X = np.arange(6, dtype="float32").reshape(2, 3)
WEIGHT = np.arange(12, dtype="float32").reshape(4, 3) - 5
CPU = tvm.cpu()


def layer(rows=2):
    x, weight = relay.var("x", shape=(rows, 3)), relay.var("weight", shape=WEIGHT.shape)
    return tvm.IRModule.from_expr(relay.Function([x, weight], relay.Tuple([relay.nn.dense(x, weight), -x])))


def awkward():
    """Its parameters are `x`, `x` again, a nested tuple, and one with the name that the second would be given."""
    first, second, third = (relay.var(name, shape=X.shape) for name in ("x", "x", "x_1"))
    tensor = relay.TensorType(X.shape)
    pair = relay.var("pair", relay.TupleType([tensor, relay.TupleType([tensor])]))
    inner = relay.TupleGetItem(relay.TupleGetItem(pair, 1), 0)
    body = relay.Tuple([first - second, relay.Tuple([relay.TupleGetItem(pair, 0) * inner + third])])
    return relay.Function([first, second, pair, third], body)


AWKWARD_INPUTS = (X, 3 * X, (X + 1, (X + 2,)), 5 * X)


def check_awkward(result):
    assert_matches(result[0].numpy(), X - 3 * X)
    assert_matches(result[1][0].numpy(), (X + 1) * (X + 2) + 5 * X)


def started(lib, device=CPU):
    return graph_executor.GraphModule(lib["default"](device))


@pytest.fixture(scope="module")
def unbound():
    return relay.build(layer(), "llvm")


@pytest.fixture(scope="module")
def bound():
    return relay.build(layer(), "llvm", params={"weight": tvm.nd.array(WEIGHT)})


@pytest.fixture(scope="module")
def saved(bound, tmp_path_factory):
    bound.export_library(path := tmp_path_factory.mktemp("library") / "layer.so")
    return path


def test_weights_that_are_set_can_change_between_runs(unbound):
    module = started(unbound)
    output = module.get_output(0)
    module.set_input(0, X.astype("float64"))
    module.load_params(tvm.runtime.save_param_dict({"weight": WEIGHT}))
    module.run()
    first = output.numpy()
    module.get_input("weight").copyfrom(2 * WEIGHT)
    module["run"]()
    assert_matches(first, X @ WEIGHT.T)
    assert_matches(output.numpy(), 2 * X @ WEIGHT.T)
    assert_matches(module.get_output(1, tvm.nd.empty((2, 3))).numpy(), -X)
    assert (module.get_num_inputs(), module.get_num_outputs()) == (2, 2)
    assert (module.get_input_index("weight"), module.get_input_index("other")) == (1, -1)
    assert module.get_input_info() == ({"x": (2, 3), "weight": (4, 3)}, {"x": "float32", "weight": "float32"})


def test_only_the_zero_copy_methods_share_memory(bound):
    module, x, out = started(bound), X.copy(), tvm.nd.empty((2, 3))
    module.set_input("x", x)
    x += 1
    module.run()
    module.get_output(1).numpy().fill(7)
    assert_matches(module.get_output(1).numpy(), -X)
    module.set_input_zero_copy("x", x)
    module.set_output_zero_copy(1, out)
    x += 1
    module.run()
    assert_matches(out.numpy(), -(X + 2))


def test_executors_share_weights(unbound):
    first, second = started(unbound), started(unbound)
    second.share_params(first, tvm.runtime.save_param_dict({"weight": WEIGHT}))
    first.set_input(weight=3 * WEIGHT)
    second.run(x=X)
    assert_matches(second.get_output(0).numpy(), 3 * X @ WEIGHT.T)


def test_the_older_three_results_and_bound_weights_given_again(bound):
    graph, lib, params = bound
    module = graph_executor.create(graph, lib, CPU)
    module.set_input(**params)
    module.run(x=X, weight=WEIGHT)
    assert_matches(module.get_output(0).numpy(), X @ WEIGHT.T)
    with pytest.warns(UserWarning, match="'wieght' is ignored"):
        module.set_input(wieght=WEIGHT)


def test_a_build_is_the_module_that_compile_makes(bound):
    assert relay_ops.compile(layer(), params={"weight": WEIGHT})._library is bound["default"](CPU)._model._library


def test_a_benchmark_lasts_as_long_as_it_is_asked_to(bound):
    module, runs = started(bound), []
    module.module.run = lambda: runs.append(None)
    result = module.benchmark(CPU, repeat=3, number=2, min_repeat_ms=5, x=X)
    assert len(result.results) == 3 and result.min <= result.median <= result.max
    assert len(runs) * result.max >= 3 * 0.005 and "mean (ms)" in str(result)
    assert_matches(module.get_input("x").numpy(), X)


def test_free_dims_on_both_executors():
    module = layer(relay.Any())
    graph, machine = started(relay.build(module, "llvm")), VirtualMachine(relay.vm.compile(module, "llvm"), CPU)
    for x in (X, X[:1]):
        graph.run(x=x, weight=WEIGHT)
        assert_matches(graph.get_output(0).numpy(), x @ WEIGHT.T)
        assert_matches(machine.run(WEIGHT, x=tvm.nd.array(x))[0].numpy(), x @ WEIGHT.T)
    machine.set_one_input("main", x=X)
    machine.invoke_stateful("main")
    assert_matches(machine.get_outputs()[1].numpy(), -X)


@pytest.mark.parametrize("kind", ["debug", "graph", "vm", "aot"])
def test_tuples_and_names_that_repeat(kind):
    check_awkward(relay.create_executor(kind).evaluate(awkward())(*AWKWARD_INPUTS))


def test_compile_gives_each_tensor_a_name_of_its_own():
    model = relay_ops.compile(awkward())
    assert list(model.inputs) == ["x", "x_2", "pair.0", "pair.1.0", "x_1"]
    assert_matches(model(X, 3 * X, X, X, X)[0], X - 3 * X)


def test_an_expression_may_call_main_and_have_bound_variables():
    x, module = relay.var("x"), layer()
    call = relay.GlobalVar("main")(x, relay.const(WEIGHT))
    result = relay.create_executor(mod=module).evaluate(call, binds={x: tvm.nd.array(X)})
    assert_matches(result[0].numpy(), X @ WEIGHT.T)
    assert module == layer()


def test_a_saved_library_runs_here_at_full_speed_and_on_any_cpu(saved, tmp_path):
    module = started(tvm.runtime.load_module(saved))
    module.run(x=X, weight=WEIGHT)
    assert_matches(module.get_output(0).numpy(), X @ WEIGHT.T)
    assert module.module._model.target == supported_targets()[0]
    with tarfile.open(saved) as archive:
        archive.extractall(tmp_path, filter="data")
    assert_matches(relay_ops.runtime.load(tmp_path, target="portable")(X)[0], X @ WEIGHT.T)


def test_a_saved_executable_outlives_its_file(tmp_path):
    code, lib = relay.vm.compile(awkward(), "portable").save()
    lib.export_library(tmp_path / "lib.tar")
    loaded = tvm.runtime.load_module(tmp_path / "lib.tar")
    (tmp_path / "lib.tar").unlink()
    check_awkward(VirtualMachine(Executable.load_exec(code, loaded), CPU).run(*AWKWARD_INPUTS))


def test_code_that_this_cpu_cannot_run_is_still_built_and_saved(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("relay_ops.runtime.cpu.cpu_flags", frozenset)
        lib = relay.build(layer(), "llvm -mcpu=core-avx2")
        lib.export_library(tmp_path / "lib.tar")
        for each in (lib, tvm.runtime.load_module(tmp_path / "lib.tar")):
            with pytest.raises(tvm.TVMError, match="x86-avx2 cannot run on this CPU"):
                started(each)


def test_format_1_still_loads():
    module = started(tvm.runtime.load_module(FORMATS / "library-1.tar"))
    module.run(x=X, weight=WEIGHT)
    assert_matches(module.get_output(0).numpy(), X @ WEIGHT.T)


def repacked(changes):
    with tarfile.open(FORMATS / "library-1.tar") as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive}
    files["library.json"] = json.dumps(json.loads(files["library.json"]) | changes.pop("header", {})).encode()
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        for name, data in (files | changes).items():
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: b"\x7fELF" + bytes(2000), "relay-ops did not export it"),
        (lambda: repacked({})[:3000], "damaged"),
        (lambda: repacked({"header": {"format": 2}}), "upgrade"),
        (lambda: repacked({"header": {"places": [3]}}), "does not list the model's inputs"),
        (lambda: repacked({"weights.bin": b"other"}), "lib.so/weights.bin is damaged"),
    ],
)
def test_a_file_that_cannot_be_loaded(content, message, tmp_path):
    (tmp_path / "lib.so").write_bytes(content())
    with pytest.raises(tvm.TVMError, match=message):
        started(tvm.runtime.load_module(tmp_path / "lib.so"))


def test_on_a_gpu(tmp_path):
    with emulator.emulated():
        assert tvm.cuda().exist and not tvm.cuda(5).exist
        lib = relay.build(layer(), tvm.target.Target(tvm.target.cuda(), host="llvm"))
        lib.export_library(tmp_path / "lib.so")
        for each in (lib, tvm.runtime.load_module(tmp_path / "lib.so")):
            module = started(each, tvm.cuda())
            module.run(x=tvm.nd.array(X, tvm.cuda()), weight=WEIGHT)
            assert_matches(module.get_output(0).numpy(), X @ WEIGHT.T)


@pytest.mark.parametrize(
    ("target", "names"),
    [
        ("llvm -keys=cpu -libs=cblas -mattr=+avx2", {supported_targets()[0], "portable"}),
        ("llvm -mcpu=skylake-avx512 -mattr=+fma,-avx512f", {"portable"}),
        ({"kind": "llvm", "mcpu": "core-avx2"}, {"x86-avx2"}),
        (tvm.target.cuda(arch="sm_80"), {"cuda-sm_80"}),
    ],
)
def test_targets(target, names):
    assert {machine.name for machine in machines_for(tvm.target.Target(target))} == names


def test_the_target_that_is_entered_is_the_default():
    with tvm.target.Target("llvm"):
        assert started(relay.build(layer())).get_num_inputs() == 2
    assert tvm.target.Target.current() is None


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda lib: relay.build(layer()), "there is no target"),
        (lambda lib: relay.build(layer(), "opencl"), "'opencl' is not supported"),
        (lambda lib: relay.build(layer(), ["llvm", "cuda"]), "2 targets"),
        (lambda lib: relay.build(layer(), "llvm", None, {"weight": WEIGHT}), "give weights as params"),
        (lambda lib: relay.build(awkward(), "llvm", params={"x": X}), "names 2 inputs"),
        (lambda lib: relay.backend.Runtime("crt"), "microTVM is left out"),
        (lambda lib: relay.create_executor("jit"), "debug, graph, vm, aot"),
        (lambda lib: relay.create_executor().evaluate(awkward())(X, X, X, X), "'pair' must be a tuple of 2"),
        (lambda lib: relay.create_executor().evaluate(awkward())(X, X, X, x=X), "give them by position"),
        (lambda lib: relay.create_executor().evaluate(awkward())(X), "1 inputs were given"),
        (lambda lib: lib["default"](tvm.cuda()), r"cannot run on cuda\(0\)"),
        (lambda lib: lib["other"], "it has default"),
        (lambda lib: lib.export_library("lib.so", cc="aarch64-linux-gnu-gcc"), "takes no cc"),
        (lambda lib: started(lib).set_input("y", X), "the inputs are x"),
        (lambda lib: started(lib).set_input("x", X.T), r"has shape \(3, 2\)"),
        (lambda lib: started(lib).set_input("weight", WEIGHT), "it is a constant"),
        (lambda lib: started(lib).run(weight=2 * WEIGHT), "it is a constant"),
        (lambda lib: started(lib).get_output(2), "from 0 to 1"),
        (lambda lib: VirtualMachine(lib, CPU), "must come from relay.vm.compile"),
        (lambda lib: tvm.runtime.load_module("nowhere.so"), "No such file"),
        (lambda lib: tvm.nd.array(["text"]), "must hold numbers"),
    ],
)
def test_refusals(bound, action, message):
    with pytest.raises(tvm.error.TVMError, match=message):
        action(bound)
