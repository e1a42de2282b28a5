"""The tiled templates of convolution, its transpose and matmul give what plain loops give.

Each kernel is built alone, with no pass before it. Floats hold small whole numbers, so that sums are exact in any
order. Every tensor ends at a page that may not be touched.
"""

import itertools
import json
import random
from dataclasses import replace

import numpy as np
import pytest
import tvm
import tvm_ffi

import relay_ops as relay
from relay_ops.codegen.lower import offered_knobs
from relay_ops.codegen.target import machine_for, supported_targets
from relay_ops.limits import MAX_TENSOR_BYTES
from relay_ops.plan.steps import make_plan
from relay_ops.schedules.cpu.conv.winograd.driver import ORDERS
from relay_ops.schedules.cpu.isa import Vectors
from relay_ops.schedules.machine import Machine
from relay_ops.tuning.building import SYMBOL, build_kernel
from relay_ops.tuning.calls import Run
from relay_ops.tuning.timing import PACKERS_SUFFIX
from tests import bounds
from tests.schedules.test_templates import guarded
from tests.support import assert_matches, random_data

AVX512, AVX2, PORTABLE = "x86-avx512", "x86-avx2", "portable"
ANY = relay.Any()


def values(shape, dtype):
    return (random_data(shape) // 25).astype(dtype) if "float" in dtype else random_data(shape, dtype)


def sampled(kernel, machine, target):
    draw = random.Random(f"{kernel.inputs}{target}")
    return {name: draw.choice(offered) for name, offered in offered_knobs(kernel, machine).items()} | {"winograd": 0}


@pytest.fixture
def check(tmp_path):
    def loaded(kernel, machine, config):
        library = build_kernel(kernel, machine, config, tmp_path)
        module, listing = tvm.runtime.load_module(library), library.with_suffix(PACKERS_SUFFIX)
        assert listing.exists() == bool(kernel.constants)

        def call(arrays, arguments, threads):
            result = guarded(np.full(arguments.tensors[-1].shape, 77, arguments.tensors[-1].dtype))
            tensors = list(map(tvm_ffi.from_dlpack, [*arrays, result]))
            for number, symbol, dtype, length in json.loads(listing.read_text()) if kernel.constants else ():
                packed = tvm_ffi.from_dlpack(guarded(np.full(length, 77, dtype)))
                module[symbol](tensors[number], packed, 1, MAX_TENSOR_BYTES)
                tensors[number] = packed
            module[SYMBOL](*tensors, *arguments.scalars, threads, MAX_TENSOR_BYTES)
            return result + 0  # The sum makes -0 into 0.

        return call

    def run(expr, target, sizes=({},), *, atol=0, prepare=lambda inputs: None, threads=(1, 2), **fixed):
        """`sizes` give the shapes of the inputs that have free dims. Knobs that are not `fixed` are sampled."""
        module, machine = relay.IRModule.from_expr(expr), machine_for(target)
        if target not in supported_targets():  # The same tiles, in the instructions that this CPU has.
            here, widths = machine_for("cpu").isa, (Vectors(machine.isa.vector_bytes),)
            isa = replace(machine.isa, widths=widths, llvm_cpu=here.llvm_cpu, llvm_features=here.llvm_features)
            machine = Machine(replace(isa, name="other", masked_bytes=here.masked_bytes))
        plan = make_plan(module)
        (kernel,), (step,) = plan.kernels, [step for step in plan.steps if step.kernel]
        # The same again, with the weights taken for a constant.
        is_fixed = all(isinstance(dim, int) for dim in kernel.inputs[1].shape)
        kernels = [kernel, replace(kernel, constants=(1,))][: 1 + is_fixed]
        assert {"tile", *fixed} <= {name for each in kernels for name in offered_knobs(each, machine)}
        definition = loaded(kernel, machine_for("portable"), None)
        templates = [loaded(each, machine, sampled(each, machine, target) | fixed) for each in kernels]
        types = {variable.name_hint: variable.type_annotation for variable in module["main"].params}
        for shapes in sizes:
            inputs = {name: values(shapes.get(name, found.shape), found.dtype) for name, found in types.items()}
            prepare(inputs)
            ((_, arguments),) = Run(module, plan, inputs).calls(plan)
            given = dict(zip(plan.inputs, inputs.values(), strict=True))
            arrays = [guarded(given[tensor]) for tensor in step.inputs]
            expected = definition(arrays, arguments, threads=1)
            for template, count in itertools.product(templates, threads):
                assert_matches(template(arrays, arguments, count), expected, atol)

    return run


def convolution(name, data, weight, dtype="float32", weight_dtype=None, **attrs):
    operands = [relay.var("x", shape=data, dtype=dtype), relay.var("w", shape=weight, dtype=weight_dtype or dtype)]
    if name.startswith("qnn."):
        operands += [*map(relay.const, np.int32([3, 121])), *map(relay.const, np.float32([1, 1]))]
    layouts = {"data_layout": "NHWC", "kernel_layout": "HWIO"} if "conv" in name else {}
    return relay.Call(name, operands, layouts | attrs)


def with_bias(expr, *shape):
    return relay.nn.relu(expr + relay.var("bias", shape=shape))


def images(channels, least=1):
    sizes = [(1, 1, 1), (2, 5, 3), (1, 4, 17), (1, 7, 40), (2, 45, 61)]
    return [{"x": (batch, height + least - 1, width + least - 1, channels)} for batch, height, width in sizes]


def fractional_weights_and_a_hole(inputs):
    """Winograd's method leaves whole weights to the direct sum, and the edge of a hole too."""
    inputs["w"] += 0.25
    inputs["x"][:, 3:10, 20:30] = 0


SAME = {"padding": (1, 1)}


@pytest.mark.parametrize(
    ("target", "weight", "attrs"),
    [
        (AVX512, (1, 1, 56, 12), {}),
        (AVX512, (1, 1, 7, 150), {}),
        (AVX512, (3, 3, 3, 24), {"strides": (2, 2), "auto_pad": "SAME_UPPER"}),
        (AVX512, (3, 2, 32, 1), {"padding": (1, 1, 1, 0)}),
        (AVX512, (3, 3, 4, 9), {"padding": (5, 5), "dilation": (5, 5), "groups": 3}),
        (AVX2, (1, 1, 6, 21), {"strides": (3, 7), "padding": (0, 2, 1, 0)}),
        (AVX2, (5, 5, 1, 56), {"padding": (2, 2)}),
        (PORTABLE, (2, 3, 8, 3), {"padding": (2, 2), "dilation": (1, 2)}),
    ],
)
def test_channels_last(check, target, weight, attrs):
    channels = weight[2] * attrs.get("groups", 1)
    expr = convolution("nn.conv2d", (ANY, ANY, ANY, channels), weight, **attrs)
    check(with_bias(expr, weight[3]), target, images(channels))


@pytest.mark.parametrize(
    ("target", "weight", "attrs"),
    [
        (AVX2, (3, 3, 3, 5, 20), {"padding": (1, 1, 1)}),
        (AVX2, (1, 1, 1, 6, 9), {}),
        (AVX512, (2, 1, 3, 3, 10), {"padding": (2, 0, 1), "strides": (2, 1, 2), "dilation": (3, 1, 1), "groups": 2}),
        (PORTABLE, (3, 2, 2, 4, 1), {"padding": (1, 1, 1)}),
    ],
)
def test_volumes(check, target, weight, attrs):
    channels, layouts = weight[3] * attrs.get("groups", 1), {"data_layout": "NDHWC", "kernel_layout": "DHWIO"}
    expr = convolution("nn.conv3d", (ANY, ANY, ANY, ANY, channels), weight, **layouts, **attrs)
    sizes = [{"x": (*size, channels)} for size in ((1, 1, 1, 1), (2, 5, 4, 3), (1, 9, 6, 37))]
    check(with_bias(expr, weight[4]), target, sizes)


@pytest.mark.parametrize(
    ("target", "name", "weight", "attrs"),
    [
        (AVX512, "nn", (3, 3, 64, 70), {"strides": (2, 1), "dilation": (1, 2), "padding": (1, 2, 2, 3)}),
        (AVX2, "nn", (1, 1, 65, 40), {"strides": (2, 9), "groups": 2}),
        (AVX512, "qnn", (2, 2, 256, 40), SAME),
    ],
)
def test_tiles_that_run_across_rows_and_images(check, target, name, weight, attrs):
    channels, dtype = weight[2] * attrs.get("groups", 1), "uint8" if name == "qnn" else "float32"
    expr = convolution(f"{name}.conv2d", (ANY, ANY, ANY, channels), weight, dtype, **attrs)
    with bounds.checked(optimise=False):
        check(expr, target, [*images(channels)[:3], {"x": (3, 9, 11, channels)}])


@pytest.mark.parametrize(
    ("target", "name", "weight", "attrs"),
    [
        (AVX512, "nn.conv2d", (3, 3, 4, 32), {"groups": 8, **SAME}),
        (AVX2, "nn.conv2d", (1, 1, 3, 24), {"groups": 6}),
        (PORTABLE, "nn.conv2d", (3, 2, 1, 12), {"groups": 6, "strides": (2, 2), **SAME}),
        (AVX512, "nn.conv2d_transpose", (3, 4, 32, 1), {"groups": 32, "strides": (2, 2), **SAME}),
        (AVX2, "nn.conv2d_transpose", (3, 3, 8, 4), {"groups": 4, "strides": (1, 2), **SAME}),
        (AVX2, "nn.conv2d_transpose", (3, 4, 64, 20), {"strides": (2, 3), **SAME}),
    ],
)
def test_narrow_groups_that_share_a_vector_and_transposes_across_rows(check, target, name, weight, attrs):
    channels = weight[2] * (1 if "transpose" in name else attrs["groups"])

    def with_an_infinity(inputs):
        inputs["x"].flat[5 % inputs["x"].size] = np.inf

    with bounds.checked(optimise=False):
        expr = convolution(name, (ANY, ANY, ANY, channels), weight, **attrs)
        check(expr, target, images(channels)[:4], prepare=with_an_infinity)


def test_images_and_volumes_one_pixel_wide(check):
    expr = convolution("nn.conv2d", (ANY, ANY, 1, 6), (5, 1, 6, 20), padding=(2, 0))
    check(with_bias(expr, 20), AVX512, [{"x": (batch, height, 1, 6)} for batch, height in ((1, 1), (3, 50))])
    layouts = {"data_layout": "NDHWC", "kernel_layout": "DHWIO", "padding": (1, 1, 0), "dilation": (2, 1, 1)}
    check(convolution("nn.conv3d", (2, 5, 4, 1, 3), (2, 3, 1, 3, 9), **layouts), AVX2)


@pytest.mark.parametrize("target", [AVX512, AVX2])
def test_every_number_of_rows_in_the_last_tile(check, target):
    expr = with_bias(convolution("nn.matmul", (ANY, 200), (200, 330)), 330)
    check(expr, target, [{"x": (rows, 200)} for rows in (*range(1, 15), 205)])


@pytest.mark.parametrize(("target", "part", "unroll"), [(AVX512, 32, 4), (AVX2, 128, 1)])
def test_long_panels_in_parts(check, target, part, unroll):
    expr = with_bias(convolution("nn.matmul", (ANY, 1100), (1100, 70)), 70)
    sizes = [{"x": (rows, 1100)} for rows in (1, 7, 17, 47, 700)]
    check(expr, target, sizes, part=part, unroll=unroll, cache=24)


def test_parts_that_end_within_the_lines_of_a_window(check):
    expr = convolution("nn.conv2d", (ANY, ANY, ANY, 70), (3, 3, 70, 66), strides=(2, 2), **SAME)
    check(expr, AVX512, images(70)[:4], part=32, cache=24)


def test_weights_that_few_pixels_read_where_they_lie(check):
    check(convolution("nn.conv2d", (1, 2, 3, 10), (3, 3, 5, 70), groups=2, **SAME), AVX2, tile=(3, 4, 1))


def test_weights_that_take_several_passes_with_a_residual(check):
    expr = convolution("nn.conv2d", (ANY, 9, 11, 200), (1, 1, 200, 210))
    sizes = [{"x": (batch, 9, 11, 200)} for batch in (1, 5)]  # The threads share out the filters, then the pixels.
    check(expr + relay.var("y", shape=(9, 11, 210)), AVX512, sizes, cache=24)


def test_threads_that_each_take_their_own_few_pixels(check):
    expr, sizes = convolution("nn.conv2d", (ANY, ANY, ANY, 200), (1, 1, 200, 210)), images(200)[:4]
    check(expr, AVX2, sizes, threads=(1, 3, 16), cache=24, band="own_pixels")


@pytest.mark.parametrize(
    ("target", "side", "channels", "filters", "attrs"),
    [
        (AVX512, 4, 24, 24, {"dilation": (3, 8), "padding": (3, 8)}),
        (AVX512, 4, 130, 75, SAME),
        (AVX2, 4, 160, 125, SAME),  # Too many weights to keep.
        (AVX512, 2, 12, 9, {"padding": (0, 2, 2, 1)}),
        (AVX2, 4, 19, 20, SAME),
        (PORTABLE, 2, 8, 3, SAME),
    ],
)
def test_winograd(check, target, side, channels, filters, attrs):
    expr = convolution("nn.conv2d", (ANY, ANY, ANY, channels), (3, 3, channels, filters), **attrs)
    # A sum is about 16 times the root of the channels. The transforms round it a few dozen times.
    options = {"atol": 2e-4 * channels**0.5, "prepare": fractional_weights_and_a_hole, "winograd": side}
    check(with_bias(expr, filters), target, images(channels), **options)


@pytest.mark.parametrize("order", ORDERS)
def test_winograd_on_more_threads_than_it_has_squares_or_panels(check, order):
    expr = convolution("nn.conv2d", (ANY, ANY, ANY, 40), (3, 3, 40, 44), **SAME)
    options = {"atol": 2e-4 * 40**0.5, "prepare": fractional_weights_and_a_hole, "winograd": 4, "order": order}
    check(expr, AVX2, images(40), threads=(1, 3, 16), **options)


def test_winograd_takes_small_squares_where_there_are_few(check):
    expr = convolution("nn.conv2d", (ANY, ANY, ANY, 200), (3, 3, 200, 130), **SAME)
    options = {"atol": 2e-4 * 200**0.5, "prepare": fractional_weights_and_a_hole, "winograd": 4}
    check(expr, AVX512, images(200)[:4], few_squares=36, part=128, order="by_size", **options)


def test_winograd_in_a_blocked_layout(check):
    layouts = {"data_layout": "NCHW8c", "kernel_layout": "OIHW8i8o"}
    expr = convolution("nn.conv2d", (2, 3, 9, 19, 8), (5, 3, 3, 3, 8, 8), **layouts, **SAME)
    check(expr, AVX512, atol=1e-3, prepare=fractional_weights_and_a_hole, winograd=4)
    check(expr, AVX512, winograd=4)


@pytest.mark.parametrize(
    ("target", "side", "channels", "layout"), [(AVX512, 0, 3, "HWIO"), (AVX2, 4, 12, "HWIO"), (AVX512, 2, 9, "OHWI")]
)
def test_infinities_and_nans_reach_only_the_outputs_over_them(check, target, side, channels, layout):
    weight = [{"H": 3, "W": 3, "I": channels, "O": 13}[axis] for axis in layout]
    expr = convolution("nn.conv2d", (1, 14, 41, channels), weight, kernel_layout=layout, **SAME)

    def prepare(inputs):
        inputs["w"] = np.abs(inputs["w"]) + (1.25 if side else 1)
        # Every place in a square, and the image's corners.
        for number, (y, x) in enumerate(
            [(0, 0), (13, 40), *((1 + n // 8 * 7 + n % 4, 5 * (n % 8)) for n in range(16))]
        ):
            inputs["x"][0, y, x, number % channels] = (np.inf, -np.inf, np.nan)[number % 3]

    check(expr, target, prepare=prepare, atol=1e-3 * bool(side), **({"winograd": side} if side else {}))


def test_winograd_is_for_float32_alone():
    for name, dtype in (("qnn.conv2d", "uint8"), ("nn.conv2d", "float16"), ("nn.conv2d", "float32")):
        expr = convolution(name, (1, 40, 40, 32), (3, 3, 32, 32), dtype)
        (kernel,) = make_plan(relay.IRModule.from_expr(expr)).kernels
        assert ("winograd" in offered_knobs(kernel, machine_for(AVX2))) == (dtype == "float32")


def test_constant_filters_that_would_fail_its_check_are_not_offered_winograd():
    dense = random_data((3, 3, 32, 32))
    dead_channels = dense * (np.arange(32) % 8 == 0)[:, None]
    for weight, offered in (
        (dense, True),
        (dead_channels, True),
        (np.rint(dense), False),
        (dense * (dense > 0), False),
    ):
        x = relay.var("x", shape=(1, 40, 40, 32))
        expr = relay.nn.conv2d(x, relay.const(weight), data_layout="NHWC", kernel_layout="HWIO")
        (kernel,) = make_plan(relay.IRModule.from_expr(expr)).kernels
        assert ("winograd" in offered_knobs(kernel, machine_for(AVX2))) == offered


def test_costly_fused_operators_are_applied_in_a_loop(check):
    expr = convolution("nn.conv2d", (ANY, ANY, ANY, 5), (1, 1, 5, 27))
    for _ in range(6):
        expr = relay.tanh(expr) + expr
    check(expr, AVX2, images(5), atol=1e-4)


@pytest.mark.parametrize(
    ("target", "dtype", "weight_dtype", "weight", "attrs"),
    [
        (AVX512, "uint8", "uint8", (3, 3, 3, 16), {"strides": (2, 2), **SAME}),
        (AVX512, "int8", "int8", (1, 1, 72, 12), {}),
        (AVX512, "int8", "uint8", (2, 2, 5, 6), {"groups": 2, "dilation": (2, 2), **SAME}),
        (AVX512, "int8", "int8", (3, 3, 8, 20), {"groups": 2, **SAME}),  # Its windows are read in place.
        (AVX2, "uint8", "int8", (1, 1, 17, 40), {}),
        (PORTABLE, "int8", "uint8", (2, 2, 5, 6), {"groups": 2, "dilation": (2, 2), **SAME}),
    ],
)
def test_bytes(check, target, dtype, weight_dtype, weight, attrs):
    channels = weight[2] * attrs.get("groups", 1)
    expr = convolution("qnn.conv2d", (ANY, ANY, ANY, channels), weight, dtype, weight_dtype, **attrs)
    check(expr, target, images(channels))


@pytest.mark.parametrize("target", [AVX512, AVX2])
def test_bytes_on_a_cpu_without_vnni(check, target, monkeypatch):
    call_extern = tvm.tirx.call_extern

    def denying(dtype, name, *arguments):
        return call_extern(dtype, name, *arguments) * 0 if "has_vnni" in name else call_extern(dtype, name, *arguments)

    monkeypatch.setattr(tvm.tirx, "call_extern", denying)
    check(convolution("qnn.conv2d", (ANY, ANY, ANY, 7), (3, 3, 7, 40), "uint8", "int8", **SAME), target, images(7))


@pytest.mark.parametrize(("target", "dtype"), [(AVX512, "float16"), (AVX2, "float64")])
def test_other_floats(check, target, dtype):
    check(convolution("nn.conv2d", (1, 6, 23, 6), (3, 3, 6, 10), dtype, **SAME), target)


@pytest.mark.parametrize(
    ("target", "name", "data", "weight", "layouts", "groups"),
    [
        (AVX512, "nn.conv2d", (2, 2, 6, 19, 16), (3, 2, 3, 2, 16, 16), ("NCHW16c", "OIHW16i16o"), 1),
        (AVX2, "nn.conv2d", (1, 3, 6, 19, 8), (24, 12, 3, 3), ("NCHW8c", "OIHW"), 2),
        (AVX512, "nn.conv2d", (1, 6, 19, 8), (10, 2, 3, 8), ("NHWC", "OHWI"), 1),
        (AVX2, "qnn.conv2d", (1, 5, 6, 19), (7, 5, 3, 3), ("NCHW", "OIHW"), 1),
    ],
)
def test_other_layouts(check, target, name, data, weight, layouts, groups):
    attrs = {"data_layout": layouts[0], "kernel_layout": layouts[1], "groups": groups, **SAME}
    check(convolution(name, data, weight, "uint8" if "qnn" in name else "float32", **attrs), target)


@pytest.mark.parametrize(
    ("target", "name", "weight", "attrs"),
    [
        (AVX512, "nn", (2, 2, 24, 1), {"strides": (2, 2), "padding": (0, 1, 0, 0)}),
        (AVX2, "nn", (4, 4, 8, 3), {"strides": (2, 2), **SAME}),
        (AVX2, "nn", (9, 6, 4, 1), {"strides": (3, 3), "padding": (4, 2), "output_padding": (2, 1)}),
        (AVX512, "nn", (3, 3, 8, 24), {"strides": (2, 2), "output_padding": (1, 1), **SAME}),
        (AVX2, "nn", (2, 3, 6, 5), {"strides": (3, 1), "dilation": (1, 2), "groups": 2}),
        (AVX512, "qnn", (4, 5, 8, 20), {"strides": (2, 3), **SAME}),
        (PORTABLE, "qnn", (4, 5, 3, 4), {"strides": (2, 3), **SAME}),
    ],
)
def test_transposed(check, target, name, weight, attrs):
    dtype = "int8" if name == "qnn" else "float32"
    expr = convolution(f"{name}.conv2d_transpose", (ANY, ANY, ANY, weight[2]), weight, dtype, **attrs)
    check(expr if name == "qnn" else with_bias(expr, weight[3] * attrs.get("groups", 1)), target, images(weight[2]))


@pytest.mark.parametrize(
    ("target", "name", "a", "b", "attrs"),
    [
        (AVX512, "nn.dense", (1, 64), (37, 64), {}),
        (AVX512, "qnn.dense", (2, 9, 24), (20, 24), {}),
        (AVX2, "nn.matmul", (2, 1, 10, 7), (3, 10, 19), {"transpose_a": True}),
        (AVX2, "nn.matmul", (1, 33), (33, 75), {}),
        (AVX2, "nn.dense", (40, 19), (21, 19), {}),
        (AVX512, "nn.matmul", (2, 7, 9), (2, 9, 50), {}),
        (AVX2, "nn.matmul", (3, 21, 16), (16,), {}),
        (PORTABLE, "nn.matmul", (9,), (2, 9, 5), {}),
        (PORTABLE, "nn.matmul", (9,), (9,), {}),
    ],
)
def test_matmul(check, target, name, a, b, attrs):
    check(convolution(name, a, b, "uint8" if "qnn" in name else "float32", **attrs), target)


@pytest.mark.parametrize(
    ("target", "name", "across"), [(AVX512, "nn", False), (AVX2, "nn", True), (AVX512, "qnn", False)]
)
def test_matmul_of_any_size(check, target, name, across):
    dtype = "int8" if name == "qnn" else "float32"
    free = [relay.Any() for _ in range(6)]
    expr = convolution(f"{name}.batch_matmul", free[:3], free[3:], dtype, transpose_b=across)
    sizes = [(1, 1, 1, 1, 1), (3, 3, 7, 0, 5), (1, 2, 13, 9, 70), (2, 1, 150, 131, 129)]
    check(expr, target, [{"x": (p, m, k), "w": (q, n, k) if across else (q, k, n)} for p, q, m, k, n in sizes])
