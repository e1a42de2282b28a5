"""The packs of the GPU tests and of the benchmark, on the emulated GPU, in an interpreter that has only NumPy."""

import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import relay_ops as relay
from benchmarks import gpu as benchmark
from benchmarks import gpu_host
from benchmarks.cases import CASES, Case
from benchmarks.gpu_jobs import ModelPack, read_results
from benchmarks.gpu_packing import THIS_PYTHON, ModelWriter
from benchmarks.gpu_report import report
from benchmarks.runtimes import source_runtime
from benchmarks.torch_networks import Unsupported, network
from relay_ops.runtime.manifest import read_manifest
from tests.gpu import cases, checks
from tests.models.agreement import TRAINED, assert_floats_agree
from tests.models.samples import SAMPLES
from tests.stored import FORMATS

HERE = Path(__file__).resolve().parent


def outcomes(path):
    return {result["name"]: result.get("error") or result.get("skipped") or "ok" for result in read_results(path)}


def test_the_gpu_tests_pass_find_a_wrong_result_and_resume(on_host, tmp_path, monkeypatch):
    monkeypatch.setattr(cases, "LARGE_ELEMENTS", 100_000)
    writer = ModelWriter(tmp_path / "built", "cuda-sm_90", checks.run_tests)
    for name in ("exchange", "ordering_templates sorts", "large plain loops"):
        cases.all_cases()[name](writer, name)
    large = writer.jobs[-1]
    period = ModelPack.arrays(SimpleNamespace(read=writer.files.get), large["period"])
    period["output"][2, 34, 44, 3] += 1
    writer.jobs.insert(0, large | {"name": "spoilt", "period": writer.add_arrays(period)})
    writer.publish()
    pack = Path(shutil.move(tmp_path / "built", tmp_path / "it's moved"))

    finished = on_host(pack, PYTHONPATH=str(HERE / "stand_ins"))
    found = outcomes(pack / "results.jsonl")
    assert "(0, 2, 34, 44, 3)" in found.pop("spoilt"), finished.stderr
    assert found.pop("exchange with torch") == "torch is not installed"
    assert found == dict.fromkeys(["exchange with cupy", "ordering_templates sorts", "large plain loops"], "ok")
    assert (finished.returncode, "3 passed, 1 failed, 1 skipped" in finished.stdout) == (1, True)

    whole = (pack / "results.jsonl").read_text()
    (pack / "results.jsonl").write_text(whole[:-20])
    assert re.findall(r"\[\d/5\].*", on_host(pack).stdout) == ["[5/5] large plain loops: ok"]
    assert len(read_results(pack / "results.jsonl")) == 5

    assert on_host(pack, "-o", tmp_path / "new.jsonl", "--minutes", 1e-9).returncode == 3
    assert "from another pack" in on_host(pack, "-o", shutil.copy(FORMATS / "results-1.jsonl", tmp_path)).stderr
    assert "there is no GPU 5" in on_host(pack, "--device", 5).stderr
    with pytest.raises(relay.Error, match="is a pack and not a model"):
        relay.runtime.load(pack)
    with pytest.raises(relay.Error, match=r"holds results\.jsonl"):
        cases.write_pack(pack, "cuda-sm_90", ["exchange"])
    next(pack.glob("data/*.so.xz")).write_bytes(b"")
    assert "is damaged" in on_host(pack).stderr


def test_a_pack_for_another_python_says_how_to_make_the_right_one(on_host, tmp_path):
    writer = ModelWriter(tmp_path / "pack", "cuda-sm_90", checks.run_tests)
    writer.files = {name.replace("core.cpython-3", "core.cpython-2"): data for name, data in writer.files.items()}
    writer.publish()
    assert f"make it again with --python {THIS_PYTHON}" in on_host(tmp_path / "pack").stderr


def test_a_pack_over_its_limit_is_refused(on_host, tmp_path):
    writer = ModelWriter(tmp_path / "pack", "cuda-sm_90", checks.run_tests)
    writer.add(bytes(writer.room + 1), ".bin")
    with pytest.raises(relay.Error, match="too large for its 60 MB"):
        writer.publish()


def test_every_template_s_emulated_cases_are_gpu_tests():
    files = {path.stem.removeprefix("test_") for path in (HERE.parent / "cuda").glob("test_*_template*.py")}
    assert files and files <= {name.split()[0] for name in cases.all_cases()}


