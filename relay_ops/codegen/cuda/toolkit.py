"""The CUDA toolkit, whose nvcc makes machine code for GPUs and compiles the little C that launches it."""

from __future__ import annotations

import hashlib
import importlib.util
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from subprocess import PIPE, STDOUT

from relay_ops.codegen.linker import link
from relay_ops.errors import BuildError
from relay_ops.runtime.gpu import Support
from relay_ops.schedules.machine import Machine
from relay_ops.store.cache import Cache, make_key

_USUAL_PLACE = "/usr/local/cuda"
_HERE = Path(__file__).resolve().parent
_PRELUDE = _HERE.parents[1] / "schedules" / "cuda" / "prelude.cuh"
# `ld` alone links the objects, so they may need nothing of the C compiler's own libraries.
_C_OPTIONS = ("-c", "-Xcompiler", "-O2,-fPIC,-fno-stack-protector,-U_FORTIFY_SOURCE", "-I", str(_HERE))
_LEAST_RELEASE = 12
_COMPILER_OPTION = re.compile(r"(?:-ccbin|--compiler-bindir)[= ]+(\S+)")
_COMPILER_FAULT = re.compile(r"host compiler properties|cc1plus|unsupported (GNU|clang) version")
_IMAGE = r"""#include "cuda_support.h"
__asm__(".section .rodata\n.balign 16\nimage_bytes: .incbin \"kernels.fatbin\"\n.previous");
extern const char image_bytes[] __attribute__((visibility("hidden")));
static RelayOpsImage image = {image_bytes};
__attribute__((destructor)) static void unload(void) { relay_ops_unload(&image); }
#define LAUNCHER(name) __attribute__((visibility("hidden"))) \
  int launch_##name(int64_t* slots, int64_t count, int64_t blocks, int64_t threads) { \
    static void* kernel; \
    return relay_ops_launch(&image, #name, &kernel, slots, count, blocks, threads); \
  }
"""


def find_nvcc() -> str:
    home = os.environ.get("CUDA_HOME")
    for folders in (home and f"{home}/bin", os.environ.get("PATH"), f"{_USUAL_PLACE}/bin"):
        if found := folders and shutil.which("nvcc", path=folders):
            # nvcc seeks its parts beside the path that it is run by, and a link to ccache must keep its name.
            return real if (real := os.path.realpath(found)).endswith("/nvcc") else os.path.abspath(found)
    raise BuildError(
        f"building for CUDA needs the CUDA toolkit, and its nvcc is not in CUDA_HOME, on PATH or in {_USUAL_PLACE}"
    )


def code_key(machine: Machine) -> str:
    """Names the machine, and the tools beyond TVM that make its code."""
    return f"{machine.name} {_identity()}" if machine.cuda_arch else machine.name


def _identity() -> str:
    status = os.stat(nvcc := find_nvcc())
    return f"{nvcc} {status.st_size} {status.st_mtime_ns}"


def _nvcc(folder: Path, *arguments: str) -> str:
    # Options in the environment could turn fast math on. Only their choice of gcc is kept, as conda's toolkit needs it.
    environment = dict(os.environ)
    dropped = " ".join(environment.pop(f"NVCC_{end}_FLAGS", "") for end in ("PREPEND", "APPEND"))
    compiler = [f"-ccbin={path}" for path in _COMPILER_OPTION.findall(dropped)[-1:]]
    environment["TMPDIR"] = "."  # nvcc writes it into shell commands and into lists with commas.
    nvcc = find_nvcc()
    run = partial(subprocess.run, stdout=PIPE, stderr=STDOUT, text=True, errors="replace", env=environment, cwd=folder)
    finished = run([nvcc, *compiler, *arguments])
    said = finished.stdout.strip()
    if not finished.returncode:
        return said
    release = re.search(r"release ((\d+)\.\d+)", run([nvcc, "--version"]).stdout)
    if release and int(release[2]) < _LEAST_RELEASE:
        raise BuildError(
            f"building for CUDA needs a toolkit of release {_LEAST_RELEASE} or later, and {nvcc} is {release[1]}"
        )
    if _COMPILER_FAULT.search(said):
        reason = next((line for line in said.splitlines() if "error" in line), said.partition("\n")[0])
        raise BuildError(
            "building for CUDA needs gcc and g++ of a version that the toolkit supports, as its nvcc cannot work "
            f"without them; put them on PATH, or name g++ in NVCC_CCBIN. nvcc said: {reason}"
        )
    raise BuildError(f"{nvcc} failed: {said[-1500:]}")


def compile_kernels(sources: Mapping[str, str], machine: Machine, folder: Path, *options: str) -> str:
    """Write `kernels.fatbin`: machine code, and PTX from which later GPUs make their own. Returns what nvcc said."""
    (folder / "kernels.cu").write_text("\n".join([_PRELUDE.read_text(), *sources.values()]))
    virtual = f"compute_{machine.cuda_arch}"
    code = f"-gencode=arch={virtual},code=[sm_{machine.cuda_arch},{virtual}]"
    exact = ("-ftz=false", "-prec-div=true", "-prec-sqrt=true")
    try:
        return _nvcc(folder, "-fatbin", code, *exact, "-w", *options, "-o", "kernels.fatbin", "kernels.cu")
    except BuildError:
        if machine.name in (known := [f"cuda-{name}" for name in _nvcc(folder, "--list-gpu-code").split()]):
            raise
    raise BuildError(f"{find_nvcc()} cannot build for {machine.name}; it knows {', '.join(known)}")


def device_object(sources: Mapping[str, str], machine: Machine, cache: Cache) -> bytes:
    """An object file that holds these device functions, and `launch_NAME` for each."""
    key = make_key(device=" ".join(sources), target=code_key(machine))
    if (code := cache.read(key)) is None:
        with cache.scratch() as folder:
            compile_kernels(sources, machine, folder)
            (folder / "image.c").write_text(_IMAGE + "".join(f"LAUNCHER({name})\n" for name in sources))
            _nvcc(folder, *_C_OPTIONS, "-o", "image.o", "image.c")
            code = (folder / "image.o").read_bytes()
        cache.write(key, code, f"{machine.name} machine code of {len(sources)} kernels")
    return code


def support_library(cache: Cache) -> Support:
    """What every module for a GPU links to. Its name follows its source, so that releases can share a process."""
    source = b"".join(path.read_bytes() for path in sorted(_HERE.glob("cuda_*.[ch]")))
    name = f"librelay_ops_cuda-{hashlib.sha256(source).hexdigest()[:12]}.so"
    key = make_key(support=name, toolkit=_identity())
    if (code := cache.read(key)) is None:
        spec = importlib.util.find_spec("tvm_ffi")
        assert spec and spec.origin
        headers = [f"-I{Path(spec.origin).parent / part}" for part in ("include", "3rdparty/dlpack/include")]
        with cache.scratch() as folder:
            _nvcc(folder, *_C_OPTIONS, *headers, "-o", "support.o", str(_HERE / "cuda_support.c"))
            link(folder / name, [folder / "support.o"], "-soname", name, "-z", "nodelete")
            code = (folder / name).read_bytes()
        cache.write(key, code, "the support library for CUDA")
    return Support(name, code)
