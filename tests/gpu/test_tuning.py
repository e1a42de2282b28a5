"""Tuning for the emulated GPU, directly and through packs. Its clock favours launches of few blocks."""

import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.cli import main
from relay_ops.codegen.choices import Choices
from relay_ops.packs import batches
from relay_ops.plan.steps import make_plan
from relay_ops.schedules.machine import cuda_machine
from relay_ops.schedules.tuning.cost_model import CostModel
from relay_ops.schedules.tuning.records import Device, verdicts
from relay_ops.schedules.tuning.space import Space
from relay_ops.store import logs
from relay_ops.tuning.history import History
from relay_ops.tuning.lab import Workshop
from tests.support import assert_matches, random_data

MODULE = relay.IRModule.from_expr(relay.nn.depth_to_space(relay.var("x", shape=(1, 8, 30, 64)), 2))
CARD = Device("cuda-sm_90", "Emulated GPU", 1)
_BAD_CANDIDATES = {
    "crashed": "raise(11);",
    "over": "pause();",
    "differs": "",
    "illegal address": 'TVMFFIErrorSetRaisedFromCStr("RelayOpsGpuError", "illegal address"); return -1;',
}


def bad_library(path, statement):
    source = f"int __tvm_ffi_kernel() {{ {statement} return 0; }}"
    declared = "int raise(int), pause(void); void TVMFFIErrorSetRaisedFromCStr(const char*, const char*);"
    subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-o", path, "-"], input=declared + source, text=True, check=True)
    return path


@pytest.fixture
def command(tmp_path, capsys):
    (tmp_path / "model.relay").write_text(MODULE.astext())

    def run(name, *options, status=0):
        assert main([name, str(tmp_path / "model.relay"), *map(str, options)]) == status
        return "".join(capsys.readouterr())

    return run


def test_batches_survive_bad_candidates_repeat_none_and_end_in_a_verdict(on_host, command, tmp_path, monkeypatch):
    log, pack, build, trained = tmp_path / "log.jsonl", tmp_path / "pack", Workshop.build, []
    options = ["tune", "--target", "cuda-sm_90", "--log", log, "--pack", pack, "--trials", 9]
    bad = [bad_library(tmp_path / f"{n}.so", statement) for n, statement in enumerate(_BAD_CANDIDATES.values())]
    with monkeypatch.context() as patch:
        patch.setattr(Workshop, "build", lambda self, wanted: [*build(self, wanted[:-4]), *bad])
        assert "6 candidates of 1 tasks" in command(*options, "--batch", 6)
    finished = on_host(pack)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    *first, verdict = logs.read_log(pack / "results.jsonl").records
    errors = [record.error for record in first if record.error]
    assert [cause in error for cause, error in zip(_BAD_CANDIDATES, errors, strict=True)] == [True] * 4
    assert (len(first), verdict.best, verdict.device) == (6, True, CARD)

    learn = CostModel.learn
    monkeypatch.setattr(CostModel, "learn", lambda model, record: trained.append(record) or learn(model, record))
    said = command(*options)
    assert "7 records came back" in said and "3 candidates" in said
    assert trained == [*first, verdict]
    assert on_host(pack).returncode == on_host(pack).returncode == 0
    assert "4 records came back" in (said := command(*options)) and "The search has ended" in said

    records = logs.read_log(log).records
    assert len({str(record.knobs) for record in records if not record.best}) == 9
    [verdict] = verdicts(records)
    assert verdict.cost == min(record.cost for record in records) < 1
    assert Choices(cuda_machine(90), log).config(*make_plan(MODULE).kernels) == verdict.knobs
    data = random_data((1, 8, 30, 64))
    assert_matches(relay.compile(MODULE, "cuda", tune_logs=[log])(data), relay.compile(MODULE)(data))
    assert "exact record" in command("bench", "--target", "cuda", "--tune-log", log, "--seconds", 0)


def test_tuning_on_this_machine_s_gpu(on_host, tmp_path, capsys):
    inputs = {"x": np.zeros((1, 8, 30, 64), "float32")}
    [result] = relay.tune(MODULE, inputs, log=tmp_path / "log", target="cuda", trials=2, tuner="exhaustive")
    assert (result.trials, result.failures) == (2, 0)
    assert "Whole model: " in capsys.readouterr().out
    assert [(r.device, r.best) for r in logs.read_log(tmp_path / "log").records] == [(CARD, False)] * 2 + [(CARD, True)]


def test_the_slower_task_gets_more_of_a_batch_and_what_another_leaves():
    def waiting(seconds, size):
        task = SimpleNamespace(load=float)
        found = History(task, Space({"knob": range(size)}), [])
        found.default_seconds = seconds
        return found

    searches = [waiting(1, 99), waiting(3, 99), waiting(9, 3)]
    assert list(batches._share_out(searches, batches.Settings(), 18).values()) == [2, 12, 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--pack PACK", "a pack is for a GPU"),
        ("--batch 4", "needs --pack"),
        ("--pack PACK --target cuda --batch 0", "from 1"),
        ("--pack PACK --target cuda --trials 0", "from 1"),
        ("--pack PACK --target cuda --minutes 1", "give --minutes to its run.py"),
        ("--pack PACK --target cuda --key h100", "not both"),
        ("--pack HERE --target cuda", "which each batch replaces"),
        ("--target cuda-sm_100", "use a tracker or relay-ops tune --pack"),
    ],
)
def test_bad_options(on_host, command, tmp_path, options, message):
    words = [{"PACK": tmp_path / "pack", "HERE": tmp_path}.get(word, word) for word in options.split()]
    assert message in command("tune", "--log", tmp_path / "log", *words, status=1)
