import pytest

import relay_ops as relay
from relay_ops.codegen.target import machine_for


@pytest.mark.parametrize(
    ("target", "name"),
    [
        ("x86-avx2", "x86-avx2"),
        ("llvm", "portable"),
        ("llvm -mcpu=core-avx2", "x86-avx2"),
        ("llvm  -mcpu=skylake-avx512 -num-cores=4", "x86-avx512"),
        ("llvm -mcpu=nehalem", "portable"),
    ],
)
def test_names(target, name):
    assert machine_for(target).name == name


@pytest.mark.parametrize("target", ["cuda-sm_90", "cuda -arch=sm_90", "cuda -keys=cuda,gpu -arch=sm_90a -libs=cudnn"])
def test_the_names_of_a_gpu(target):
    assert machine_for(target).name == "cuda-sm_90"


@pytest.mark.parametrize("target", ["cuda-90", "cuda-sm_35", "cuda -arch=", "cuda-sm_90 -arch=sm_80"])
def test_bad_names_of_a_gpu(target):
    with pytest.raises(relay.Error, match=r"sm_61 or later|must name one"):
        machine_for(target)


@pytest.mark.parametrize("target", ["", "gpu", "cuda -fast-math", "cpu -O3", "llvm -mtriple=aarch64-linux-gnu", None])
def test_refusals_say_what_is_accepted(target):
    with pytest.raises(relay.Error, match="x86-avx2"):
        machine_for(target)
