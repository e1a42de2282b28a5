import pytest

from benchmarks import workloads


def test_a_network_agrees_with_its_onnx_form_and_is_timed(capsys, monkeypatch):
    monkeypatch.setenv("TVM_NUM_THREADS", "1")  # The benchmark sets it, and this restores it.
    workloads.main(["--networks", "ResNet-18", "--side", "40", "--threads", "1", "--rounds", "1"])
    name, *figures = capsys.readouterr().out.splitlines()[-1].strip("| ").split(" | ")
    built, _, *peers, lead = map(float, figures)
    assert name == "ResNet-18"
    assert lead == pytest.approx(min(peers) / built, rel=0.02)
