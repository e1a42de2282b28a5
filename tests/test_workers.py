"""Workers with no compiler, which start quickly. The tests of models and of tuning use the others."""

import contextlib
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import relay_ops as relay
from relay_ops.workers import Failure, Worker
from tests.runtime.serving import is_running, wait_for


@pytest.fixture
def worker():
    with contextlib.closing(Worker(on_gpu=True, niceness=19)) as started:
        yield started


def test_a_crash_or_an_error_costs_one_call_and_the_next_process_has_the_same_priority(worker):
    with pytest.raises(Failure, match="crashed or ended early: Segmentation fault"):
        worker.call(60, signal.raise_signal, signal.SIGSEGV)
    with pytest.raises(Failure, match="ValueError: invalid literal"):
        worker.call(60, int, "one")
    with pytest.raises(Failure, match="absent"):
        worker.call(60, relay.load, "absent.onnx")
    assert worker.call(60, os.getpriority, os.PRIO_PROCESS, 0) == 19


def test_a_call_that_runs_out_of_time_takes_its_programs_along(worker):
    program = worker.call(60, os.posix_spawnp, "sleep", ["sleep", "1000"], {})
    with pytest.raises(Failure, match=r"over 0\.1 seconds"):
        worker.call(0.1, time.sleep, 1000)
    wait_for(lambda: not is_running(program))


def test_the_reply_to_an_interrupted_call_is_not_taken_for_the_next_one_s(worker):
    with pytest.raises(KeyboardInterrupt):
        worker.call(60, os.system, f"kill -INT {os.getpid()}; sleep 1")
    assert worker.call(60, abs, -7) == 7


def test_closing_fails_the_call_in_progress_and_later_ones(worker, tmp_path):
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(worker.call, 300, subprocess.call, ["sh", "-c", 'touch "$0"; sleep 300', tmp_path / "on"])
        wait_for((tmp_path / "on").exists)
        worker.close()
        assert "Killed" in str(call.exception())
    with pytest.raises(Failure, match="closed"):
        worker.call(60, os.getpid)
