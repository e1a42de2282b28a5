"""The GPU tests, as programs with inputs and with results that no GPU computed. `checks.py` runs them on the host.

The templates' cases are those of the emulator's tests, so a case that is added there runs on a GPU too.
"""

import functools
import importlib
import inspect
import itertools
from pathlib import Path

import numpy as np
import pytest

import relay_ops as relay
from benchmarks.gpu_packing import THIS_PYTHON, ModelWriter
from benchmarks.runtimes import source_runtime
from relay_ops.codegen.choices import Choices
from relay_ops.codegen.lower import offered_knobs
from relay_ops.codegen.target import machine_for
from relay_ops.compiler.model import Model
from relay_ops.export.publish import destination
from relay_ops.progress import progress
from relay_ops.transform.bind import bound_module
from tests import emulator, reference
from tests.cuda import test_operators
from tests.cuda.templates import var, whole_numbers
from tests.cuda.test_network_templates import SAME
from tests.cuda.test_resize_template import interpolate, sizes
from tests.gpu.checks import run_tests
from tests.models.agreement import TRAINED
from tests.models.samples import SAMPLES
from tests.random_graphs import tolerance
from tests.random_graphs.signatures import SIGNATURES
from tests.support import random_data

SHARED = Path(__file__).resolve().parents[3] / "shared"
# Past 2^31 by enough that whole blocks lie beyond it.
LARGE_ELEMENTS = 2**31 + 2**24


class _Chosen(Choices):
    """`choose(kernel, knobs)` gives the knobs that differ from the defaults, or None for plain loops."""

    def __init__(self, machine, choose):
        super().__init__(machine)
        self._choose = choose

    def config(self, kernel):
        knobs = offered_knobs(kernel, self.machine)
        return {} if knobs is None else self._choose(kernel, knobs)

    def digest(self, workloads):
        return "plain loops"  # Only `_on_cpu` makes a model, whose key this is part of.


def _optimised(program):
    return bound_module("a GPU test", program, None)


def _on_cpu(module):
    return Model(module, _Chosen(machine_for("cpu"), lambda kernel, knobs: None), specialize=False)


def _add(writer, name, module, calls, choices=None, check="results", **details):
    """A call is its inputs by name, its outputs, and for each output the error allowed and the share within it."""
    stored = [
        {"inputs": writer.add_arrays(inputs), "outputs": writer.add_arrays(dict(enumerate(outputs))), "bars": bars}
        for inputs, outputs, bars in calls
    ]
    model = writer.add_model(module, choices or Choices(writer.machine), calls[0][0])
    writer.jobs.append({"name": name, "check": check, "model": model, "calls": stored, **details})


def _from_emulator_test(test, arguments, writer, name):
    numbers = itertools.count()

    def check(program, calls, *, choose=lambda kernel, knobs: {}, tolerance=0):
        module = _optimised(program)
        model, described = _on_cpu(module), []
        for values in calls:
            outputs = model.run(inputs := dict(zip(model.inputs, values, strict=True)))
            described.append((inputs, outputs, [(tolerance * (output.dtype.kind == "f"), 1) for output in outputs]))
        _add(writer, f"{name}{'+' * next(numbers)}", module, described, _Chosen(writer.machine, choose))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(emulator, "check", check)
        test(**arguments, **({"monkeypatch": patch} if "monkeypatch" in inspect.signature(test).parameters else {}))


def _emulator_tests():
    """Those that do nothing but `check`, with each of their parameters."""
    tests = [test_operators.test_integers_and_halves_at_their_edges_keep_the_cpu_s_bits]
    for path in sorted(Path(test_operators.__file__).parent.glob("test_*_template*.py")):
        found = vars(importlib.import_module(f"tests.cuda.{path.stem}"))
        tests += [test for name, test in found.items() if name.startswith("test_")]
    for test in tests:
        marks = dict(mark.args for mark in getattr(test, "pytestmark", []) if mark.name == "parametrize")
        if "check" in test.__code__.co_names and set(inspect.signature(test).parameters) <= {*marks, "monkeypatch"}:
            for values in itertools.product(*marks.values()):
                words = [test.__module__.rpartition(".test_")[2], test.__name__.removeprefix("test_"), *values]
                arguments = dict(zip(marks, values, strict=True))
                yield " ".join(map(str, words)), functools.partial(_from_emulator_test, test, arguments)


