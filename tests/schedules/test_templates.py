"""Every template, with sampled knobs and on every instruction set, gives what its definition in `topi` gives.

Inputs and outputs end at a page that may not be touched, so an overrun crashes the test.
"""

import ctypes
import mmap
import random
import uuid
from dataclasses import replace

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.codegen.choices import Choices
from relay_ops.codegen.lower import lower, offered_knobs
from relay_ops.codegen.target import supported_targets
from relay_ops.compiler import model
from relay_ops.plan.steps import make_plan
from relay_ops.schedules.cpu import shuffles
from relay_ops.schedules.cpu.codegen import generate
from relay_ops.schedules.cpu.isa import AVX2, AVX512
from relay_ops.schedules.machine import MACHINES, Machine
from relay_ops.topi.arithmetic import lanes_of
from tests import bounds
from tests.support import assert_matches, random_data

# AVX-512's loops, in the instructions of AVX2. It stands in where they cannot run.
WIDE = "wide"
WIDE_MACHINE = Machine(
    replace(
        AVX2,
        widths=(
            replace(
                AVX512.vectors, multiply_pairs="", add_quads="", settle="", pick_in_blocks="", multiply_fractions=""
            ),
            AVX2.vectors,
        ),
        registers=AVX512.registers,
        block_kilobytes=AVX512.block_kilobytes,
    )
)
WIDEST = "x86-avx512" if "x86-avx512" in supported_targets() else WIDE
TARGETS = [WIDEST, "x86-avx2", "portable"]
# Sums of data below 100, in another order. A float16 result is rounded once more.
TOLERANCE = {"float16": 0.13, "float32": 2e-4, "float64": 1e-11}


def guarded(array):
    end = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), "uint8")
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + end), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = memory[end - array.nbytes : end].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def compile_with(expr, target, choose):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Choices, "config", lambda self, kernel: choose(kernel, self.machine))
        patch.setattr(Choices, "digest", lambda self, workloads: uuid.uuid4().hex)  # Kernels are still cached.
        if target == WIDE:
            halve_wide_instructions(patch)
        return relay.compile(expr, "x86-avx2" if target == WIDE else target, specialize=False)


