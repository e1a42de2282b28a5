"""A U-Net with skips and a bilinear decoder, as an ONNX file with random weights. It takes any height and width."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self._generator = np.random.default_rng(0)

    def node(self, kind: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = [self._weight(each) if isinstance(each, np.ndarray) else each for each in inputs]
        self.nodes.append(helper.make_node(kind, names, [f"{kind}{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def _weight(self, array: np.ndarray) -> str:
        self.weights.append(numpy_helper.from_array(array, f"weight{len(self.weights)}"))
        return self.weights[-1].name

    def conv(self, x: str, channels: int, filters: int, side: int) -> str:
        weight = self._generator.normal(0, np.sqrt(2 / channels) / side, (filters, channels, side, side))
        bias = self._generator.normal(0, 0.1, filters)
        return self.node("Conv", x, weight.astype("float32"), bias.astype("float32"), pads=[side // 2] * 4)

    def block(self, x: str, channels: int, filters: int) -> str:
        x = self.node("Relu", self.conv(x, channels, filters, 3))
        return self.node("Relu", self.conv(x, filters, filters, 3))


def save_unet(path: Path, widths: Sequence[int] = (16, 32, 64, 128, 256)) -> Path:
    """From RGB to RGB, in NCHW. `widths` are the channels of each level, which has half the side of the one above."""
    graph, x, channels, skips = _Graph(), "image", 3, list[str]()
    for width in widths:
        x = graph.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]) if skips else x
        x, channels = graph.block(x, channels, width), width
        skips.append(x)
    for skip, width in zip(skips[-2::-1], widths[-2::-1], strict=True):
        sizes = graph.node("Shape", skip, start=2)
        enlarged = graph.node("Resize", x, "", "", sizes, mode="linear", axes=[2, 3])
        x, channels = graph.block(graph.node("Concat", skip, enlarged, axis=1), width + channels, width), width
    result = graph.node("Sigmoid", graph.conv(x, channels, 3, 1))
    ends = [[helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [1, 3, "H", "W"])] for n in ("image", result)]
    body = helper.make_graph(graph.nodes, "unet", ends[0], ends[1], graph.weights)
    onnx.save(helper.make_model(body, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), path)
    return path
