import os
import platform

import pytest

import relay_ops as relay
from relay_ops import limits
from tests.runtime.serving import run, upscale
from tests.stored import FORMATS

# Three threads on any machine, so that calls are threaded even on one core.
THREADED = {"TVM_NUM_THREADS": 3, "PYTHONWARNINGS": "ignore::DeprecationWarning"}


@pytest.fixture(scope="module", autouse=True)
def _warm_cache():
    relay.compile(upscale())


def test_many_callers_get_right_results_from_a_bounded_number_of_workers():
    code = """
        import threading
        from concurrent.futures import ThreadPoolExecutor
        model = relay.compile(module, specialize=False)
        before, together = len(os.listdir("/proc/self/task")), threading.Barrier(12)

        def serve(number):
            for step in range(10):
                check(model, 300 + number, 400 + step, 2)
            together.wait()
            count = len(os.listdir("/proc/self/task"))
            together.wait()
            return count

        with ThreadPoolExecutor(12) as callers:
            print(max(callers.map(serve, range(12))) - before - 12, model.stats.misses)
    """
    assert run(code, **THREADED).split() == ["2", "120"]


def test_affinity_is_left_alone_and_idle_workers_sleep():
    code = """
        import time
        from pathlib import Path
        environment = set(os.environ)
        allowed, before = os.sched_getaffinity(0), set(os.listdir("/proc/self/task"))
        check(relay.compile(module), 800, 800, 2)
        workers = set(os.listdir("/proc/self/task")) - before
        assert len(workers) == 2
        assert not {"TVM_BIND_THREADS", "TVM_THREAD_POOL_SPIN_COUNT"} & (os.environ.keys() - environment)
        assert all(os.sched_getaffinity(int(thread)) == allowed for thread in [0, *workers])
        while any(Path(f"/proc/self/task/{worker}/stat").read_text().split()[2] != "S" for worker in workers):
            time.sleep(0.01)
    """
    run(code, **THREADED)


def test_all_modules_share_workers_that_outlive_them_and_a_loop_starts_no_more_than_it_has_tasks(exported):
    code = f"""
        import gc

        def workers():
            return set(os.listdir("/proc/self/task")) - before

        before = set(os.listdir("/proc/self/task"))
        check(relay.compile(module, specialize=False), 800, 800, 2)
        first = workers()
        gc.collect()
        for _ in range(2):
            check(relay.runtime.load({str(exported)!r}), 800, 800, 2)
            gc.collect()
        print(len(first), workers() == first)
    """
    count, are_the_same = run(code, TVM_NUM_THREADS=1024).split()
    assert 1 < int(count) < 800 and are_the_same == "True"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the sample holds x86-64 code")
def test_a_folder_from_before_our_pool_runs_on_several_threads_across_a_fork_and_at_exit():
    code = f"""
        import atexit, signal, time
        model = relay.runtime.load({str(FORMATS / "folder-1")!r})
        image = np.arange(800 * 800, dtype="float32").reshape(1, 1, 800, 800)

        def new_threads():
            before = len(os.listdir("/proc/self/task"))
            assert np.array_equal(model(image, 2), image.repeat(2, 2).repeat(2, 3) + 0.5)
            print(len(os.listdir("/proc/self/task")) - before, flush=True)

        new_threads()
        time.sleep(0.2)  # Only workers that have gone to sleep make stock TVM hang at exit.
        if os.fork() == 0:
            signal.alarm(100)
            new_threads()
            sys.exit(7)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
        atexit.register(lambda: print(model(image, 2).shape[2]))
    """
    assert run(code, **THREADED).split() == ["3", "3", "7", "1600"]


def test_a_child_forked_after_a_threaded_call_runs_and_exits_with_its_own_status():
    code = """
        import multiprocessing, signal, time
        model = relay.compile(module, specialize=False)
        check(model, 800, 800, 2)
        time.sleep(0.2)  # The workers go to sleep.
        if os.fork() == 0:
            signal.alarm(100)
            check(model, 800, 800, 2)
            assert len(os.listdir("/proc/self/task")) == 3
            sys.exit(7)
        print(os.waitstatus_to_exitcode(os.wait()[1]))

        def serve(size):
            return check(model, size, 800, 2).shape[2]

        with multiprocessing.get_context("fork").Pool(2) as workers:
            print(*workers.map(serve, [700, 701]))
        check(model, 800, 800, 2)
    """
    assert run(code, **THREADED).split() == ["7", "1400", "1402"]


