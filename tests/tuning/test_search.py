import numpy as np
import pytest

from relay_ops.schedules.tuning.cost_model import CostModel
from relay_ops.schedules.tuning.features import Features
from relay_ops.schedules.tuning.records import Device, Record, from_line, to_line
from relay_ops.schedules.tuning.search import SEARCHES, ModelSearch
from relay_ops.schedules.tuning.space import Space
from relay_ops.schedules.tuning.workload import Workload
from relay_ops.tuning.timing import agrees
from relay_ops.tuning.trials import DUEL_ROUNDS, wins

DEVICE = Device("x86-avx512", "", 1)
SPACE = Space({"form": "abcd", "tile": (64, 8, 16, 32, 128, 256), "lanes": (1, 2, 4, 8), "split": (0, 1, 2, 3, 4)})


def cost(config):
    tile = 1 + 0.2 * abs(np.log2(config["tile"] / 16))
    return tile * (1 + 0.3 * (config["form"] != "c")) * (1 + 1 / config["lanes"]) * (1 + abs(config["split"] - 3) / 9)


COSTS = {number: cost(SPACE.config(number)) / cost(SPACE.config(0)) for number in range(SPACE.size)}


def test_candidates_have_numbers():
    assert SPACE.config(0) == {"form": "a", "tile": 64, "lanes": 1, "split": 0}
    assert [SPACE.number(SPACE.config(number)) for number in range(SPACE.size)] == list(range(480))
    assert Space({"shape": [(1, 2), (2, 1)]}).number({"shape": [2, 1]}) == 1
    assert SPACE.number({"lanes": True}) is None


def layer(size, version="1", channels=32):
    shapes = (1, size, size, 16), (3, 3, 16, channels), (1, size, size, channels)
    return Workload("conv2d", version, "float32 NHWC HWIO", f"weight={channels}", False, shapes)


def trial(workload, number, cost, space=SPACE):
    return Record(workload, DEVICE, False, space.config(number), cost, 1.0, None, 0, changes=space.changes(number))


def trials_needed(seed, earlier=()):
    model = CostModel(earlier)
    search = ModelSearch(SPACE, seed, model, (layer(20), DEVICE))
    while min(search.costs.values()) > min(COSTS.values()):
        for number in search.propose(4):
            search.costs[number] = COSTS[number]
            model.learn(trial(layer(20), number, COSTS[number]))
    return len(search.costs) - 1


@pytest.mark.parametrize("tuner", SEARCHES)
def test_each_search_visits_every_candidate_once(tuner):
    search, visited = SEARCHES[tuner](Space({"a": range(4), "b": "xyzw"}), 0, CostModel(), (layer(8), DEVICE)), []
    while batch := search.propose(4):
        visited += batch
        search.costs |= {number: number if number % 5 else np.inf for number in batch}
    assert sorted(visited) == list(range(1, 16))


def test_the_model_beats_chance_and_learns_from_other_layers():
    assert sum(value <= 1.05 * min(COSTS.values()) for value in COSTS.values()) == 1  # 240 random trials on average
    cold = np.mean([trials_needed(seed) for seed in range(3)])
    earlier = [trial(layer(40, channels=64), number, COSTS[number]) for number in range(7, SPACE.size, 7)]
    warm = np.mean([trials_needed(seed, earlier) for seed in range(3)])
    assert warm < cold < 60


def test_a_winner_of_an_earlier_version_is_tried_first_with_the_knobs_that_remain():
    earlier = Space({"tile": (8, 256), "lanes": (1, 3), "gone": (0, 1)})
    model = CostModel([from_line(to_line(trial(layer(20, version="0"), 7, 0.8, earlier)))])
    [first] = ModelSearch(SPACE, 0, model, (layer(20), DEVICE)).propose(1)
    assert first == SPACE.number({"tile": 256})


def test_values_that_made_the_same_code_are_not_tried_again_under_that_method():
    space = Space({"method": "ab", "idle": "xy", "size": range(4)})
    search = ModelSearch(space, 0, CostModel(), (layer(8), DEVICE))
    search.costs |= {space.number({"idle": "y"}): 1.0, space.number({"size": 1}): 0.5}
    tried = [tuple(space.config(number).values()) for number in search.propose(10)]
    assert sorted(size for method, _, size in tried if method == "a") == [2, 3]


def test_the_loop_nest_shows_what_a_tile_wastes():
    row = Features(layer(20), DEVICE).row({"tile": [8, 2, 1]}, {"tile": [[5, 2, 1], 3]})
    assert (row["line padding"], row["line padding change"]) == pytest.approx([np.log2(24 / 20)] * 2)
    assert (row["column padding"], row["steps"], row["tile place"]) == (0, pytest.approx(np.log2(9 * 16)), 3)


@pytest.mark.parametrize("shapes", [[[]], [[0], [None]], [[1], [], []], [[2**62] * 40] * 3])
@pytest.mark.parametrize("template", ["conv2d", "matmul", "stretch"])
def test_any_record_that_can_be_read_can_be_learnt(template, shapes):
    knobs = [
        {"tile": [4, 2, 1], "winograd": 2, "cache": 8},
        {"tile": [0, -1, 1e999]},
        {"tile": {"a": None}, "x": 10**400},
    ]
    workload = Workload(template, "", "", "", False, tuple(map(tuple, shapes)))
    records = [Record(workload, Device("?", "", -1), False, k, 1, 2, None, 0, changes={"y": [[], 1]}) for k in knobs]
    assert len(ModelSearch(SPACE, 0, CostModel(records), (layer(8), DEVICE)).propose(2)) == 2


def test_a_space_too_large_to_list():
    space = Space({f"knob{i}": range(10) for i in range(12)})
    model = CostModel(trial(layer(8), number, cost, space) for number, cost in {5: 0.5, 77: 2.0, 901: 1.1}.items())
    assert len(set(ModelSearch(space, 0, model, (layer(9), DEVICE)).propose(4))) == 4


def test_only_a_gain_beyond_the_noise_wins():
    noise = np.random.default_rng(0).lognormal(0, 0.1, (500, 2, 1, DUEL_ROUNDS))
    assert np.mean([wins(a, b) for a, b in noise]) < 0.013
    assert np.mean([wins(0.75 * a, b) for a, b in noise]) > 0.95
    default = np.array([[10.0], [1.0]]).repeat(DUEL_ROUNDS, axis=1)
    assert wins(default * [[0.5], [1]], default)
    assert not wins(default * [[0.5], [1.2]], default)


def test_floats_may_differ_by_rounding_and_integers_not_at_all():
    expected = np.array([1, 0, np.nan, np.inf], "float32")
    assert agrees(expected + np.float32(1e-6), expected)
    assert not agrees(expected + np.float32(1e-3), expected)
    assert not agrees(np.array([10**6 + 1]), np.array([10**6]))
