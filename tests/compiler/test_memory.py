import itertools

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.graph.substitute import numbers_of
from relay_ops.plan.memory import bytes_of, lifetimes, plan_memory
from relay_ops.plan.steps import make_plan
from tests.support import assert_matches, both_tiers, random_data

X = relay.var("x", shape=(1, 2, relay.Any(), relay.Any()))


def enlarged(x, scale=1):
    return relay.nn.upsampling(x, scale, scale)


def placed(plan, shape):
    """The range of bytes of each tensor in the arena, and the arena's size, for an input of this shape."""
    arena = plan_memory(plan)
    ranges = {tensor: (offset, offset + bytes_of(tensor)) for tensor, offset in arena.offsets.items()}
    numbers = numbers_of([arena.size, *itertools.chain(*ranges.values())], lambda dim: shape[dim.operands[1]])
    return {t: [numbers.get(v, v) for v in pair] for t, pair in ranges.items()}, numbers.get(arena.size, arena.size)


def test_a_chain_needs_room_for_two_tensors():
    y = X
    for _ in range(20):
        y = relay.nn.upsampling(relay.nn.depth_to_space(relay.nn.space_to_depth(y, 2), 2), 1, 1, method="bilinear")
    ranges, size = placed(make_plan(relay.IRModule.from_expr(y)), (1, 2, 16, 8))
    assert (len(ranges), size) == (59, 2 * 2 * 16 * 8 * 4)


def test_tensors_that_take_turns_share_their_middle():
    y = X
    for scale in (4, 1, 0.5, 0.5, 1):
        y = enlarged(y, scale)
    ranges, _ = placed(make_plan(relay.IRModule.from_expr(y)), (1, 2, 16, 8))
    assert len(ranges) == 4
    assert len({start + stop for start, stop in ranges.values()}) == 2


@pytest.mark.parametrize("seed", range(5))
def test_tensors_that_are_alive_together_never_overlap(seed):
    random, values = np.random.default_rng(seed), [X]
    for _ in range(40):
        source, other = (values[random.integers(len(values))] for _ in range(2))
        fixed = relay.image.resize2d(source, [int(random.integers(1, 400))] * 2)
        like = relay.image.resize2d(other, relay.strided_slice(relay.shape_of(source), [2], [4])) + source
        values.append([fixed, like, enlarged(source, 2), relay.reshape(source, [0, 0, 0, 0])][random.integers(4)])
    plan = make_plan(relay.IRModule.from_expr(relay.Tuple([enlarged(value) for value in values])))
    spans = lifetimes(plan)
    for shape in ((1, 2, 1, 1), (1, 2, 37, 5), (1, 2, 900, 1100)):
        ranges, size = placed(plan, shape)
        assert len(ranges) > 15
        assert all(start % 64 == 0 and stop <= size for start, stop in ranges.values())
        for a, b in itertools.combinations(ranges, 2):
            together = spans[a][0] <= spans[b][1] and spans[b][0] <= spans[a][1]
            assert not together or ranges[a][1] <= ranges[b][0] or ranges[b][1] <= ranges[a][0]


def test_a_view_keeps_its_tensor_alive():
    view = relay.reshape(relay.nn.space_to_depth(X, 2), [1, 2, -1, 1])
    other = relay.nn.depth_to_space(relay.nn.space_to_depth(enlarged(-X, 2), 2), 2)
    data = random_data((1, 2, 6, 4))
    expected = data.reshape(1, 2, 3, 2, 2, 2).transpose(0, 3, 5, 1, 2, 4).reshape(1, 2, -1, 1)
    for (result,) in both_tiers(relay.concatenate([view, relay.reshape(other, [1, 2, -1, 1])], 2), {"x": data}):
        assert_matches(result[:, :, :24].copy(), expected)
