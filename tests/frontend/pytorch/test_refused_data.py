"""The data that PyTorch refuses when it runs is refused here too, and the rest gets its result."""

import pytest
import torch
from torch.export import Dim
from torch.nn import functional as F

import relay_ops as relay
from tests.frontend.pytorch.eager import Lambda, assert_same, checked, compiled, image

# Each takes a 4 x 4 table and a vector of one integer, and goes by the name of its node.
USES = {
    "embedding": lambda x, i: F.embedding(i, x),
    "index": lambda x, i: x[i, i],
    "index_select": lambda x, i: x.index_select(1, i),
    "gather": lambda x, i: x.gather(0, i[None]),
    "take": lambda x, i: x[0].take(i),
    "scatter": lambda x, i: x.scatter(0, i[None], 2.0),
    "scatter_add": lambda x, i: x.scatter_add(1, i[None], x),
    "index_put": lambda x, i: x.index_put((i,), x[0]),
    "index_add": lambda x, i: x.index_add(0, i, x[:1]),
    "index_copy": lambda x, i: x.index_copy(1, i, x[:, :1]),
    "index_fill": lambda x, i: x.index_fill(0, i, 5),
    "one_hot": lambda x, i: F.one_hot(i, 4),
    "max_unpool2d": lambda x, i: F.max_unpool2d(x[None, :1, :1], i[None, None], 2),
    "floor_divide": lambda x, i: x.long() // i,
    "remainder": lambda x, i: 7 % i,
    "fmod": lambda x, i: x.int().fmod(i),
    "div": lambda x, i: x.long().div(i, rounding_mode="trunc"),
}
# PyTorch decomposes these, so that their nodes have other names.
DECOMPOSED = {
    "take_along_dim": lambda x, i: x.take_along_dim(i[None], 1),
    "nll_loss": lambda x, i: F.nll_loss(x[:1], i),
    "item": lambda x, i: x.select(0, i.item()),
}


@pytest.mark.parametrize("uses", [USES, DECOMPOSED], ids=["converted", "decomposed"])
def test_indices_and_divisors(uses):
    model = Lambda(lambda x, *given: [use(x, i) for use, i in zip(uses.values(), given, strict=True)])
    x, ones = image(4, 4) * 9, {name: torch.tensor([1]) for name in uses}
    run = compiled(*relay.frontend.from_pytorch(torch.export.export(model, (x, *ones.values()))))
    for name, use in uses.items():
        for value in (-5, -4, -1, 0, 3, 4, 2**40):
            inputs = (x, *(ones | {name: torch.tensor([value])}).values())
            try:
                use(x, torch.tensor([value]))
            except (IndexError, RuntimeError):
                with pytest.raises(relay.Error, match=rf"\({name}(_\d+)?\): .* {value}\b" if uses is USES else None):
                    print(name, value, run(*inputs))
            else:
                assert_same(run, model, *inputs)


@pytest.mark.parametrize(
    ("function", "rows", "message"),
    [
        (lambda x: x.amax(0), 0, "amax: axis 0 is empty"),
        (lambda x: torch.arange(2, x.shape[0] + 1), 0, "leads away from its end"),
        (lambda x: F.instance_norm(x.T[None]), 1, "each channel has one value"),
    ],
)
def test_too_few_rows(function, rows, message):
    program = torch.export.export(Lambda(function), (image(4, 3),), dynamic_shapes=(({0: Dim.AUTO},),))
    with pytest.raises((IndexError, RuntimeError, ValueError)):
        function(image(rows, 3))
    with pytest.raises(relay.Error, match=message):
        checked(*relay.frontend.from_pytorch(program))(image(rows, 3))


@pytest.mark.parametrize(
    "function", [lambda x: x.masked_fill(x > 0, -1e9), lambda x: F.pad(x, (1, 1), value=-1e9)], ids=["masked", "pad"]
)
def test_a_fill_that_its_dtype_cannot_hold(function):
    with pytest.raises(RuntimeError, match="overflow"):
        function(image(3).half())
    with pytest.raises(relay.Error, match=r"-1000000000\.0 does not fit in float16"):
        relay.frontend.from_pytorch(Lambda(function), [("x", ((3,), "float16"))])


@pytest.mark.parametrize(
    "use",
    [
        lambda x, n: x.clamp(0, n),
        lambda x, n: x.clamp_min(n),
        lambda x, n: x.clamp_max(n),
        lambda x, n: F.hardtanh(x, 0, n),
        lambda x, n: F.threshold(x, n, 1),
        lambda x, n: F.threshold(x, 1, n),
        lambda x, n: torch.where(x > 0, x, n),
        lambda x, n: x.add(x, alpha=n),
        lambda x, n: x.addcmul(x, x, value=n),
        lambda x, n: x**n,
    ],
)
def test_a_number_that_the_integers_cannot_hold(use):
    x, fitting = torch.tensor([-128, -1, 0, 3, 127], dtype=torch.int8), Lambda(lambda x: use(x, 127))
    assert_same(checked(*relay.frontend.from_pytorch(torch.export.export(fitting, (x,)))), fitting, x)
    with pytest.raises(RuntimeError, match="overflow"):
        use(x, 255)
    with pytest.raises(relay.Error, match="255 does not fit in int8"):
        relay.frontend.from_pytorch(Lambda(lambda x: use(x, 255)), [("x", ((5,), "int8"))])


def test_a_negative_power_of_integers():
    with pytest.raises(RuntimeError, match="negative"):
        torch.tensor([2]) ** -1
    with pytest.raises(relay.Error, match="the exponent is -1"):
        relay.frontend.from_pytorch(Lambda(lambda x: x**-1), [("x", ((1,), "int64"))])


def test_a_rounded_quotient_of_sizes():
    model = Lambda(lambda x: x * round(x.shape[0] / (x.shape[1] - 3)))
    run = compiled(*relay.frontend.from_pytorch(model, [("x", (None, None))]))
    for rows in (5, 7, 8):
        assert_same(run, model, image(rows, 5))
    with pytest.raises(relay.Error, match="divided by zero"):
        run(image(5, 3))
