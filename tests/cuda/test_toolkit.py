"""The real nvcc compiles every template, and ptxas keeps the defaults in registers."""

import functools
import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import relay_ops as relay
from benchmarks.cases import CASES
from benchmarks.ours import program
from relay_ops.codegen.cuda import toolkit
from relay_ops.codegen.lower import lower, offered_knobs
from relay_ops.codegen.target import machine_for
from relay_ops.graph.elaborate import Example
from relay_ops.plan.interface import examples_of, interface_of
from relay_ops.plan.steps import make_plan
from relay_ops.schedules import registry
from relay_ops.schedules.backend import backend_for
from relay_ops.schedules.cuda.builder import split_functions
from relay_ops.store.cache import Cache
from relay_ops.transform.bind import bound_module
from tests import emulator
from tests.random_graphs.generator import one_call
from tests.random_graphs.signatures import SIGNATURES
from tests.runtime.serving import upscale
from tests.support import free_like

SM_90 = machine_for("cuda-sm_90")
TIERS = ["generic", "specialised"]


def operator_cases():
    for case in CASES:
        case = replace(case, shape=(16, *case.shape[1:]))
        size = [Example((len(case.size),), np.int64(case.size))] if case.is_resize else []
        yield program(case), [Example(case.shape), *size]


def network():
    """Layers of a usual size, as a template's defaults follow the size."""

    def weight(*shape):
        return relay.const(np.random.default_rng(0).random(shape, "float32"))

    layouts = {"data_layout": "NHWC", "kernel_layout": "HWIO"}
    x = relay.var("x", shape=(relay.Any(), relay.Any(), relay.Any(), 64))
    y = relay.nn.relu(relay.nn.conv2d(x, weight(3, 3, 64, 128), padding=1, **layouts) + weight(128))
    y = relay.nn.conv2d(y, weight(3, 3, 1, 128), padding=1, groups=128, **layouts)
    y = relay.nn.max_pool2d(y, (3, 3), (2, 2), layout="NHWC")
    y = relay.nn.softmax(relay.nn.dense(relay.mean(y, [1, 2]), weight(256, 128)))
    return y, [Example((16, 96, 96, 64))]


def one_calls():
    for case in map(one_call, SIGNATURES):
        interface = interface_of(make_plan(bound_module("test", case.module, None)))
        yield case.module, examples_of(interface, interface.signature([case.inputs(0)[n] for n in interface.inputs]))


def kernels_of(module, examples, tier):
    return make_plan(bound_module("test", module, None), examples if tier == "specialised" else None).kernels


def template_of(kernel):
    return backend_for(SM_90).template(kernel.anchor.template) if offered_knobs(kernel, SM_90) is not None else None


@functools.cache
def kernels(tier):
    """Those of the usual programs, and one for each template that they leave out."""
    found = [kernel for pair in (*operator_cases(), network()) for kernel in kernels_of(*pair, tier)]
    missing = {entry.load() for entry in registry.CUDA.values()} - set(map(template_of, found))
    for pair in one_calls():
        for kernel in kernels_of(*pair, tier):
            if kernel.anchor and backend_for(SM_90).template(kernel.anchor.template) in missing and template_of(kernel):
                missing.remove(template_of(kernel))
                found.append(kernel)
        if not missing:
            return list({repr(kernel): kernel for kernel in found}.values())
    raise AssertionError(f"no program here uses {[template.name for template in missing]}; add one")


@pytest.mark.parametrize("target", ["cuda-sm_80", "cuda-sm_90"])
@pytest.mark.parametrize("tier", TIERS)
def test_the_defaults_spill_nothing(tier, target, tmp_path):
    emulator.real_nvcc()
    machine, sources, owners = machine_for(target), {}, {}
    for kernel in kernels(tier):
        own = split_functions(lower(kernel, machine, "kernel", {}).functions)[1]
        sources |= own
        owners |= dict.fromkeys(own, f"{kernel.name} of {kernel.inputs[0]}")
    said = toolkit.compile_kernels(sources, machine, tmp_path, "-Xptxas=-v")
    spills = dict(re.findall(r"Function properties for (\w+)\s+\d+ bytes stack frame, (\d+) bytes spill stores", said))
    assert spills.keys() >= sources.keys()
    assert [owners.get(name, name) for name, spilled in spills.items() if int(spilled)] == []


