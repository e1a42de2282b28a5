import gc
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

import relay_ops as relay
from relay_ops.compiler import background, tiers
from relay_ops.compiler.job import Job
from relay_ops.compiler.payback import Standing
from relay_ops.errors import BuildError
from relay_ops.runtime.library import Library
from relay_ops.runtime.runner import Stats
from tests.runtime.serving import (
    SLOW_CALLS,
    check,
    image,
    is_running,
    make_calls_seem_slow,
    run,
    start,
    upscale,
    wait_for,
)


@pytest.fixture
def stalled(monkeypatch):
    """Background jobs wait for `go`, and then fail with `error` or yield the generic code, which fits any shape."""

    class Stalled:
        go, started, shapes, error = threading.Event(), threading.Event(), [], None

    def cached(job):
        if job.examples is None:
            return original(job)
        Stalled.shapes.append(job.examples[0].shape[2])
        Stalled.started.set()
        Stalled.go.wait()
        if Stalled.error:
            raise Stalled.error
        return original(job.specialised(None))

    make_calls_seem_slow(monkeypatch)
    original = Job.cached
    builder = background._Builder()
    monkeypatch.setattr(background, "_builder", builder)
    monkeypatch.setattr(Job, "cached", cached)
    yield Stalled
    Stalled.go.set()
    builder.wait()


def repeat(model, height, times=3):
    for _ in range(times):
        check(model, height, 5, 2)


def test_a_shape_that_repays_it_is_built_elsewhere_and_a_second_process_finds_it(tmp_path):
    code = """
        model = relay.compile(module)
        for _ in range(3):
            check(model, 20, 37, 3)
        background.wait_until_idle()
        check(model, 20, 37, 3)
        print(model.stats, "tvm" in sys.modules, background._builder.worker is not None, 0 < payback.budget.built < 300)
    """
    slow, quick = f"\n        {SLOW_CALLS}{code}", f"\n        tiers.thread_time = float{code}"
    assert run(quick, RELAY_OPS_CACHE=tmp_path) == f"{Stats(misses=4, builds=1)} True False False"
    assert run(slow, RELAY_OPS_CACHE=tmp_path) == f"{Stats(hits=1, misses=3, builds=1, loads=1)} False True True"
    assert run(quick, RELAY_OPS_CACHE=tmp_path, PATH="") == f"{Stats(hits=1, misses=3, loads=2)} False False False"


@pytest.mark.parametrize("is_faster", [True, False])
def test_a_built_module_stays_only_if_it_proves_faster_and_later_models_know(stalled, monkeypatch, tmp_path, is_faster):
    monkeypatch.setenv("RELAY_OPS_CACHE", str(tmp_path))
    model, later, named = (relay.compile(upscale()) for _ in range(3))
    model._tiers._specialised_job(model._interface.signature(model._prepare([image(4, 5), 2]))).record(Standing.UNTRIED)
    now, enter = [0], model._on

    def on(*arguments):
        now[0] += 10 if arguments[-1] is model._tiers._generic else 9 if is_faster else 11
        return enter(*arguments)

    monkeypatch.setattr(model, "_on", on)
    monkeypatch.setattr(tiers, "perf_counter", lambda: now[0])
    stalled.go.set()
    for each, times in ((model, 3), (model, 36), (model, 10), (later, 3), (later, 10)):
        repeat(each, 4, times)
        background.wait_until_idle()
    assert (model.stats.hits, later.stats.hits) == ((28, 10) if is_faster else (18, 0))
    assert stalled.shapes == [4] * (1 + is_faster)
    named.specialize([image(4, 5), 2])
    repeat(named, 4, 10)
    assert named.stats.hits == 10


def test_no_call_waits_for_a_build_and_the_queue_keeps_the_latest_requests(stalled):
    model = relay.compile(upscale())
    repeat(model, 1)
    stalled.started.wait()
    for height in range(2, 40):
        repeat(model, height)
    repeat(model, 24, times=1)
    assert (model.stats.hits, stalled.shapes) == (0, [1])
    stalled.go.set()
    background.wait_until_idle()
    assert stalled.shapes == [1, 24, *range(39, 24, -1)]
    repeat(model, 2, times=1)  # A request that was dropped is made again.
    background.wait_until_idle()
    assert stalled.shapes[-1] == 2


def test_sizes_that_never_repeat_ask_for_nothing_and_leave_a_bounded_trace(stalled):
    model, fixed = relay.compile(upscale()), relay.compile(upscale(), specialize=False)
    for height in range(1, 1200):
        model(image(height, 1), 1)
    repeat(fixed, 5, times=10)
    assert (len(model._tiers.ledger.accounts), background._builder._serving) == (1024, False)


def test_the_least_recently_used_module_is_unloaded_and_can_come_back(stalled, monkeypatch):
    monkeypatch.setattr(tiers, "_MAX_SPECIALISED", 2)
    stalled.go.set()
    model = relay.compile(upscale())
    for height in (1, 2, 1, 3, 1, 2):
        repeat(model, height)
        background.wait_until_idle()
    assert stalled.shapes == [1, 2, 3, 2]
    assert {signature[0][2] for signature in model._tiers.specialised} == {1, 2}


def test_modules_can_be_unloaded_under_running_threads(monkeypatch):
    monkeypatch.setattr(tiers, "_MAX_SPECIALISED", 1)
    model, done = relay.compile(upscale(), specialize=False), threading.Event()
    for height in (200, 201):
        model.specialize([image(height, 300), 2])

    def serve(height):
        while not done.is_set():
            check(model, height, 300, 2)

    with ThreadPoolExecutor(2) as callers:
        served = [callers.submit(serve, height) for height in (200, 201)]
        try:
            for turn in range(40):
                hits = model.stats.hits
                model.specialize([image(200 + turn % 2, 300), 2])
                wait_for(lambda hits=hits: model.stats.hits > hits or any(future.done() for future in served))
        finally:
            done.set()
    assert [future.result() for future in served] == [None, None]


