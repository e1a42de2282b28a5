"""Folders for a GPU are built with none, hold machine code, and load and launch on the emulated driver."""

import json
import os
import platform
import re
import shutil
import struct
import subprocess
import sys

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.cli import main
from relay_ops.codegen.cuda import toolkit
from tests import emulator
from tests.cuda.libraries import Foreign
from tests.runtime.faults import flip
from tests.runtime.serving import CHECK, ROOT, check, image, run, upscale
from tests.stored import FORMATS

FORMAT_2 = FORMATS / "folder-2"
MODEL = str(ROOT / "examples/cpp/upscale.relay")
SHAPES = ["--specialize", "image=1,1,2,3", "scale=2"]
_EM_CUDA = 190


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """By the real nvcc. The same build for the emulator then gives the driver the kernels that it names."""
    folder = tmp_path_factory.mktemp("cuda")
    emulator.real_nvcc()
    targets = ["--target", "cuda-sm_80", "--target", "cuda -arch=sm_90"]
    assert main(["build", MODEL, "-o", str(folder / "real"), *targets, *SHAPES]) == 0
    with emulator.emulated():
        assert main(["build", MODEL, "-o", str(folder / "emulated"), *targets, *SHAPES]) == 0
    return folder / "real"


def test_it_holds_machine_code_and_no_source(built):
    code = (built / "modules/cuda-sm_90.so").read_bytes()
    machines = [struct.unpack_from("H", code, found.start() + 18)[0] for found in re.finditer(b"\x7fELF", code)]
    assert _EM_CUDA in machines
    assert b"__global__" not in code
    assert json.loads((built / "manifest.json").read_text())["format"] == 3


@pytest.mark.parametrize(("arch", "target"), [(86, "cuda-sm_80"), (90, "cuda-sm_90"), (120, "cuda-sm_90")])
def test_it_loads_the_best_target_and_launches_with_no_tools(built, gpu, monkeypatch, arch, target):
    monkeypatch.setattr(subprocess, "Popen", None)
    gpu.arch = arch
    model = relay.runtime.load(built)
    check(model, 2, 3, 2), check(model, 9, 40, 3)
    scale, downloads = Foreign(model, np.array(2, "float32")), gpu.downloads
    assert model(Foreign(model, image(2, 3)), scale).shape == (1, 1, 4, 6)
    assert (model.target, model.stats.hits, model.stats.misses, gpu.downloads - downloads) == (target, 2, 1, 1)


def test_its_own_loader_runs_it(built, gpu):
    code = f"""{CHECK}
sys.modules.update(torch=None, tvm=None, relay_ops=None)
sys.path.append({str(built / "python")!r})
import relay_ops_loader
check(relay_ops_loader.load({str(built)!r}, device=1), 50, 70, 3)
"""
    subprocess.run([sys.executable, "-c", code], env={"LD_LIBRARY_PATH": os.environ["LD_LIBRARY_PATH"]}, check=True)


def test_run_and_bench_take_it_or_a_file(built, gpu, tmp_path, capsys):
    np.save(tmp_path / "in.npy", image(2, 3))
    inputs = ["-i", f"image={tmp_path}/in.npy", "-i", "scale=2"]
    for model in ([str(built)], [MODEL, "--target", "cuda"]):
        assert main(["run", *model, *inputs, "-o", str(tmp_path / "out.npy")]) == 0
        np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), image(2, 3).repeat(2, 2).repeat(2, 3))
        assert main(["bench", *model, *inputs, "--seconds", "0"]) == 0
        assert re.search(r"Whole model: .* ms specialised", capsys.readouterr().out)


def test_what_cannot_run_is_refused_with_the_reason(built, gpu, tmp_path):
    with pytest.raises(relay.Error, match="no code for target 'cpu'; it has cuda-sm_90, cuda-sm_80"):
        relay.runtime.load(built, target="cpu")
    damaged = shutil.copytree(built, tmp_path / "damaged")
    [support] = damaged.glob("lib/librelay_ops_cuda*")
    support.write_bytes(flip(support.read_bytes()))
    with pytest.raises(relay.Error, match=f"{support.name} is damaged"):
        relay.runtime.load(damaged)
    gpu.arch = 75
    with pytest.raises(relay.Error, match="cuda-sm_90 or cuda-sm_80 cannot run on GPU 0, Emulated GPU, which is sm_75"):
        relay.runtime.load(built)
    gpu.gpus = 0
    with pytest.raises(relay.Error, match="there is no GPU: NVIDIA's driver shows none"):
        relay.runtime.load(built)


def test_with_no_gpu_a_model_exports_and_says_why_it_cannot_run(built, tmp_path):
    code = f"""
        model = relay.compile(module, "cuda-sm_90")
        model.export({str(tmp_path)!r})
        for attempt in (
            lambda: check(model, 2, 3, 2),
            lambda: relay.compile(module, "cuda"),
            lambda: relay.runtime.load({str(tmp_path)!r}),
        ):
            try:
                attempt()
            except relay.Error as error:
                print(str(error).partition(":")[0])
    """
    assert run(code, CUDA_VISIBLE_DEVICES="").splitlines() == ["there is no GPU"] * 3


def test_with_no_toolkit_one_message_says_all_that_is_missing(gpu, monkeypatch, tmp_path):
    monkeypatch.setattr(toolkit, "_USUAL_PLACE", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_HOME")
    with pytest.raises(relay.Error, match=r"^building for CUDA needs the CUDA toolkit"):
        relay.compile(upscale(), "cuda")
    gpu.gpus = 0
    with pytest.raises(relay.Error, match=r"^there is no GPU.*; and building for CUDA needs the CUDA toolkit"):
        relay.compile(upscale(), "cuda")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the sample holds x86-64 code")
def test_format_2_still_loads(gpu, tmp_path):
    """The sample is as its release wrote it, less the bundled files and with its source. Never write it again."""
    emulator.learn_kernels(FORMAT_2 / "kernels.cu", tmp_path)
    for target in ("cuda", "cpu"):
        model = relay.runtime.load(FORMAT_2, target=target)
        for height, scale in [(2, 2), (5, 3)]:
            expected = image(height, 3).repeat(scale, 2).repeat(scale, 3) + 0.5
            np.testing.assert_array_equal(model(image(height, 3), scale), expected)
        assert (model.stats.hits, model.stats.misses) == (1, 1)
    model = relay.runtime.load(FORMAT_2, target="cuda")
    transposed = Foreign(model, image(3, 2), lambda array: array.swapaxes(2, 3))
    np.testing.assert_array_equal(model(transposed, 1).transpose((0, 1, 3, 2)).numpy(), image(3, 2) + 0.5)