def test_coordinates_are_exact_whatever_the_environment_says(tmp_path, monkeypatch):
    emulator.real_nvcc()
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "--use_fast_math")
    x = free_like(np.zeros(1, "float32"))
    sources = {}
    resize = program(next(case for case in CASES if case.operation == "linear"))
    for kernel in (*kernels_of(relay.sqrt(x) / x, None, "generic"), *kernels_of(resize, None, "generic")):
        sources |= split_functions(lower(kernel, SM_90, "kernel", {}).functions)[1]
    toolkit.compile_kernels(sources, SM_90, tmp_path, "--keep")
    instructions = set(re.findall(r"\b(?:div|sqrt|mul)\.[\w.]*f32", (tmp_path / "kernels.ptx").read_text()))
    assert {"div.rn.f32", "sqrt.rn.f32", "mul.rn.f32"} <= instructions
    assert not [name for name in instructions if re.search("approx|full|ftz", name)]


def test_a_model_takes_one_run_of_nvcc_and_a_second_build_none(gpu, monkeypatch, tmp_path):
    runs, compile_kernels = [], toolkit.compile_kernels
    monkeypatch.setenv("RELAY_OPS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(toolkit, "compile_kernels", lambda *arguments: runs.append(compile_kernels(*arguments)))
    x = free_like(np.zeros((1, 1), "float32"))
    module = relay.Tuple([relay.abs(x), x + x, x.astype("int8")])
    relay.compile(module, "cuda")
    [entry] = (entry for entry in Cache().entries() if " module " in entry.label)
    entry.path.unlink()
    assert relay.compile(module, "cuda").stats.builds == 1
    assert len(runs) == 1


@pytest.mark.parametrize("setting", [None, "0"])
def test_a_compile_leaves_the_environment_as_it_was(gpu, monkeypatch, tmp_path, setting):
    def environment():
        """Python's, and the one that a child inherits."""
        return dict(os.environ), sorted(subprocess.check_output(["env", "-0"]).split(b"\0"))

    monkeypatch.setenv("RELAY_OPS_CACHE", str(tmp_path))
    monkeypatch.setenv("TVM_COMPILE_FORCE_FALLBACK", setting or "")
    if setting is None:
        monkeypatch.delenv("TVM_COMPILE_FORCE_FALLBACK")
    before = environment()
    assert relay.compile(relay.abs(free_like(np.zeros(1, "float32"))), "cuda").stats.builds == 1
    assert environment() == before


def test_the_toolkit_is_found_through_cuda_home_on_the_path_or_in_its_usual_place(monkeypatch, tmp_path):
    places = [tmp_path / name / "bin/nvcc" for name in ("home", "path", "usual")]
    for place in places:
        place.parent.mkdir(parents=True)
        place.touch(0o755)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PATH", str(places[1].parent))
    monkeypatch.setattr(toolkit, "_USUAL_PLACE", str(tmp_path / "usual"))
    for place in places:
        assert toolkit.find_nvcc() == str(place)
        place.unlink()


def test_nvcc_gets_the_gcc_of_its_flags_in_a_folder_of_any_name(monkeypatch, tmp_path):
    nvcc, folder = Path(emulator.real_nvcc()), tmp_path / 'a, "$HOME'
    folder.mkdir()
    compiler = shutil.which("g++")
    monkeypatch.setenv("CUDA_HOME", str(nvcc.parents[1]))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("NVCC_CCBIN", raising=False)
    monkeypatch.delenv("NVCC_PREPEND_FLAGS", raising=False)
    with pytest.raises(relay.Error, match=r"^building for CUDA needs gcc and g\+\+ .* gcc: No such file or directory$"):
        toolkit.compile_kernels({}, SM_90, folder)
    monkeypatch.setenv("NVCC_PREPEND_FLAGS", f" -ccbin={compiler} --no-such-option")
    toolkit.compile_kernels({}, SM_90, folder)
    assert (folder / "kernels.fatbin").exists()


def test_an_old_toolkit_is_named_even_behind_a_link_to_a_wrapper(monkeypatch, tmp_path):
    wrapper = tmp_path / "ccache"
    wrapper.write_text('#!/bin/sh\n[ "${0##*/} $1" = "nvcc --version" ] && echo "tools, release 11.5, V11.5.119"\n')
    wrapper.chmod(0o755)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/nvcc").symlink_to(wrapper)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    with pytest.raises(relay.Error, match=r"release 12 or later, and .*bin/nvcc is 11\.5$"):
        relay.compile(upscale(), "cuda-sm_90")


def test_a_kind_of_gpu_that_nvcc_does_not_know_is_refused():
    emulator.real_nvcc()
    with pytest.raises(relay.Error, match=r"cannot build for cuda-sm_99; it knows .*cuda-sm_90"):
        relay.compile(upscale(), "cuda-sm_99")


def test_a_whole_model_compiles(shared):
    emulator.real_nvcc()
    model = relay.compile(relay.load(shared / "models/espcn_x2.tflite"), "cuda-sm_90")
    assert model.stats.builds + model.stats.loads == 1
