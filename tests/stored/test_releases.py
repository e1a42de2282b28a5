"""What each release stored still opens, whole."""

import gzip
import re

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.codegen.choices import Choices
from relay_ops.codegen.target import machine_for, supported_targets
from relay_ops.plan.steps import make_plan
from relay_ops.schedules.tuning.records import verdicts
from relay_ops.store.logs import read_log
from tests import reference
from tests.stored import STORED, samples
from tests.support import assert_matches

FIRST, SECOND = "6e929a6", "e9cff8f"
each_release = pytest.mark.parametrize("release", [FIRST, SECOND])
needs_avx2 = pytest.mark.skipif("x86-avx2" not in supported_targets(), reason="the samples are for AVX2")


def network_call(height, width, scale):
    """Inputs of small whole numbers, and the exact result."""
    image = np.random.default_rng(height).integers(-4, 5, (1, 3, height, width)).astype("float32")
    inputs = {"image": image, "scale": np.float32(scale)}
    [expected] = reference.run(samples.network(), inputs | samples.parameters())
    assert expected.shape == (1, height * scale, width * scale, 5) and expected.any()
    return inputs, expected


@needs_avx2
@each_release
def test_an_exported_folder_runs_its_specialised_and_its_generic_code(release):
    model = relay.runtime.load(STORED / release / "exported")
    for call in [(4, 6, 2), (5, 9, 3), (90, 130, 2)]:  # The last is large enough for threads.
        inputs, expected = network_call(*call)
        assert_matches(*model.run(inputs), expected)
    assert (model.stats.hits, model.stats.misses) == (1, 2)


@each_release
def test_parameters(release):
    loaded = relay.load_param_dict((STORED / release / "network.params").read_bytes())
    assert loaded.keys() == samples.parameters().keys()
    for name, value in samples.parameters().items():
        assert_matches(loaded[name], value)


@each_release
def test_a_program_with_its_weights(release):
    inputs, expected = network_call(5, 9, 3)
    model = relay.compile(relay.load(STORED / release / "network.relay"), specialize=False)
    assert_matches(*model.run(inputs), expected)


@each_release
def test_programs_of_all_operators_keep_their_attributes_constants_and_types(release):
    text = gzip.decompress((STORED / release / "operators.relay.gz").read_bytes()).decode()
    _, *programs = re.split(r"(?m)^(?=#\[version)", text)
    assert len(programs) > 10
    for program in programs:
        expected = program.replace(", batch_dims=0f", "")  # The first release printed this default.
        printed = relay.transform.InferType()(relay.parse(program)).astext()
        printed = re.sub(r"(\btranspose\(%\w+), axes=None", r"\1", printed)
        assert re.sub(r", pool_size=\[1(, 1)*\]", "", printed) == expected  # Both releases left these defaults out.


@each_release
def test_every_line_of_a_tuning_log_is_read(release):
    path = STORED / release / "tuning.jsonl"
    records = read_log(path).records
    assert len(records) == len(path.read_text().splitlines())
    assert {record.workload.template for record in verdicts(records)} == {"resize", "from_stack", "to_stack"}


@needs_avx2
def test_records_apply_until_their_template_has_a_new_version():
    first, second = (STORED / release / "tuning.jsonl" for release in (FIRST, SECOND))
    kernels, machine = make_plan(samples.tuned_module()).kernels, machine_for("x86-avx2")
    assert len(kernels) == 3
    for kernel in kernels:
        match = Choices(machine, second).match(kernel)
        assert (match.source, match.exact) == (str(second), True)
        assert Choices(machine, first).unusable(kernel) == 1  # The second release rewrote these templates.
