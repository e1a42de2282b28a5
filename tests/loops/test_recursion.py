import pytest

import relay_ops as relay
from relay_ops.cli import main
from relay_ops.plan.steps import make_plan
from relay_ops.transform.flow import Flow
from relay_ops.transform.pipeline import optimized
from tests import emulator, reference
from tests.loops.programs import PROGRAMS, program
from tests.support import assert_matches


def assert_as_reference(outputs, module, inputs):
    for actual, expected in zip(outputs, reference.run(module, inputs), strict=True):
        assert_matches(actual, expected)


@pytest.mark.parametrize("name", PROGRAMS)
def test_both_tiers_agree_with_the_reference(name):
    module, runs = program(name)
    model = relay.compile(module, specialize=False)
    for inputs in runs:
        assert_as_reference(model.run(inputs), module, inputs)
    model.specialize(runs[1])
    assert_as_reference(model.run(runs[1]), module, runs[1])


@pytest.mark.parametrize("name", PROGRAMS)
def test_text_and_passes_keep_the_meaning(name):
    module, runs = program(name)
    passes = relay.transform
    assert Flow(module, "main", expands=lambda op: True).is_rewritable
    assert relay.parse(module.astext()) == module
    for rewrite in (
        optimized,
        passes.FoldConstant(),
        passes.FuseOps(),
        passes.EliminateCommonSubexpr(),
        passes.DeadCodeElimination(),
        passes.InferType(),
    ):
        rewritten = relay.parse(rewrite(module).astext())
        assert_as_reference(reference.run(rewritten, runs[1]), module, runs[1])
        make_plan(optimized(rewritten))


@pytest.mark.parametrize("name", ["growing", "mutual"])
def test_on_a_gpu(name):
    module, runs = program(name)
    with emulator.emulated():
        model = relay.compile(module, "cuda", specialize=False)
        for inputs in runs:
            assert_as_reference(model.run(inputs), module, inputs)


def test_in_an_exported_folder(tmp_path):
    module, runs = program("growing")
    (tmp_path / "loop.relay").write_text(module.astext())
    assert main(["build", str(tmp_path / "loop.relay"), "-o", str(tmp_path / "folder"), "--target", "cpu"]) == 0
    model = relay.runtime.load(tmp_path / "folder")
    for inputs in runs:
        assert_as_reference(model.run(inputs), module, inputs)


def test_a_global_function_may_be_called_as_an_expression():
    module, _ = program("tail")
    module["main"] = relay.Function([], module["sum"](relay.const(4), relay.const(0)))
    assert reference.run(optimized(module), {}) == [10]
