"""The onnx package's own cases for the operators that we list."""

import functools
import warnings
from unittest import mock

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case import node as backend

from relay_ops.frontend.onnx import supported_operators
from tests.extremes import strays

# Their expected values are written with four decimals.
_FEW_DIGITS = ("test_gridsample_bicubic", "test_roialign", "test_averagepool_2d_ceil_last_window_starts_on_pad")
# Their data is from float64, and holds zeros that must be met within 1e-7 beside terms of hundreds. ONNX Runtime fails.
_JUDGED_BY_PRECISION = ("DFT", "STFT")


@functools.cache
def all_cases():
    """Without the `_expanded` twins, which restate a case through other operators and are slow to make."""
    with mock.patch.object(backend, "function_testcase_helper", return_value=([], 0)), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return backend.collect_testcases(None)


@functools.cache
def cases():
    listed = set(supported_operators())
    return [case for case in all_cases() if op_type(case) in listed]


def op_type(case):
    return case.model.graph.node[-1].op_type


def types(case):
    """Of its inputs and outputs. An optional counts as what it holds."""
    declared = [item.type for item in (*case.model.graph.input, *case.model.graph.output)]
    return [found.optional_type.elem_type if found.HasField("optional_type") else found for found in declared]


def dtypes(case):
    held = [found.sequence_type.elem_type if found.HasField("sequence_type") else found for found in types(case)]
    return {onnx.helper.tensor_dtype_to_np_dtype(found.tensor_type.elem_type).name for found in held}


def _array(value):
    """A sequence stays a list."""
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return value if value is None or isinstance(value, list) else np.asarray(value)


def _arrays(values):
    return list(map(_array, values))


def inputs(case):
    return _arrays(case.data_sets[0][0])


def outputs(case):
    return _arrays(case.data_sets[0][1])


def with_constant_operands(case):
    """The case's model as an exporter writes it, with all but the first input as initializers."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for declared, value in list(zip(model.graph.input, inputs(case), strict=True))[1:]:
        model.graph.initializer.append(numpy_helper.from_array(value, declared.name))
    return model


def mismatch(case, results):
    """What is wrong with the results, by the backend runner's own rule and by the precision of their dtype."""
    for output, expected in zip(results, outputs(case), strict=True):
        if (output.shape, output.dtype) != (expected.shape, expected.dtype):
            return f"{case.name}: {output.dtype}{output.shape}, not {expected.dtype}{expected.shape}"
        if op_type(case) in _JUDGED_BY_PRECISION:
            close = True
        elif "float" not in expected.dtype.name:
            close = np.array_equal(output, expected)
        else:
            close = np.allclose(output, expected, rtol=case.rtol, atol=case.atol, equal_nan=True)
        if not close:
            wrong = ~np.isclose(output, expected, rtol=case.rtol, atol=case.atol, equal_nan=True)
            return f"{case.name}: {output[wrong][:4]}, not {expected[wrong][:4]}"
        if expected.dtype.kind == "f" and not case.name.startswith(_FEW_DIGITS):
            largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
            if (wrong := strays(output, [expected], 8, largest)).any():
                return f"{case.name}: {output[wrong][:4].tolist()}, not {expected[wrong][:4].tolist()}"
    return None
