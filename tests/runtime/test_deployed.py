import gc
import json
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.codegen.target import supported_targets
from relay_ops.export import publish
from relay_ops.runtime import cpu, deployed
from relay_ops.schedules.cpu.isa import AVX2, AVX512
from tests.runtime.faults import FAULTS, flip
from tests.runtime.serving import CHECK, check, image, run, upscale
from tests.stored import FORMATS

FORMAT_1 = FORMATS / "folder-1"


def test_a_folder_serves_named_and_unseen_inputs_with_the_code_that_fits(folder, monkeypatch):
    monkeypatch.setenv("PATH", "")
    model = relay.runtime.load(folder)
    shutil.rmtree(folder)
    assert model.inputs == relay.compile(upscale()).inputs
    check(model, 2, 3, 2)
    assert (model.stats.hits, model.stats.misses) == (1, 0)
    for near_miss in [(3, 2, 2), (2, 3, 3), (2, 4, 2), (301, 777, 4)]:
        check(model, *near_miss)
    assert (model.stats.hits, model.stats.misses) == (1, 4)
    [result] = model.run({"image": image(2, 3), "scale": 1.5})
    assert result.shape == (1, 1, 3, 5)


def test_bad_inputs_are_refused_and_the_model_lives_on(exported):
    model = relay.runtime.load(exported)
    with pytest.raises(relay.Error, match="scale_h is 0"):
        model(image(2, 3), 0)
    with pytest.raises(relay.Error, match=r"has shape \(2, 1, 2, 3\)"):
        model(image(4, 3).reshape(2, 1, 2, 3), 2)
    check(model, 2, 3, 2)


def test_compiled_code_checks_types_without_help_from_python(exported):
    model = relay.runtime.load(exported)
    scale = np.array(2, "float32")
    for wrong in (image(2, 3)[0], image(2, 3).astype("int32"), image(2, 6)[..., ::2]):
        with pytest.raises(relay.Error, match="'image' must be a contiguous, aligned"):
            model._execute([wrong, scale])


def test_weights_are_stored_once_and_results_keep_their_nesting(tmp_path):
    weights = np.random.default_rng(0).random(50_001, "float32")
    x = relay.var("x", shape=(relay.Any(), 1))
    flags = relay.const(np.array([True, False, True]))
    result = relay.Tuple([flags, relay.Tuple([x + relay.const(weights)])])
    model = relay.compile(relay.IRModule.from_expr(result), specialize=False)
    for rows in (1, 2):
        model.specialize([np.ones((rows, 1), "float32")])
    model.export(tmp_path / "model")
    files = [path.read_bytes() for path in (tmp_path / "model").rglob("*") if path.is_file()]
    assert sum(content.count(weights[:64].tobytes()) for content in files) == 1
    assert sum(map(len, files)) < 10e6 + weights.nbytes
    loaded = relay.runtime.load(tmp_path / "model")
    outputs = {rows: loaded(np.ones((rows, 1), "float32")) for rows in (1, 2, 3)}
    assert loaded.stats.hits == 2
    del loaded
    gc.collect()
    for rows, (copied, (sums,)) in outputs.items():
        assert copied.tolist() == [True, False, True]
        np.testing.assert_array_equal(sums, np.ones((rows, 1), "float32") + weights)


def test_the_manifest_describes_the_model_and_licences_come_with_the_libraries(exported):
    manifest = json.loads((exported / "manifest.json").read_text())
    assert manifest["inputs"][0] == {
        "name": "image",
        "shape": [1, 1, None, None],
        "dtype": "float32",
        "layouts": ["NCHW"],
    }
    assert manifest["shapes"] == [[{"shape": [1, 1, 2, 3]}, {"shape": [], "values": ["2.0"]}]]
    assert {"apache-tvm", "apache-tvm-ffi"} <= manifest["versions"].keys()
    for package in ("relay-ops", "apache-tvm", "apache-tvm-ffi"):
        assert "Apache License" in (exported / "licenses" / package / "LICENSE").read_text()


