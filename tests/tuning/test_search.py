import numpy as np
import pytest

from benchmarks.tuning_replay import trials_needed
from relay_ops.schedules.tuning.search import SEARCHES, ModelSearch
from relay_ops.schedules.tuning.space import Space
from relay_ops.tuning.timing import agrees
from relay_ops.tuning.trials import DUEL_ROUNDS, wins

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


@pytest.mark.parametrize("tuner", SEARCHES)
def test_each_search_visits_every_candidate_once(tuner):
    search, visited = SEARCHES[tuner](Space({"a": range(4), "b": "xyzw"}), 0), []
    while batch := search.propose(4):
        visited += batch
        search.costs |= {number: number if number % 5 else np.inf for number in batch}
    assert sorted(visited) == list(range(1, 16))


def test_the_model_beats_chance_and_learns_from_related_tasks():
    assert sum(value <= 1.05 * min(COSTS.values()) for value in COSTS.values()) == 1  # 240 random trials on average
    cold = np.mean([trials_needed(ModelSearch(SPACE, seed), COSTS) for seed in range(3)])
    related = [{number: COSTS[number] for number in range(0, SPACE.size, 7)}]
    warm = np.mean([trials_needed(ModelSearch(SPACE, seed, related), COSTS) for seed in range(3)])
    assert warm < cold < 60


def test_a_space_too_large_to_list():
    search = ModelSearch(Space({f"knob{i}": range(10) for i in range(12)}), 0, [{0: 1.0, 5: 0.5, 77: 2.0}])
    assert len(set(search.propose(4))) == 4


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
