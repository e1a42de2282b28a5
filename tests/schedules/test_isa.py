"""A new instruction set is a row of the table."""

import re

import pytest
import tvm

from relay_ops.codegen.lower import lower
from relay_ops.schedules import registry
from relay_ops.schedules.cpu.isa import AVX2, Isa, Vectors
from relay_ops.schedules.machine import Machine
from tests.schedules.generated import kernels_of


def x86_intrinsics(name, isa):
    """Those that the template's code calls."""
    found = set()
    for kernel in kernels_of(name):
        functions = lower(kernel, Machine(isa), "kernel", {}).functions
        found.update(re.findall(r"llvm\.x86\.[\w.]+", tvm.IRModule(functions).script()))
    return found


@pytest.mark.parametrize("name", registry.CPU)
def test_a_row_that_names_no_instruction_gets_none_of_x86(name):
    assert not x86_intrinsics(name, Isa("other", widths=(Vectors(64),), registers=32))


def test_a_row_gets_the_instructions_that_it_names():
    assert {AVX2.vectors.permute, AVX2.vectors.pack_words} <= x86_intrinsics("resize", AVX2)
