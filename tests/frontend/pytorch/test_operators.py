"""Each converter, and the network operators under it, against eager PyTorch. A family is one module."""

import copy

import pytest
import torch
import torch.ao.quantization.fx._decomposed
from torch import nn
from torch.nn import functional as F

import relay_ops as relay
from tests.frontend.pytorch.eager import Lambda, assert_same, compiled, image, interpreted, trained

torch.manual_seed(0)
QUANTISED = torch.ops.quantized_decomposed


def layers(**modules):
    return Lambda(lambda x, **given: {name: layer(x) for name, layer in given.items()}, **modules)


def volume(x):
    return x.unflatten(1, (2, 2))


CONVOLUTIONS = layers(
    grouped=nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 2), (1, 2), groups=2),
    multiplier=nn.Conv2d(4, 8, 3, groups=4, bias=False),
    same=nn.Conv2d(4, 3, (2, 4), padding="same", dilation=(3, 1)),
    reflected=nn.Conv2d(4, 3, 3, padding=1, padding_mode="reflect"),
    transposed=nn.ConvTranspose2d(4, 6, 3, 2, 1, (1, 0), groups=2, dilation=(1, 2)),
    sized=Lambda(lambda x, up: up(x, output_size=[2 * n for n in x.shape[2:]]), up=nn.ConvTranspose2d(4, 2, 3, 2, 1)),
    row=nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 2, 3, 2, 1), nn.ConvTranspose1d(2, 3, 4, 3, 1, 2)),
    solid=nn.Sequential(Lambda(volume), nn.Conv3d(2, 3, 2, 1, 1), nn.ConvTranspose3d(3, 2, 2, 2, 0, 1)),
    unbatched=Lambda(lambda x, conv: conv(x[0]), conv=nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 2, 1))),
)


def pooling(x):
    peaks, indices = F.max_pool2d(x.round(), 3, 2, 1, return_indices=True)
    return {
        "max": F.max_pool2d(x, (3, 2), 2, 1, (1, 2), ceil_mode=True),
        "padding counted": F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        "padding not counted": F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        "divisor": F.avg_pool2d(x, 2, divisor_override=3),
        "adaptive": [F.adaptive_avg_pool2d(x, (3, 6)), F.adaptive_max_pool2d(x, (2, 5))],
        "one axis free": F.adaptive_avg_pool2d(x, (None, 1)),
        "row": [F.avg_pool1d(x[0], 2), F.adaptive_avg_pool1d(x[0], 3)],
        "volume": [F.max_pool3d(volume(x), 2), F.avg_pool3d(volume(x), 2, 1, 1), F.adaptive_avg_pool3d(volume(x), 2)],
        "indices": [indices, F.max_unpool2d(peaks, indices, 3, 2, 1, x.shape[2:])],
    }


NORMS = layers(
    batch=nn.BatchNorm2d(4, eps=1e-3),
    bare=nn.BatchNorm2d(4, affine=False),
    of_the_batch=nn.BatchNorm2d(4, track_running_stats=False),
    instance=nn.InstanceNorm2d(4, affine=True),
    tracked=nn.InstanceNorm2d(4, track_running_stats=True),
    group=nn.GroupNorm(2, 4),
    layer=nn.Sequential(Lambda(lambda x: x.movedim(1, -1)), nn.LayerNorm(4), nn.RMSNorm(4)),
    whole=Lambda(lambda x: F.layer_norm(x, x.shape[1:])),
    local=nn.LocalResponseNorm(3, 0.5),
    unit=Lambda(F.normalize),
    slopes=nn.Sequential(nn.PReLU(4), nn.PReLU()),
    soft=nn.Sequential(nn.Softmax(1), nn.Dropout(), nn.Dropout2d(), nn.LogSoftmax(3)),
)


