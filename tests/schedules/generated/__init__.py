"""Digests of the code that each template generates, stored in `digests.txt` beside the version that generated it."""

import functools
import hashlib
import json
from pathlib import Path

import tvm_ffi

from relay_ops.codegen.lower import lower, offered_knobs
from relay_ops.codegen.target import machine_for
from relay_ops.schedules.machine import MACHINES
from relay_ops.schedules.registry import templates_for
from tests.schedules.generated import cases
from tests.support import plan_of

TABLE = Path(__file__).with_name("digests.txt")
COMMAND = "python -m tests.schedules.generated"
TARGETS = {**MACHINES, "cuda": machine_for("cuda-sm_90")}
# The name of each template, with each target that has it.
PAIRS = sorted((name, target) for target, machine in TARGETS.items() for name in templates_for(machine))


@functools.cache
def kernels_of(name):
    kernels = [kernel for expr in getattr(cases, name, list)() for kernel in plan_of(expr).kernels]
    return [kernel for kernel in kernels if kernel.anchor and kernel.anchor.template == name]


def code_digest(kernel, machine, config):
    """Of the TIR, whatever its variables are called. TVM's structural hash is the same in every process."""
    functions = lower(kernel, machine, "kernel", config).functions
    return tvm_ffi.structural_hash(list(functions.values()), map_free_vars=True)


def current(name, target):
    """The template's version, and a digest of the knobs and the code that it gives its cases."""
    machine, parts = TARGETS[target], []
    for kernel in kernels_of(name):
        knobs = offered_knobs(kernel, machine)
        if knobs is not None:
            unusual = {knob: values[-1] for knob, values in knobs.items()}
            parts += [knobs, code_digest(kernel, machine, {}), code_digest(kernel, machine, unusual)]
    assert parts, (
        f"No case reaches the template {name!r} on {target}. Return a program that it schedules from a function "
        f"{name}() in tests/schedules/generated/cases.py, and run `{COMMAND} {name}`."
    )
    return templates_for(machine)[name].version, hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def read_table():
    rows = (line.split("\t") for line in TABLE.read_text().splitlines())
    return {(name, target): (version, digest) for name, target, version, digest in rows}


def write_table(table):
    TABLE.write_text("".join("\t".join((*pair, *table[pair])) + "\n" for pair in PAIRS if pair in table))