def halve_wide_instructions(patch):
    permute, saturated_bytes, packed = shuffles.permute, shuffles.saturated_bytes, shuffles.packed

    def permute_halves(isa, windows, places):
        if lanes_of(places) == 8:
            return permute(AVX2, windows, places)
        halves = [half for window in windows for half in shuffles.split(window, 8)]
        return shuffles.joined(*(permute(AVX2, halves, own) for own in shuffles.split(places, 8)))

    def saturate_halves(isa, vector):
        return shuffles.joined(*(saturated_bytes(AVX2, half) for half in shuffles.split(vector, 32)))

    def pack_halves(isa, a, b):
        halves = (shuffles.split(vector, lanes_of(a) * AVX2.vector_bytes // isa.vector_bytes) for vector in (a, b))
        return shuffles.joined(*(packed(AVX2, *pair) for pair in zip(*halves, strict=True)))

    patch.setattr(shuffles, "packed", pack_halves)
    patch.setattr(shuffles, "permute", permute_halves)
    patch.setattr(shuffles, "saturated_bytes", saturate_halves)
    patch.setattr(model, "machine_for", lambda *_: WIDE_MACHINE)


def check(expr, target, calls, *, exact=False, defaults=False, **fixed):
    """Knobs that are not `fixed` are sampled, unless they keep their `defaults`."""
    if ("x86-avx2" if target == WIDE else target) not in supported_targets():
        pytest.skip(f"this CPU cannot run {target}")

    def sampled(kernel, machine):
        draw, knobs = random.Random(repr(kernel) + target), offered_knobs(kernel, machine)
        assert all(value in knobs[name] for name, value in fixed.items())
        config = {name: values[0] if defaults else draw.choice(values) for name, values in knobs.items()} | fixed
        return config | {"vector_bytes": 64} if target == WIDE else config  # which also sets it apart in the cache

    definition, template = compile_with(expr, "cpu", lambda *_: None), compile_with(expr, target, sampled)
    for data, *rest in calls:
        expected = definition(data, *rest)
        result = guarded(np.full_like(expected, 77))
        template._execute(template._prepare([guarded(data), *rest]), [result])
        assert_matches(result, expected, 0 if exact else TOLERANCE.get(expected.dtype.name, 0))


def free(rank, dtype="float32"):
    return relay.var("x", shape=[relay.Any()] * rank, dtype=dtype)


def sizes(count):
    return relay.var("size", shape=(count,), dtype="int64")


def images(dtype, depths=(1, 2, 3, 4, 6, 16, 37)):
    """Channels-last images that meet every horizontal form, with their output sizes. One channel is planar."""
    widths = [(1, 5), (7, 1), (13, 40), (70, 67), (100, 55), (200, 61), (333, 20), (300, 700), (90, 112)]
    heights = [(1, 3), (5, 11), (9, 4), (4, 4), (6, 1), (47, 19), (8, 37)]
    for number, (channels, (width, new_width)) in enumerate((c, w) for c in depths for w in widths):
        height, new_height = heights[number % len(heights)]
        yield random_data((2, height, width, channels), dtype), [new_height, new_width]
    yield random_data((1, 150, 400, depths[len(depths) // 3]), dtype), [333, 901]  # enough for threads


def relay_resize(dtype, method):
    return relay.image.resize2d(free(4, dtype), sizes(2), layout="NHWC", method=method)


def interpolate(dtype, **attrs):
    return relay.Call("image.interpolate", [free(4, dtype), sizes(2)], {"layout": "NHWC", **attrs})


def onnx_antialiased(dtype, mode):
    options = {"mode": mode, "antialias": True, "axes": (1, 2)}
    return relay.Call(
        "image.onnx_resize", [free(4, dtype), *[relay.const(np.zeros(0, "float32"))] * 2, sizes(2)], options
    )


def tflite_bilinear(dtype):
    return relay.Call("image.tflite_resize", [free(4, dtype), sizes(2)], {"half_pixel_centers": True})


RESIZES = {
    "cubic": ("float32", lambda dtype: relay_resize(dtype, "cubic")),
    "half": ("float16", lambda dtype: relay_resize(dtype, "linear")),
    "double": ("float64", lambda dtype: relay_resize(dtype, "linear")),
    "nearest bytes": ("uint8", lambda dtype: relay_resize(dtype, "nearest_neighbor")),
    "nearest halves": ("int16", lambda dtype: relay_resize(dtype, "nearest_neighbor")),
    "nearest words": ("int32", lambda dtype: relay_resize(dtype, "nearest_neighbor")),
    "rounded": ("uint8", lambda dtype: interpolate(dtype, mode="bilinear")),
    "antialias": ("uint8", lambda dtype: interpolate(dtype, mode="bicubic", antialias=True)),
    "thumbnail": ("uint8", lambda dtype: interpolate(dtype, mode="bilinear", antialias=True)),
    "truncated": ("uint8", lambda dtype: relay_resize(dtype, "linear")),
    "antialias in floats": ("uint8", lambda dtype: onnx_antialiased(dtype, "cubic")),
    "area": ("float32", lambda dtype: interpolate(dtype, mode="area")),
    "four terms": ("uint8", tflite_bilinear),
    "fixed point": ("int8", tflite_bilinear),
}


@pytest.mark.parametrize("name", RESIZES)
def test_resize_by_default(name):
    dtype, build = RESIZES[name]
    check(build(dtype), "x86-avx2", images(dtype), defaults=True)


@pytest.mark.parametrize("name", RESIZES)
def test_resize_with_sampled_knobs(name):
    dtype, build = RESIZES[name]
    check(build(dtype), TARGETS[1 + list(RESIZES).index(name) % 2], images(dtype))


@pytest.mark.parametrize("name", ["cubic", "nearest words", "rounded", "thumbnail", "truncated", "four terms"])
def test_resize_in_wide_vectors(name):
    dtype, build = RESIZES[name]
    check(build(dtype), WIDEST, images(dtype), defaults=True)


@pytest.mark.parametrize("name", ["cubic", "nearest bytes", "rounded"])
def test_resize_compiles_for_avx512(name):
    dtype, build = RESIZES[name]
    (kernel,) = make_plan(relay.IRModule.from_expr(build(dtype))).kernels
    machine = MACHINES["x86-avx512"]
    assert "zmm" in generate(lower(kernel, machine, "kernel", {}).functions, machine).inspect_source("asm")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("fused", [lambda y: relay.cast(y, "float32"), relay.bitwise_not], ids=["cast", "in place"])
def test_byte_passes_in_tiles_with_fused_operators_and_checked_bounds(target, fused):
    x = relay.var("x", shape=(relay.Any(), relay.Any(), relay.Any(), 3), dtype="uint8")
    expr = fused(relay.Call("image.interpolate", [x, sizes(2)], {"layout": "NHWC", "mode": "bilinear"}))
    long_rows = [(random_data((1, 20, 3000, 3), "uint8"), size) for size in ([37, 4100], [9, 1500], [20, 1])]
    with bounds.checked():
        check(expr, target, [*images("uint8", [3]), *long_rows], exact=True, tile=512)


@pytest.mark.parametrize("target", [WIDEST, "x86-avx2"])
def test_byte_passes_under_extreme_filters(target):
    calls = [(random_data(shape, "uint8"), [2, 3]) for shape in ((1, 3, 70_000, 3), (1, 70_000, 5, 2), (1, 1, 1, 70))]
    with bounds.checked():
        check(interpolate("uint8", mode="lanczos", antialias=True), target, [*calls, *images("uint8")], defaults=True)


@pytest.mark.parametrize(("channels", "dtype"), [(1, "uint8"), (3, "uint8"), (3, "float32")])
def test_a_wide_filter_with_known_channels(channels, dtype):
    """ONNX repeats the edge, so several taps read one row."""
    x = relay.var("x", shape=(relay.Any(), relay.Any(), relay.Any(), channels), dtype=dtype)
    options = {"mode": "linear", "antialias": True, "axes": (1, 2)}
    expr = relay.Call("image.onnx_resize", [x, *[relay.const(np.zeros(0, "float32"))] * 2, sizes(2)], options)
    check(expr, "x86-avx2", images(dtype, [channels]), defaults=True)


@pytest.mark.parametrize("target", [WIDEST, "x86-avx2"])
@pytest.mark.parametrize("order", ["horizontal_first", "vertical_first", "direct"])
def test_each_order_with_a_fused_operator(order, target):
    expr = relay.nn.relu(relay_resize("float32", "linear"))
    check(expr, target, images("float32"), order=order, form="permute", tile=512)


@pytest.mark.parametrize(
    ("layout", "channels", "method"),
    [("NCHW", 3, "linear"), ("NCHW", 3, "nearest_neighbor"), ("NHWC", 21, "linear"), ("NHWC", 24, "nearest_neighbor")],
)
def test_operands_of_operators_that_run_in_registers(layout, channels, method):
    """The bias follows the channel, the second operand every index, and the result is of another dtype."""

    def shaped(height, width, depth=channels):
        return tuple({"N": 1, "C": depth, "H": height, "W": width}[axis] for axis in layout)

    x, bias = relay.var("x", shape=shaped(relay.Any(), relay.Any())), relay.const(random_data(shaped(1, 1)))
    resized = relay.image.resize2d(x, (9, 43), layout=layout, method=method)
    expr = relay.cast(resized + bias + relay.const(random_data(shaped(9, 43))), "float16")
    check(expr, "x86-avx2", [(random_data(shaped(*size)),) for size in ((4, 20), (9, 43), (30, 99))], defaults=True)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(
    ("operator", "dtype"), [(relay.nn.depth_to_space, "int32"), (relay.nn.space_to_depth, "int16")]
)
def test_depth_with_fused_operators(operator, dtype, layout):
    expr = relay.cast(relay.negative(operator(free(4, "int16"), 2, layout)), dtype)
    calls = [(random_data((2, *dims), "int16"),) for dims in ((4, 4, 4), (44, 60, 52))]
    check(expr, "x86-avx2", calls, exact=True)


@pytest.mark.parametrize("target", TARGETS[:2])
@pytest.mark.parametrize("channels", [4, 7, 24, 45])
def test_blocks_with_a_bias_on_channels_that_fill_no_whole_vectors(target, channels):
    x, bias = relay.var("x", shape=(6, relay.Any(), relay.Any(), 4 * channels)), random_data((4 * channels,))
    results = [
        relay.nn.depth_to_space(x, 2, "NHWC") + relay.const(bias[:channels]),
        relay.nn.depth_to_space(x, 2, "NHWC", mode="CRD") + relay.const(bias[:channels]),
        relay.cast(relay.nn.batch_to_space_nd(x, (2, 3), ((0, 0), (0, 0))) + relay.const(bias), "int32"),
    ]
    for result in results:
        check(result, target, [(random_data((6, 3, 5, 4 * channels)),)], exact=True)


@pytest.mark.parametrize("target", TARGETS[:2])
def test_volumes(target):
    calls = [(random_data((2, 2, 4, 6, 41)), size) for size in ([7, 9, 77], [3, 2, 17], [1, 1, 1])]
    check(relay.image.resize3d(free(5), sizes(3)), target, calls)


@pytest.mark.parametrize("target", TARGETS[:2])
@pytest.mark.parametrize("operator", [relay.nn.depth_to_space, relay.nn.space_to_depth])
@pytest.mark.parametrize(
    ("layout", "mode", "block", "dtype"),
    [("NCHW", "CRD", 2, "float32"), ("NHWC", "DCR", 3, "uint8"), ("NHWC", "CRD", 2, "int64")],
)
def test_depth(target, operator, layout, mode, block, dtype):
    calls = [(random_data((2, *(dim * block**2 for dim in dims)), dtype),) for dims in ((1, 1, 1), (2, 5, 33))]
    check(operator(free(4, dtype), block, layout, mode=mode), target, calls, exact=True)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("operator", [relay.nn.space_to_batch_nd, relay.nn.batch_to_space_nd])
def test_batch(target, operator):
    margins = relay.var("margins", shape=(2, 2), dtype="int64")
    operands = [([2, 3], [[1, 2], [7, 1]]), ([1, 1], [[0, 0], [0, 0]]), ([1, 2], [[0, 4], [0, 5]])]
    calls = [(random_data((6, 5, 31, channels)), *pair) for channels in (1, 3, 40) for pair in operands]
    check(operator(free(4), sizes(2), margins), target, calls, exact=True)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "options", [{"padding": 1}, {"strides": 2, "padding": (0, 3, 1, 2), "dilation": 2, "groups": 2}]
)
def test_convolution(target, options):
    weight = relay.const(random_data((14, 4 // options.get("groups", 1), 3, 3)) / 1000)
    expr = relay.nn.relu(relay.nn.conv2d(free(4), weight, **options))
    check(expr, target, [(random_data((2, 4, 9, width)),) for width in (1, 5, 64, 131)])
