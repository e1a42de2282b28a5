"""Every case in the onnx package, for every operator that we list, either passes or is refused by a stated rule."""

import re
from collections import defaultdict

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.dtypes import DTYPES
from tests.frontend.onnx import backend
from tests.frontend.onnx.models import compiled, compiled_together, imported, onnx_runtime
from tests.support import assert_matches

BATCHES, PARTS = 12, 4
# In onnx 1.24 it averages in zeros from beyond the padding, as the helper that makes its data ignores `pads`. ONNX
# Runtime and PyTorch do not, and nor does the data that onnx 1.20 ships for it.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def refusal(case):
    """What the error must say of a case that is refused on purpose, or None."""
    types = backend.types(case)
    if not all(found.HasField("tensor_type") for found in types):
        return "must be a tensor"
    if not backend.dtypes(case) <= {*DTYPES, "bfloat16"}:
        return "has element type"
    return None


def lacks_an_input(case):
    return any(value is None for value in backend.inputs(case))


def is_comparable(case):
    """NumPy's own draws are not ours, and nor is bfloat16, which is computed in float32."""
    is_drawn = backend.op_type(case) == "Bernoulli" or re.match("test_training_dropout(?!_zero_ratio)", case.name)
    return not (refusal(case) or lacks_an_input(case) or is_drawn or "bfloat16" in backend.dtypes(case))


def test_cases_that_are_refused_on_purpose():
    refused = [case for case in backend.cases() if refusal(case)]
    assert 0 < len(refused) < len(backend.cases()) / 5
    for case in refused:
        with pytest.raises(relay.Error, match=refusal(case)):
            imported(case.model)


def test_a_case_that_declares_a_tensor_and_gives_none_is_refused_in_the_call():
    [case] = [case for case in backend.cases() if lacks_an_input(case) and not refusal(case)]
    with pytest.raises(relay.Error, match="is a NoneType; it must be a NumPy array"):
        compiled(case.model)(*backend.inputs(case))


def passes_in_onnx_runtime(case):
    inputs, outputs = backend.inputs(case), backend.outputs(case)
    try:
        run = onnx_runtime(case.model, every_output=True)
        results = run({item.name: value for item, value in zip(case.model.graph.input, inputs, strict=True)})
        np.testing.assert_equal(len(results), len(outputs))
        for ours, theirs in zip(results, outputs, strict=True):
            for pair in zip(ours, theirs, strict=True) if isinstance(ours, list) else [(ours, theirs)]:
                np.testing.assert_allclose(*pair, rtol=case.rtol, atol=case.atol)
    except Exception:
        return False
    return True


def test_we_run_97_percent_of_the_cases_that_onnx_runtime_passes():
    """The other tests here hold each of those that we run to its result."""
    ordinary = [case for case in backend.all_cases() if backend.dtypes(case) <= {*DTYPES}]
    theirs = list(filter(passes_in_onnx_runtime, ordinary))
    ours = {case.name for cases in by_operator().values() for case in cases}
    missing = [case.name for case in theirs if case.name not in ours]
    assert len(theirs) > 1100
    assert len(missing) <= 0.03 * len(theirs), f"{len(missing)} of {len(theirs)}: {missing}"


def faults(cases, models):
    inputs = [
        backend.inputs(case)[: len(model.graph.input) - len(model.graph.initializer)]
        for case, model in zip(cases, models, strict=True)
    ]
    return list(filter(None, map(backend.mismatch, cases, compiled_together(models)(inputs))))


def by_operator():
    groups = defaultdict(list)
    for case in backend.cases():
        if is_comparable(case) and case.name != DISPUTED:
            groups[backend.op_type(case)].append(case)
    return groups


@pytest.mark.parametrize("batch", range(BATCHES))
@pytest.mark.parametrize("part", range(PARTS))
def test_cases(part, batch):
    groups = [cases for name, cases in by_operator().items() if name != "Resize"]
    cases = [case for group in groups[batch::BATCHES] for case in group[part::PARTS]]
    assert not faults(cases, [case.model for case in cases])


@pytest.mark.parametrize("part", range(PARTS))
def test_resizes(part):
    cases = by_operator()["Resize"][part::PARTS]
    assert not faults(cases, [case.model for case in cases])


def test_resizes_with_constant_operands():
    cases = by_operator()["Resize"]
    assert not faults(cases, list(map(backend.with_constant_operands, cases)))


def test_the_case_that_onnx_runtime_fails_gives_its_result():
    [case] = [case for case in backend.cases() if case.name == DISPUTED]
    [data] = backend.inputs(case)
    theirs = onnx_runtime(case.model)({"x": data})
    assert backend.mismatch(case, [theirs])
    assert_matches(compiled(case.model)(data), theirs, atol=1e-6)  # 125 terms, summed in another order


def test_constant_operands_give_the_same_types():
    """Exporters write as initializers what the cases give at run time, and those take other paths."""
    for case in backend.cases():
        if len(case.model.graph.input) > 1 and is_comparable(case):
            found = relay.transform.InferType()(imported(backend.with_constant_operands(case)))["main"].ret_type
            expected = [relay.TensorType(output.shape, output.dtype) for output in backend.outputs(case)]
            for ours, theirs in zip(getattr(found, "fields", [found]), expected, strict=True):
                assert ours.dtype == theirs.dtype, case.name
                assert all(a in (b, relay.Any()) for a, b in zip(ours.shape, theirs.shape, strict=True)), case.name
