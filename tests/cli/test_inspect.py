import re
import subprocess
import sys
from pathlib import Path

import relay_ops as relay
from tests.bands.networks import conv, image, normalised

PROGRAM = "def @main(%x: Tensor[(1, 3, ?, ?), float32], %s: float32) { dyn.nn.upsampling(%x, %s, %s) }"


def test_prints_the_program_the_inputs_and_the_kernels(command):
    Path("m.relay").write_text(PROGRAM)
    printed = command("inspect m.relay --shape x=1,3,?,8 --target x86-avx2").out
    program, rest = printed.split("\nInputs:\n")
    assert relay.parse(program) == relay.parse(PROGRAM.replace("?, ?", "?, 8"))
    summary, kernels = rest.split("\nKernels for x86-avx2:\n")
    assert summary == (
        "  x: Tensor[(1, 3, ?, 8), float32]\n  s: float32\n\nResults:\n  0: Tensor[(1, 3, ?, ?), float32]\n"
    )
    assert "dyn.nn.upsampling" in kernels


def test_errors(command):
    Path("m.relay").write_text(PROGRAM)
    command("", fails="COMMAND")
    command("inspect m.relay --shape 1,3", fails="x=1,3,?,?")
    command("inspect m.relay --shape x=1,3,4,4 --shape x=1,3,5,5", fails="twice")
    command("inspect m.relay --target abacus", fails="abacus")
    command("inspect 'two\nlines'", fails=r"two\nlines: no such file")


def test_python_dash_m(tmp_path):
    (tmp_path / "m.relay").write_text("def @main() {\n  oops\n}")
    done = subprocess.run([sys.executable, "-m", "relay_ops", "inspect", "m.relay"], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stdout) == (1, b"")
    assert done.stderr == b"relay-ops: error: m.relay: line 2, column 3: expected an expression, but found 'oops'\n"


def test_shows_the_chains_and_the_memory_that_a_call_would_hold(command, monkeypatch):
    Path("m.relay").write_text(relay.IRModule.from_expr(normalised(image())).astext(show_meta_data=True))
    monkeypatch.setenv("RELAY_OPS_MEMORY_LIMIT", str(10**8))
    printed = command("inspect m.relay -i x=1x3000x4000x2").out
    assert "  1: nn.conv2d > mean > variance, cut by images, rows and columns\n" in printed
    peak, whole = re.search(r"peak of (.*) MB with the results, in bands \((.*) MB on whole", printed).groups()
    assert 48 < float(peak) < 100 < 2 * 288 <= float(whole)
    assert re.search(r"chain 1: bands of \d+ rows.*; later chains compute it again", printed)
    assert command("inspect m.relay -i x=1x300x400x2").out.endswith(" MB with the results, on whole tensors\n")


def test_a_chain_counts_the_layers_that_repeat(command):
    network = relay.nn.max_pool2d(conv(conv(conv(image(), 2, 4), 4, 4), 4, 2), 3, layout="NHWC")
    Path("m.relay").write_text(relay.IRModule.from_expr(network).astext(show_meta_data=True))
    assert "  1: 3 x nn.conv2d > nn.max_pool2d, cut by" in command("inspect m.relay").out


def test_an_image_larger_than_memory_is_not_made_and_is_forecast_with_out(command, monkeypatch):
    body = "nn.avg_pool2d(nn.upsampling(%x, scale_h=2, scale_w=2), pool_size=[3, 3], padding=[1, 1])"
    Path("m.relay").write_text(f"def @main(%x: Tensor[(1, 1, ?, ?), float32]) {{ {body} }}")
    monkeypatch.setenv("RELAY_OPS_MEMORY_LIMIT", str(10**8))
    printed = command("inspect m.relay -i 1x1x100000x100000").out
    assert "without out=, refused: it needs 160,000.0 MB" in printed
    assert float(re.search(r"peak of (.*) MB beside results in out=", printed)[1]) < 100
