import itertools
import random

import pytest

from relay_ops.compiler.payback import BUILD_SHARE, Budget, Ledger, Trial

CODE_BYTES = 65_000  # A build is then expected to take two seconds.


class Server:
    """Calls take the time that they are told to, and builds `build_seconds`."""

    def __init__(self, build_seconds=2.0, budget=None):
        self.budget = budget or Budget()
        self.ledger, self.build_seconds = Ledger(CODE_BYTES, self.budget), build_seconds
        self.now, self.timed, self.asked, self.built = 0.0, 0, [], {}

    def call(self, shape, seconds, times=1):
        for _ in range(times):
            self.now += seconds
            if shape in self.built:
                continue
            if (account := self.ledger.accounts.get(shape)) and account.untimed:
                account.untimed -= 1
                continue
            self.timed += 1
            if self.ledger.record_call(shape, seconds):
                self.asked.append(shape)
                self.ledger.record_unbuilt(shape)
                if self.ledger.is_worth_building(shape):
                    self.ledger.record_build(self.build_seconds)
                    self.built[shape] = self.now


def test_the_cache_is_asked_at_the_third_call_and_then_ever_less_often():
    server = Server()
    server.call("a", 0.01, 2)
    assert not server.asked
    server.call("a", 0.01, 13)
    assert server.asked == ["a"]
    server.call("a", 0.01, 100)
    assert (server.asked, server.built) == (["a"] * 4, {})


def test_many_sizes_that_come_a_few_times_build_nothing():
    server = Server()
    for shape in list(range(200)) * 5:
        server.call(shape, 0.3)
    assert not server.built


@pytest.mark.parametrize("seconds", [1e-4, 0.01, 1])
def test_a_shape_is_built_once_that_would_have_paid_however_few_of_its_calls_are_timed(seconds):
    server = Server()
    server.call("other", 1, 10)
    server.call("a", seconds, int(30 / seconds))
    assert server.built["a"] - 10 == pytest.approx(20, abs=1.01)
    assert server.timed < 10 + 25 / max(seconds, 0.002)


def test_a_call_that_was_held_up_counts_once():
    server = Server()
    server.call("a", 1e-6, 4)
    server.ledger.record_call("a", 1)
    assert server.budget.served == pytest.approx(1, abs=0.01)


def test_builds_keep_to_their_share_across_models_and_whatever_they_cost():
    budget = Budget()
    servers = [Server(seconds, budget) for seconds in (2, 10)]
    for server in servers:
        server.ledger.record_trial(0.9)
    for shape in range(100):
        for server in servers:
            server.call(shape, 1, 30)
            assert budget.built <= BUILD_SHARE * budget.served + 8
    assert budget.built > BUILD_SHARE / 2 * budget.served


def test_poor_gains_put_off_the_next_build_and_a_loser_is_never_asked_for():
    server = Server()
    server.ledger.record_trial(-0.1)
    server.ledger.record_loss("lost")
    server.call("lost", 1, 1000)
    server.call("a", 1, 1000)
    assert (set(server.asked), server.built) == ({"a"}, {"a": pytest.approx(1200, abs=1)})


def verdict(ratio, noise, seed):
    trial, generator = Trial(), random.Random(seed)
    for calls in itertools.count(1):
        is_candidate = trial.is_candidates_turn()
        drift, stall = 1 + calls / 5000, 5 * (generator.random() < 0.1 * bool(noise))
        seconds = (ratio if is_candidate else 1) * drift * (1 + noise * generator.random() + stall)
        if (is_faster := trial.record(is_candidate, seconds)) is not None:
            return is_faster, calls


def test_a_trial_keeps_only_what_is_faster_through_noise_and_stalls():
    assert [verdict(ratio, 0, 0) for ratio in (0.97, 1, 1.03)] == [(True, 36), (False, 36), (False, 36)]
    for ratio, wanted in ((0.95, True), (1.03, False)):
        verdicts, lengths = zip(*(verdict(ratio, 0.1, seed) for seed in range(30)), strict=True)
        assert set(verdicts) == {wanted} and max(lengths) <= 240
