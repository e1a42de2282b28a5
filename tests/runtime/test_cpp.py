import platform
import shutil
import subprocess

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.codegen.target import supported_targets
from tests import emulator
from tests.runtime.faults import FAULTS, edit_manifest
from tests.runtime.serving import ROOT, image
from tests.stored import FORMATS


@pytest.fixture(scope="module")
def upscale(exported, tmp_path_factory):
    if not shutil.which("cmake"):
        pytest.skip("the C++ example needs cmake")
    build = tmp_path_factory.mktemp("cpp")
    subprocess.run(["cmake", "-S", ROOT / "examples/cpp", "-B", build, f"-DMODEL_FOLDER={exported}"], check=True)
    subprocess.run(["cmake", "--build", build], check=True)

    def execute(*arguments, **environment):
        command = [build / "upscale", *map(str, arguments)]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)

    return execute


def pixels(finished):
    assert finished.returncode == 0, finished.stderr
    return np.loadtxt(finished.stdout.splitlines())


@pytest.mark.parametrize(("height", "width", "scale"), [(2, 3, 2), (2, 3, 3), (300, 500, 2)])
def test_it_runs_named_and_unseen_inputs(upscale, folder, height, width, scale):
    expected = image(height, width)[0, 0].repeat(scale, 0).repeat(scale, 1)
    np.testing.assert_array_equal(pixels(upscale(folder, height, width, scale)), expected)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [((2, 3, "nan"), "must be positive and finite"), ((2, 3, 1e6), "limit"), ((2, 3, 2, "cuda"), "no code for target")],
)
def test_checks_hold_with_no_python(upscale, exported, arguments, reason):
    finished = upscale(exported, *arguments)
    assert finished.returncode == 1
    assert reason in finished.stderr


@pytest.mark.parametrize(("spoil", "reason"), FAULTS)
def test_a_spoiled_folder_is_refused_with_the_reason(upscale, folder, spoil, reason):
    spoil(folder)
    finished = upscale(folder, 2, 3, 2)
    assert finished.returncode == 1
    assert reason in finished.stderr


_RESIDENT = """
#include <fstream>
#include <iostream>
#include <relay_ops.hpp>

void Report() {
  long mapped, resident;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  std::cout << (resident * sysconf(_SC_PAGESIZE) >> 20) << " ";
}

int main(int, char** arguments) {
  std::vector<float> pixels(1000 * 1000);
  {
    relay_ops::Model model(arguments[1]);
    for (int64_t height : {1000, 900, 900}) {
      model.Run({relay_ops::View(pixels.data(), {1, 1, height, 1000}, "float32")});
      Report();
    }
  }
  Report();
}
"""


def test_a_large_workspace_stays_only_for_calls_of_one_shape_and_goes_with_the_model(tmp_path):
    enlarged = relay.nn.upsampling(relay.var("x", shape=(1, 1, relay.Any(), relay.Any())), 7, 7)
    turned = relay.reverse(relay.reverse(enlarged, 2), 3)  # so that it cannot run in bands
    relay.compile(relay.nn.upsampling(turned, 0.01, 0.01)).export(folder := tmp_path / "model")
    (tmp_path / "main.cc").write_text(_RESIDENT)
    libraries = [f"-L{folder}/lib", f"-Wl,-rpath,{folder}/lib,--no-as-needed", "-ltvm_ffi", "-ltvm_runtime"]
    subprocess.run(["g++", "-std=c++17", f"-I{folder}/include", "main.cc", *libraries], cwd=tmp_path, check=True)
    megabytes = map(int, subprocess.check_output([tmp_path / "a.out", folder]).split())
    assert [size > 100 for size in megabytes] == [False, False, True, False]


def test_it_runs_a_loop(upscale, tmp_path):
    text = """
    def @repeat(%rows, %image, %count: float32) {
      if (%count > 1f) { @repeat(concatenate((%rows, %image), axis=2), %image, %count - 1f) } else { %rows }
    }
    def @main(%image: Tensor[(1, 1, ?, ?), float32], %scale: float32) { @repeat(%image, %image, %scale) }
    """
    relay.compile(relay.parse(text)).export(tmp_path)
    np.testing.assert_array_equal(pixels(upscale(tmp_path, 2, 3, 9)), np.tile(image(2, 3)[0, 0], (9, 1)))


def test_it_runs_a_folder_for_a_gpu(upscale, tmp_path):
    with emulator.emulated():
        model = relay.compile(relay.load(ROOT / "examples/cpp/upscale.relay"), "cuda")
        model.export(tmp_path)
    finished = upscale(tmp_path, 5, 7, 2, LD_LIBRARY_PATH=emulator.folder())
    np.testing.assert_array_equal(pixels(finished), image(5, 7)[0, 0].repeat(2, 0).repeat(2, 1))
    assert finished.stderr == "ran on cuda-sm_90\n"
    assert "there is no" in upscale(tmp_path, 5, 7, 2, CUDA_VISIBLE_DEVICES="").stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the sample holds x86-64 code")
@pytest.mark.parametrize("sample", ["folder-1", "folder-3"])
def test_it_reads_a_stored_folder_and_passes_over_a_target_that_the_cpu_lacks(upscale, sample, tmp_path):
    folder = shutil.copytree(FORMATS / sample, tmp_path / "sample")
    expected = image(2, 3)[0, 0].repeat(2, 0).repeat(2, 1) + 0.5
    for target in ("x86-avx2" if "x86-avx2" in supported_targets() else "portable", "portable"):
        finished = upscale(folder, 2, 3, 2)
        np.testing.assert_array_equal(pixels(finished), expected)
        assert finished.stderr == f"ran on {target}\n"
        edit_manifest(folder, lambda manifest: manifest["targets"][0]["cpu_flags"].append("avx1024"))
