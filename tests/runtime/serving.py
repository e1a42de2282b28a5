"""What the tests of serving and deploying share: one small model, and fresh processes to run it in."""

import itertools
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np

import relay_ops as relay
from relay_ops.compiler import payback, tiers

ROOT = Path(__file__).resolve().parents[2]

# It needs nothing but NumPy, so that it also runs where relay_ops is not installed.
CHECK = """
import os, sys
import numpy as np

def check(model, height, width, scale):
    image = np.arange(height * width, dtype="float32").reshape(1, 1, height, width)
    result = model(image, scale)
    assert np.array_equal(result, image.repeat(scale, 2).repeat(scale, 3))
    return result
"""
_PRELUDE = f"""{CHECK}
import relay_ops as relay
from relay_ops.compiler import background, payback, tiers
module = relay.load({str(ROOT / "examples/cpp/upscale.relay")!r})
"""


def upscale():
    return relay.load(ROOT / "examples/cpp/upscale.relay")


def image(height, width):
    return np.arange(height * width, dtype="float32").reshape(1, 1, height, width)


def check(model, height, width, scale):
    result = model(image(height, width), scale)
    np.testing.assert_array_equal(result, image(height, width).repeat(scale, 2).repeat(scale, 3))
    return result


# For a process: each timed call of a generic module seems to take an hour, which repays any build.
SLOW_CALLS = "import itertools; tiers.thread_time = itertools.count(step=3600).__next__"


def make_calls_seem_slow(monkeypatch):
    """The same for this process."""
    monkeypatch.setattr(tiers, "thread_time", itertools.count(step=3600).__next__)
    for name in ("served", "built"):
        monkeypatch.setattr(payback.budget, name, 0)


def start(code, **environment):
    """A process in which `relay`, `background`, `module` and `check` are defined."""
    return subprocess.Popen(
        [sys.executable, "-c", _PRELUDE + textwrap.dedent(code)],
        env={**os.environ, "PYTHONPATH": str(ROOT), **{name: str(value) for name, value in environment.items()}},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """What it printed, once it has succeeded with no complaint. The timeout only catches a hang."""
    try:
        printed, complaints = process.communicate(timeout=300)
    finally:
        process.kill()
    assert (process.returncode, complaints) == (0, ""), complaints
    return printed.strip()


def run(code, **environment):
    return finish(start(code, **environment))


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