@pytest.mark.parametrize(("spoil", "reason"), FAULTS)
def test_a_spoiled_folder_is_refused_with_the_reason(folder, spoil, reason):
    spoil(folder)
    with pytest.raises(relay.Error, match=reason):
        relay.runtime.load(folder)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the sample holds x86-64 code")
class TestStoredFolders:
    """The samples are as they were exported, less the bundled files. Never write one again."""

    @pytest.mark.parametrize("target", ["portable", "x86-avx2"])
    @pytest.mark.parametrize("sample", ["folder-1", "folder-3"])
    def test_it_still_loads(self, sample, target):
        if target not in supported_targets():
            pytest.skip(f"this CPU cannot run {target}")
        model = relay.runtime.load(FORMATS / sample, target=target)
        for height, scale in [(2, 2), (5, 3)]:
            expected = image(height, 3).repeat(scale, 2).repeat(scale, 3) + 0.5
            np.testing.assert_array_equal(model(image(height, 3), scale), expected)
        assert (model.target, model.stats.hits, model.stats.misses) == (target, 1, 1)
        with pytest.raises(relay.Error, match="scale_h is -1"):
            model(image(2, 3), -1)

    def test_the_fastest_target_that_the_cpu_has_is_chosen(self, monkeypatch):
        monkeypatch.setattr(cpu, "cpu_flags", lambda: AVX512.cpu_flags)
        assert relay.runtime.load(FORMAT_1).target == "x86-avx2"
        monkeypatch.setattr(cpu, "cpu_flags", lambda: AVX2.cpu_flags - {"fma"})
        assert relay.runtime.load(FORMAT_1).target == "portable"
        with pytest.raises(relay.Error, match="lacks fma"):
            relay.runtime.load(FORMAT_1, target="x86-avx2")
        with pytest.raises(relay.Error, match="it has x86-avx2, portable"):
            relay.runtime.load(FORMAT_1, target="x86-avx512")


@pytest.fixture
def bare_python(tmp_path):
    """Runs code where only the standard library, NumPy and apache-tvm-ffi can be imported, with no linker."""
    packages = tmp_path / "packages"
    packages.mkdir()
    for pattern in ("numpy", "numpy.libs", "tvm_ffi", "apache_tvm_ffi*", "typing_extensions.py"):
        for path in Path(sysconfig.get_path("platlib")).glob(pattern):
            (packages / path.name).symlink_to(path)

    def execute(folder, code):
        setup = f"import sys; sys.path += {[str(packages), str(folder / 'python')]!r}\n{CHECK}\n"
        command = [sys.executable, "-I", "-S", "-c", f"{setup}import relay_ops_loader as loader\n{code}", folder]
        finished = subprocess.run(command, env={"PATH": ""}, capture_output=True, text=True, timeout=300)
        assert finished.returncode == 0, finished.stderr
        return finished.stdout

    return execute


def test_folders_run_with_only_numpy_and_the_ffi_on_the_first_one_s_runtime(exported, folder, bare_python):
    code = f"""
import importlib.util
assert not importlib.util.find_spec("tvm") and not importlib.util.find_spec("relay_ops")
first, second = loader.load(sys.argv[1]), loader.load({str(exported)!r})
check(first, 2, 3, 2), check(second, 500, 700, 3)
if os.fork() == 0:
    check(first, 500, 700, 3)
    sys.exit()
assert os.wait()[1] == 0
try:
    first(np.ones((1, 1, 2, 2), "float32"), -1)
except loader.Error as error:
    print(error)
"""
    assert "scale_h is -1" in bare_python(folder, code)


def test_a_damaged_bundled_runtime_is_refused(folder, bare_python):
    library = folder / "lib/libtvm_runtime.so"
    library.write_bytes(flip(library.read_bytes()))
    code = "try: loader.load(sys.argv[1])\nexcept loader.Error as error: print(error)"
    assert "libtvm_runtime.so is damaged" in bare_python(folder, code)