def test_a_fork_while_other_threads_call_leaves_no_lock_held():
    code = """
        import signal, threading
        from concurrent.futures import ThreadPoolExecutor
        from relay_ops.runtime.threads import this_caller
        model, done = relay.compile(module, specialize=False), threading.Event()

        def serve():
            while not done.is_set():
                check(model, 3, 3, 2)

        with ThreadPoolExecutor(3) as callers:
            served = [callers.submit(serve) for _ in range(3)]
            statuses = set()
            for _ in range(20):
                with this_caller().no_fork:  # As from a signal handler in the middle of a call.
                    child = os.fork()
                if child == 0:
                    signal.alarm(100)
                    check(model, 600, 600, 2)
                    os._exit(0)
                statuses.add(os.wait()[1])
            done.set()
        print(statuses, {future.result() for future in served})
    """
    assert run(code, **THREADED) == "{0} {None}"


def test_a_fork_waits_for_a_build_in_another_thread_which_may_log():
    code = """
        import logging, signal, threading, time
        from relay_ops.compiler.job import Job
        signal.alarm(200)
        cached, started, ended = Job.cached, threading.Event(), threading.Event()

        def slow(job):
            started.set()
            time.sleep(0.3)
            logging.getLogger("new")
            ended.set()
            return cached(job)

        Job.cached = slow
        threading.Thread(target=relay.compile, args=[module]).start()
        started.wait()
        if os.fork() == 0:
            os._exit(not ended.is_set())
        print(os.wait()[1])
    """
    assert run(code, **THREADED) == "0"


def test_spawned_workers_load_their_own_model(exported, tmp_path):
    (tmp_path / "task.py").write_text(
        "import relay_ops\nfrom tests.runtime.serving import check\n"
        "def serve(folder): return check(relay_ops.runtime.load(folder), 600, 600, 2).shape[2]"
    )
    code = f"""
        import multiprocessing
        sys.path.append({str(tmp_path)!r})
        import task
        task.serve({str(exported)!r})
        with multiprocessing.get_context("spawn").Pool(2) as workers:
            print(*workers.map(task.serve, [{str(exported)!r}] * 2))
    """
    assert run(code, **THREADED) == "1200 1200"


@pytest.mark.parametrize(
    ("membership", "files", "threads", "memory"),
    [
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000", "a/b/memory.max": "4096"}, 3, 2048),
        ("0::/", {"cpu.max": "50000 100000", "memory.max": "1000\n"}, 1, 500),
        (
            "2:memory:/docker/x\n1:cpu,cpuacct:/docker/x",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "400000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "600",
            },
            4,
            300,
        ),
        ("1:cpu:/\n0::/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "9", "memory.max": "8"}, 16, 4),
    ],
)
def test_a_container_s_quotas_are_respected(tmp_path, monkeypatch, membership, files, threads, memory):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(limits, "_CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(limits, "_memory", limits._memory.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(16)))
    monkeypatch.delenv("TVM_NUM_THREADS", raising=False)
    assert (limits.thread_limit(), limits.memory_limit()) == (threads, memory)


@pytest.mark.parametrize("text", ["0", "-1", "two", "1.5", "1025"])
def test_a_bad_number_of_threads_is_refused(monkeypatch, text):
    monkeypatch.setenv("TVM_NUM_THREADS", text)
    with pytest.raises(relay.Error, match="from 1 to 1024"):
        limits.thread_limit()


def test_each_model_has_its_own_count_of_threads(exported):
    code = f"""
        before = len(os.listdir("/proc/self/task"))
        load = lambda threads: relay.runtime.load({str(exported)!r}, threads=threads)
        for model in (relay.compile(module, specialize=False, threads=1), load(1), load(2), load(None), load(4)):
            check(model, 800, 800, 2)
            print(len(os.listdir("/proc/self/task")) - before)
    """
    assert run(code, **THREADED).split() == ["0", "0", "1", "2", "3"]
