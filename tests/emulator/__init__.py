"""A GPU on the CPU: a driver whose launches run our device code, and an nvcc that compiles that code for it.

Everything else is the real thing, from lowering to the support library. A kernel that reads or writes out of bounds or
misaligned, races in shared memory or splits at a barrier or an `mma` raises a `relay.Error` that says so.
"""

import contextlib
import ctypes
import fcntl
import functools
import hashlib
import os
import shlex
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.codegen import sizes
from relay_ops.codegen.choices import Choices
from relay_ops.codegen.cuda.toolkit import find_nvcc
from relay_ops.codegen.lower import offered_knobs
from relay_ops.plan.memory import Arena
from tests.support import assert_matches

_HERE = Path(__file__).resolve().parent
_PRELUDE = _HERE.parents[1] / "schedules" / "cuda" / "prelude.cuh"


class State(ctypes.Structure):
    """The driver's settings and counts. `driver.cc` describes them."""

    _SETTINGS = "gpus gpus_with_pools arch memory max_blocks edge_blocks version start_error"
    _NAMES = f"{_SETTINGS} launches uploads downloads waits allocated last_stream"
    _fields_ = tuple((name, ctypes.c_long) for name in _NAMES.split())


def real_nvcc():
    try:
        return find_nvcc()
    except relay.Error as error:
        pytest.skip(str(error))


@functools.cache
def folder():
    """Holds the driver, `bin/nvcc` and the kernels that it has compiled. It lies beside the cache."""
    nvcc = real_nvcc()
    sources = b"".join(path.read_bytes() for path in (*sorted(_HERE.glob("*.[ch]*")), _HERE / "nvcc.py", _PRELUDE))
    name = hashlib.sha256(sources + os.fsencode(_HERE)).hexdigest()[:16]
    path = Path(f"{os.environ['RELAY_OPS_CACHE']}-emulator", name)
    for part in ("bin", "kernels"):
        (path / part).mkdir(parents=True, exist_ok=True)
    with open(path / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (path / "bin/nvcc").exists():
            options = ["-shared", "-cudart=none", "-std=c++17", "-Xcompiler=-O1,-fPIC,-U_FORTIFY_SOURCE"]
            names = [f'-DKERNELS="{path}/kernels"', "-Xlinker=-soname,libcuda.so.1", "-o", path / "libcuda.so.1"]
            subprocess.run([nvcc, *options, *names, _HERE / "driver.cc"], check=True)
            command = shlex.join([sys.executable, "-IS", str(_HERE / "nvcc.py"), str(path), nvcc])
            (path / "bin/nvcc").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (path / "bin/nvcc").chmod(0o755)
    return path


@functools.cache
def driver():
    """Once it is loaded, this process has two GPUs for good."""
    library = ctypes.CDLL(str(folder() / "libcuda.so.1"))
    if ctypes.CDLL("libcuda.so.1")._handle != library._handle:
        pytest.skip("this process has loaded NVIDIA's own driver, so it cannot have the emulated one")
    return library


@contextlib.contextmanager
def emulated():
    """Within it the target `cuda` builds for the emulator, in child processes too. Gives the driver's `State`."""
    state = State.in_dll(driver(), "emulator_state")
    settings = {name: getattr(state, name) for name in State._SETTINGS.split()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_HOME", str(folder()))
        patch.setenv("LD_LIBRARY_PATH", str(folder()), prepend=os.pathsep)
        try:
            yield state
        finally:
            for name, value in settings.items():
                setattr(state, name, value)


def compile_with(module, target, choose, **options):
    """`choose(kernel, knobs)` gives the knobs that differ from the defaults, or None for plain loops.

    Intermediate tensors get no arena, so that each has bounds of its own.
    """

    def config(self, kernel):
        knobs = offered_knobs(kernel, self.machine)
        return {} if knobs is None else choose(kernel, knobs)

    with emulated(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(Choices, "config", config)
        patch.setattr(Choices, "digest", lambda self, workloads: uuid.uuid4().hex)  # Kernels are still cached.
        patch.setattr(sizes, "plan_memory", lambda plan: Arena({}, 0))
        return relay.compile(module, target, specialize=False, **options)


def check(module, calls, *, choose=lambda kernel, knobs: {}, tolerance=0):
    """Each call's inputs give on the GPU what plain loops give on the CPU. Only floats get `tolerance`."""
    expected, actual = compile_with(module, "cpu", lambda *_: None), compile_with(module, "cuda", choose)
    for inputs in calls:
        named = dict(zip(actual.inputs, inputs, strict=True))
        for found, wanted in zip(actual.run(named), expected.run(named), strict=True):
            if wanted.dtype.kind == "f" and not tolerance:  # The two make NaNs of different bits.
                found, wanted = (np.where(np.isnan(array), np.nan, array) for array in (found, wanted))
            assert_matches(found, wanted, tolerance if wanted.dtype.kind == "f" else 0)


def learn_kernels(source, scratch):
    """Lets the driver launch the kernels of machine code that nvcc made from this file."""
    subprocess.run([folder() / "bin/nvcc", "-fatbin", "-o", "unused", source], cwd=scratch, check=True)
