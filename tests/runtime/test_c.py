"""The C interface, under AddressSanitizer, which fails a program that leaks or makes a bad access."""

import ctypes
import shutil
import subprocess

import numpy as np
import onnx.helper
import onnx.parser
import pytest

import relay_ops as relay
from tests import emulator
from tests.runtime.faults import FAULTS, edit_manifest
from tests.runtime.serving import ROOT, image

# A kernel decides how many steps there are.
MODEL = """<ir_version: 8, opset_import: ["": 13]>
network (float[N, 3] x, int32[1] count) => (float[N, 3] sums, int32[M] steps, float[1] draw)
<float[3] w = {10, 20, 30}, int32 zero = {0}, int32 one = {1}> {
    sums = Add(x, w)
    real = Cast<to = 1>(count)
    largest = ReduceLogSumExp<keepdims = 0>(real)
    whole = Round(largest)
    stop = Cast<to = 6>(whole)
    steps = Range(zero, stop, one)
    draw = RandomUniform<shape = [1]>()
}"""
# The sanitizer has to find the C++ library, by which TVM throws, as the program starts.
CHECKED = ["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover", "-Wl,--no-as-needed", "-lstdc++"]


@pytest.fixture(scope="module")
def built(exported, tmp_path_factory):
    """Builds a program with the interface in it, and gives what runs that."""
    if not shutil.which("gcc"):
        pytest.skip("the C interface needs gcc")
    folder = tmp_path_factory.mktemp("c")
    strict = ["gcc", "-std=c11", "-Wall", "-Wextra", "-Werror", f"-I{exported}/include", *CHECKED]
    subprocess.run([*strict, "-c", exported / "include/relay_ops/relay_ops.c"], cwd=folder, check=True)

    def build(source, *options):
        program = folder / source.stem
        subprocess.run([*strict, source, folder / "relay_ops.o", "-o", program, "-ldl", *options], check=True)
        return lambda *arguments, **environment: subprocess.run(
            [program, *map(str, arguments)], env=environment, capture_output=True, text=True, timeout=300
        )

    return build


@pytest.fixture(scope="module")
def upscale(built):
    return built(ROOT / "examples/c/upscale.c")


@pytest.fixture(scope="module")
def exercise(built):
    return built(ROOT / "tests/runtime/c_interface.c", "-pthread", "-Wl,--wrap=malloc,--wrap=calloc")


def export(folder, target):
    model = onnx.parser.parse_model(MODEL)
    onnx.helper.set_model_props(model, {"alphabet": 'a\n"\\é字😀'})
    relay.compile(relay.load(model.SerializeToString()), target).export(folder)


def test_every_function_and_every_refusal_leave_nothing_behind(exercise, tmp_path):
    export(tmp_path, "cpu")
    finished = exercise(tmp_path)
    assert (finished.returncode, finished.stdout, finished.stderr) == (0, "done\n", "")


def test_it_runs_on_a_gpu(exercise, tmp_path):
    with emulator.emulated():
        export(tmp_path, "cuda")
    finished = exercise(tmp_path, LD_LIBRARY_PATH=emulator.folder())
    assert (finished.returncode, finished.stdout) == (0, "done\n"), finished.stderr


def test_the_example_runs_on_the_pool_of_threads(upscale, folder):
    finished = upscale(folder, 300, 500, 2, TVM_NUM_THREADS="2")
    assert finished.returncode == 0, finished.stderr
    assert np.array_equal(np.loadtxt(finished.stdout.splitlines()), image(300, 500)[0, 0].repeat(2, 0).repeat(2, 1))


def _misplace_weights(manifest):
    manifest["targets"][0]["weights"]["tensors"] = [{"shape": [4], "dtype": "float32", "offset": 2**40}]


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        *FAULTS,
        (lambda folder: (folder / "lib/libtvm_runtime.so").write_bytes(b"x"), "libtvm_runtime.so is damaged"),
        (lambda folder: (folder / "manifest.json").write_text("[" * 10**5), "it is not JSON"),
        (lambda folder: (folder / "manifest.json").write_text('{"product": "\\ud83d\\u00'), "it is not JSON"),
        (lambda folder: edit_manifest(folder, _misplace_weights), "shorter than its tensors"),
        (lambda folder: edit_manifest(folder, lambda manifest: manifest.pop("targets")), "no code for target"),
    ],
)
def test_a_spoiled_folder_is_refused_with_the_reason_alone(upscale, folder, spoil, reason):
    spoil(folder)
    finished = upscale(folder, 2, 3, 2)
    [message] = finished.stderr.splitlines()
    assert finished.returncode == 1 and reason in message


def test_the_headers_line_makes_a_library_that_serves_beside_python(exported, tmp_path):
    if not shutil.which("cc"):
        pytest.skip("the C interface needs cc")
    [line] = [line for line in (exported / "include/relay_ops.h").read_text().splitlines() if " cc " in line]
    subprocess.run([word.replace("FOLDER", str(exported)) for word in line.split()[1:]], cwd=tmp_path, check=True)
    deployed = relay.runtime.load(exported)
    library, model = ctypes.CDLL(tmp_path / "librelay_ops.so"), ctypes.POINTER(ctypes.c_char_p)()
    library.relay_ops_load.restype = ctypes.c_void_p
    assert library.relay_ops_load(bytes(exported), None, ctypes.byref(model)) is None
    assert model[0].decode() == deployed.target
    library.relay_ops_free_model(model)
    assert deployed(image(2, 3), 2).shape == (1, 1, 4, 6)
