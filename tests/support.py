"""What tests in several folders share."""

import json
from pathlib import Path

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.codegen.choices import Choices
from relay_ops.codegen.target import machine_for
from relay_ops.compiler.job import Job
from relay_ops.compiler.program import prepare
from relay_ops.plan.interface import examples_of
from relay_ops.plan.steps import make_plan
from relay_ops.runtime.library import Library
from relay_ops.runtime.runner import Runner, Stats
from relay_ops.store.cache import Cache
from relay_ops.transform.bind import bound_module, with_params


def recorded_cases(framework, keep=lambda case: True):
    """The cases of `shared/vectors/<framework>.json` as test parameters. Ask for the `shared` fixture too."""
    path = Path(__file__).resolve().parents[2] / "shared" / "vectors" / f"{framework}.json"
    if not path.exists():
        return [pytest.param(None, id="absent")]
    return [pytest.param(case, id=case["name"]) for case in json.loads(path.read_text()) if keep(case)]


def recorded_array(record):
    return np.array(record["values"], dtype=record["dtype"]).reshape(record["shape"])


def assert_matches(actual, expected, atol=0.0):
    """Equal in shape and dtype, and in value to within `atol`. With no tolerance, every bit is equal."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if atol:
        np.testing.assert_allclose(actual.astype("float64"), expected.astype("float64"), rtol=0, atol=atol)
    else:
        np.testing.assert_array_equal(actual, expected)
        assert actual.tobytes() == expected.tobytes()


def both_tiers(module, inputs, **options):
    """The outputs of the generic module and of the one specialised for these inputs, each as a list."""
    model = relay.compile(module, specialize=False, **options)
    generic = model.run(inputs)
    model.specialize(inputs)
    return generic, model.run(inputs)


def plan_of(body):
    return make_plan(bound_module("a test", relay.IRModule.from_expr(body), None))


def _generic(module, inputs, params=None):
    return relay.compile(module, params=params, specialize=False).run(inputs)


def _specialised(module, inputs, params=None):
    """As `Model.specialize` builds it, but with no generic module first."""
    choices, cache = Choices(machine_for("cpu")), Cache()
    program = prepare(with_params("a test", module, params), choices.machine, cache)
    interface = program.interface
    signature = interface.signature([inputs[name] for name in interface.inputs])
    job = Job(program, choices, cache, examples_of(interface, signature))
    built = job.build()
    return Runner(interface, job.weights(built), Library(built.code), Stats()).run(inputs)


# Each tier as a function from a module and inputs to outputs.
each_tier = pytest.mark.parametrize("tier", [_specialised, _generic], ids=["specialised", "generic"])


def random_data(shape, dtype="float32"):
    """Floats from -100 to 100, or integers over the whole range of the dtype."""
    random = np.random.default_rng(sum(shape))
    if "float" in dtype:
        return random.uniform(-100, 100, shape).astype(dtype)
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def free_like(array, name="x"):
    """A variable of the array's rank and dtype, all of whose dims are `Any`."""
    return relay.var(name, shape=[relay.Any()] * array.ndim, dtype=array.dtype)
