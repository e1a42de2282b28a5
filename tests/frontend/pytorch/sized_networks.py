"""Small networks that branch on their sizes, or work with them, in the ways that published ones do."""

import torch
from torch import nn
from torch.nn import functional as F


class UNet(nn.Module):
    """Resizes on a mismatch at each level."""

    def __init__(self, levels=4, width=4):
        super().__init__()
        self.downs = nn.ModuleList(nn.Conv2d(width if level else 3, width, 3, padding=1) for level in range(levels))
        self.ups = nn.ModuleList(nn.ConvTranspose2d(width, width, 2, 2) for _ in range(levels))
        self.mixes = nn.ModuleList(nn.Conv2d(2 * width, width, 1) for _ in range(levels))
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        skips = []
        for down in self.downs:
            skips.append(self.relu(down(x)))
            x = F.max_pool2d(skips[-1], 2)
        for up, mix in zip(self.ups, self.mixes, strict=True):
            x, skip = up(x), skips.pop()
            if x.shape != skip.shape:
                x = F.interpolate(x, size=skip.shape[2:], mode="bilinear", align_corners=False)
            x = self.relu(mix(torch.cat([skip, x], dim=1)))
        return x


class WindowBlock(nn.Module):
    def __init__(self, width, window, shift):
        super().__init__()
        self.window, self.shift = window, shift
        self.norm, self.qkv, self.out = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.bias = nn.Parameter(torch.randn(window**2, window**2))

    def split(self, x):
        b, h, w, c = x.shape
        x = x.view(b, h // self.window, self.window, w // self.window, self.window, c)
        return x.permute(0, 1, 3, 2, 4, 5).contiguous().view(-1, self.window**2, c)

    def mask(self, h, w):
        regions, number = torch.zeros(1, h, w, 1), 0
        spans = (slice(0, -self.window), slice(-self.window, -self.shift), slice(-self.shift, None))
        for rows in spans:
            for columns in spans:
                regions[:, rows, columns, :] = number
                number += 1
        regions = self.split(regions).squeeze(-1)
        return (regions.unsqueeze(1) != regions.unsqueeze(2)) * -100.0

    def forward(self, x):
        shortcut, (_, h, w, c) = x, x.shape
        x = self.norm(x)
        pad_h, pad_w = (self.window - h % self.window) % self.window, (self.window - w % self.window) % self.window
        if pad_h or pad_w:
            x = F.pad(x, (0, 0, 0, pad_w, 0, pad_h))
        _, hp, wp, _ = x.shape
        if self.shift > 0:
            x = torch.roll(x, (-self.shift, -self.shift), (1, 2))
        q, k, v = self.qkv(self.split(x)).chunk(3, -1)
        scores = q @ k.transpose(1, 2) * c**-0.5 + self.bias
        if self.shift > 0:
            scores = scores + self.mask(hp, wp)
        x = self.out(scores.softmax(-1) @ v).view(1, hp // self.window, wp // self.window, self.window, self.window, c)
        x = x.permute(0, 1, 3, 2, 4, 5).reshape(1, hp, wp, c)
        if self.shift > 0:
            x = torch.roll(x, (self.shift, self.shift), (1, 2))
        if pad_h > 0 or pad_w > 0:
            x = x[:, :h, :w, :].contiguous()
        return shortcut + x


class Restorer(nn.Module):
    """Attends within windows, and pads to them in each block."""

    def __init__(self, width=4):
        super().__init__()
        self.head, self.tail = nn.Conv2d(3, width, 3, padding=1), nn.Conv2d(width, 12, 3, padding=1)
        self.blocks = nn.Sequential(WindowBlock(width, 3, 0), WindowBlock(width, 4, 2))

    def forward(self, x):
        x = self.head(x)
        return F.pixel_shuffle(self.tail(x + self.blocks(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)), 2)


def warp(frame, flow):
    _, _, h, w = frame.shape
    rows, columns = torch.meshgrid(torch.linspace(-1, 1, h), torch.linspace(-1, 1, w), indexing="ij")
    steps = torch.stack([flow[:, 0] * 2 / max(w - 1, 1), flow[:, 1] * 2 / max(h - 1, 1)], dim=-1)
    return F.grid_sample(frame, torch.stack([columns, rows], -1) + steps, padding_mode="border", align_corners=True)


class Flow(nn.Module):
    """Estimates a flow at half the size, on frames that it pads to a multiple of 4, and warps by it."""

    def __init__(self):
        super().__init__()
        self.coarse, self.fine = nn.Conv2d(6, 2, 3, 2, 1), nn.Conv2d(6, 2, 3, padding=1)

    def forward(self, first, second):
        h, w = first.shape[-2:]
        if h % 4 != 0 or w % 4 != 0:
            sides = (0, -w % 4, 0, -h % 4)
            first, second = F.pad(first, sides, mode="replicate"), F.pad(second, sides, mode="replicate")
        pair = torch.cat([first, second], 1)
        small = F.interpolate(pair, size=(int(pair.shape[2] * 0.5), int(pair.shape[3] * 0.5)), mode="bilinear")
        flow = F.interpolate(self.coarse(small), size=pair.shape[2:], mode="bilinear")
        flow = flow + self.fine(torch.cat([first, warp(second, flow)], 1))
        return warp(second, flow)[..., :h, :w], flow[..., :h, :w]


def is_the_same(first, second):
    """For a model in another file."""
    return first is second
