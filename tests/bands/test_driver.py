"""Calls in bands give what calls on whole tensors do, within the memory limit."""

import functools
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import relay_ops as relay
from relay_ops import runtime
from relay_ops.plan.bands.settings import Banding, banding
from relay_ops.runtime.watching import watched
from tests import emulator
from tests.bands.networks import ANY, conv, image, normalised, of_bytes, pixels, with_a_skip
from tests.support import assert_matches

# Each with its input, and the tolerance. The normalised data has a hundred times its spread as its mean.
NETWORKS = {
    "skip": (with_a_skip(image()), pixels((2, 151, 203, 2)), 1e-5),
    "normalised": (normalised(image()), pixels((2, 151, 203, 2)), 2e-4),
    "bytes": (of_bytes(image((ANY, 3, ANY, ANY), "uint8")), pixels((2, 3, 151, 203), "uint8"), 0),
}


@functools.cache
def whole_results(name):
    body, data, _ = NETWORKS[name]
    return relay.compile(body, specialize=False).run({"x": data})


def check(name, model):
    _, data, tolerance = NETWORKS[name]
    for found, wanted in zip(model.run({"x": data}), whole_results(name), strict=True):
        assert_matches(found, wanted, tolerance)


@pytest.fixture
def limit(monkeypatch):
    """Leaves so many bytes beside the results of a network."""

    def set_limit(spare, name="skip"):
        results = sum(result.nbytes for result in whole_results(name))
        monkeypatch.setenv("RELAY_OPS_MEMORY_LIMIT", str(results + spare))

    return set_limit


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("name", NETWORKS)
def test_lower_limits_give_lower_bands_narrower_strips_and_more_passes(name, threads, limit):
    for spare in (1_600_000, 400_000, 100_000, 60_000):
        limit(spare, name)
        check(name, relay.compile(NETWORKS[name][0], specialize=False, threads=threads))


@pytest.mark.parametrize("settings", [Banding(rows=1, columns=9, holds=False), Banding(rows=5, shares=True)], ids=repr)
@pytest.mark.parametrize("name", ["skip", "normalised"])
def test_settings_and_the_smallest_images(name, settings):
    body, _, tolerance = NETWORKS[name]
    whole = relay.compile(body, specialize=False)
    with banding(settings):
        model = relay.compile(body, specialize=False, threads=2)
    check(name, model)
    for data in map(pixels, [(1, 2, 40, 2), (3, 40, 2, 2), (0, 9, 9, 2)]):
        for found, wanted in zip(model.run({"x": data}), whole.run({"x": data}), strict=True):
            assert_matches(found, wanted, 5 * tolerance)


def test_a_nan_reaches_the_statistics_of_its_own_image_alone(limit):
    limit(100_000, "normalised")
    body, data, tolerance = NETWORKS["normalised"]
    data = data.copy()
    data[1, 100, 100] = np.nan
    first, second = relay.compile(body, specialize=False)(data)
    assert_matches(first, whole_results("normalised")[0][0], tolerance)
    assert np.isnan(second).all()


def test_a_specialised_module_and_a_folder_fall_back_on_bands(limit, tmp_path):
    body, data = relay.max(conv(image(), 2, 6), axis=3), pixels((1, 300, 203, 2))
    wanted = relay.compile(body, specialize=False)(data)
    model = relay.compile(body, specialize=False)
    model.specialize([data])
    model.export(tmp_path / "folder")
    limit(0)
    model = relay.compile(body, specialize=False)
    model.specialize([data])
    for each in (model, runtime.load(tmp_path / "folder"), relay.compile(relay.max(conv(image(data.shape), 2, 6), 3))):
        assert_matches(each(data), wanted, 1e-5)


@pytest.mark.parametrize("is_last", [True, False])
def test_a_refusal_names_the_operator_that_needs_the_whole_image(is_last, limit):
    flipped = relay.nn.softmax(relay.nn.max_pool2d(conv(image(), 2, 6), 3, padding=1, layout="NHWC"), axis=1)
    body = flipped if is_last else relay.sum(relay.nn.max_pool2d(flipped, 3, padding=1, layout="NHWC"), axis=3)
    limit(2_000_000)
    with pytest.raises(relay.Error, match=r"needs \d{7} bytes at once, .*; nn.softmax.* needs the whole image"):
        relay.compile(body, specialize=False)(NETWORKS["skip"][1])


def test_a_refusal_does_not_blame_the_reader_of_a_statistic(limit):
    limit(1000, "normalised")
    body, data, _ = NETWORKS["normalised"]
    with pytest.raises(relay.Error, match=r"\(RELAY_OPS_MEMORY_LIMIT\)$"):
        relay.compile(body, specialize=False)(data)


def test_a_long_call_says_how_far_it_has_come_and_can_be_stopped(monkeypatch):
    monkeypatch.setenv("RELAY_OPS_MEMORY_LIMIT", str(10**8))
    model, data = relay.compile(NETWORKS["normalised"][0], specialize=False, threads=2), pixels((1, 64, 64, 2))
    data, shares = np.tile(data, (1, 64, 64, 1)), []

    def interrupt(share):
        shares.append(share)
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt), watched(interrupt):
        model(data)
    [share] = shares
    assert 0 <= share < 1
    check("normalised", model)


def test_mapped_files_and_a_tensor_of_over_2_to_the_31_elements_take_little_memory(tmp_path):
    code = """
        import resource, sys, numpy as np, relay_ops as relay
        x = relay.var("x", shape=(1, relay.Any(), relay.Any(), 1), dtype="uint8")
        wide = relay.nn.upsampling(x, 8, 8, layout="NHWC")
        model = relay.compile(relay.nn.max_pool2d(wide, 1, strides=8, layout="NHWC"), specialize=False)
        shape = 1, 6000, 6001, 1
        data, out = (np.memmap(f"{sys.argv[1]}/{name}", "uint8", "w+", shape=shape) for name in ("in", "out"))
        data.reshape(6000, -1)[:] = np.arange(6001) % 251
        data[0, :, 0, 0] = np.arange(6000) % 241
        out[:] = 0
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        model.run({"x": data}, out=[out])
        print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024, np.array_equal(data, out))
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(code), tmp_path], capture_output=True, text=True)
    megabytes, is_equal = done.stdout.split() or [None, done.stderr]
    assert is_equal == "True"
    assert int(megabytes) < 30


@pytest.mark.parametrize("name", NETWORKS)
def test_a_gpu_bands_only_to_fit(name, monkeypatch):
    body, _, tolerance = NETWORKS[name]
    data = pixels((2, 3, 23, 37), "uint8") if name == "bytes" else pixels((2, 53, 37, 2))
    wanted, launches = relay.compile(body, specialize=False).run({"x": data}), []
    with emulator.emulated() as gpu:
        for spare in (10**6, 20_000):
            monkeypatch.setenv("RELAY_OPS_MEMORY_LIMIT", str(sum(each.nbytes for each in wanted) + spare))
            model, before = relay.compile(body, "cuda", specialize=False), gpu.launches
            for found, each in zip(model.run({"x": data}), wanted, strict=True):
                assert_matches(found, each, tolerance)
            launches.append(gpu.launches - before)
    assert launches[0] < 20 < launches[1]
