"""Attention is found however it is written, and reads its operands where they lie."""

import io
import math

import numpy as np
import onnx
import pytest
import torch
from torch.nn import functional

import relay_ops as relay
from relay_ops.plan.steps import make_plan
from relay_ops.transform.bind import with_params
from relay_ops.transform.pipeline import optimized
from tests.support import assert_matches, both_tiers
from tests.transform.graphs import ANY, assert_kept, call, module_of, names

HEADS, SIZE = 4, 8
LOWEST = torch.finfo(torch.float32).min


def split(x):
    return [part.view(*x.shape[:2], HEADS, SIZE).transpose(1, 2) for part in x.split(HEADS * SIZE, dim=2)]


def joined(heads):
    return heads.transpose(1, 2).reshape(heads.shape[0], heads.shape[2], HEADS * SIZE)


def added_mask(x, seen):
    query, key, value = split(x)
    scores = query @ key.transpose(-1, -2) / math.sqrt(SIZE) + (1 - seen[:, None, None].float()) * LOWEST
    return joined(scores.softmax(-1) @ value)


def filled_and_capped(x, seen):
    query, key, value = x.reshape(*x.shape[:2], 3, HEADS, SIZE).permute(2, 0, 3, 1, 4).unbind()
    scores = torch.tanh((query * 0.3) @ key.transpose(-1, -2) / 5) * 5
    return joined(scores.masked_fill(~seen[:, None, None], -math.inf).softmax(-1) @ value)


def grouped(x, seen):
    query, *cache = split(x)
    batch, length = x.shape[:2]
    shape = batch, HEADS, length, SIZE
    key, value = (part[:, :2, None].expand(batch, 2, 2, length, SIZE).reshape(shape) for part in cache)
    return joined(functional.scaled_dot_product_attention(query, key, value, seen[:, None, None]))


def causal(x, seen):
    return joined(functional.scaled_dot_product_attention(*split(x), is_causal=True))


def heads_in_the_batch(x, seen):
    batch, length = x.shape[:2]
    query, key, value = (part.reshape(batch * HEADS, length, SIZE) for part in split(x))
    scores = torch.bmm(query, key.transpose(1, 2)).view(batch, HEADS, length, length)
    scores = (scores + torch.where(seen, 0, LOWEST)[:, None, None]).view(batch * HEADS, length, length)
    return joined(torch.bmm(scores.softmax(-1), value).view(batch, HEADS, length, SIZE))


def example(batch, length):
    """The last sentence has no tokens."""
    x = np.random.default_rng(0).standard_normal((batch, length, 3 * HEADS * SIZE), "float32")
    return {"x": x, "seen": np.arange(length) < np.linspace(length, 0, batch)[:, None]}


def imported(function, through):
    network = type(
        "Network", (torch.nn.Module,), {"forward": lambda self, x, seen: function(x, seen) * seen[..., None]}
    )()
    inputs, free = tuple(map(torch.from_numpy, example(2, 5).values())), {0: "batch", 1: "length"}
    if through == "pytorch":
        dims = {axis: torch.export.Dim(name) for axis, name in free.items()}
        found = relay.frontend.from_pytorch(torch.export.export(network, inputs, dynamic_shapes=(dims, dims)))
    else:
        axes, file = {"x": free, "seen": free}, io.BytesIO()
        torch.onnx.export(network, inputs, file, input_names=list(axes), dynamic_axes=axes, dynamo=False)
        found = relay.frontend.from_onnx(onnx.load_from_string(file.getvalue()))
    return network, with_params("a test", *found)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("through", ["onnx", "pytorch"])
@pytest.mark.parametrize("function", [added_mask, filled_and_capped, grouped, causal, heads_in_the_batch])
def test_each_spelling_is_one_kernel_that_reads_the_input(function, through):
    network, before = imported(function, through)
    after, inputs = optimized(before), example(3, 21)
    assert (names(after)["nn.attention"], names(after)["nn.softmax"], names(after)["max"]) == (1, 0, 0)
    assert_kept(before, after, *inputs.values())
    [step] = [step for step in make_plan(after).steps if step.kernel and step.kernel.name == "nn.attention"]
    assert step.inputs[0].name == "x" and step.output.node.inputs[:3] == (step.inputs[0],) * 3
    if (function, through) in ((grouped, "onnx"), (filled_and_capped, "pytorch")):
        for [result] in both_tiers(before, inputs):
            assert_matches(result, network(*map(torch.from_numpy, inputs.values())).numpy(), 1e-5)


@pytest.mark.filterwarnings("ignore")
def test_a_causal_mask_takes_no_square_of_memory():
    plan = make_plan(optimized(imported(causal, "pytorch")[1]))
    assert all(step.output.type.dtype != "bool" for step in plan.steps if step.kernel)


def test_channels_that_attend_to_channels_keep_their_products():
    x = relay.var("x", shape=(2, 48, ANY))
    weights = call("nn.softmax", call("nn.matmul", x, x, transpose_b=True))
    assert names(optimized(module_of(call("nn.matmul", weights, x))))["nn.matmul"] == 2


def test_what_is_not_attention_stays():
    query, key, value = (relay.var(name, shape=(2, ANY, 5)) for name in "qkv")
    scores = call("nn.matmul", query, key, transpose_b=True)
    weights = call("nn.softmax", scores)
    for results in (
        [call("nn.matmul", weights, value), weights],
        [call("nn.matmul", call("nn.softmax", scores, axis=1), value)],
        [call("nn.matmul", weights, value, transpose_a=True)],
        [call("nn.matmul", call("nn.softmax", call("nn.relu", scores)), value)],
    ):
        assert not names(optimized(module_of(*results)))["nn.attention"]
