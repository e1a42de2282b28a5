import pickle
import subprocess
import sys
from dataclasses import replace

import pytest

import relay_ops as relay
from relay_ops.codegen import choices as choices_module
from relay_ops.codegen.choices import Choices, workload_of
from relay_ops.codegen.describe import describe_plan
from relay_ops.codegen.lower import offered_knobs
from relay_ops.codegen.target import machine_for
from relay_ops.plan.steps import make_plan
from relay_ops.schedules.machine import MACHINES
from relay_ops.schedules.tuning.space import Space
from relay_ops.schedules.tuning.versions import version_of
from relay_ops.store import logs
from tests.tuning.support import MACHINE, kernel_of, resize, verdict

SMALL, NEAR = resize((1, 4, 40, 40), (80, 80)), resize((1, 4, 44, 44), (88, 88))
LARGE, GENERIC = resize((1, 4, 400, 400), (800, 800)), resize((1, 4, None, None), (80, 80))


@pytest.fixture
def choose(tmp_path, monkeypatch):
    monkeypatch.setattr(choices_module, "shipped_records", lambda target: [])

    def make(*records):
        logs.rewrite(tmp_path / "log", logs.Log(list(records)))
        return pickle.loads(pickle.dumps(Choices(MACHINE, [tmp_path / "log"])))

    return make


def config(module, number):
    return Space(offered_knobs(kernel_of(module), MACHINE)).config(number)


def test_exact_then_nearest_then_default(choose):
    first, second = verdict(SMALL, config(SMALL, 1)), verdict(LARGE, config(LARGE, 2))
    choices = choose(second, first)
    assert choices.config(kernel_of(LARGE)) == second.knobs
    assert choices.config(kernel_of(NEAR)) == first.knobs
    cubic = resize((1, 4, 40, 40), (80, 80), "cubic")
    origins = {"exact record": SMALL, "nearby record": NEAR, "), default": cubic}
    for origin, module in origins.items():
        assert origin in describe_plan(make_plan(module), choices)[0]
    assert choices.match(kernel_of(GENERIC)) is None


def test_a_record_with_knobs_that_are_not_offered_gives_way_to_the_next(choose):
    valid = verdict(LARGE, {})
    for knobs in ({"no such knob": 1}, dict.fromkeys(config(SMALL, 0), "no such value")):
        assert choose(verdict(SMALL, knobs), valid).match(kernel_of(SMALL)).record == valid


def test_records_that_never_apply(choose):
    good = verdict(SMALL, config(SMALL, 1))
    other_target = next(name for name in MACHINES if name != MACHINE.name)
    stale = replace(good, workload=replace(good.workload, version="0"))
    for record in (replace(good, best=False), replace(good, device=replace(good.device, target=other_target)), stale):
        assert choose(record).match(kernel_of(SMALL)) is None
        assert choose(record).digest([workload_of(kernel_of(GENERIC))]) == ""
    assert "earlier version" in describe_plan(make_plan(SMALL), choose(stale))[0]


def test_this_cpu_and_then_the_latest_are_preferred(choose):
    older, newer, foreign = (verdict(SMALL, config(SMALL, number), time=number) for number in (1, 2, 3))
    foreign = replace(foreign, device=replace(foreign.device, cpu="another"))
    assert choose(foreign, newer, older).match(kernel_of(SMALL)).record == newer
    assert choose(foreign).match(kernel_of(SMALL)).record == foreign


def test_records_survive_fusion_and_serve_other_frameworks():
    x = relay.var("x", shape=(1, 4, 40, 40))
    fused = relay.nn.relu(relay.nn.upsampling(x, 2, 2, method="bilinear"))
    pytorch = relay.Call("image.interpolate", [x, relay.const([80, 80], "int64")], {"mode": "bilinear"})
    for expr in (fused, pytorch):
        assert workload_of(kernel_of(relay.IRModule.from_expr(expr))) == workload_of(kernel_of(SMALL))


def test_the_digest_follows_only_records_that_could_apply(choose):
    record, workloads = verdict(SMALL, config(SMALL, 1)), [workload_of(kernel_of(GENERIC))]
    digest = choose(record).digest(workloads)
    unrelated = verdict(resize((1, 4, 40, 40), (80, 80), "cubic"), {})
    assert choose(replace(record, time=5, seconds=0.5), unrelated).digest(workloads) == digest
    assert choose(replace(record, knobs=config(SMALL, 2))).digest(workloads) != digest
    assert choose(record, verdict(LARGE, {})).digest(workloads) != digest


def test_a_cached_tuned_module_loads_without_the_compiler(tmp_path):
    log = tmp_path / "log"
    logs.append(log, [verdict(SMALL, config(SMALL, 1))])
    relay.compile(SMALL, tune_logs=log)
    script = f"""import sys; sys.modules["torch"] = None
import relay_ops as relay
from tests.tuning.support import resize
model = relay.compile(resize((1, 4, 40, 40), (80, 80)), tune_logs=[{str(log)!r}])
assert model.stats.loads == 1 and "tvm" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_missing_log_is_an_error():
    with pytest.raises(relay.Error, match=r"absent\.jsonl cannot be read"):
        relay.compile(SMALL, tune_logs=["absent.jsonl"])


@pytest.mark.parametrize("target", ["x86-avx512", "x86-avx2", pytest.param("cuda-sm_90", marks=pytest.mark.gpu)])
def test_the_shipped_records_are_for_todays_templates(target):
    """If this fails, run benchmarks.make_records."""
    records = logs.shipped_records(target)
    if not records:
        pytest.skip(f"no records ship for {target}")
    assert {(record.best, record.device.target) for record in records} == {(True, target)}
    found = {(record.workload.template, record.workload.version) for record in records}
    assert found == {(template, version_of(template, machine_for(target))) for template, _ in found}


def test_the_shipped_trials_teach_convolutions_products_and_attention():
    trials = logs.shipped_trials("x86-avx512")
    assert {record.workload.template for record in trials} >= {"conv2d", "depthwise", "matmul", "attention"}
    assert all(record.changes and not record.best for record in trials)
