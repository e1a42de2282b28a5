"""Converters and PyTorch's decompositions on large, tiny, negative, empty and non-finite values, in each dtype."""

import itertools
import math
import random
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import relay_ops as relay
from tests.frontend.pytorch.eager import Lambda, compiled, interpreted

inf, nan = math.inf, math.nan
# So many of the `rows` are finite. On the others, some of PyTorch's kernels give 0 for NaN, or NaN for infinity.
FINITE = 8


def named(source, names):
    return {name: getattr(source, name) for name in names.split()}


UNARY = {
    **named(torch, "abs sign sgn neg floor ceil trunc round frac square reciprocal sqrt rsqrt exp exp2 expm1 log1p"),
    **named(torch, "sigmoid tanh erf sinc logit nan_to_num deg2rad isnan isinf isposinf logical_not"),
    **named(F, "relu relu6 silu mish selu celu elu gelu hardswish hardsigmoid hardtanh logsigmoid softplus softsign"),
    **named(F, "leaky_relu tanhshrink softshrink hardshrink"),
    "entr": torch.special.entr,
    "ndtr": torch.special.ndtr,
    "tanh gelu": lambda x: F.gelu(x, approximate="tanh"),
    "steep softplus": lambda x: F.softplus(x, 50, 3),
    "falling softplus": lambda x: F.softplus(x, -0.001),
    "negative celu": lambda x: F.celu(x, -2.0),
    "threshold": lambda x: F.threshold(x, 0.1, 7),
    "prelu": lambda x: F.prelu(x, x.new_full((1,), -3)),
    **{f"clamp{ends}": lambda x, ends=ends: x.clamp(*ends) for ends in ((-1, 2), (2, 1), (None, 0.1), (nan, 1))},
    **{f"** {n}": lambda x, n=n: x**n for n in (0, 1, 2, 3, 5, 0.5, -0.5, -1, -2, 1.75)},
    **{f"{n} **": lambda x, n=n: n**x for n in (2, 0.5, -3)},
    **{
        f"{function.__name__} {n}": lambda x, function=function, n=n: function(x, n)
        for function in (torch.add, torch.rsub, torch.mul, torch.div, torch.floor_divide, torch.remainder, torch.eq)
        for n in (0.1, -3, 70000)
    },
    "fmod": lambda x: x.fmod(6.2831855),
    "below a large number": lambda x: x < 70000,
    "a number over it": lambda x: 70000 / x,
    "times a wide scalar": lambda x: x * torch.tensor(1e-9, dtype=torch.float64),
    "masked": lambda x: x.masked_fill(x < 0, -1),
    "as bool": lambda x: x.bool(),
}
BINARY = {
    **named(torch, "add sub mul div pow maximum minimum lt eq ne logical_xor logaddexp xlogy heaviside"),
    **named(torch, "clamp_min isclose"),
    **{f.__name__: lambda x, y, f=f: f(x, divisor(y)) for f in (torch.floor_divide, torch.remainder, torch.fmod)},
    "trunc": lambda x, y: x.div(divisor(y), rounding_mode="trunc"),
    "alpha": lambda x, y: torch.add(x, y.clamp(max=60000).clamp(min=-60000), alpha=2),
    "clamp": lambda x, y: x.clamp(y, y.flip(0)),
    "addcmul": lambda x, y: torch.addcmul(x, y, y.clamp(max=300).clamp(min=-300), value=0.001),
    "addcdiv": lambda x, y: torch.addcdiv(x, y, x, value=0.001),
    **{f"lerp {n}": lambda x, y, n=n: torch.lerp(x, y, n) for n in (0, 0.25, 1)},
    "lerp": lambda x, y: torch.lerp(x, y, (x > y).to(x.dtype)),
    "in place": lambda x, y: x.clone().mul_(y.double() * 1e-3),
    "glu": lambda x, y: F.glu(torch.stack([x, y], 1)),
    "huber": lambda x, y: F.huber_loss(x, y, reduction="none"),
}
OF_ROWS = {
    **{
        name: partial(function, dim=-1)
        for name, function in named(torch, "sum nansum mean prod amax argmin any all var std logsumexp max").items()
    },
    "running": lambda x: [x.cumsum(-1), x.cumprod(-1)],
    **{f"norm {n}": lambda x, n=n: torch.linalg.vector_norm(x, n, -1) for n in (0, 1, 2, 3, -1, 0.5, inf, -inf)},
    "var_mean": lambda x: torch.var_mean(x[:FINITE], -1),
    "norm of one": lambda x: x[:, :1].norm(dim=1),
    "any of no axes": lambda x: torch.any(x, (), keepdim=True),
    "corrected": lambda x: x.var(-1, correction=9),
    "softmax": lambda x: x.softmax(-1),
    "log_softmax": lambda x: x.log_softmax(-1),
    "sort": lambda x: x.sort(stable=True, descending=True),
    "top": lambda x: [x.topk(k).values for k in (0, 2)],
    "normalize": F.normalize,
    "cosine": lambda x: F.cosine_similarity(x, x.flip(1)),
    "distance": lambda x: F.pairwise_distance(x, x.flip(1)),
    "layer_norm": lambda x: F.layer_norm(x, x.shape[1:]),
    "wide layer_norm": lambda x: F.layer_norm(x.unflatten(1, (2, 4)), (2, 4), *[x.new_full((2, 4), 40000)] * 2),
    "rms_norm": lambda x: F.rms_norm(x, x.shape[1:]),
    "group_norm": lambda x: F.group_norm(x.unflatten(1, (4, 2)), 2),
    "instance_norm": lambda x: F.instance_norm(x[None]),
    "batch_norm": lambda x: F.batch_norm(x.T.contiguous(), None, None, training=True),
    "weight_norm": lambda x: torch._weight_norm(x, torch.ones_like(x[:, :1]), 0),
    "average": lambda x: [F.avg_pool1d(x, 4), F.adaptive_avg_pool1d(x, 3)],
    "peaks": lambda x: F.max_pool1d(x, 3, 2, 1, return_indices=True),
    "baddbmm": lambda x: torch.baddbmm(x[:, :1, None], x[:, None], x[..., None], alpha=1e-5, beta=0.5),
    "linear": lambda x: F.linear(x.abs(), x.new_full((2, 8), 0.5), x.new_full((2,), -60000)),
    "conv": lambda x: F.conv1d(x.abs()[:, None], x.new_full((2, 1, 8), 0.5), x.new_full((2,), -60000)),
    "attention": lambda x: F.scaled_dot_product_attention(*[x[:FINITE].view(-1, 1, 2, 4)] * 3),
    "index_add": lambda x: x.index_add(1, torch.tensor([1, 1]), x[:, :2], alpha=-1),
}
OF_NOTHING = {
    **{
        name: lambda x, function=function: function(x[:, :0], -1)
        for name, function in named(torch, "sum mean prod any all var logsumexp cumsum softmax sort").items()
    },
    "norm": lambda x: x[:, :0].norm(dim=1),
    "product": lambda x: x[:, :0] @ x[:, :0].T,
    "no keys": lambda x: F.scaled_dot_product_attention(x[None, :FINITE], x[None, :0], x[None, :0]),
    "moved": lambda x: [x[:0].roll(1, 0), x[:0].flip(0), x[:0].repeat(2, 1), torch.cat([x[:0], x]), x[:0].tril()],
    "picked": lambda x: [x[torch.arange(0)], x[:0].index_select(0, torch.arange(0))],
}


