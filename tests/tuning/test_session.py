import time
from dataclasses import replace

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.codegen.choices import Choices
from relay_ops.schedules.tuning.space import Space
from relay_ops.store import logs
from relay_ops.tuning import acceptance, session, timing
from relay_ops.tuning.history import History
from relay_ops.tuning.lab import Lab
from relay_ops.tuning.rates import WORKING_SETS, Rates
from relay_ops.tuning.report import closing_table
from relay_ops.tuning.session import Session, Settings
from relay_ops.tuning.tasks import extract_tasks
from relay_ops.tuning.trials import Trials
from tests.support import plan_of
from tests.tuning.support import MACHINE, doubling, kernel_of, vector, verdict


@pytest.fixture(scope="module")
def lab():
    with Lab("cpu") as started:
        yield started


@pytest.fixture
def tune(lab, tmp_path):
    def run(module, examples, **settings):
        started = Session(lab, tmp_path / "log", logs.read_for_writing(tmp_path / "log").records)
        tasks = extract_tasks(module, examples)
        return started.run(tasks if len(examples) > 1 else tasks[:1], Settings(**settings))

    return run


def test_a_bad_candidate_costs_one_trial_and_never_wins(tune, tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "TRIAL_SECONDS", 3)
    module = doubling(["slow", "crashes", "wrong", "short", "raises", "hangs", "slower", "fast"])
    [result] = tune(module, [vector()], tuner="exhaustive")
    assert (result.trials, result.failures, result.knobs) == (7, 5, {"way": "fast"})
    errors = {record.knobs["way"]: record.error for record in logs.read_log(tmp_path / "log").records}
    causes = {"crashes": "crashed", "wrong": "differs", "short": "differs", "raises": "no such way", "hangs": "over"}
    assert all(cause in errors[way] for way, cause in causes.items()), errors


def test_the_default_stands_unless_it_is_beaten(tune):
    [result] = tune(doubling(["fast", "same code", "slow"]), [vector()])
    assert (result.trials, result.knobs, result.speedup) == (2, {}, 1)


def test_several_shapes_tune_the_generic_module_and_invalidate_its_cache(tune, tmp_path):
    module = doubling(["slow", "fast"])
    relay.compile(module)
    results = tune(module, [vector(8), vector(20)])
    assert [result.knobs for result in results] == [{"way": "fast"}] * 3
    assert Choices(MACHINE, tmp_path / "log").config(kernel_of(module)) == {"way": "fast"}
    model = relay.compile(module, tune_logs=[tmp_path / "log"])
    assert model._job.key != relay.compile(module)._job.key
    np.testing.assert_array_equal(model(vector(5)["x"]), [0, 2, 4, 6, 8])


def test_the_budget_goes_where_the_time_does_and_a_finished_session_adds_nothing(tune, tmp_path):
    module = doubling(["slow", *(f"slow {n}" for n in range(30))])
    small, large, generic = tune(module, [vector(1), vector(100)], trials=12, tuner="random")
    assert small.trials + large.trials + generic.trials == 12
    assert small.trials < min(generic.trials, large.trials)
    before = (tmp_path / "log").read_text()
    assert tune(module, [vector(1), vector(100)], trials=12, tuner="random")[1:] == [large, generic]
    assert (tmp_path / "log").read_text() == before


def test_trials_follow_the_distance_from_the_limit_and_a_generic_kernel_counts_half():
    def waiting(task, seconds, limit):
        entry = History(task, Space({"knob": range(99)}), [])
        entry.default_seconds, entry.limit_seconds = seconds, limit
        return entry

    specialised, generic = extract_tasks(doubling(["fast"]), [vector()])
    entries = [waiting(specialised, 5, 1), waiting(generic, 5, 1), waiting(specialised, 9, 8), waiting(generic, 99, 95)]
    quotas = session.share_out(entries, 14, Settings())
    assert [quotas[entry] for entry in entries] == [8, 4, 2, 0]


