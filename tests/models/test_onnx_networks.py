"""Networks like well-known public ones, as PyTorch exports them and ONNX Runtime quantises them."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

import relay_ops as relay
from relay_ops.ir.expr import post_order
from tests.frontend.onnx.models import compiled, imported, onnx_runtime, random_data
from tests.models import networks
from tests.models.agreement import assert_floats_agree, assert_onnx_layers_agree

SHAPES = [(1, 3, 32, 32), (2, 3, 44, 58)]
# Each with another opset.
NETWORKS = {
    networks.resnet: 7,
    networks.densenet: 9,
    networks.shufflenet: 10,
    networks.unet: 11,
    networks.inception: 12,
    networks.esrgan: 13,
    networks.mobilenet: 14,
    networks.yolov5: 16,
    networks.yolov8: 17,
    networks.style_transfer: 18,
    networks.convnext: 20,
}


def image(shape):
    return {"x": random_data(np.random.default_rng(shape), shape)}


def outputs(model):
    """Ours and ONNX Runtime's, at each size."""
    ours, theirs = compiled(model), onnx_runtime(model, every_output=True)
    return [(ours.run(image(shape)), theirs(image(shape))) for shape in SHAPES]


@pytest.mark.parametrize("network", NETWORKS, ids=lambda network: network.__name__)
def test_at_two_sizes_with_one_compile(network):
    for ours, theirs in outputs(networks.exported(network, NETWORKS[network])):
        assert_floats_agree(ours, theirs)


def test_float16():
    model = convert_float_to_float16(networks.exported(networks.mobilenet, 14), keep_io_types=True)
    for [ours], [theirs] in outputs(model):
        # ONNX Runtime computes in float32 between casts, where we round each layer's result to 11 bits.
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=2**-9 * np.abs(theirs).max())


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self._images = map(image, SHAPES)

    def get_next(self):
        return next(self._images, None)


@pytest.mark.parametrize(
    ("network", "form"),
    [
        *((network, "QDQ") for network in (networks.mobilenet, networks.unet, networks.vocoder)),
        *((network, "QOperator") for network in (networks.resnet, networks.vocoder)),
        (networks.resnet, "dynamic"),
    ],
)
def test_quantised_layers_run_in_integers(tmp_path, network, form):
    source, result = tmp_path / "float.onnx", tmp_path / "int8.onnx"
    onnx.save(networks.exported(network, 13), source)
    if form == "dynamic":
        quantization.quantize_dynamic(source, result, weight_type=quantization.QuantType.QUInt8)
    else:
        # Without VNNI, ONNX Runtime's sums of pairs saturate unless the weights have 7 bits.
        options = {"quant_format": quantization.QuantFormat[form], "per_channel": True, "reduce_range": True}
        data_type = quantization.QuantType.QInt8 if form == "QDQ" else quantization.QuantType.QUInt8
        quantization.quantize_static(source, result, Calibration(), activation_type=data_type, **options)
    model = onnx.load(result)
    operators = {expr.op.name for expr in post_order(imported(model)["main"]) if isinstance(expr, relay.Call)}
    assert "qnn.conv2d" in operators and not operators & {"nn.conv1d", "nn.conv2d", "nn.matmul"}
    assert form != "QDQ" or not operators & {"nn.conv1d_transpose", "nn.conv2d_transpose"}
    assert_onnx_layers_agree(model, list(map(image, SHAPES)))


def test_the_classifiers_of_the_onnx_package_are_typed():
    paths = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))
    assert paths
    for path in paths:
        assert relay.load(path)["main"].ret_type.shape[:2] == (1, 1000), path.name
