"""Networks that work on spectra, as they are usually written, at several sizes from one import."""

import torch
from torch import nn

import relay_ops as relay
from tests.frontend.pytorch.eager import assert_same, compiled, image, interpreted, trained

torch.manual_seed(0)


class SpectralConvolution(nn.Module):
    """A 1x1 convolution whose channels are the real and imaginary parts of each frequency."""

    def __init__(self, channels):
        super().__init__()
        self.mix = nn.Sequential(nn.Conv2d(2 * channels, 2 * channels, 1), nn.BatchNorm2d(2 * channels), nn.ReLU(True))

    def forward(self, x):
        batch = x.shape[0]
        spectrum = torch.fft.rfftn(x, dim=(-2, -1), norm="ortho")
        parts = torch.stack((spectrum.real, spectrum.imag), dim=-1).permute(0, 1, 4, 2, 3).contiguous()
        parts = self.mix(parts.view((batch, -1, *parts.size()[3:])))
        parts = parts.view((batch, -1, 2, *parts.size()[2:])).permute(0, 1, 3, 4, 2).contiguous()
        spectrum = torch.complex(parts[..., 0], parts[..., 1])
        return torch.fft.irfftn(spectrum, s=x.shape[-2:], dim=(-2, -1), norm="ortho")


class Inpainter(nn.Module):
    """Half of its channels see their neighbours, and half the whole image."""

    def __init__(self):
        super().__init__()
        self.down = nn.Conv2d(3, 8, 3, 2, 1, padding_mode="reflect")
        self.near, self.far = nn.Conv2d(8, 4, 3, padding=1), SpectralConvolution(4)
        self.up = nn.ConvTranspose2d(8, 3, 3, 2, 1, 1)

    def forward(self, x):
        height, width = x.shape[-2:]
        if height % 4 or width % 4:
            x = nn.functional.pad(x, (0, -width % 4, 0, -height % 4), mode="replicate")
        x = self.down(x).relu()
        x = x + torch.cat([self.near(x), self.far(x[:, 4:])], 1)
        return self.up(x).sigmoid()[..., :height, :width]


class NeuralOperator(nn.Module):
    """Complex weights for the lowest frequencies. The others are dropped."""

    def __init__(self):
        super().__init__()
        self.low, self.high = (nn.Parameter(torch.randn(3, 2, 2, 3, dtype=torch.cfloat)) for _ in range(2))

    def forward(self, x):
        spectrum = torch.fft.rfft2(x)
        kept = torch.zeros(x.size(0), 2, x.size(-2), x.size(-1) // 2 + 1, dtype=torch.cfloat, device=x.device)
        kept[:, :, :2, :3] = torch.einsum("bixy,ioxy->boxy", spectrum[:, :, :2, :3], self.low)
        kept[:, :, -2:, :3] = torch.einsum("bixy,ioxy->boxy", spectrum[:, :, -2:, :3], self.high)
        return torch.fft.irfft2(kept, s=(x.size(-2), x.size(-1)))


def test_a_fourier_convolution_network():
    model = trained(Inpainter())
    run = compiled(*relay.frontend.from_pytorch(model, [("x", (None, 3, None, None))]))
    for batch, *size in ((1, 16, 24), (2, 25, 43), (1, 12, 9), (1, 2, 3)):
        assert_same(run, model, image(batch, 3, *size))


def test_complex_weights_and_writes_to_a_spectrum():
    model = NeuralOperator()
    run = interpreted(*relay.frontend.from_pytorch(model, [("x", (2, 3, None, None))]))
    for size in ((8, 8), (7, 13), (3, 6)):
        assert_same(run, model, image(2, 3, *size))