def elementwise(x):
    whole = (x * 9).long()
    activations = (F.relu6, F.silu, F.mish, F.selu, F.celu, F.elu, F.gelu, F.hardswish, F.hardsigmoid, F.logsigmoid)
    return {
        **{function.__name__: function(x * 3) for function in (*activations, F.softsign, F.tanhshrink, F.hardtanh)},
        "with options": [
            F.gelu(x, approximate="tanh"),
            F.softplus(x, 2, 1),
            F.leaky_relu(x, 0.2),
            F.threshold(x, 0.1, 2),
        ],
        "scaled": [torch.add(x, whole, alpha=2), 1 - x, 2 / x.exp(), x.abs() ** 0.3, 2**x, x.square(), x.exp2()],
        "integers": [
            whole / 4,
            whole // 4,
            whole % 4,
            whole.fmod(4),
            whole.div(4, rounding_mode="trunc"),
            whole.byte(),
        ],
        "promoted": [whole > 0.5, whole * 0.5, x.double() + x, (x > 0) * x, (x > 0) + (x > 1), whole.int() == whole],
        "masks": [(x > 0) & ~(x > 1), x.masked_fill(x < 0, 7), torch.where(x > 0, x, 0.5), x.log().isnan()],
        "clamped": [x.clamp(-0.5, 0.25), x.clamp(min=0), x.clamp(max=x[:, :1]), whole.clamp(0, 3), (x * 4).round()],
        "mixed": [torch.lerp(x, x.sin(), 0.3), torch.addcmul(x, x, x.cos(), value=0.5), F.glu(x, 1), x / x.shape[2]],
    }


def resizing(x):
    grid = F.affine_grid(x[:, :2, 0, :3] / 2, (2, 1, 5, 6), align_corners=False)
    return {
        **{mode: F.interpolate(x, scale_factor=1.7, mode=mode) for mode in ("nearest-exact", "bilinear", "bicubic")},
        "nearest": F.interpolate(x, scale_factor=2),
        "corners": F.interpolate(x, (x.shape[3], 5), mode="bilinear", align_corners=True),
        "recomputed": F.interpolate(x, scale_factor=(0.7, 1.3), mode="bilinear", recompute_scale_factor=True),
        **{f"smooth {m}": F.interpolate(x, (4, 5), mode=m, antialias=True) for m in ("bilinear", "bicubic", "lanczos")},
        "area": F.interpolate(x, scale_factor=0.5, mode="area"),
        "linear": F.interpolate(x[0], 9, mode="linear"),
        "trilinear": F.interpolate(volume(x), scale_factor=2, mode="trilinear"),
        "shuffled": [F.pixel_shuffle(x, 2), F.pixel_unshuffle(F.pixel_shuffle(x[0], 2), 2), F.channel_shuffle(x, 2)],
        **{mode: F.pad(x, (1, 2, 3, 0), mode) for mode in ("reflect", "replicate", "circular")},
        "to a multiple": F.pad(x, (0, -x.shape[3] % 8, -1, 2), value=1.5),
        "sampled": [
            F.grid_sample(x, grid, mode, edge, False) for mode, edge in (("bilinear", "zeros"), ("bicubic", "border"))
        ],
    }


def indexing(x):
    rows, height = torch.tensor([2, -1, 0]), x.shape[2]
    return {
        "slices": [x[..., 1::2, :-1], x[:, -1], x[..., height // 2 :, -2], x.narrow(2, -3, 2), x[:, None, 1:3]],
        "parts": [*x.chunk(3, 1), *x.chunk(2, 3), *x.split([1, height - 1], 2), *x.split(3, 1), *x.unbind(1)],
        "joined": [torch.cat([x, x[..., :2].long()], -1), torch.stack([x, -x], -1), x.repeat(1, 1, 2, 1)],
        "views": [
            x.view(2, -1, height),
            x.flatten(2).mT,
            x[0, 0].t(),
            x[:, :1].squeeze(1),
            x[:, :1].expand(-1, 3, -1, -1),
        ],
        "moved": [x.flip(1, 3), x.roll((1, -2), (2, 3)), x.repeat_interleave(2, 2), x.unfold(2, 3, 2), x.tril(1)],
        "diagonals": [x.diagonal(2, 2, 3), x.diagonal(-1, 3, 1), x.diagonal(9)],
        "picked": [x[:, :, rows], x[:, rows, rows], x[:, rows, :, rows], x.index_select(3, rows.abs())],
        "gathered": [x.gather(1, x.argmax(1, keepdim=True)), x.scatter(1, x.argmin(1, keepdim=True), 9.0)],
        "made": [*torch.meshgrid(torch.arange(height), torch.arange(1, 4), indexing="xy"), x.new_ones(height, 2)],
        "filled": [torch.linspace(-1, 1, 5), torch.full_like(x, 2), torch.arange(0.5, height), height],
    }


def writing(x):
    y = x.clone()
    first = y[:, 0]
    y[:, 1:3] = y[:, 1:3].sigmoid() * 2
    y[..., 0] += 1
    y[:, :, 1::2] *= 3
    y[y < -1] = 0
    y[:, torch.tensor([3, 1])] = x[:, :2]
    with torch.no_grad():
        y.mul_(2).clamp_(max=3)
    return first, y


def reducing(x):
    return {
        "sums": [x.sum(), x.sum((1, 3), True), (x > 0).sum(2), x.mean((2, 3)), x.mean(1), x.cumsum(2), x.prod(1)],
        "extremes": [*x.max(1), x.amin((2, 3)), x.max(), x.argmax(), (x > 2).any(1), (x > -2).all()],
        "spreads": [x.var(), x.std((2, 3)), *torch.var_mean(x, 2, correction=2), x.var(1, unbiased=False)],
        "norms": [x.norm(dim=1), x.norm(1, 2), torch.linalg.vector_norm(x, torch.inf, 3), x.logsumexp(1)],
        "sorted": [*x.topk(2, 1), *x.sort(3, descending=True)],
    }


def products(x, dense, attention):
    tokens = x.flatten(2).mT
    return {
        "dense": [dense(tokens), tokens.mT @ tokens, torch.einsum("nchw,ndhw->ncd", x, x)],
        "added": torch.addmm(x[0, 0, 0, :4], tokens[0], dense.weight[:4], beta=0.5, alpha=2),
        "attention": attention(tokens, tokens, tokens, need_weights=False)[0],
        "causal": F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], is_causal=True, enable_gqa=True),
        "masked": F.scaled_dot_product_attention(x, x, x, x[:, :1, :, :1] > 0, scale=0.3),
    }