def _operators(part, writer, name):
    """Every operator, most of them in plain loops, against the NumPy reference."""
    case, calls = test_operators.together(SIGNATURES[part :: test_operators.PARTS]), []
    for run, inputs in enumerate(case.runs):
        outputs, bars = [], []
        for output in case.outputs:
            outputs.append(reference.evaluate(output, values := dict(inputs)))
            bars.append((float(tolerance.bound(output, values)), 1))
        calls.append((case.inputs(run), outputs, bars))
    _add(writer, name, _optimised(case.module), calls, check="values")


def _sample(sample, writer, name):
    path = SHARED / "models" / sample.file
    module, peer, calls = _optimised(relay.load(path)), source_runtime(path, threads=1), []
    # Integers must equal the CPU's to the bit, and other tests hold those to LiteRT's layer by layer.
    oracle, share = (relay.compile(relay.load(path)), 0) if peer.is_quantised() else (peer, TRAINED)
    for image in itertools.islice(sample.images(SHARED), min(len(sample.sizes), 2)):
        outputs = oracle.run(inputs := {module["main"].params[0].name_hint: image})
        calls.append((inputs, outputs, [(share * float(np.ptp(output)), 1) for output in outputs]))
    _add(writer, name, module, calls, check="values")


def _large(operation, dtype, writer, name):
    """The host repeats three images until the input or the output is large. No power of two is a whole period."""
    data = whole_numbers((3, 35, 45, 4), dtype)
    module = _optimised(operation(var(None, *data.shape[1:], dtype=dtype)))
    [key] = (model := _on_cpu(module)).inputs
    output = model(data)
    repeats = LARGE_ELEMENTS // max(data.size, output.size) + 1
    example = {key: np.zeros((len(data) * repeats, *data.shape[1:]), dtype)}  # whose pages are never touched
    entry = writer.add_model(module, Choices(writer.machine), example)
    period = writer.add_arrays({"input": data, "output": output})
    writer.jobs.append({"name": name, "check": "large", "model": entry, "period": period, "repeats": repeats})


def _convolved(x, groups=1):
    weight = relay.const(np.sign(random_data((3, 3, 4 // groups, 4))).astype("float16"))
    return relay.nn.conv2d(x, weight, groups=groups, data_layout="NHWC", kernel_layout="HWIO", **SAME)


_LARGE = {
    "resize up": (lambda x: interpolate(x, sizes(131, 170)), "uint8"),
    "resize down": (lambda x: interpolate(x, sizes(9, 11), antialias=True), "uint8"),
    "depth to space": (lambda x: relay.nn.depth_to_space(x, 2, "NHWC"), "uint8"),
    "transpose": (lambda x: relay.transpose(x, (0, 3, 1, 2)), "uint8"),
    "pool": (lambda x: relay.nn.max_pool2d(x, (3, 3), layout="NHWC", **SAME), "uint8"),
    "convolution": (_convolved, "float16"),
    "depthwise": (functools.partial(_convolved, groups=4), "float16"),
    "plain loops": (lambda x: relay.maximum(x, relay.const(np.uint8(99))), "uint8"),
}


def _exchange(writer, name):
    x, data = var(None, None, None, 3, dtype="uint8"), random_data((2, 21, 33, 3), "uint8")
    module = _optimised(interpolate(x, sizes(40, 50)))
    call = {x.name_hint: data}, [_on_cpu(module)(data)], [(0, 1)]
    _add(writer, name, module, [call], check="exchange")
    job = writer.jobs.pop()
    writer.jobs += [job | {"name": f"{name} with {library}", "library": library} for library in ("torch", "cupy")]


@functools.cache
def all_cases():
    """By name, the functions that add a case's jobs to a pack."""
    return {
        "exchange": _exchange,
        **dict(_emulator_tests()),
        **{f"operators part {part}": functools.partial(_operators, part) for part in range(test_operators.PARTS)},
        **{f"large {name}": functools.partial(_large, *case) for name, case in _LARGE.items()},
        **{f"sample {sample.file}": functools.partial(_sample, sample) for sample in SAMPLES if SHARED.is_dir()},
    }


def write_pack(folder, target, names, python=THIS_PYTHON):
    """Its size in bytes."""
    destination(folder)
    writer = ModelWriter(folder, target, run_tests, python)
    for name in progress(names, desc="Packing", unit="case", delay=1):
        all_cases()[name](writer, name)
    return writer.publish()
