"""The builders of `relay.nn`, called by position as in Relay, and their references, against PyTorch."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import relay_ops as relay
from relay_ops import nn
from tests import reference
from tests.support import assert_matches, free_like, random_data


def cases(x, data):
    """Pairs of an expression of `x` and what PyTorch makes of its `data`, which is [2, 4, H, W]."""
    generator = torch.Generator().manual_seed(0)
    shapes = [(6, 2, 3, 2), (4, 3, 3, 3), (5, 4), (4,), (4,), (4,)]
    forward, back, matrix, gamma, beta, spread = weights = [torch.rand(s, generator=generator) for s in shapes]
    w, t, m, g, b, v = (relay.const(weight.numpy()) for weight in weights)
    last, rows = relay.transpose(x, [0, 2, 3, 1]), relay.reshape(x, [0, 0, -1])
    volume, flat = relay.expand_dims(x, 1), data.flatten(2)
    return [
        (nn.conv2d(x, w, (2, 1), (1, 2), (1, 2), 2), F.conv2d(data, forward, None, (2, 1), (1, 2), (1, 2), 2)),
        (
            nn.conv2d_transpose(x, t, 2, 1, 2, 2, 6, 3, "NCHW", "IOHW", "", (1, 0)),
            F.conv_transpose2d(data, back, None, 2, 1, (1, 0), 2, 2),
        ),
        (nn.max_pool2d(x, 3, 2, 1, 1, "NCHW", "", True), F.max_pool2d(data, 3, 2, 1, 1, True)),
        (nn.avg_pool2d(x, 3, 2, 1, 1, "NCHW", "", True, True), F.avg_pool2d(data, 3, 2, 1, True, True)),
        (nn.adaptive_avg_pool2d(last, (3, 4), "NHWC"), F.adaptive_avg_pool2d(data, (3, 4)).movedim(1, -1)),
        (nn.global_max_pool1d(rows), F.adaptive_max_pool1d(flat, 1)),
        (nn.global_avg_pool3d(volume), F.adaptive_avg_pool3d(data[:, None], 1)),
        (nn.batch_norm(x, g, b, b, v, 1, 0.1, False)[0], F.batch_norm(data, beta, spread, gamma, eps=0.1)),
        (nn.instance_norm(last, g, b, 3), F.instance_norm(data, weight=gamma, bias=beta).movedim(1, -1)),
        (nn.group_norm(last, g, b, 2, -1, 0.1), F.group_norm(data, 2, gamma, beta, 0.1).movedim(1, -1)),
        (nn.layer_norm(x, g, b, 1), F.layer_norm(data.movedim(1, -1), [4], gamma, beta).movedim(-1, 1)),
        (nn.l2_normalize(x, 1e-12, [1]), F.normalize(data)),
        (nn.lrn(x, 4, 1, 1.5, 0.3), F.local_response_norm(data, 4, 0.3, k=1.5)),
        (nn.prelu(nn.dropout(x), g), F.prelu(data, gamma)),
        (nn.log_softmax(x, 1), F.log_softmax(data, 1)),
        (nn.dense(last, m, 5), F.linear(data.movedim(1, -1), matrix)),
        (nn.batch_matmul(rows, rows), flat @ flat.mT),
    ]


def test_builders_and_references_match_pytorch_at_any_size():
    x = relay.var("x", shape=(2, 4, relay.Any(), relay.Any()))
    model = None
    for size in ((7, 9), (10, 5)):
        data = torch.randn(2, 4, *size, generator=torch.Generator().manual_seed(1))
        outputs, expected = zip(*cases(x, data), strict=True)
        module = relay.IRModule.from_expr(relay.Tuple(outputs))
        model = model or relay.compile(module, specialize=False)
        for results in (model(data), reference.run(module, {"x": data.numpy()})):
            for number, (actual, wanted) in enumerate(zip(results, expected, strict=True)):
                # Sums of under a hundred float32 terms.
                tolerance = 1e-5 * wanted.abs().max().item()
                np.testing.assert_allclose(actual, wanted.numpy(), 0, tolerance, err_msg=f"case {number}", strict=True)


def test_group_norm_takes_its_channels_from_gamma_where_the_data_leaves_them_free():
    data, gamma, beta = random_data((2, 6, 5)), *random_data((2, 6)) / 100
    model = relay.compile(nn.group_norm(free_like(data), relay.const(gamma), relay.const(beta), 3), specialize=False)
    expected = F.group_norm(torch.tensor(data), 3, torch.tensor(gamma), torch.tensor(beta))
    assert_matches(model(data), expected.numpy(), 1e-5)
    with pytest.raises(relay.Error, match="gamma has 6 elements, but axis 1 of the data has 3"):
        model(data[:, :3])