def test_a_task_at_its_limit_is_skipped_and_says_so(tune, monkeypatch):
    monkeypatch.setattr(session, "rates_of", lambda machine: Rates(1, 1, (1,) * len(WORKING_SETS)))
    [result] = tune(doubling(["slow", "fast"]), [vector()])
    assert result.trials == 0 and "at the limit" in closing_table([result])


@pytest.mark.parametrize(
    ("generic", "specialised", "kept"),
    [
        ((0.9, 0.9), (0.9, 0.9), {True: False, False: False}),
        ((1.1,), (0.9, 1.1), {False: True}),
        ((0.9, 1.1), (1.1,), {}),
    ],
)
def test_verdicts_stand_only_where_the_whole_model_gains(monkeypatch, generic, specialised, kept):
    """The numbers are each module's tuned time at the given size and near it. `kept` says which are exact only."""
    module, ratios = doubling(["slow", "fast"]), iter([*generic, *specialised])
    monkeypatch.setattr(acceptance, "time_in_turns", lambda calls: [1.0, next(ratios)])
    proposed = [
        replace(verdict(module, {"way": "fast"}), workload=task.workload) for task in extract_tasks(module, [vector()])
    ]
    judge = acceptance.Judge(module, [vector()], vector(20), Choices(MACHINE))
    accepted = judge.accepted(proposed)
    assert {record.workload.generic: record.exact_only for record in accepted} == kept
    assert judge.line.count("(1.11x)") == len(kept)
    [near, _] = extract_tasks(module, [vector(20)])
    assert bool(Choices(MACHINE).amended(accepted).config(near.kernel)) == (kept.get(False) is False)


def test_a_model_that_refuses_an_example_s_data_keeps_its_kernels_winners():
    module = relay.parse("def @main(%x: Tensor[(4), int32]) { divide(%x, %x) }")
    judge = acceptance.Judge(module, [{"x": np.zeros(4, "int32")}], None, Choices(MACHINE))
    proposed = [verdict(doubling(["slow", "fast"]), {"way": "fast"})]
    assert judge.accepted(proposed) == proposed
    assert "not timed" in judge.line


def test_one_slow_timing_of_the_default_is_soon_outvoted(lab, monkeypatch):
    [task] = extract_tasks(doubling(["slow", "slower", "fast"]), [vector()])[:1]
    [(_, space)], seconds = lab.tunable([task]), iter([9.0])
    monkeypatch.setattr(Trials, "_contest", lambda *_: np.full((1, 1, 1), next(seconds)))
    monkeypatch.setattr(lab, "time", lambda contests, _: enumerate([np.ones((2, 1, 1))] * len(contests)))
    entry = Trials(lab, task, space, lab.build([(task.kernel, {})])[0], [], lambda record: None)
    assert entry.default_seconds == 9
    entry.measure([1, 2])
    assert entry.default_seconds == 1


def test_one_thread_tries_no_choice_of_how_threads_share(lab, monkeypatch):
    x, w = relay.var("x", shape=(1, 14, 14, 128)), relay.var("w", shape=(3, 3, 128, 32))
    layer = relay.nn.conv2d(x, w, padding=(1, 1), data_layout="NHWC", kernel_layout="HWIO")
    for threads in (1, 2):
        monkeypatch.setattr(lab, "device", replace(lab.device, threads=threads))
        [space] = lab.spaces(plan_of(layer).kernels)
        assert "all_filters" in space.knobs["order"]
        assert ("own_filters" in space.knobs["order"]) == (threads > 1)


def test_early_stopping(tune):
    assert tune(doubling(["fast", *range(30)]), [vector()], early_stopping=3)[0].trials == 3


def test_a_task_that_time_ran_out_for_gets_no_verdict(tune, tmp_path):
    assert tune(doubling(["fast", *range(30)]), [vector()], deadline=time.monotonic())[0].trials == 0
    assert not (tmp_path / "log").exists()


def test_a_default_that_fails_is_an_error(tune):
    with pytest.raises(relay.Error, match=r"default knobs.*no such way"):
        tune(doubling(["raises", "fast"]), [vector()])
