"""Running CUDA templates in the emulator, beside the plain loops of their definitions on the CPU."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.transform import pipeline
from tests import emulator
from tests.support import random_data

_NAMES = (f"x{number}" for number in itertools.count())


def var(*shape, dtype="float32"):
    """A dim of None is free."""
    return relay.var(next(_NAMES), shape=[relay.Any() if dim is None else dim for dim in shape], dtype=dtype)


def whole_numbers(shape, dtype="float32"):
    """Floats whose sums of products are exact in any order, or any integers."""
    return (random_data(shape) // 25).astype(dtype) if "float" in dtype else random_data(shape, dtype)


def check(results, calls=({},), *, seed=None, tolerance=0, data=random_data, **fixed):
    """Each of `results` is one kernel with a template. Its knobs are the defaults, or with a `seed` sampled.

    A `fixed` knob is a value, or a function that picks one of those offered.
    A call maps variables to their shapes or their values. The others get `data` of their own shape.
    """
    module = relay.IRModule.from_expr(relay.Tuple(list(results)))
    templated = set()

    def choose(kernel, knobs):
        templated.add(repr(kernel))
        draw = random.Random(f"{seed} {kernel.name} {kernel.inputs}")
        sampled = {} if seed is None else {name: draw.choice(values) for name, values in knobs.items()}
        wanted = {name: value(knobs[name]) if callable(value) else value for name, value in fixed.items()}
        return sampled | {name: value for name, value in wanted.items() if value in knobs.get(name, ())}

    def value(variable, call):
        given = {own.name_hint: item for own, item in call.items()}.get(variable.name_hint)
        kind = variable.type_annotation
        return given if isinstance(given, np.ndarray) else data(given or tuple(kind.shape), kind.dtype)

    inputs = [[value(variable, call) for variable in module["main"].params] for call in calls]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "_choose_layouts", lambda flow: None)
        for name in ("split_transposed", "regular_weights"):
            patch.setattr(pipeline, name, replace(getattr(pipeline, name), replacement=lambda *_, **__: None))
        emulator.check(module, inputs, choose=choose, tolerance=tolerance)
    assert len(templated) >= len(results)
