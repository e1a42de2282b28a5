"""Calling a model for the GPU: arrays, streams, memory and refusals, on the emulated driver."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tvm_ffi

import relay_ops as relay
from relay_ops.compiler import background
from tests.cuda.libraries import Foreign, cupy_on, torch_on
from tests.runtime.serving import check, image, make_calls_seem_slow, upscale
from tests.support import assert_matches, free_like, random_data

DATA, WEIGHT = random_data((3, 5, 7)), random_data((7,))


def doubled(array):
    return array.repeat(2, 2).repeat(2, 3)


@pytest.fixture
def model(gpu):
    return relay.compile(upscale(), "cuda", specialize=False)


@pytest.fixture
def weighted(gpu):
    """Its result is its input less the greatest of each weighted row, with intermediates in an arena."""
    x = free_like(DATA)
    peaks = relay.max(relay.max(x * relay.const(WEIGHT), axis=2, keepdims=True), axis=1, keepdims=True)
    return relay.compile(x - peaks, "cuda", specialize=False)


def less_peaks(data):
    return data - (data * WEIGHT).max(axis=(1, 2), keepdims=True)


def counts(gpu):
    return np.array([gpu.uploads, gpu.downloads, gpu.waits])


def test_numpy_arrays_cross_once_each_way_and_weights_and_scales_do_not(gpu, model, weighted):
    for call in (lambda: check(model, 5, 9, 3), lambda: assert_matches(weighted(DATA), less_peaks(DATA))):
        before = counts(gpu)
        call()
        assert (counts(gpu) - before).tolist() == [1, 1, 1]
    assert_matches(weighted(DATA[::-1, 1:]), less_peaks(DATA[::-1, 1:]))
    assert weighted(DATA[:0]).shape == (0, 5, 7)


@pytest.mark.parametrize(("name", "library"), [("torch", torch_on), ("cupy", cupy_on)])
@pytest.mark.parametrize(("current", "handle"), [(0, 1), (2, 1), (0x7000, 0x7000)])
def test_tensors_stay_on_the_gpu_and_on_the_caller_s_stream(gpu, model, monkeypatch, name, library, current, handle):
    module, kind = library(current)
    tensor = kind(model, image(4, 6))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, name, module)
        before = counts(gpu)
        result = model(model(tensor, 2), 2)
    shared = tvm_ffi.from_dlpack(result.__dlpack__(stream=handle, max_version=(1, 0)))
    assert (counts(gpu) - before).tolist() == [0, 0, 0]
    assert (tensor.streams, gpu.last_stream) == ([-1], handle)
    assert (result.__dlpack_device__(), shared.data_ptr()) == ((2, 0), result._tensor.data_ptr())
    assert_matches(result.numpy(), doubled(doubled(image(4, 6))))


def test_an_input_whose_stream_is_unknown_is_read_before_its_library_can_reuse_it(model):
    tensor = Foreign(model, image(4, 6))
    result = model(tensor, 2)
    with model._gpu.on(0x9000):
        model._gpu.copy(tensor._memory, np.zeros(24, "float32"))
        model._gpu.synchronize()
    assert tensor.streams == [1]
    assert_matches(result.numpy(), doubled(image(4, 6)))
    assert tvm_ffi.from_dlpack(result.__dlpack__(max_version=(0, 8))).shape == (1, 1, 8, 12)


def test_a_consumer_on_another_stream_waits_for_the_result_and_keeps_it_alive(model):
    capsule = model(Foreign(model, image(4, 6)), 2).__dlpack__(stream=0x9000)
    gc.collect()
    with model._gpu.on(0x9000):
        assert_matches(model._gpu.download(tvm_ffi.from_dlpack(capsule)), doubled(image(4, 6)))


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a[1:],
        lambda a: a[::-1, ::2, ::-1],
        lambda a: a.transpose(1, 0, 2),
        lambda a: np.lib.stride_tricks.as_strided(a, (4, 2, 7), (0, 4, 8)),
    ],
    ids=["misaligned", "sliced", "transposed", "broadcast"],
)
def test_tensors_of_any_alignment_or_strides(gpu, weighted, view):
    tensor = Foreign(weighted, DATA, view)
    downloads = gpu.downloads
    result = weighted(tensor)
    assert gpu.downloads == downloads
    assert_matches(np.asarray(result), less_peaks(view(DATA)))


def test_a_scale_on_the_gpu_is_fetched_once(gpu, model):
    scale, downloads = Foreign(model, np.array(2, "float32")), gpu.downloads
    result = model(image(2, 3), scale)
    assert gpu.downloads == downloads + 1
    assert_matches(result.numpy(), doubled(image(2, 3)))


def test_sizes_and_branches_that_depend_on_what_the_gpu_computes(gpu):
    x = relay.var("x", shape=(1, 1, relay.Any(), relay.Any()))
    scale = relay.max(x)
    body = relay.If(relay.greater(relay.min(x), relay.const(0.0)), relay.nn.upsampling(x, scale, scale), x)
    on_gpu, on_cpu = (relay.compile(body, target, specialize=False) for target in ("cuda", "cpu"))
    for data in (image(2, 2) + 1, image(1, 3) + 0.5, image(2, 3)):
        assert_matches(on_gpu(data), on_cpu(data))


def test_a_repeated_shape_is_specialised_in_the_background(gpu, monkeypatch):
    make_calls_seem_slow(monkeypatch)
    model = relay.compile(upscale(), "cuda")
    for _ in range(3):
        check(model, 3, 4, 2)
    background.wait_until_idle()
    assert_matches(model(Foreign(model, image(3, 4)), 2).numpy(), doubled(image(3, 4)))
    assert (model.stats.hits, model.stats.misses) == (1, 3)


def test_memory_is_given_back_even_after_a_failure_and_results_outlive_their_model(gpu, weighted):
    gc.collect()
    allocated = gpu.allocated
    result = weighted(Foreign(weighted, DATA))
    gpu.memory = gpu.allocated + DATA.nbytes + 100
    with pytest.raises(relay.Error, match="the GPU has too little free memory"):
        weighted(DATA)
    assert gpu.allocated == allocated + DATA.nbytes
    assert_matches(result.numpy(), less_peaks(DATA))
    del result
    assert gpu.allocated == allocated


def test_a_gpu_with_no_memory_pools_allocates_plainly(gpu):
    gpu.gpus = 4
    data = np.sign(random_data((2, 5000)))
    x = free_like(data)
    model = relay.compile(x - relay.sum(x, 1, keepdims=True), "cuda", specialize=False, device=3)  # with scratch
    gc.collect()
    allocated = gpu.allocated
    for given in (data, Foreign(model, data)):
        assert_matches(np.asarray(model(given)), data - data.sum(1, keepdims=True))
    del given
    assert gpu.allocated == allocated
    gpu.memory = allocated + data.nbytes + 100
    with pytest.raises(relay.Error, match="the GPU has too little free memory"):
        model(data)
    assert gpu.allocated == allocated


def test_threads_share_a_model(model):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda size: check(model, size, 3, 2), range(1, 40)))


def test_a_second_gpu_whose_grids_are_small_takes_several_launches(gpu, model):
    second = relay.compile(upscale(), "cuda", specialize=False, device=1)
    launches = []
    for each in (model, second):
        before = gpu.launches
        check(each, 90, 130, 3)
        launches.append(gpu.launches - before)
    assert launches[1] > launches[0]
    with pytest.raises(relay.Error, match="an input is on GPU 1, but the model is on GPU 0"):
        model(Foreign(second, image(2, 3)), 2)


def test_more_than_two_billion_elements(gpu):
    rows, columns = random_data((40_000, 1), "uint8"), random_data((60_001,), "uint8")
    model = relay.compile(free_like(rows, "rows") + free_like(columns, "columns"), "cuda", specialize=False)
    gpu.edge_blocks = 4
    for _ in range(2):
        result = model(Foreign(model, rows), columns)
        with result._stream:
            end = model._gpu.view(result._tensor, 40_000 * 60_001 - 999, tvm_ffi.Shape([999]), tvm_ffi.dtype("uint8"))
            assert_matches(model._gpu.download(end), rows[-1] + columns[-999:])
        model.specialize([rows, columns])
    assert model.stats.hits == 1


def test_interpolate_keeps_a_tensor_on_the_gpu_and_in_its_order(model):
    data = random_data((2, 5, 6, 3), "uint8")
    tensor = Foreign(model, data, lambda array: array.transpose(0, 3, 1, 2))
    result, expected = (relay.interpolate(x, (7, 11), mode="bilinear") for x in (tensor, data.transpose(0, 3, 1, 2)))
    assert result.strides == expected.strides
    assert_matches(result.numpy(), expected)
    with pytest.raises(relay.Error, match="out must be None"):
        relay.interpolate(tensor, (7, 11), out=expected)


def test_a_flipped_cupy_array(model, monkeypatch):
    module, kind = cupy_on(0)
    monkeypatch.setitem(sys.modules, "cupy", module)
    data = random_data((1, 3, 4, 5))
    result = relay.interpolate(kind(model, data, lambda array: array[:, ::-1]), scale_factor=2)
    assert_matches(result.numpy(), doubled(data[:, ::-1]))


def test_a_driver_that_is_too_old_or_does_not_start_is_named(gpu):
    model = relay.compile(relay.ones_like(free_like(WEIGHT)) * relay.const(12.5), "cuda", specialize=False)
    gpu.version = 11080
    with pytest.raises(relay.Error, match=r"driver is for CUDA 11\.8, and cannot load code that CUDA \d+\.\d built"):
        model(WEIGHT)
    for gpu.start_error, ending in [(803, "803: the emulated driver refuses the call; to build"), (3, "was forked")]:
        with pytest.raises(relay.Error, match=ending):
            relay.compile(upscale(), "cuda")


def test_bad_inputs_and_devices_are_refused(gpu, model):
    for tensor, scale, reason in [
        (image(2, 3).astype("int32"), 2, "'image' is int32 of shape"),
        (image(4, 3).reshape(2, 1, 2, 3), 2, r"has shape \(2, 1, 2, 3\)"),
        (image(2, 3), 0, "scale_h is 0"),
        (image(2, 3), 1e5, "limit"),
    ]:
        with pytest.raises(relay.Error, match=reason):
            model(Foreign(model, tensor), scale)
    check(model, 2, 3, 2)
    with pytest.raises(relay.Error, match="there is no GPU 2: NVIDIA's driver shows 2"):
        relay.compile(upscale(), "cuda", device=2)
    with pytest.raises(relay.Error, match="it must be the number of a GPU"):
        relay.compile(upscale(), "cuda", device=-1)
    gpu.arch = 80
    with pytest.raises(relay.Error, match="cuda-sm_90 cannot run on GPU 0, Emulated GPU, which is sm_80"):
        relay.compile(upscale(), "cuda -arch=sm_90")(image(2, 3), 2)


def test_a_result_is_copied_to_the_caller_s_array(model):
    inputs, out = {"image": image(2, 3), "scale": 2}, np.zeros((1, 1, 4, 6), "float32")
    assert model.outputs_for(inputs)["output_0"].shape == out.shape
    assert model.run(inputs, out=[out])[0] is out
    assert_matches(out, doubled(image(2, 3)))
