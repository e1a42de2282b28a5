"""A user's own passes, and the context that decides which passes run."""

import pytest

import relay_ops as relay
from relay_ops import transform
from relay_ops.codegen.target import machine_for
from relay_ops.compiler.program import prepare
from relay_ops.store.cache import Cache
from relay_ops.transform.bind import with_params
from relay_ops.transform.pipeline import optimized
from tests.transform.graphs import assert_kept, conv, module_of, names, weights

X = relay.var("x", shape=(2, 3))
ONE = relay.const(1.0)
MODULE = module_of((X + (ONE + ONE)) * relay.exp(X) * relay.exp(X))


@transform.function_pass(opt_level=3, required=["FoldConstant"])
class Scale:
    def __init__(self, factor):
        self.factor = factor

    def transform_function(self, func, mod, ctx):
        return relay.Function(func.params, func.body * relay.const(self.factor))


@transform.pass_instrument
class Log:
    def __init__(self, skipped=None):
        self.lines, self.skipped = [], skipped

    def should_run(self, mod, info):
        return info.name != self.skipped

    def run_before_pass(self, mod, info):
        self.lines.append(info.name)


def test_a_function_pass_types_its_result_and_skips_marked_functions():
    module = relay.IRModule({"main": MODULE["main"], "kept": relay.Function([X], X).with_attr("SkipOptimization", 1)})
    result = Scale(2.0)(module)
    assert (Scale(2.0).factor, Scale(2.0).info.name) == (2.0, "Scale")
    assert result["main"].body.args[1].data == 2
    assert result["main"].body.checked_type == X.checked_type
    assert result["kept"].body is X


def test_a_module_pass_leaves_its_argument_alone():
    @transform.module_pass(opt_level=0)
    def extend(mod, ctx):
        mod["extra"] = -X
        return mod

    assert "extra" in extend(MODULE) and "extra" not in MODULE
    with pytest.raises(relay.Error, match="pass forgetful returned None"):
        transform.module_pass(lambda mod, ctx: None, opt_level=0, name="forgetful")(MODULE)


@pytest.mark.parametrize(
    ("options", "skipped", "expected"),
    [
        ({}, None, []),
        ({"opt_level": 3}, None, ["EliminateCommonSubexpr", "FoldConstant", "Scale", "InferType"]),
        ({"required_pass": ["EliminateCommonSubexpr"]}, "EliminateCommonSubexpr", ["EliminateCommonSubexpr"]),
        ({"opt_level": 3, "disabled_pass": ["Scale"]}, None, ["EliminateCommonSubexpr"]),
        ({"opt_level": 3}, "Scale", ["EliminateCommonSubexpr", "FoldConstant"]),
    ],
)
def test_the_context_chooses_the_passes(options, skipped, expected):
    log = Log(skipped)
    with transform.PassContext(instruments=[log], **options):
        result = transform.Sequential([transform.EliminateCommonSubexpr(), Scale(2.0)])(MODULE)
    assert log.lines == ["sequential", *expected]
    assert names(result)["exp"] == (1 if expected else 2)


def test_outside_a_context_built_in_passes_run_at_any_level():
    result = transform.Sequential([transform.EliminateCommonSubexpr(), Scale(2.0)])(MODULE)
    assert names(result) == {"add": 2, "exp": 1, "multiply": 2}


def test_timing_and_printing(capsys):
    with transform.PassContext(instruments=[transform.PassTimingInstrument()]):
        transform.Sequential([transform.PrintIR("here")])(MODULE)
        lines = transform.PassTimingInstrument.render().splitlines()
    assert [line.partition(":")[0] for line in lines] == ["sequential", "\tPrintIR"]
    assert capsys.readouterr().err.startswith(f"PrintIR(here):\n{MODULE}")


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({"opt_level": 2}, set()),
        ({"opt_level": 0}, {"multiply"}),
        ({"disabled_pass": ["BackwardFoldScaleAxis"]}, {"multiply"}),
        ({"disabled_pass": ["FoldConstant", "SimplifyExpr", "FoldScaleAxis", "AlterOpLayout"]}, {"multiply"}),
    ],
)
def test_a_compile_heeds_the_context(options, left):
    before = module_of(conv(conv(relay.var("x", shape=(1, 4, 5, 5)), 4, 4) * weights(4, 1, 1), 4, 4))
    with transform.PassContext(**options):
        after = optimized(before)
    assert set(names(after)) & {"multiply"} == left
    assert_kept(before, after, (1, 4, 5, 5))


def test_the_cache_tells_contexts_apart(tmp_path):
    def sums():
        return names(prepare(MODULE, machine_for("llvm"), Cache(tmp_path)).module)["add"]

    assert sums() == 1
    with transform.PassContext(disabled_pass=["FoldConstant"]):
        assert sums() == 2


def test_a_compile_applies_a_registered_legalization():
    relay.op.register_legalize("exp", lambda attrs, args, types: relay.abs(args[0]))
    try:
        assert names(with_params("compile", MODULE, None))["abs"] == 2
    finally:
        relay.op.get("exp").reset_attr("FTVMLegalize")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"disabled_pass": "FoldConstant"}, "must list the names of passes"),
        ({"opt_level": "3"}, "opt_level is '3'"),
        ({"config": {"typo": 1}}, "config holds 'typo'"),
        ({"config": {"tir.add_lower_pass": [(1, print)]}}, "not supported"),
    ],
)
def test_bad_contexts_are_refused(options, message):
    with pytest.raises(relay.Error, match=message):
        transform.PassContext(**options)
