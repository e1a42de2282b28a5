"""Models that are sent to other processes."""

import multiprocessing
import pickle
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnx.parser
import pytest

import relay_ops as relay
from tests.runtime.serving import check, image, upscale
from tests.stored import FORMATS


def serve(model):
    check(model, 2, 3, 2)
    check(model, 5, 4, 3)
    return model.stats.hits, model.stats.builds, model._threads, "tvm" in sys.modules


def test_a_spawned_worker_finds_the_modules_and_compiles_nothing(exported):
    compiled = relay.compile(upscale(), threads=1)
    compiled.specialize([image(2, 3), 2])
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as workers:
        served = workers.map(serve, [compiled, relay.runtime.load(exported, threads=2)])
        assert list(served) == [(1, 0, 1, False), (1, 0, 2, False)]


def test_weights_stay_in_the_cache_and_defaults_can_still_be_overridden():
    weight = np.arange(2**16, dtype="float32")
    sent = pickle.dumps(relay.compile(relay.var("x", shape=weight.shape) + relay.const(weight)))
    assert len(sent) < weight.nbytes / 10
    np.testing.assert_array_equal(pickle.loads(sent)(weight), 2 * weight)

    source = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 13]>
        shift (float[2] x, float[2] by) => (float[2] y) <float[2] by = {1, 2}> { y = Add(x, by) }""")
    model = pickle.loads(pickle.dumps(relay.compile(relay.frontend.from_onnx(source)[0])))
    assert [model.run({"x": [1, 1], **more})[0].tolist() for more in ({}, {"by": [5, 6]})] == [[2, 3], [6, 7]]


def test_a_folder_that_has_been_replaced_is_refused(folder):
    sent = pickle.dumps(relay.runtime.load(folder))
    shutil.rmtree(folder)
    shutil.copytree(FORMATS / "folder-3", folder)
    with pytest.raises(relay.Error, match="has been replaced"):
        pickle.loads(sent)
