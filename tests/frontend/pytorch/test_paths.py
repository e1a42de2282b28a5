"""A module gives PyTorch's result on both sides of its branches on sizes, from one import."""

import logging
import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import relay_ops as relay
from relay_ops.frontend import from_pytorch
from relay_ops.frontend.pytorch import paths
from tests.frontend.pytorch.eager import Lambda, assert_same, checked, compiled, image
from tests.frontend.pytorch.sized_networks import Flow, Restorer, UNet, is_the_same

ROWS = [("x", (None, 3))]


@pytest.fixture
def traces(monkeypatch):
    """The programs that an import exports."""
    made, export = [], paths.exported
    monkeypatch.setattr(paths, "exported", lambda *arguments: made.append(export(*arguments)) or made[-1])
    return made


@pytest.mark.parametrize(("network", "frames"), [(UNet, 1), (Restorer, 1), (Flow, 2)])
def test_a_network_takes_every_size_and_its_branches_cost_one_more_trace(network, frames, traces):
    torch.manual_seed(0)
    model = network().eval()
    run = compiled(*from_pytorch(model, [(f"frame{n}", (1, 3, None, None)) for n in range(frames)]))
    assert len(traces) == 2
    for size in ((48, 48), (31, 23), (32, 20), (24, 37), (18, 16)):
        assert_same(run, model, *(image(1, 3, *size) + n for n in range(frames)))


def returns_early(x):
    extra = -x.shape[0] % 4
    if extra == 0:
        return x, x.shape[0]
    return F.pad(x, (0, 0, 0, extra)), x.shape[0] + extra


def remembers_a_test(x):
    rows = x.shape[0]
    extra = 4 - rows % 4 if rows % 4 else 0
    was_padded = extra > 0 or rows < 0
    x = F.pad(x, (0, 0, 0, extra)).view(-1, 4, 3).cumsum(1).view(-1, 3)
    if was_padded:
        x = x[:rows]
    return x


def chooses_among_three(x):
    if x.shape[0] == 1:
        y = -x
    elif any(x.shape[0] % step == 0 for step in (2, 3)):
        doubled = x * 2
        y = doubled.relu_()
    else:
        y = x.flip(0)
    return y


@pytest.mark.parametrize("function", [returns_early, remembers_a_test, chooses_among_three])
def test_branches_that_only_compute_are_joined(function, traces):
    code, model = function.__code__, Lambda(function)
    run = checked(*from_pytorch(model, ROWS))
    assert len(traces) == 2 and function.__code__ is code
    for rows in range(1, 10):
        assert_same(run, model, image(rows, 3))


def sets_a_flag(x):
    is_odd = False
    if x.shape[0] % 2:
        is_odd = True
    if x.shape[0] % 3:
        x = x + 1 if is_odd else x - 1
    return x


def pops(x):
    terms = [x, x * 2, x * 3]
    if x.shape[0] % 2:
        x = terms.pop()
    return x + terms[-1]


def counted(x, calls):
    calls[0] += 1
    return x


def calls_what_stores(x):
    calls = [0]
    if x.shape[0] % 2:
        x = counted(x, calls)
    return x + calls[0]


def extends_a_list(x):
    terms = [x]
    if x.shape[0] % 2:
        terms += [x * 2]
    return sum(terms)


def writes_in_a_side(x):
    y = kept = x + 1
    if x.shape[0] % 2:
        y *= 2
    return y + kept


def writes_afterwards(x):
    y = kept = x + 1
    if x.shape[0] % 2:
        y = y * 2
    return F.dropout(y, training=False).relu_() + kept


def changes_the_length(x):
    if x.shape[0] % 2:
        x = torch.cat([x, x[:1]])
    return x.view(-1, 2, 3).sum(1) * x.shape[0]


def fails_on_the_other_side(x):
    if x.shape[0] % 2 == 0:
        x = x.view(-1, 2, 3).flip(1).view(-1, 3)
    return x


def needs_a_plain_bool(x, mask=None):
    is_causal = x.shape[0] > 1 and mask is None
    return F.scaled_dot_product_attention(*[x[None]] * 3, is_causal=is_causal)


def fixes_the_size(x):
    return x * len(range(x.shape[0])) if x.shape[0] == 5 else x


def asks_what_it_got(x):
    y, _ = returns_early(x)
    return y + 1 if y is x else y - 1


def has_another_file_ask(x):
    y, _ = returns_early(x)
    return y + 1 if is_the_same(y, x) else y - 1


def asks_if_it_is_true(x):
    is_middling = x.shape[0] > 2 and x.shape[0] < 6
    return x if is_middling is not True else -x


def extends_an_alias(x):
    terms = [x]
    if x.shape[0] % 2:
        pass
    else:
        alias = terms
        alias += [x * 2]
    return sum(terms)


def unpacks_an_iterator(x):
    pairs = iter([1, 2])
    if x.shape[0] % 2:
        a, b = pairs
        x = x * (a + b)
    return x * next(pairs, 7)


