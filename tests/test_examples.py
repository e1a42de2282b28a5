"""The examples, the manual and the docstrings run as they are written."""

import contextlib
import doctest
import importlib
import json
import os
import re
import shutil
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from PIL import Image

from tests import emulator, reference

ROOT = Path(__file__).resolve().parents[1]
TUTORIAL, TEMPLATE_GUIDE = LESSONS = ROOT / "docs/tutorial.md", ROOT / "docs/templates.md"
PAGES = {
    page: "\n".join(blocks)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if page not in LESSONS
    and (blocks := re.findall(r"^```python\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL))
}


def run_script(folder, script, *arguments):
    """One that does not use PyTorch runs as where that is not installed."""
    if "import torch" not in (folder / script).read_text():
        (folder / "torch.py").write_text("raise ImportError")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [ROOT, folder]))}
    command = [sys.executable, script, *arguments]
    finished = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_upsample_needs_no_outside_file(tmp_path):
    run_script(tmp_path, ROOT / "examples/upsample.py")
    assert Image.open(tmp_path / "out/enlarged_2.37.png").size == (1138, 758)


def test_upsample_enlarges_a_photo(tmp_path, shared):
    photo = shared / "images/coffee.png"
    run_script(tmp_path, ROOT / "examples/upsample.py", photo)
    arguments = [np.asarray(Image.open(photo), "float32")[None], np.float32(1.5), np.float32(1.5)]
    exact = reference.compute("dyn.nn.upsampling", arguments, {"layout": "NHWC", "method": "bicubic"})[0]
    # The result is truncated, so it lies less than a step below the exact one.
    assert np.abs(np.asarray(Image.open(tmp_path / "out/enlarged_1.5.png")) - exact.clip(0, 255)).max() < 1.001


def test_speak_writes_a_wav_file(tmp_path):
    """With a voice that has Piper's inputs, and hums each id for 100 samples."""
    voice = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 19]>
        hum (int64[1, N] input, int64[1] input_lengths, float[3] scales) => (y) <int64[2] times = {100, 1}> {
            ids = Cast <to = 1> (input)  held = Tile(ids, times)  long = Transpose(held)
            noise = RandomUniformLike <high = 1e-6> (long)  sum = Add(long, noise)  y = Softsign(sum) }""")
    onnx.save(voice, tmp_path / "voice.onnx")
    config = {
        "phoneme_id_map": {"_": [0], "^": [1], "$": [2], "a": [3]},
        "inference": {"noise_scale": 0.6, "length_scale": 1, "noise_w": 0.8},
        "audio": {"sample_rate": 8000},
        "espeak": {"voice": "en"},
        "num_speakers": 1,
    }
    (tmp_path / "voice.json").write_text(json.dumps(config))
    run_script(tmp_path, ROOT / "examples/speak.py", "voice.onnx", "voice.json", "--phonemes", "a")
    with wave.open(str(tmp_path / "out/speech.wav")) as file:
        assert (file.getframerate(), file.getnframes()) == (8000, 500)
        assert np.frombuffer(file.readframes(500), "<i2")[::100].tolist() == [16383, 0, 24575, 0, 21844]


def test_read_text_gives_a_library_our_runtime(tmp_path):
    """With a stand-in for RapidOCR, which reads the names of the photo and of its runtime."""
    (tmp_path / "rapidocr.py").write_text(
        "import onnxruntime, types\n"
        "RapidOCR = lambda: lambda photo: types.SimpleNamespace(txts=[photo, onnxruntime.__name__])"
    )
    assert run_script(tmp_path, ROOT / "examples/read_text.py", "a.png") == "a.png\nrelay_ops.onnxruntime\n"


def test_custom_operator(tmp_path):
    assert "example.box_shrink(%image, factor=3)" in run_script(tmp_path, ROOT / "examples/custom_operator.py")


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("quick_start", "The saved library gives the same scores"),
        ("compile_onnx", "(3, 1, 12, 16) gives (3, 4, 6, 8)"),
        ("tune_x86", "[Task 1/1] conv2d"),
        ("custom_pass", "Disabled: {'divide': 2, 'sqrt': 1}\nEnabled: {'multiply': 2, 'rsqrt': 1}"),
        ("deploy_quantised", "within 1.6 steps"),
    ],
)
def test_a_script_for_tvm_gives_what_it_did_there(name, printed, tmp_path):
    assert printed in run_script(tmp_path, ROOT / f"examples/classic/{name}.py")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_manual(page, tmp_path):
    (tmp_path / "page.py").write_text(PAGES[page])
    with emulator.emulated() if '"cuda' in PAGES[page] else contextlib.nullcontext():
        run_script(tmp_path, "page.py")


def code_blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def run_commands(folder, commands, checkout):
    """In one shell, as after activating this environment."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "PYTHONPATH": str(checkout)}
    command = ["bash", "-e", "-c", commands.replace(" && ", "\n")]  # -e passes over a failure before an &&.
    finished = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def test_the_tutorial(tmp_path, shared):
    blocks = code_blocks(TUTORIAL)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "zoo.onnx").symlink_to(shared / "models/subpixel_cnn_x3.onnx")
    download = 'curl() { cp ../zoo.onnx "$3"; }\n'  # The tutorial's checksum shows that this is the same file.
    printed = run_commands(tmp_path, download + "".join(code for kind, code in blocks if kind == "sh"), ROOT)
    [shown] = (code for kind, code in blocks if kind == "text")
    for line in shown.replace("...", "").splitlines():
        assert line.partition(": x86")[0].strip() in printed

    [script] = (code for kind, code in blocks if kind == "python")
    (tmp_path / "out/enlarge.py").write_text(script)
    run_script(tmp_path / "out", "enlarge.py")
    # Below the labels, whose letters depend on FreeType's version.
    made, published = (
        np.int16(Image.open(folder / "tutorial.png"))[20:] for folder in (tmp_path / "out", ROOT / "docs")
    )
    assert np.abs(made - published).mean() < 0.5


def test_the_template_guide(tmp_path):
    for folder in ("docs", "relay_ops", "schedules", "tests", "topi", "tune_logs"):
        shutil.copytree(ROOT / folder, tmp_path / folder, symlinks=True)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    commands = ""
    for kind, code in code_blocks(TEMPLATE_GUIDE):
        header, _, body = code.partition("\n")
        file = tmp_path / header.split()[-1]
        if kind == "python":
            with file.open("a") as opened:
                opened.write(body)
        elif kind == "diff":
            context, *added = (line[1:] for line in body.splitlines(keepends=True))
            file.write_text(file.read_text().replace(context, context + "".join(added), 1))
        else:
            commands += code
    printed = run_commands(tmp_path, commands, tmp_path)
    origin = "default" if "at the limit" in printed else "exact record"
    assert re.search(rf"nn\.difference \+ nn\.relu .* template difference .* {origin}", printed)
    assert "relay.nn.difference(data, lag=1)" in (tmp_path / "docs/api.md").read_text()


def test_docstrings():
    paths = [path.relative_to(ROOT) for path in ROOT.glob("relay_ops/**/*.py") if ">>> " in path.read_text()]
    names = [".".join(path.with_suffix("").parts).removesuffix(".__init__") for path in paths]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0
