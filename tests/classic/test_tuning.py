"""AutoTVM's and the auto-scheduler's calls. `examples/classic/tune_x86.py` is the usual script."""

import numpy as np
import pytest

import relay_ops.classic as tvm
from relay_ops.classic import auto_scheduler, autotvm, relay
from relay_ops.classic.autotvm.graph_tuner import DPTuner
from relay_ops.store import logs
from tests.tuning.support import doubling, kernel_of, resize, verdict

LOCAL = autotvm.measure_option("local", "local")


def fixed(ways):
    return tvm.IRModule.from_expr(relay.Call(doubling(ways)["main"].body.op, [relay.var("x", shape=(16,))]))


def knobs_built(module):
    return relay.build(module, "llvm")["default"](tvm.cpu())._model._job.choices.config(kernel_of(module))


def test_the_auto_scheduler_finds_the_fast_way(tmp_path):
    module, log = fixed(["slower", "wrong", "fast"]), tmp_path / "log"
    tasks, weights = auto_scheduler.extract_tasks(module["main"], {}, "llvm")
    assert weights == [1] and "float32[16]" in tasks[0].compute_dag
    options = auto_scheduler.TuningOptions(
        num_measure_trials=200,
        runner=auto_scheduler.LocalRunner(repeat=10, enable_cpu_cache_flush=True),
        measure_callbacks=[auto_scheduler.RecordToFile(log)],
    )
    auto_scheduler.TaskScheduler(tasks, weights).tune(options)
    failed = {measured.config["way"]: bool(result.error_no) for measured, result in autotvm.record.load_from_file(log)}
    assert failed == {"wrong": True, "fast": False}
    with auto_scheduler.ApplyHistoryBest(log):
        assert knobs_built(module) == {"way": "fast"}
    assert knobs_built(module) == {}


def test_a_tuner_makes_as_many_new_trials_as_it_is_asked_for(tmp_path):
    [task] = autotvm.task.extract_from_program(fixed(["slowest", "slower", "fast"]), None, "llvm")
    log = tmp_path / "log"
    for way in ("slower", "fast"):
        tuner = autotvm.tuner.GridSearchTuner(task)
        if log.exists():
            tuner.load_history(autotvm.record.load_from_file(log))
        tuner.tune(1, LOCAL, callbacks=[autotvm.callback.log_to_file(log)])
        assert tuner.best_config == {"way": way}
    assert [record.knobs["way"] for record in logs.read_log(log).records if not record.best] == ["slower", "fast"]


def test_ops_choose_among_tasks():
    x, weight = relay.var("x", shape=(1, 16, 8, 8)), relay.var("weight", shape=(32, 1024))
    scores = relay.nn.dense(relay.nn.batch_flatten(relay.nn.conv2d(x, relay.const(np.ones((16, 16, 1, 1))))), weight)
    module, params = tvm.IRModule.from_expr(scores), {"weight": np.ones((32, 1024), "float32")}
    for name, shape in {"nn.conv2d": (1, 16, 8, 8), "nn.dense": (1, 1024)}.items():
        [task] = autotvm.task.extract_from_program(module, params, "llvm", ops=[relay.op.get(name)])
        assert sorted(task.args[0][1]) == sorted(shape) and len(task.config_space) > 1


def test_the_best_records_reach_a_build_from_any_source(tmp_path):
    module = resize((1, 3, 40, 60), (80, 120))
    [task] = autotvm.task.extract_from_program(module, None, "llvm")
    earlier, later = task.config_space.get(1), task.config_space.get(-1)
    log, best, graph = (tmp_path / name for name in ("log", "best", "graph"))
    logs.append(log, [verdict(module, earlier, time=1.0), verdict(module, later, time=2.0)])
    autotvm.record.pick_best(log, best)
    DPTuner(module["main"], {}, str(log), [], "llvm").write_opt_sch2record_file(graph)
    assert len(best.read_text().splitlines()) == 1
    with log.open() as opened:
        for records in (str(best), [best, graph], opened, autotvm.record.load_from_file(log)):
            with autotvm.apply_history_best(records):
                assert knobs_built(module) == later


def test_logs_that_do_not_apply(tmp_path):
    with pytest.warns(UserWarning, match="there is no tuning log"):
        autotvm.apply_history_best(tmp_path / "log")
    (tmp_path / "log").write_text('{"input": [], "config": {}, "result": []}\n')
    with pytest.warns(UserWarning, match="is an AutoTVM log"):
        autotvm.apply_history_best(tmp_path / "log")
    with pytest.raises(tvm.TVMError, match="name a new file"):
        autotvm.callback.log_to_file(tmp_path / "log")


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: autotvm.task.extract_from_program(resize((1, 3, None, 9), (4, 4)), {}, "llvm"), "fix its shape"),
        (lambda: autotvm.LocalBuilder(build_func="ndk"), "nothing is cross-compiled"),
        (lambda: autotvm.callback.log_to_file("log", protocol="pickle"), "never holds pickles"),
        (lambda: autotvm.tuner.XGBTuner("conv2d"), "must come from extract_from_program"),
        (lambda: auto_scheduler.TaskScheduler([]).tune(auto_scheduler.TuningOptions(runner="far")), "LocalRunner"),
    ],
)
def test_refusals(action, message):
    with pytest.raises(tvm.TVMError, match=message):
        action()
