"""Many one-node models with free dims, compiled as one and run beside ONNX Runtime at several sizes."""

from typing import NamedTuple

import numpy as np
from onnx import helper

from tests.extremes import strays
from tests.frontend.onnx.models import compiled_together, make_model, onnx_runtime


class Weight(NamedTuple):
    """An operand that is an initializer. It is the same at every size."""

    data: np.ndarray


def weight(*shape, low=-1, high=1, dtype="float32"):
    return Weight(np.random.default_rng(shape).uniform(low, high, shape).astype(dtype))


def constant(value, dtype="int64"):
    return Weight(np.array(value, dtype))


class Case(NamedTuple):
    op_type: str
    operands: tuple
    outputs: int
    opset: int
    attrs: dict

    @property
    def inputs(self):
        return {f"x{n}": item for n, item in enumerate(self.operands) if isinstance(item, np.ndarray)}


def case(op_type, *operands, outputs=1, opset=23, **attrs):
    return Case(op_type, operands, outputs, opset, attrs)


def model_of(*sizes):
    """One case at each size. A dim in which they differ is free."""
    first = sizes[0]
    inputs = {}
    for name, data in first.inputs.items():
        dims = zip(*(other.inputs[name].shape for other in sizes), strict=True)
        inputs[name] = data.dtype, [dim[0] if len(set(dim)) == 1 else None for dim in dims]
    weights = {f"x{n}": item.data for n, item in enumerate(first.operands) if isinstance(item, Weight)}
    names = ["" if item is None else f"x{n}" for n, item in enumerate(first.operands)]
    domain, _, op_type = first.op_type.rpartition(".")
    outputs = [f"y{n}" for n in range(first.outputs)]
    node = helper.make_node(op_type, names, outputs, name="it", domain=domain, **first.attrs)
    return make_model([node], inputs, weights, first.opset)


def faults(cases_at, sizes, oracle=None):
    """`cases_at` takes a generator and a size. Floats may be 32 roundings of the largest result apart."""
    rng, found = np.random.default_rng(0), []
    table = [list(cases_at(rng, *size)) for size in sizes]
    models = [model_of(*column) for column in zip(*table, strict=True)]
    ours = compiled_together(models)
    theirs = [None if oracle else onnx_runtime(model, every_output=True, as_written=True) for model in models]
    for size, row in zip(sizes, table, strict=True):
        results = ours([list(item.inputs.values()) for item in row])
        for number, (item, outputs, run) in enumerate(zip(row, results, theirs, strict=True)):
            for place, (output, expected) in enumerate(
                zip(outputs, run(item.inputs) if run else oracle(item), strict=True)
            ):
                largest = float(np.abs(expected[np.isfinite(expected)].astype("float64")).max(initial=0))
                is_alike = (output.shape, output.dtype) == (expected.shape, expected.dtype)
                if not is_alike or strays(output, [expected], 32, largest).any():
                    found.append(f"case {number}, {item.op_type} {item.attrs}, at {size}: output {place}")
    return found
