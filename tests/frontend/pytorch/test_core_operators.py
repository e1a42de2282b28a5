"""PyTorch's core operator set, complex numbers, sizes that depend on data, and control flow, against eager PyTorch."""

import math

import pytest
import torch
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan
from torch.nn import functional as F

import relay_ops as relay
from relay_ops.frontend.pytorch.walk import is_supported
from tests.frontend.pytorch.eager import Lambda, assert_same, compiled, image, interpreted

STORAGE = "it tells how PyTorch stores a tensor, and an export holds its answer as a formula of sizes"
LEFT_OUT = {
    "atan2.out": "an export has the form that returns its result",
    "sym_stride.int": STORAGE,
    "sym_storage_offset.default": STORAGE,
    "sym_is_contiguous.default": STORAGE,
    "col2im.default": "PyTorch decomposes it, which the family `core` checks",
}


def test_every_core_operator_has_a_converter_or_a_reason():
    names = {name[6:].partition(".")[0] for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")}
    packets = (getattr(torch.ops.aten, name) for name in names | {name.partition(".")[0] for name in LEFT_OUT})
    core = [
        op for packet in packets for name in packet.overloads() if torch.Tag.core in (op := getattr(packet, name)).tags
    ]
    missing = {str(op).removeprefix("aten.") for op in core if not is_supported(op)}
    assert len(core) > 150
    assert {name for name in missing if "_backward" not in name} == set(LEFT_OUT)


def core(x):
    rows, places = x[0], (x[1].abs() * 9).long() % 3
    ids, table = places.flatten(), x[:, 0, :3].repeat(2, 1)
    offsets = torch.tensor([0, 2, 2, 5])
    return {
        "atan2": [torch.atan2(x[0], x[1]), torch.hypot(x[0], x[1]), x.angle()],
        "scatter_reduce": [
            data.scatter_reduce(1, places, data + 2, how, include_self=own)
            for how in ("sum", "prod", "mean", "amax", "amin")
            for own in (True, False)
            for data in (rows, rows.long())
        ],
        "distances": [torch.cdist(x, x[:1] * 2, order) for order in (1, 2, math.inf)],
        "bags": [F.embedding_bag(ids, table, offsets, mode=mode, padding_idx=1) for mode in ("sum", "mean", "max")],
        "weighted bags": F.embedding_bag(ids, table, offsets, mode="sum", per_sample_weights=rows.flatten()),
        "masked_scatter": x.masked_scatter(rows > 0, x * 2),
        "searching": [torch.bucketize(x, torch.tensor([-1.0, 0, 1])), torch.searchsorted(x.sort()[0], x, right=True)],
        "ranks": [*x.median(1), x.median(), *x.kthvalue(2, keepdim=True), *x.log().median(2)],
        "bits": [x.copysign(-rows), (x * 9).long() << places * 40 - 1, (x * 99).int() >> places.int() * 20],
        "einsum": torch.einsum("bij, bkj -> bik", x, x),
        "fold": F.fold(x[:, [0, 1, 2, 3]], (2, x.shape[2] + 1), 2),
    }


def transforms(x):
    z, fft = torch.complex(x, x.flip(1)), torch.fft
    results = {
        "fft": [fft.fft(x), fft.ifft(z, dim=1), fft.fft(z, 8, norm="ortho"), fft.ifft(x, norm="forward")],
        "real": [fft.rfft(x), fft.rfft(x, 6, 1), fft.irfft(z), fft.irfft(z, 7, 1), fft.irfft(x, norm="ortho")],
        "hermitian": [fft.hfft(z), fft.ihfft(x), fft.hfft2(z, norm="ortho"), fft.ihfft2(x)],
        "planes": [
            fft.fft2(x),
            fft.rfft2(x, (4, 9)),
            fft.irfft2(z, x.shape[1:]),
            fft.ifftn(z),
            fft.rfftn(x, dim=(2, 0)),
        ],
        "shifts": [fft.fftshift(z), fft.ifftshift(x, 2), fft.fftfreq(x.shape[1]), fft.rfftfreq(x.shape[2], 0.5)],
    }
    return as_real(results)


def short_time(x):
    signal, window = x.flatten(1), torch.hann_window(8)
    spectra = torch.stft(signal, 8, 2, window=window, return_complex=True)
    other = {"n_fft": 7, "hop_length": 3, "win_length": 5, "window": torch.hamming_window(5), "normalized": True}
    wide = torch.stft(signal[0], **other, onesided=False, return_complex=True)
    results = {
        "stft": [spectra, wide, torch.stft(signal, 6, center=False, window=torch.ones(6), return_complex=True)],
        "istft": [torch.istft(spectra * 1j, 8, 2, window=window), torch.istft(wide, **other, return_complex=True)],
        "length": torch.istft(spectra, 8, 2, window=window, length=signal.shape[1]),
    }
    return as_real(results)


def complex_numbers(x):
    z, w = torch.complex(x[0], x[1]), torch.view_as_complex(torch.stack([x[1], x[0] * 2], -1))
    filled = torch.zeros(2, *z.shape, dtype=torch.cfloat)
    filled[1, :2] = z[:2] * w[-2:]
    filled.imag[0] = x[0]
    filled[:, 0] *= 2j
    results = {
        "arithmetic": [z + w, 1 - z, z * w.conj(), z / w, x / z, z / 2, z * (1 + 2j), x + 1j * x, -z, z**2, z**0.3],
        "polar": [z.abs(), z.angle(), torch.polar(x[0], x[1]), z.exp(), z.log(), z.sgn(), z.real, z.conj().imag + 0],
        "moving": [z[1:, ::2].T, torch.cat([z, x[0]]), F.pad(z, (1, 2)), torch.where(x[0] > 0, z, 2), *filled.unbind()],
        "products": [z @ w.mH, torch.einsum("ij,kj,k->ik", z, w, w[:, 0]), z.sum(0), z.mean(), z.norm(dim=1)],
        "converting": [x.to(torch.cfloat), z.to(torch.cdouble), torch.ones_like(z)],
    }
    return as_real(results)


def as_real(results):
    def real(x):
        return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x

    return torch.utils._pytree.tree_map(real, results)


def selecting(x):
    mask, classes, written = x > 1, (x[0].abs() * 2).long(), x.clone()
    written[mask] = x[mask] * 2
    count = mask.sum().item()
    return {
        "nonzero": [mask.nonzero(), *torch.where(mask[0]), torch.nonzero_static(mask, size=4)],
        "masks": [x[mask], x[:, mask[0]], x[0][mask[0, :, 0]].sum(1), x.masked_select(mask[1]), written],
        "unique": [*classes.unique(return_inverse=True, return_counts=True), x[mask].round().unique()],
        "rows": [*classes[:, [0, 1]].unique(dim=0, return_inverse=True, return_counts=True)],
        "runs": [*classes.unique_consecutive(return_inverse=True, return_counts=True)],
        "item": [torch.arange(count), x * x.max().item(), torch.zeros(count, 2)],
        "repeats": [x.repeat_interleave(classes[0], dim=2), torch.bincount(classes[0], minlength=2)],
        "pairs": F.pdist(x[0]),
    }


def control(x):
    def written(x):
        y = x.clone()
        y[0] *= 2
        return y

    def halve(count, x):
        return count + 1, x / 2

    return {
        "on data": torch.cond(x.sum() > 0, written, lambda x: x.sin(), (x,)),
        "on a size": torch.cond(x.shape[1] > 6, lambda x: x.amax(1), lambda x: x.sum(1), (x,)),
        "while": torch.while_loop(lambda count, x: x.abs().max() > 0.1, halve, (torch.tensor(0), x)),
        "scan": scan(lambda total, row: (total + row, total * row), x[0, 0] * 0, x[1]),
        "map": map_rows(lambda row, other: row * other.sum(), x[0], x[1] * 2),
    }


FAMILIES = [core, transforms, short_time, complex_numbers, selecting, control]
COMPILED = [short_time, selecting, control]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_at_free_sizes(family):
    model = Lambda(family)
    imported = relay.frontend.from_pytorch(model, [("x", (2, None, None))])
    run = compiled(*imported) if family in COMPILED else interpreted(*imported)
    for x in (image(2, 5, 6), image(2, 8, 11), -image(2, 8, 11), image(2, 4, 7) / 10):
        assert_same(run, model, x)


@pytest.mark.parametrize("family", [core, transforms, complex_numbers])
def test_a_family_after_pytorch_has_decomposed_it(family):
    model, x = Lambda(family), image(2, 5, 6)
    program = torch.export.export(model, (x,)).run_decompositions()
    assert_same(interpreted(*relay.frontend.from_pytorch(program)), model, x)


def test_angles_and_lengths_of_zeros_and_infinities():
    values = torch.tensor([0.0, -0.0, 1, -2, 1e-30, 1e30, math.inf, -math.inf, math.nan])
    model = Lambda(lambda x: [torch.atan2(x[:, None], x), torch.hypot(x[:, None], x).log()])
    assert_same(compiled(*relay.frontend.from_pytorch(model, [("x", (None,))])), model, values)


def test_a_complex_result_is_refused():
    with pytest.raises(relay.Error, match=r"return torch\.view_as_real of it"):
        relay.frontend.from_pytorch(Lambda(torch.fft.fft), [("x", (4,))])


def test_only_the_branch_that_runs_is_checked():
    def fill(x, source):
        return torch.cond(x.sum() > 0, lambda x, s: x.masked_scatter(x > 0, s), lambda x, s: x * 2, (x, source))

    model, source = Lambda(fill), torch.tensor([7.0, 8])
    run = compiled(*relay.frontend.from_pytorch(model, [("x", (4,)), ("source", (2,))]))
    for x in ([1.0, -1, 0, 2], [1.0, 1, 1, -9]):
        assert_same(run, model, torch.tensor(x), source)
    with pytest.raises(relay.Error, match="the source has fewer elements than the mask picks"):
        run(torch.ones(4), source)