def test_unloading_unmaps_the_code_and_results_outlive_it():
    def mapped():
        return Path("/proc/self/maps").read_text().count("memfd:relay-ops")

    model = relay.compile(upscale(), specialize=False)
    gc.collect()
    before = mapped()
    model.specialize([image(6, 7), 2])
    assert relay.compile(upscale())._library is model._library
    results = [model(image(6, 7) + offset, 2) for offset in range(3)]
    assert mapped() > before
    del model
    assert mapped() <= before
    check(relay.compile(upscale()), 6, 7, 2)
    for offset, result in enumerate(results):
        np.testing.assert_array_equal(result, image(6, 7).repeat(2, 2).repeat(2, 3) + offset)


def test_waiting_builds_do_not_keep_a_model_alive(stalled):
    model = relay.compile(upscale())
    repeat(model, 1)
    stalled.started.wait()
    repeat(model, 2)
    reference = weakref.ref(model)
    del model
    assert reference() is None
    stalled.go.set()
    background.wait_until_idle()
    assert stalled.shapes == [1]


def test_a_failed_build_warns_once_and_the_generic_module_serves_on(stalled):
    stalled.error, model = BuildError("no luck"), relay.compile(upscale())
    with pytest.warns(UserWarning, match="generic module serves on: no luck") as caught:
        for height in (1, 2, 3):
            repeat(model, height)
        stalled.go.set()
        background.wait_until_idle()
        repeat(model, 4)
        background.wait_until_idle()
    assert (len(caught), model.stats.misses) == (1, 12)


def test_a_killed_worker_or_a_missing_linker_costs_a_warning_and_later_builds_work(tmp_path):
    code = f"""
        import time, warnings
        {SLOW_CALLS}
        models = [relay.compile(module) for _ in range(3)]
        warnings.showwarning = lambda message, *_: print(message)
        path = os.environ["PATH"]
        for model, fault in zip(models, ["kill", "no linker", None]):
            os.environ["PATH"] = "" if fault == "no linker" else path
            for _ in range(3):
                check(model, 4, 5, 2)
            while fault == "kill" and not background._builder.worker:
                time.sleep(0.001)
            if fault != "kill":
                background.wait_until_idle()
            background._builder.worker.kill()
            background.wait_until_idle()
            check(model, 4, 5, 2)
        print(*[model.stats.hits for model in models])
    """
    killed, no_linker, hits = run(code, RELAY_OPS_CACHE=tmp_path).splitlines()
    assert ("ended early" in killed, "needs the system linker" in no_linker, hits) == (True, True, "0 0 1")


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_a_build_that_never_ends_neither_delays_exit_nor_outlives_the_program(tmp_path, ending):
    relay.compile(upscale())
    linker = tmp_path / "ld"
    linker.write_text(f"#!/bin/sh\necho $$ $PPID > {tmp_path}/draft; /bin/mv {tmp_path}/draft {tmp_path}/pids\n")
    linker.write_text(linker.read_text() + "exec /bin/sleep 1000\n")
    linker.chmod(0o755)
    code = f"""
        import time
        {SLOW_CALLS}
        model = relay.compile(module)
        for _ in range(3):
            check(model, 11, 13, 7)
        while not background._builder.worker:
            time.sleep(0.01)
        if os.fork() == 0:  # A child that lives on must not keep the worker alive.
            sys.stdin.read()
            os._exit(0)
        while not os.path.exists(os.environ["PATH"] + "/end"):
            time.sleep(0.01)
    """
    with start(code, PATH=tmp_path) as process:
        try:
            wait_for(lambda: (tmp_path / "pids").exists() or process.poll() is not None)
            process.kill() if ending == "kill" else (tmp_path / "end").touch()
            assert process.wait(300) == (-9 if ending == "kill" else 0)
            wait_for(lambda: not any(map(is_running, (tmp_path / "pids").read_text().split())))
        finally:
            process.kill()


def test_a_graph_thousands_of_nodes_deep_reaches_the_worker(monkeypatch):
    class Worker:
        def call(self, seconds, function, *arguments):
            return function(*pickle.loads(cloudpickle.dumps(arguments)))

    y = relay.var("x", shape=(relay.Any(),))
    for _ in range(3000):
        y = relay.negative(y)
    job = relay.compile(upscale())._job
    monkeypatch.setattr(Job, "record", lambda job, standing: None)
    monkeypatch.setattr(Job, "build", lambda job: job.program.module)
    deep = relay.IRModule.from_expr(y)
    builder = background._Builder()
    builder.worker = Worker()
    assert builder._build(replace(job, program=replace(job.program, module=deep))).build == deep


def test_what_cannot_work_is_refused_with_the_reason():
    with pytest.raises(relay.Error, match="only CPU device is 0"):
        relay.compile(upscale(), device=1)
    for threads in (0, 1025, True, 1.0, "2"):
        with pytest.raises(relay.Error, match="it must be a number from 1 to 1024"):
            relay.compile(upscale(), threads=threads)
    with pytest.raises(relay.Error, match="cannot be loaded"):
        Library(b"not a library")


def test_compiling_leaves_the_process_as_it_was(tmp_path):
    code = """
        import multiprocessing, sys
        relay.compile(module)
        multiprocessing.set_start_method("spawn")
        print(sys.excepthook is sys.__excepthook__)
    """
    assert run(code, RELAY_OPS_CACHE=tmp_path).strip() == "True"
