"""The phase of a spectrum, as PyTorch's exporter writes it."""

import numpy as np
from onnx.helper import make_node

from tests.frontend.onnx.models import compiled, make_model
from tests.support import assert_matches


def test_an_empty_bin_has_phase_0_and_other_quotients_keep_their_nan():
    nodes = [
        make_node("STFT", ["x", "four", "", "four"], ["spectrum"]),
        make_node("Gather", ["spectrum", "zero"], ["real"], axis=3),
        make_node("Gather", ["spectrum", "one"], ["imaginary"], axis=3),
        make_node("Div", ["imaginary", "real"], ["slope"]),
        make_node("Atan", ["slope"], ["phase"]),
        make_node("Div", ["x", "x"], ["ratio"]),
        make_node("Atan", ["ratio"], ["angle"]),
    ]
    model = make_model(nodes, {"x": ("float32", [1, 8, 1])}, {"zero": 0, "one": 1, "four": 4})
    model.graph.output.add(name="phase")
    angle, phase = compiled(model)(np.float32([3, 3, 3, 3, 1, 1, 0, 0]).reshape(1, 8, 1))
    assert_matches(phase, np.float32([[[0, 0, 0], [0, -np.pi / 4, 0]]]), atol=1e-7)
    assert np.isnan(angle).sum() == 2
