"""The emulator's `mma.sync` agrees with a second source, and the real nvcc gives the kernels that instruction."""

import ctypes
import re

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.codegen.cuda import toolkit
from relay_ops.codegen.lower import lower, offered_knobs
from relay_ops.codegen.target import machine_for
from relay_ops.schedules.cuda.builder import split_functions
from relay_ops.schedules.cuda.launch import Thread
from relay_ops.store import cache
from tests import emulator
from tests.cuda.templates import var, whole_numbers
from tests.cuda.test_network_templates import SAME, layer
from tests.support import assert_matches, plan_of

TYPES = ["float16", "int8", "uint8", "float32"]
# The emulator follows the PTX manual. These extents and strides are those by which CUTLASS's traits of the SM80
# instructions map a lane and then an element, each with its fastest part first, to a matrix with a line as its fastest.
HALVES = ((4, 8, 2, 2, 2), (32, 1, 16, 8, 128)), ((4, 8, 2, 2), (16, 1, 8, 64))
BYTES = ((4, 8, 4, 2, 2), (64, 1, 16, 8, 256)), ((4, 8, 4, 2), (32, 1, 8, 128))
FLOATS = ((4, 8, 2, 2), (16, 1, 8, 64)), ((4, 8, 2), (8, 1, 32))
SUMS = (4, 8, 2, 2), (32, 1, 16, 8)


def registers(matrix, layout):
    extents, strides = layout
    places = np.tensordot(strides, np.indices(extents), 1).reshape(32, -1, order="F")
    return np.ascontiguousarray(matrix.ravel("F")[places]).view("uint32")


@pytest.mark.parametrize(
    ("dtypes", "terms", "layouts", "wide"),
    [
        (("float32", "float32"), 8, FLOATS, "float32"),
        (("float16", "float16"), 16, HALVES, "float32"),
        *(((a, b), 32, BYTES, "int32") for a in ("int8", "uint8") for b in ("int8", "uint8")),
    ],
)
def test_the_emulated_instruction_has_the_layouts_of_cutlass(dtypes, terms, layouts, wide):
    random = np.random.default_rng(0)
    a, b, c = (
        random.integers(-128, 128, shape).astype(dtype)
        for shape, dtype in zip([(16, terms), (8, terms), (16, 8)], [*dtypes, wide], strict=True)
    )
    types = np.tile(np.uint32([TYPES.index(dtype) for dtype in dtypes]), (32, 1))
    lanes = np.hstack([types, *map(registers, (a, b, c), (*layouts, SUMS))])
    emulator.driver().emulator_mma_of_warp(lanes.ctypes.data_as(ctypes.c_void_p))
    assert_matches(lanes[:, -4:], registers(a.astype(wide) @ b.astype(wide).T + c, SUMS))


@pytest.mark.parametrize("others_have_their_own", [False, True])
def test_the_emulator_refuses_a_diverged_warp(monkeypatch, others_have_their_own):
    mma = Thread.mma

    def diverged(self, *operands):
        for is_most in self.builder.choose((self.number > 0, True), (True, False)):
            if is_most or others_have_their_own:
                mma(self, *operands)

    monkeypatch.setattr(Thread, "mma", diverged)
    toolchain = f"{cache._toolchain()} diverged {others_have_their_own}"
    monkeypatch.setattr(cache, "_toolchain", lambda: toolchain)
    x = var(16, 16, dtype="float16")
    model = emulator.compile_with(relay.nn.dense(x, x), "cuda", lambda *_: {})
    with pytest.raises(relay.Error, match=r"only 3?1 threads of a warp reach the same mma"):
        model(whole_numbers((16, 16), "float16"))


@pytest.mark.parametrize(
    ("target", "dtype", "rows", "terms", "values"),
    [
        ("cuda-sm_80", "float16", None, 64, (True, False)),
        ("cuda-sm_90", "float16", 100, 8, (False, True)),
        ("cuda-sm_90", "float16", 8, 64, None),
        ("cuda-sm_90", "float32", 100, 64, None),
        ("cuda-sm_75", "float16", 100, 64, None),
    ],
)
def test_the_default_suits_the_gpu_and_the_shape(target, dtype, rows, terms, values):
    [kernel] = plan_of(layer("nn.dense", var(rows, terms, dtype=dtype), (64, terms))).kernels
    assert offered_knobs(kernel, machine_for(target)).get("tensor_cores") == values


@pytest.mark.parametrize("arch", [75, 80, 90])
def test_nvcc_uses_the_instruction_where_there_is_one_and_spills_nothing(arch, tmp_path):
    emulator.real_nvcc()
    machine, sources = machine_for(f"cuda-sm_{arch}"), {}
    layers = [
        layer("nn.conv2d", var(None, None, None, 64, dtype="float16"), (3, 3, 64, 128), **SAME),
        layer("qnn.conv2d", var(16, 96, 96, 64, dtype="uint8"), (3, 3, 64, 128), "int8", **SAME),
        layer("qnn.conv2d", var(None, None, None, 3, dtype="int8"), (3, 3, 3, 32), **SAME),
    ]
    for kernel in plan_of(relay.Tuple(layers if arch >= 80 else layers[1:2])).kernels:
        sources |= split_functions(lower(kernel, machine, "kernel", {}).functions)[1]
    said = toolkit.compile_kernels(sources, machine, tmp_path, "-Xptxas=-v", "--keep")
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill stores)", said)) == {"0"}
    used = set(
        re.findall(r"mma\.sync\.aligned\.(\w+)\.row\.col\.\w+\.(\w+\.\w+)", (tmp_path / "kernels.ptx").read_text())
    )
    assert used >= {("m16n8k16", "f16.f16"), ("m16n8k32", "u8.s8"), ("m16n8k32", "s8.s8")} if arch >= 80 else not used


@pytest.mark.parametrize("arch", [80, 86, 90])
def test_split_floats_are_offered_where_they_can_gain_and_never_by_default(arch, tmp_path):
    emulator.real_nvcc()
    machine = machine_for(f"cuda-sm_{arch}")
    [kernel] = plan_of(layer("nn.conv2d", var(1, 360, 640, 64), (3, 3, 64, 32), **SAME)).kernels
    default, *forms = offered_knobs(kernel, machine).get("split_floats", [False])
    assert (default, bool(forms)) == (False, arch != 86)
    for form in forms[:1]:
        sources = split_functions(lower(kernel, machine, "kernel", {"split_floats": form}).functions)[1]
        said = toolkit.compile_kernels(sources, machine, tmp_path, "-Xptxas=-v", "--keep")
        assert set(re.findall(r"(\d+) bytes spill stores", said)) == {"0"}
        assert "m16n8k8.row.col.f32.tf32.tf32.f32" in (tmp_path / "kernels.ptx").read_text()