@pytest.mark.parametrize("order", ["load compile copy", "compile copy load", "copy load compile"])
def test_folders_and_the_compiler_share_one_runtime_in_any_order(exported, folder, order):
    code = f"""
        sys.path.append({str(folder / "python")!r})
        import relay_ops_loader
        models = []
        for step in {order!r}.split():
            if step == "compile":
                assert "tvm" not in sys.modules
                import tvm
                models.append((relay.compile(module), relay.Error))
            elif step == "load":
                models.append((relay.runtime.load({str(exported)!r}), relay.Error))
            else:
                models.append((relay_ops_loader.load({str(folder)!r}), relay_ops_loader.Error))
        for model, error_class in models:
            check(model, 400, 500, 2)
            try:
                check(model, 2, 2, 0)
            except error_class:
                print("refused")
    """
    assert run(code).split() == ["refused"] * 3


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class TestPublishing:
    @pytest.mark.parametrize("can_exchange", [True, False])
    def test_an_earlier_export_is_replaced_whole(self, folder, monkeypatch, can_exchange):
        if not can_exchange:
            monkeypatch.setattr(publish, "_exchange", lambda a, b: False)
        (folder / "python/__pycache__").mkdir()
        (folder / "python/__pycache__/left.pyc").touch()
        serving = relay.runtime.load(folder)
        relay.compile(upscale()).export(folder)
        assert json.loads((folder / "manifest.json").read_text())["shapes"] == []
        assert os.listdir(folder.parent) == [folder.name]
        check(serving, 2, 3, 2)
        check(relay.runtime.load(folder), 2, 3, 2)

    def test_an_empty_folder_is_filled_where_it_is_and_a_private_one_stays_private(self, tmp_path, monkeypatch):
        model = relay.compile(upscale(), specialize=False)
        (tmp_path / "private").mkdir(0o700)
        monkeypatch.chdir(tmp_path / "private")
        model.export(".")
        assert relay.runtime.load(".")(image(2, 3), 2).shape == model(image(2, 3), 2).shape
        with pytest.raises(relay.Error, match="the current folder"):
            model.export(".")
        monkeypatch.chdir(tmp_path)
        model.export("private")
        assert os.stat("private").st_mode & 0o777 == 0o700

    def test_a_load_that_meets_a_new_export_starts_again(self, folder, monkeypatch):
        other, read = relay.compile(relay.nn.relu(relay.var("other", shape=(2,)))), deployed.read_file

        def export_then_read(*arguments):
            monkeypatch.undo()
            other.export(folder)
            return read(*arguments)

        monkeypatch.setattr(deployed, "read_file", export_then_read)
        assert list(relay.runtime.load(folder).inputs) == ["other"]

    def test_nothing_of_the_user_s_is_overwritten(self, folder, tmp_path):
        (folder / "modules/notes.txt").write_text("mine")
        (tmp_path / "site").mkdir()
        (tmp_path / "site/manifest.json").write_text('{"name": "a web page"}')
        before, model = contents(tmp_path), relay.compile(upscale())
        for path, reason in [
            (folder, "holds modules/notes.txt"),
            (tmp_path / "site", "holds manifest.json"),
            (tmp_path / "site/manifest.json", "is a file"),
            (tmp_path / "site/manifest.json/below", "cannot be written"),
            ("", "must be a path"),
        ]:
            with pytest.raises(relay.Error, match=reason):
                model.export(path)
        assert contents(tmp_path) == before

    def test_a_full_disk_leaves_the_earlier_export(self, folder, monkeypatch):
        before, write = contents(folder.parent), Path.write_bytes
        full = Path("/dev/full")
        monkeypatch.setattr(Path, "write_bytes", lambda path, data: write(full if path.suffix == ".h" else path, data))
        with pytest.raises(relay.Error, match="No space left"):
            relay.compile(upscale()).export(folder)
        assert contents(folder.parent) == before
