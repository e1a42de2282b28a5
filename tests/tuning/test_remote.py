"""A real tracker and two real servers, on the loopback address."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.classic import autotvm
from relay_ops.schedules.tuning.records import Device
from relay_ops.store import logs
from relay_ops.tuning import remote
from tests import emulator
from tests.tuning.support import doubling, vector


def wait_for(condition):
    end = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < end
        time.sleep(0.1)
    return found


def stop(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, processes = tmp_path_factory.mktemp("rpc"), []
    # Each process would spend seconds on importing torch.
    (folder / "torch.py").write_text("raise ImportError")
    environment = {**os.environ, "PYTHONPATH": str(folder), "TMPDIR": str(folder), "TVM_NUM_THREADS": "1"}
    environment["LD_LIBRARY_PATH"] = str(folder)  # where a test may put a GPU's driver

    def start(name, program, *options):
        with (folder / name).open("a") as output:
            command = [sys.executable, "-m", f"tvm.exec.{program}", "--host", "127.0.0.1", *options]
            processes.append(subprocess.Popen(command, stderr=output, env=environment, start_new_session=True))
        return processes[-1], folder / name

    try:
        _, output = start("tracker", "rpc_tracker", "--port", "29190", "--port-end", "29290")
        address = wait_for(lambda: re.search(r"bind to (127\.0\.0\.1:\d+)", output.read_text()))[1]
        # Servers that search one range at the same moment can both bind its first port.
        options = ["--tracker", address, "--key", "test"]
        servers = [
            start(f"server{port}", "rpc_server", *options, "--port", str(port), "--port-end", str(port + 100))
            for port in (29300, 29400)
        ]
        tracker = remote._connect(remote.Tracker.parse(address, "test"))
        wait_for(lambda: len(tracker.summary()["server_info"]) == 2)
        yield address, servers
    finally:
        for process in processes:
            stop(process)


def test_a_tracker_that_is_not_running():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(relay.Error, match="cannot be reached"):
            remote.count_devices(remote.Tracker.parse(unused.getsockname(), "test"))


def test_a_key_with_no_device(cluster, monkeypatch):
    monkeypatch.setattr(remote, "_ABSENCE_SECONDS", 0)
    with pytest.raises(relay.Error, match=r"no device with key 'other'; its keys are \['test'\]"):
        remote.count_devices(remote.Tracker.parse(cluster[0], "other"))


def test_autotvm_s_runner_measures_on_the_servers(cluster):
    host, port = cluster[0].split(":")
    module = relay.IRModule.from_expr(relay.nn.depth_to_space(relay.var("x", shape=(1, 8, 30, 64)), 2))
    [task] = autotvm.task.extract_from_program(module, None, "llvm")
    tuner = autotvm.tuner.GridSearchTuner(task)
    tuner.tune(1, autotvm.measure_option("local", autotvm.RPCRunner("test", host, int(port))))
    assert tuner.best_measure_pair[1].record.device.threads == 1  # as the servers were started


def test_a_server_s_gpu(cluster, tmp_path):
    address, [(_, output), _] = cluster
    (output.parent / "libcuda.so.1").symlink_to(emulator.folder() / "libcuda.so.1")
    module = relay.IRModule.from_expr(relay.nn.depth_to_space(relay.var("x", shape=(1, 8, 30, 64)), 2))
    options = {"log": tmp_path / "log", "trials": 2, "tuner": "exhaustive", "tracker": address, "key": "test"}
    with emulator.emulated() as here:
        here.gpus = 0
        [result] = relay.tune(module, {"x": np.zeros((1, 8, 30, 64), "float32")}, target="cuda", **options)
    assert (result.trials, result.failures) == (2, 0) and result.speedup > 1
    assert {r.device for r in logs.read_log(tmp_path / "log").records} == {Device("cuda-sm_90", "Emulated GPU", 1)}


def test_both_devices_measure_and_the_session_survives_one_leaving(cluster, tmp_path, monkeypatch):
    address, servers = cluster
    append, timed = logs.append, []
    for _, output in servers:
        output.write_text("")

    def append_then_leave(path, records):
        append(path, records)
        if not timed and len(logs.read_log(path).records) == 4:
            timed.extend(output.read_text().count("load_module") for _, output in servers)
            stop(servers[0][0])

    monkeypatch.setattr(logs, "append", append_then_leave)
    module = doubling(["slow", "crashes", "slower", "slowest", "wrong", "fast"])
    module = relay.IRModule.from_expr(relay.Call(module["main"].body.op, [relay.var("x", shape=(16,))]))
    [result] = relay.tune(module, vector(), log=tmp_path / "log", tuner="exhaustive", tracker=address, key="test")
    assert min(timed) > 1
    assert (result.trials, result.failures) == (5, 2)
    assert result.knobs == {"way": "fast"}
    assert {record.device.threads for record in logs.read_log(tmp_path / "log").records} == {1}