def divisor(y):
    return y if y.is_floating_point() else y + (y == 0)


def notable(dtype):
    if not dtype.is_floating_point:
        ends = torch.iinfo(dtype)
        return torch.tensor([0, 1, 2, 3, 7, 39, -2, -3, -100, ends.max, ends.max // 3, ends.min + 1]).to(dtype)
    ends = torch.finfo(dtype)
    # PyTorch's own remainder is NaN where the quotient would overflow float64.
    least, most = max(ends.tiny, 1e-100), min(ends.max * 0.9, 1e200)
    sizes = [0, least, 1e-3, 0.1, 0.5, 1, 2.5, 3, 11.5, 30, 300, ends.max**0.6, most, inf]
    return torch.tensor([nan, *sizes, *(-size for size in sizes[1:])], dtype=dtype)


def rows(dtype):
    """Each has a scale of its own, and the last few hold what is not finite."""
    noise = torch.rand(12, 8, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) * 2 - 1
    if not dtype.is_floating_point:
        return (noise * torch.logspace(0, math.log10(torch.iinfo(dtype).max / 2), 12)[:, None]).long().to(dtype)
    ends = torch.finfo(dtype)
    scales = [0, ends.tiny**0.7, 1e-2, 1, 30, ends.max**0.3, ends.max**0.6, min(ends.max, 1e30), 1, 1, 1, 1]
    data = noise * torch.tensor(scales, dtype=torch.float64)[:, None]
    data[8, 3], data[9, 2], data[10, 5], data[11] = nan, inf, -inf, -inf
    return data.to(dtype)


def leaves(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def is_near(actual, expected, floor):
    """Within a few roundings of the value itself, or of `floor` where its terms cancel."""
    if expected.dtype.kind != "f":
        return actual == expected
    ends = np.finfo(expected.dtype)
    actual, expected = actual.astype("float64"), expected.astype("float64")
    allowed = (2 if ends.bits == 16 else 16) * float(ends.eps) * np.maximum(np.abs(expected), floor) + float(ends.tiny)
    with np.errstate(all="ignore"):
        is_close = np.isfinite(expected) & (np.abs(actual - expected) <= allowed)
    return is_close | (actual == expected) | (np.isnan(actual) & np.isnan(expected))


def faults(cases, inputs):
    """Where we give neither PyTorch's result nor, as its own steps may overflow, the one that it finds in float64."""
    wanted = {}
    for name, function in cases.items():
        try:
            wanted[name] = leaves(function(*inputs))
        except (RuntimeError, IndexError):
            continue  # PyTorch does not take this dtype.
    if not inputs[0].is_floating_point():
        wanted = {name: results for name, results in wanted.items() if name not in ONLY_OF_FLOATS}
    model = Lambda(lambda *given: [leaves(cases[name](*given)) for name in wanted])
    results = iter(interpreted(*relay.frontend.from_pytorch(torch.export.export(model, inputs)))(*inputs))
    for name, outputs in wanted.items():
        exact = leaves(cases[name](*(x.double() for x in inputs))) if inputs[0].is_floating_point() else outputs
        for eager, precise, actual in zip(outputs, exact, results, strict=False):
            assert (name, actual.shape, actual.dtype) == (name, eager.shape, eager.numpy().dtype)
            floor = FLOORS.get(name, 0)
            right = is_near(actual, eager.numpy(), floor) | is_near(actual, precise.to(eager.dtype).numpy(), floor)
            if name.endswith("_norm"):
                right[:FINITE] |= np.isnan(eager.numpy()[:FINITE])  # Its variance overflowed.
            for place in np.argwhere(~right)[:3].tolist():
                given = [x[place[0]].tolist() for x in inputs]
                yield f"{name} at {place} is {actual[*place]}, not {eager[*place]}, of {str(given)[:70]}"


# Relay's products and pools take no integers, and those of integers are refused.
ONLY_OF_FLOATS = ("baddbmm", "linear", "conv", "empty product", "average", "empty softmax", "empty no keys")
# Results that are differences of terms of about this size.
FLOORS = dict.fromkeys(("sinc", "tanhshrink", "gelu", "tanh gelu", "ndtr", "logit"), 1)
FLOORS |= dict.fromkeys(("layer_norm", "group_norm", "instance_norm", "batch_norm", "log_softmax", "cosine"), 1)
FLOORS["wide layer_norm"] = 40000
DTYPES = (torch.float16, torch.float32, torch.float64, torch.int64, torch.uint8)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("family", ["elements", "rows"])
def test_extreme_values(family, dtype):
    if family == "rows":
        cases = OF_ROWS | {f"empty {name}": function for name, function in OF_NOTHING.items()}
        found = faults(cases, (rows(dtype),))
    else:
        pairs = torch.cartesian_prod(*[notable(dtype)] * 2).T.contiguous()
        found = itertools.chain(faults(UNARY, (notable(dtype),)), faults(BINARY, tuple(pairs.clone())))
    assert not (listed := list(found)), "\n".join(listed)


@pytest.mark.parametrize("dtype", [*DTYPES[:4], torch.int32], ids=str)
def test_ranges_have_pytorchs_lengths_ends_and_integers(dtype):
    draw, calls = random.Random(0), []
    for _ in range(25):
        start, end = (draw.choice([0, 10, 0.5, -3, 1e-9, 3e4, draw.uniform(-99, 99)]) for _ in range(2))
        step, count = draw.choice([0.04, 0.1, 1.5, 2, 3.3]), draw.randint(0, 31)
        calls.append(partial(torch.linspace, start, end, count))
        if step >= 1 or dtype.is_floating_point:
            calls.append(partial(torch.arange, start, start + step * count, step))
    model = Lambda(lambda x: [call(dtype=dtype) for call in calls])
    found = interpreted(*relay.frontend.from_pytorch(model, [("x", (1,))]))(torch.zeros(1))
    for call, actual, eager in zip(calls, found, model(None), strict=True):
        expected = eager.numpy()
        assert actual.shape == expected.shape, call
        assert is_near(actual, expected, float(np.abs(expected).max(initial=0))).all(), call
        if call.func is torch.linspace and len(actual):
            assert actual[[0, -1]].tolist() == expected[[0, -1]].tolist(), call


def test_a_free_size_that_meets_float16_is_not_rounded():
    def scaled(x):
        area, total = x.shape[0] * x.shape[1], x.sum(0)
        return total / area, total * 1e-3 * area**0.5, (total * 100 - area), x[0] * 1e-3 * area

    model, x = Lambda(scaled), torch.full((300, 300), 1.25, dtype=torch.float16)
    run = compiled(*relay.frontend.from_pytorch(model, [("x", ((None, None), "float16"))]))
    for actual, expected in zip(run(x), scaled(x.double()), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=2e-3)
