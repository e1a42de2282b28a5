import re
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from PIL import Image

import relay_ops as relay
from relay_ops.store import logs
from tests.cli.conftest import command  # noqa: F401

PROGRAM = """def @main(%x: Tensor[(1, 3, ?, ?), float32], %s: float32) {
  nn.relu(dyn.nn.upsampling(%x, %s, %s, method="bilinear"))
}"""
TUNE = "tune m.relay -i x=1x3x20x30 -i s=1.5 --log log"


@pytest.fixture
def run(command):  # noqa: F811
    Path("m.relay").write_text(PROGRAM)
    return command


def heed_ctrl_c():
    """A shell starts its background jobs with the signal ignored, and children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_an_interrupted_session_resumes_and_its_log_is_seen_to_apply(run):
    log = Path("log")
    for stop, status in ((signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)):
        size = log.stat().st_size if log.exists() else 0
        with subprocess.Popen([sys.executable, "-m", "relay_ops", *TUNE.split()], preexec_fn=heed_ctrl_c) as session:
            while not log.exists() or log.stat().st_size == size:
                assert session.poll() is None
                time.sleep(0.02)
            workers = psutil.Process(session.pid).children()
            session.send_signal(stop)
        assert session.returncode == status
        psutil.wait_procs(workers, timeout=2)
        assert all(not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE for worker in workers)
    kept = logs.read_log(log).records
    printed = run(f"{TUNE} --trials {len(kept) + 2} --plot plot.PNG").out
    trials = [record for record in logs.read_log(log).records if not record.best]
    assert trials[: len(kept)] == kept
    assert len({str((trial.workload, trial.knobs)) for trial in trials}) == len(trials) == len(kept) + 2
    specialised = [trial for trial in trials if not trial.workload.generic]
    assert re.search(f"1x3x20x30 -> 1x3x30x45 +{len(specialised)} of ", printed)
    assert re.fullmatch(r"Whole model: specialised .* after.*; generic .* after.*", printed.splitlines()[-1])
    assert Image.open("plot.PNG").format == "PNG"

    # Whether the session's own verdicts stand is a matter of timing.
    logs.append(log, [replace(specialised[0], best=True, time=time.time())])
    assert "exact record (log)" in run("inspect m.relay --tune-log log -i x=1x3x20x30 -i s=1.5").out
    assert "nearby record (log: " in run("inspect m.relay --tune-log log -i x=1x3x22x30 -i s=1.5").out
    whole, _, _, kernel = run("bench m.relay --tune-log log -i x=1x3x20x30 -i s=1.5 --seconds 0").out.splitlines()
    assert "ms generic" in whole and "ms specialised" in whole
    assert re.search(r"100% +\d+% of memory", kernel)
    assert "exact record  dyn.nn.upsampling + nn.relu  Tensor[(1, 3, 30, 45), float32]" in kernel


def test_bench_times_the_generic_kernels_on_a_photo(run):
    Image.new("RGB", (8, 6)).save("p.png")
    assert "(1, 3, 15, 20)" in run("bench m.relay -i x=p.png -i s=2.5 --generic --seconds 0").out


def test_bench_times_an_exported_folder(run):
    relay.compile(relay.load("m.relay")).export("folder")
    assert re.fullmatch(r"Whole model: [\d.]+ ms generic\n", run("bench folder -i x=1x3x8x8 -i s=2 --seconds 0").out)


def test_a_model_with_nothing_to_tune(run):
    Path("m.relay").write_text("def @main(%x: Tensor[(64), float32]) { tanh(%x) }")
    assert "No kernel" in run("tune m.relay --log log").out


def test_a_range_gives_its_ends_and_a_size_between_them(run, monkeypatch):
    given = []
    monkeypatch.setattr("relay_ops.tuning.tune", lambda module, examples, **settings: given.extend(examples))
    run("tune m.relay --log log -i x=1x3x64..640x10..90 -i s=2")
    assert [example["x"].shape[2:] for example in given] == [(64, 10), (192, 30), (640, 90)]


def test_errors(run):
    run("tune m.relay --log log -i x=1x3x9..8x8 -i s=2", fails="the range 9..8")
    run("tune m.relay -i x=1x3x8x8 -i s=2", fails="--log FILE")
    run("tune m.relay --log log -i x=1x3x8x8", fails="'s', float32, needs an example")
    run("tune m.relay --log log -i x=8x8 -i s=2", fails="has the dims 8x8")
    run("tune m.relay --log log -i x=1x3x9999999x9999999 -i s=2", fails="memory limit")
    run(f"{TUNE} -i x=1x3x8x8 -i s=2 -i s=3", fails="given 2 times")
    run(f"{TUNE} -i y=2", fails="no input 'y'")
    run(f"{TUNE} --plot log", fails=".png")
    run("bench m.relay -i x=1x3x8x8 -i s=2 -i s=3", fails="one example")
    run("bench . --tune-log log", fails="already built")


def test_the_example_of_a_users_template(tmp_path):
    example = Path(__file__).resolve().parents[2] / "examples/tune_custom_operator.py"
    printed = subprocess.run([sys.executable, example], cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert re.search("100x300 -> 99x300 +(3 of 4 +0 |0 of 4 .* at the limit)", printed)
