"""A log can say from which size a network runs in bands, and how high they are."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.codegen.choices import Choices, bands_of, this_device
from relay_ops.compiler.program import prepare
from relay_ops.plan.bands.plans import plans_for
from relay_ops.plan.bands.settings import Banding
from relay_ops.plan.steps import make_plan
from relay_ops.schedules.tuning.records import Record
from relay_ops.store import logs
from relay_ops.store.cache import Cache
from relay_ops.tuning import bands
from relay_ops.tuning.tasks import runs_of
from tests.support import assert_matches, random_data
from tests.tuning.support import MACHINE

KNOBS = {"whole_megabytes": 4, "band_kilobytes": 128}
# It has 8.1 MB of feature maps.
IMAGE = {"x": random_data((1, 264, 256, 1)) / 100}


def network(channels=32):
    x = relay.var("x", shape=(1, relay.Any(), relay.Any(), 1))
    for shape in [(3, 3, 1, channels), (1, 1, channels, 2)]:
        x = relay.nn.conv2d(x, relay.const(random_data(shape) / 100), data_layout="NHWC", kernel_layout="HWIO")
        x = relay.nn.relu(x)
    return relay.IRModule.from_expr(x)


def program_of(module):
    return prepare(module, MACHINE, Cache())


def verdict(module, knobs):
    workload = bands_of(make_plan(program_of(module).module), MACHINE)
    return Record(workload, this_device(MACHINE), True, knobs, 1.0, 2.0, None, 1.0)


def test_a_verdict_serves_its_own_network_and_changes_only_its_key():
    plain = Choices(MACHINE)
    tuned = plain.amended([verdict(network(), KNOBS)])
    own, other = program_of(network()), program_of(network(channels=24))
    plan = make_plan(own.module)
    assert plans_for(plan, tuned.banding_of(plan), gpu=False).quickest_whole == 4 * 2**20
    assert not tuned.banding_of(plan).is_forced
    assert tuned.banding_of(make_plan(other.module)) == Banding()
    assert tuned.digest(own.workloads) != plain.digest(own.workloads)
    assert tuned.digest(other.workloads) == plain.digest(other.workloads)


@pytest.mark.parametrize("knobs", [{"whole_megabytes": -1}, {"rows": 1}, {"band_kilobytes": "128"}])
def test_values_that_are_not_offered_are_passed_over(knobs):
    plan = make_plan(program_of(network()).module)
    assert Choices(MACHINE).amended([verdict(network(), knobs)]).banding_of(plan) == Banding()


def test_a_log_is_honoured_by_compile_and_by_export(tmp_path):
    module, log = network(), tmp_path / "log.jsonl"
    logs.append(log, [verdict(module, KNOBS)])
    assert json.loads(log.read_text())["format"] == 1
    plain, tuned = (relay.compile(module, tune_logs=given, specialize=False) for given in ([], [log]))
    assert_matches(tuned(IMAGE["x"]), plain(IMAGE["x"]), 1e-5)
    for name, model in (("plain", plain), ("tuned", tuned)):
        model.export(tmp_path / name)
    [before], [after] = ((tmp_path / name).glob("modules/*.so") for name in ("plain", "tuned"))
    assert before.read_bytes() != after.read_bytes()


def searches(records=(), image=IMAGE):
    module = network()
    return bands.band_searches(module, runs_of(program_of(module).module, [image]), Choices(MACHINE), records)


def test_small_feature_maps_are_not_searched():
    assert not searches(image={"x": np.zeros((1, 64, 64, 1), "float32")})


@pytest.mark.parametrize(("seconds", "expected"), [(0.9, KNOBS), (0.99, {})])
def test_a_search_keeps_a_clear_winner_and_resumes_within_its_budget(monkeypatch, seconds, expected):
    def timed(self, knobs):
        return replace(self._default, knobs=knobs, seconds=seconds if knobs == KNOBS else 1.1, default_seconds=1.0)

    monkeypatch.setattr(bands.BandSearch, "_timed", timed)
    records = []
    [proposed] = bands.search_all(searches(), 2, math.inf, records.append)
    assert (len(records), proposed.best, proposed.knobs) == (2, True, expected)
    resumed = searches([*records, proposed])
    assert [found.workload.generic for found in bands.search_all(resumed, 7, math.inf, records.append)] == [True, False]
    assert len({(record.workload, str(record.knobs)) for record in records}) == len(records) == 7
    assert resumed[0].result().knobs == expected
