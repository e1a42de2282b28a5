"""Trained models, as Relay's own importers left them, give what their source runtime gives."""

from collections import Counter

import numpy as np
import pytest

import relay_ops as relay
from benchmarks.runtimes import source_runtime
from relay_ops import runtime
from relay_ops.plan.steps import make_plan
from relay_ops.transform.pipeline import optimized
from tests.models.agreement import TRAINED, assert_floats_agree
from tests.models.samples import SAMPLES

DYNAMIC = {
    "espcn_x2.relay": "espcn_x2.onnx",
    "fsrcnn_x3.json": "fsrcnn_x3.onnx",
    "yunet_n.relay": "yunet_n_dynamic.onnx",
}


def loaded(shared, file, **options):
    path = shared / "models" / "relay" / file
    weights = path.with_suffix(".params")
    return relay.load(path, params=weights if weights.exists() else None, **options)


def expectations(shared, source):
    """Each photo, as a batch of one, and what the source runtime makes of it."""
    [sample] = [sample for sample in SAMPLES if sample.file == source]
    path = shared / "models" / source
    peer, [variable] = source_runtime(path, threads=1), relay.load(path)["main"].params
    return [(image[:1], peer.run({variable.name_hint: image[:1]})) for image in sample.images(shared)]


@pytest.mark.parametrize(("file", "source"), [*DYNAMIC.items(), ("subpixel_cnn_x3.relay", "subpixel_cnn_x3.onnx")])
def test_results_at_every_size_with_one_compile(shared, tmp_path, file, source):
    model = relay.compile(loaded(shared, file), specialize=False)
    model.export(tmp_path / "exported")
    exported = runtime.load(tmp_path / "exported")
    for image, expected in expectations(shared, source):
        for runner in (model, exported):
            assert_floats_agree(runner.run(dict.fromkeys(model.inputs, image)), expected, TRAINED)
    assert model.stats.builds + model.stats.loads == 1


def test_the_quantised_model(shared):
    model = relay.compile(loaded(shared, "deeplabv3_dm05_uint8.relay"), specialize=False)
    for image, [expected] in expectations(shared, "deeplabv3_dm05_uint8.tflite"):
        labels = model(image)
        assert (labels.shape, labels.dtype) == (expected.shape, "int32")
        assert np.mean(labels == expected) >= 0.95


@pytest.mark.parametrize(("file", "source"), DYNAMIC.items())
def test_shape_arithmetic_and_padding_cost_no_kernel(shared, file, source):
    def anchors(module):
        plan = make_plan(optimized(module))
        assert not plan.read_by_value
        return Counter(step.kernel.anchor and step.kernel.anchor.template for step in plan.steps if step.kernel)

    assert anchors(loaded(shared, file)) == anchors(relay.load(shared / "models" / source))


def test_dims_are_fixed_or_freed_unless_a_reshape_holds_them(shared):
    assert loaded(shared, "fsrcnn_x3.json", shapes={"input": (1, 5, 7, 1)})["main"].ret_type.shape == (1, 15, 21, 1)
    batched = loaded(shared, "subpixel_cnn_x3.relay", shapes={"input": (None, 1, 224, 224)})
    assert batched["main"].ret_type.shape == (relay.Any(), 1, 672, 672)
    with pytest.raises(relay.Error, match=r"cannot be freed: reshape \(line 14\)"):
        loaded(shared, "subpixel_cnn_x3.relay", shapes={"input": (1, 1, None, None)})