def test_what_counts_as_equal():
    def differs(found, expected, allowed=0, share=1):
        try:
            checks.compare(np.array(found), np.array(expected), allowed, share, "it", bits=True)
        except AssertionError:
            return True
        return False

    assert not differs([np.nan, np.inf, 1.0], [-np.nan, np.inf, 1.05], 0.1) and not differs([1, 2], [1, 3], share=0.5)
    assert differs([0.0], [-0.0]) and differs([np.nan], [1.0], 9) and differs([1], [1.0]) and differs([1], [[1]])
    assert differs([2**62], [2**62 + 1])


def test_the_benchmark(on_host, tmp_path, monkeypatch, capsys):
    small = [c._resized(lambda dim: 12) for c in CASES if c.name in ("video", "focus")]
    monkeypatch.setattr(benchmark, "CASES", small)
    text = '<ir_version: 8, opset_import: ["": 13]> g (float[1, 2, H, W] x) => (float[1, 2, H, W] y) {y = Tanh(x)}'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "net.onnx")
    benchmark.main(["pack", str(tmp_path / "pack"), "--batch", "2", "--models", str(tmp_path), "--size", "8", "8"])
    finished = on_host(tmp_path / "pack")
    assert finished.returncode == 0, finished.stdout + finished.stderr
    video, focus, net = read_results(tmp_path / "pack/results.jsonl")
    assert (video["shape"], focus["bytes"]) == ([2, 12, 12, 3], 2 * 4 * 2 * 3 * 12 * 12)
    assert set(video["seconds"]) == {"generic", "specialised", "copy"} and "No module named 'torch'" in video["note"]
    assert (net["kind"], set(net["seconds"])) == ("model", {"generic", "specialised"})
    capsys.readouterr()
    benchmark.main(["report", str(tmp_path / "pack/results.jsonl")])
    assert capsys.readouterr().out in finished.stdout

    # PyTorch cannot use the emulated GPU, so its side runs on the CPU.
    pack = ModelPack(tmp_path / "pack", read_manifest(tmp_path / "pack"), None, None, 0)
    assert len(gpu_host.torch_calls(pack, pack.jobs[2], pack.arrays(pack.jobs[2]["inputs"]), "cpu")) == 2
    for job in pack.jobs[:2]:
        data = Case(**job["case"]).data()
        with pytest.raises(gpu_host.Mismatch, match="PyTorch: only"):
            gpu_host.torch_calls(pack, job, {"x": data[::-1].copy()}, "cpu")
        assert list(gpu_host.torch_calls(pack, job, {"x": data}, "cpu")) == ["PyTorch"]


@pytest.mark.parametrize("file", [sample.file for sample in SAMPLES if sample.file.endswith(".onnx")])
def test_the_samples_in_pytorch_match_onnx_runtime(file, shared):
    path, [sample] = shared / "models" / file, [sample for sample in SAMPLES if sample.file == file]
    nodes, outputs, constants = benchmark.restated(path)
    read = {name for node in nodes for name in node["inputs"]} - {node["output"] for node in nodes}
    inputs = dict.fromkeys(read - {"", *constants}, next(sample.images(shared)))
    results = network(json.loads(json.dumps(nodes)), outputs, constants | inputs, "cpu")()
    assert_floats_agree([result.numpy() for result in results], source_runtime(path, threads=1).run(inputs), TRAINED)


def test_pytorch_s_side_refuses_what_it_would_get_wrong():
    arrays = {"x": np.ones((1, 1, 4, 4), "float32")}
    for op, attributes in [("Erf", {}), ("Relu", {"alpha": 1}), ("MaxPool", {"kernel_shape": 2, "pads": [0, 0, 1, 1]})]:
        with pytest.raises(Unsupported):
            network([{"op": op, "inputs": ["x"], "output": "y", "attributes": attributes}], ["y"], arrays, "cpu")


def test_results_of_format_1_still_open(tmp_path):
    """The sample's times are made up."""
    text = report(read_results(FORMATS / "results-1.jsonl"))
    assert "| focus | float32 2x3x8x8 | 2 | 4 | 1 | 6 | 3000 | 50% | 3 |" in text
    assert "| net.onnx | float32 1x3x8x8 | 2 |  | 3 | 5 | 1.5 | 2.5 |" in text
    assert "odd FAILED: it crashed" in text
    for content, message in [('{"format": 2}', "has format 2"), ("\x80\x04pickle", "line 1 is not a result")]:
        (tmp_path / "results").write_text(content)
        with pytest.raises(relay.Error, match=message):
            read_results(tmp_path / "results")
