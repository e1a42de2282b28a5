"""The GPU tests as a pack runs them. It may import only NumPy and what a pack can carry."""

import importlib
from types import SimpleNamespace

import numpy as np

from benchmarks.gpu_jobs import run_jobs
from relay_ops.runtime.gpu import DEFAULT_STREAM
from relay_ops.runtime.gpu_arrays import GpuTensor
from relay_ops.runtime.library import ffi

_CHUNK_BYTES = 1 << 28


def require(condition, message):
    if not condition:
        raise AssertionError(message)


def compare(found, expected, allowed, share, what, *, bits):
    """With no error allowed and `bits`, the signs of zeros count too. Any NaN is as good as another."""
    kinds = [f"{array.dtype} {array.shape}" for array in (found, expected)]
    require(kinds[0] == kinds[1], f"{what} is {kinds[0]}, not {kinds[1]}")
    close = found == expected
    with np.errstate(invalid="ignore"):
        if allowed:
            close |= np.abs(found.astype("float64") - expected) <= allowed
    if expected.dtype.kind == "f":
        if bits and not allowed:
            close &= np.signbit(found) == np.signbit(expected)
        close |= np.isnan(found) & np.isnan(expected)
    if np.count_nonzero(close) < share * close.size:
        first = tuple(map(int, np.argwhere(~close)[0]))
        raise AssertionError(
            f"{what}: {np.count_nonzero(~close)} of {close.size} values are off by more than {allowed:.3g}; "
            f"at {first} it is {found[first]}, not {expected[first]}"
        )


def _results(pack, job):
    for tier in job["model"]["tiers"]:
        model = pack.model(job["model"], tier)
        serves_all = tier == "generic" or len(job["model"]["tiers"]) == 1
        for number, call in enumerate(job["calls"] if serves_all else job["calls"][:1]):
            outputs = zip(model.run(pack.arrays(call["inputs"])), pack.arrays(call["outputs"]).values(), strict=True)
            for place, (pair, bar) in enumerate(zip(outputs, call["bars"], strict=True)):
                compare(*pair, *bar, f"{tier} call {number}, output {place}", bits=job["check"] == "results")


def _large(pack, job):
    """Every element of the result is compared, a part at a time."""
    period, repeats = pack.arrays(job["period"]), job["repeats"]
    given, expected = period["input"], period["output"]
    if (needed := 2 * repeats * (given.nbytes + expected.nbytes)) > pack.card.memory:
        return {"skipped": f"it needs a GPU with {needed / 1e9:.0f} GB"}
    step = _CHUNK_BYTES // max(given.nbytes, expected.nbytes)
    chunks = [(start, min(step, repeats - start)) for start in range(0, repeats, step)]
    for tier in job["model"]["tiers"]:
        model = pack.model(job["model"], tier)
        gpu = model._gpu

        def part(tensor, like, start, count, gpu=gpu):
            shape, dtype = ffi().Shape([count, *like.shape]), ffi().dtype(like.dtype.name)
            return gpu.view(tensor, start * like.nbytes, shape, dtype)

        with gpu.on() as stream:
            x = gpu.empty(ffi().Shape([repeats * len(given), *given.shape[1:]]), ffi().dtype(given.dtype.name))
            source = np.repeat(given[None], chunks[0][1], axis=0)
            for start, count in chunks:
                gpu.copy(part(x, given, start, count), source[:count])
            y = model(GpuTensor(x, stream))
            require(y.shape == (repeats * len(expected), *expected.shape[1:]), f"the {tier} result is {y.shape}")
            for start, count in chunks:
                found = gpu.download(part(y._tensor, expected, start, count))
                if not (found.view("uint8") == expected.view("uint8")).all():  # NumPy is slow at halves.
                    wanted = np.broadcast_to(expected, found.shape)
                    compare(found, wanted, 0, 1, f"{tier}, from repeat {start}", bits=False)
        del x, y
    return None


def _torch(torch, number):
    if not torch.cuda.is_available():
        return None
    torch.cuda.set_device(number)
    stream = torch.cuda.Stream()
    return SimpleNamespace(
        own_stream=torch.cuda.stream(stream),
        handle=stream.cuda_stream,
        upload=lambda array: torch.from_numpy(array).cuda(),
        download=lambda tensor: tensor.cpu().numpy(),
        address=lambda tensor: tensor.data_ptr(),
    )


def _cupy(cupy, number):
    cupy.cuda.Device(number).use()
    stream = cupy.cuda.Stream(non_blocking=True)
    return SimpleNamespace(
        own_stream=stream, handle=stream.ptr, upload=cupy.asarray, download=cupy.asnumpy, address=lambda x: x.data.ptr
    )


def _exchange(pack, job):
    """A library's tensors go in and out where they lie, in order on the library's own stream."""
    try:
        module = importlib.import_module(job["library"])
    except ImportError:
        return {"skipped": f"{job['library']} is not installed"}
    if not (library := {"torch": _torch, "cupy": _cupy}[job["library"]](module, pack.card.number)):
        return {"skipped": f"{job['library']} was built without CUDA"}
    [call] = job["calls"]
    [data], [expected] = pack.arrays(call["inputs"]).values(), pack.arrays(call["outputs"]).values()
    model = pack.model(job["model"], "generic")
    gpu = model._gpu
    model(data)  # Loading the code waits for the whole GPU, which would hide a launch on the wrong stream.
    with library.own_stream:
        x, source, ballast = map(library.upload, (np.zeros_like(data), data, np.zeros(1 << 24, "float32")))
        for _ in range(500):  # A kernel on any other stream would read `x` before it is filled.
            ballast += 1
        x += source
        y = model(x)
        require(y._stream.handle == library.handle != DEFAULT_STREAM, "the call did not use the caller's stream")
        shared = module.from_dlpack(y)
        compare(library.download(shared), expected, 0, 1, "the output", bits=True)
        require(library.address(shared) == y._tensor.data_ptr(), "the output was copied")
        with y._stream:
            [taken] = model._prepare([x])
            require(gpu.on_device(taken._tensor).data_ptr() == library.address(x), "the input was copied")
        strided = library.upload(np.repeat(data, 2, axis=2))[:, :, ::2]
        later = model(strided)
    compare(library.download(module.from_dlpack(later)), expected, 0, 1, "a view's output, elsewhere", bits=True)
    return None


def check(pack, job):
    checks = {"results": _results, "values": _results, "large": _large, "exchange": _exchange}
    return checks[job["check"]](pack, job) or {}


def run_tests(pack):
    """Run the GPU tests."""
    results = run_jobs(pack, check)
    failed, skipped = ([result for result in results if word in result] for word in ("error", "skipped"))
    print(*(f"FAILED {result['name']}: {result['error']}" for result in failed), sep="\n")
    passed = len(results) - len(failed) - len(skipped)
    print(f"{pack.card.name}, {pack.target}: {passed} passed, {len(failed)} failed, {len(skipped)} skipped")
    return not failed
