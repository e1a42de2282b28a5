"""The GPU tests on this machine's own GPU. Each is packed and run apart, away from the emulator's driver."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.gpu_jobs import read_results
from tests import emulator
from tests.gpu import cases
from tests.gpu.hosts import run_pack

_PROBE = """
import relay_ops
from relay_ops.runtime.gpu import find_card
try:
    print(f"cuda-sm_{find_card(0).arch}")
except relay_ops.Error as error:
    print(error)
"""


@functools.cache
def _target():
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).resolve().parents[2])}
    return subprocess.check_output([sys.executable, "-c", _PROBE], env=environment, text=True).strip()


@pytest.mark.gpu
@pytest.mark.parametrize("name", cases.all_cases())
def test_on_this_gpu(name, tmp_path):
    if not _target().startswith("cuda-"):
        pytest.skip(_target())
    emulator.real_nvcc()
    cases.write_pack(tmp_path / "pack", _target(), [name])
    finished = run_pack(tmp_path / "pack")
    assert finished.returncode == 0, finished.stdout + finished.stderr
    reasons = [result.get("skipped") for result in read_results(tmp_path / "pack/results.jsonl")]
    if all(reasons):
        pytest.skip("; ".join(reasons))
