import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

import relay_ops as relay
from relay_ops.cli import cache, main
from tests.stored import FORMATS

SAMPLE_LOG = FORMATS / "log-1.jsonl"
RUN = "run m.relay --params w.params -i x=x.npy --tune-log log"
TUNE = "tune m.relay --params w.params -i x=x.npy --log log --trials 1"


@pytest.fixture(autouse=True)
def _files(command):
    Path("m.relay").write_text("def @main(%x: Tensor[(2), float32], %w: Tensor[(2), float32]) { %x + %w }")
    Path("w.params").write_bytes(relay.save_param_dict({"w": np.ones(2, "float32")}))
    np.save("x.npy", np.ones(2, "float32"))
    Path("log").touch()


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("source", ["m.relay", "w.params", "x.npy", "log"])
@pytest.mark.parametrize("line", [f"{RUN} -o", f"{TUNE} --plot"])
def test_nothing_that_is_read_is_replaced(command, line, source, link):
    link(source, "out.png")
    command(f"{line} out.png", fails="out.png would overwrite")


def test_a_plot_and_a_log_that_are_both_new_must_differ(command):
    command("tune m.relay --log new.svg --plot ./new.svg", fails="would overwrite --log")
    Path("batch").mkdir()
    command(f"{TUNE} --pack batch --plot batch/plot.png", fails="which each batch replaces")


@pytest.mark.parametrize("as_attribute", [False, True])
def test_external_data_is_not_replaced(command, as_attribute):
    graph = "g (float[2] x) => (float[2] y) { y = Add(x, w) }"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 19]> {graph}')
    weight = onnx.numpy_helper.from_array(np.ones(2, "float32"), "w")
    if as_attribute:
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=weight))
    else:
        model.graph.initializer.append(weight)
    onnx.save(model, "m.onnx", save_as_external_data=True, location="w.npy", size_threshold=0, convert_attribute=True)
    command("run m.onnx -i x.npy -o w.npy", fails="would overwrite")


def test_the_files_of_an_exported_folder_are_not_replaced(command):
    command("build m.relay --params w.params --target llvm -o deploy")
    os.symlink("deploy/weights.bin", "out.npy")
    command("run deploy -i x.npy -o out.npy", fails="would overwrite")
    os.replace("w.params", "deploy/weights.bin")
    command("build m.relay --params deploy/weights.bin -o deploy", fails="which the export replaces")


def test_a_merge_sees_a_file_under_a_tilde(command, monkeypatch):
    monkeypatch.setenv("HOME", os.getcwd())
    command(f"logs merge {SAMPLE_LOG} --output=~/m.relay", fails="exists")


def test_standard_output_holds_the_result_alone(tmp_path):
    os.symlink("/dev/stdout", "out.npy")
    with open("captured", "w+b") as captured:
        subprocess.run([sys.executable, "-m", "relay_ops", *RUN.split(), "-o", "out.npy"], stdout=captured, check=True)
        np.save("expected.npy", np.float32([2, 2]))
        assert captured.read() == Path("expected.npy").read_bytes()


def test_ctrl_c_that_a_library_turns_into_another_error(monkeypatch, capsys):
    def execute(options):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise ImportError("initialization failed") from None

    monkeypatch.setattr(cache, "execute", execute)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert main(["cache"]) == 130
    finally:
        assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert capsys.readouterr().err == "relay-ops: interrupted\n"


@pytest.mark.parametrize("start", [["-m", "relay_ops"], ["relay-ops"]])
def test_ctrl_c_while_the_package_is_imported(start):
    Path("relay-ops").write_text("from relay_ops.cli import main")
    Path("numpy.py").write_text("import signal; signal.raise_signal(signal.SIGINT)")
    done = subprocess.run(
        [sys.executable, *start, "cache"],
        capture_output=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert (done.returncode, done.stderr) == (130, b"relay-ops: interrupted\n")