def quantising(x):
    scales, zeros = torch.tensor([0.1, 0.02, 0.3, 0.01]), torch.tensor([0, 3, -2, 1])
    whole, by_channel = (0.013, 7, 0, 255, torch.uint8), (scales, zeros, 1, -128, 127, torch.int8)
    first, second = QUANTISED.quantize_per_tensor(x, *whole), QUANTISED.quantize_per_channel(x, *by_channel)
    return {
        "tensor": [first, QUANTISED.dequantize_per_tensor(first, *whole)],
        "channel": [second, QUANTISED.dequantize_per_channel(second, *by_channel)],
    }


def of_fixed_size(x):
    """PyTorch cannot export these for every size."""
    return [
        F.max_pool1d(x[0], 3, 2),
        F.avg_pool2d(x, 2, 2, 1, ceil_mode=True),  # drops a last window that would start in the padding
        F.avg_pool2d(x, x.shape[2:]),
        torch.fake_quantize_per_tensor_affine(x, 0.013, 7, 0, 255),
        torch.fake_quantize_per_channel_affine(x, x[0, :, 0, 0].abs() / 9, torch.arange(4).int(), 1, -128, 127),
    ]


FAMILIES = {
    "convolutions": CONVOLUTIONS,
    "norms": NORMS,
    "products": Lambda(products, dense=nn.Linear(4, 5), attention=nn.MultiheadAttention(4, 2, batch_first=True)),
    **{f.__name__: Lambda(f) for f in (pooling, elementwise, resizing, indexing, writing, reducing, quantising)},
}
# The kernels of the other families' operators have tests of their own, against the same reference.
COMPILED = ("convolutions", "norms", "pooling", "writing")


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_with_free_height_and_width(name):
    model = trained(FAMILIES[name])
    imported = relay.frontend.from_pytorch(model, [("x", (2, 4, None, None))])
    for run in [interpreted(*imported), *([compiled(*imported)] if name in COMPILED else [])]:
        for size in ((7, 9), (12, 17)):
            assert_same(run, model, image(2, 4, *size))


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_after_pytorch_has_decomposed_it(name):
    model, x = trained(FAMILIES[name]), image(2, 4, 7, 10)
    program = torch.export.export(model, (x,)).run_decompositions()
    assert_same(interpreted(*relay.frontend.from_pytorch(program)), model, x)


@pytest.mark.parametrize("name", ["resizing", "pooling", "norms"])
def test_float64_keeps_its_precision(name):
    model, x = trained(copy.deepcopy(FAMILIES[name])).double(), image(2, 4, 7, 10).double() / 3
    assert_same(interpreted(*relay.frontend.from_pytorch(torch.export.export(model, (x,)))), model, x)


def test_operators_that_fix_their_sizes():
    model, x = Lambda(of_fixed_size), image(2, 4, 7, 10)
    assert_same(compiled(*relay.frontend.from_pytorch(model, [("x", x.shape)])), model, x)