def makes_a_key(x):
    level = 1 if x.shape[0] > 4 else 0
    return x * {"level0": 2, "level1": 3}.get(f"level{level}", 1)


def asks_for_the_type(x):
    gain = 3 if x.shape[0] > 4 else 2
    return x * gain if type(gain) is int else x


def chooses_an_axis(x):
    axis = 0 if x.shape[0] > 4 else 1
    return x.softmax(axis)


def guards_an_index(x):
    row = x[:1]
    if x.shape[0] > 5:
        row = x.index_select(0, torch.tensor([5]))
    return row


def squeezes_one_row(x):
    if x.shape[0] == 1:
        return x.squeeze(0).flip(0)[None]
    return x


def chooses_a_start(x):
    start = x.shape[0] - 6 if x.shape[0] > 6 else 0
    return x[start:] * 2


def chooses_a_sign(x):
    start = -1 if x.shape[0] > 4 else 0
    return x[start:] * 2


def guards_a_division(x):
    step = 1
    if x.shape[0] > 3:
        step = 100 // (x.shape[0] - 3)
    return x * step


@pytest.mark.parametrize(
    "function",
    [
        *(asks_what_it_got, asks_if_it_is_true, extends_an_alias, unpacks_an_iterator, squeezes_one_row),
        *(makes_a_key, asks_for_the_type, chooses_an_axis, guards_an_index, guards_a_division),
        *(sets_a_flag, pops, calls_what_stores, extends_a_list, writes_in_a_side, writes_afterwards),
        *(chooses_a_start, chooses_a_sign, has_another_file_ask),
        *(changes_the_length, fails_on_the_other_side, needs_a_plain_bool, fixes_the_size),
    ],
)
def test_other_branches_become_paths(function):
    run = checked(*from_pytorch(model := Lambda(function), ROWS))
    for rows in range(1, 10):
        assert_same(run, model, image(rows, 3))


def keeps_the_largest(x):
    return x.topk(400, 0).values if x.shape[0] >= 400 else x


def test_a_side_that_fails_at_the_traced_size_logs_nothing(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("torch._subclasses.fake_tensor"), "handlers", [caplog.handler])
    model = Lambda(keeps_the_largest)
    assert_same(checked(*from_pytorch(model, ROWS)), model, image(400, 3))
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def halves(x, layer):
    while x.shape[0] > 200:
        x = layer(x[::2])
    return x


def test_paths_share_their_weights_and_run_compiled():
    module, params = from_pytorch(model := Lambda(halves, layer=nn.Linear(3, 3)), ROWS)
    assert list(params) == ["layers.layer.weight", "layers.layer.bias"]
    run = compiled(module, params)
    for rows in (1, 200, 201, 401, 3000):
        assert_same(run, model, image(rows, 3))


def test_past_the_limit_a_size_is_refused_with_its_branch(monkeypatch):
    monkeypatch.setattr(paths, "MAX_PATHS", 2)
    run = checked(*from_pytorch(model := Lambda(halves, layer=nn.Linear(3, 3)), ROWS))
    assert_same(run, model, image(384, 3))
    with pytest.raises(relay.Error, match=r"test_paths\.py:\d+, `while x.shape\[0\] > 200"):
        run(image(3000, 3))


def picky(x):
    if x.shape[0] % 2:
        raise ValueError("odd")
    return x.sum() if x.shape[0] == 6 else x


@pytest.mark.parametrize("rows", [5, 6])
def test_a_side_that_raises_or_gives_another_rank_is_refused(rows):
    run = checked(*from_pytorch(model := Lambda(picky), ROWS))
    assert_same(run, model, image(8, 3))
    with pytest.raises(relay.Error, match="the export's assumption"):
        run(image(rows, 3))


def works_with_sizes(x):
    _, _, h, w = x.shape
    theta = torch.tensor([[[0.9, 0.1, 0.0], [-0.2, 1.1, 0.1]]])
    side = int(math.sqrt(h * w))
    return {
        "linspace": torch.linspace(0, w - 1, h),
        "affine_grid": F.affine_grid(theta, x.size(), align_corners=False),
        "adaptive": [F.adaptive_max_pool2d(x, (h // 2, w // 3)), F.adaptive_max_pool2d(x, 2)],
        "1d": [F.max_pool1d(x[0], 2), F.adaptive_avg_pool1d(x[0], 3), F.adaptive_max_pool1d(x[0], 3)],
        "scaled": F.interpolate(x, [int(length * 0.7) for length in x.shape[2:]]),
        "rounded": F.interpolate(x, (round(h * 1.3), math.ceil(h / w))),
        "ratio": x * (float(h) / float(w)),
        "root": x.new_ones(side if isinstance(side, int) else 1),
    }


def test_arithmetic_on_sizes_leaves_them_free():
    run = checked(*from_pytorch(model := Lambda(works_with_sizes), [("x", (1, 2, None, None))]))
    for size in ((10, 10), (7, 30), (30, 4)):
        assert_same(run, model, image(1, 2, *size))
