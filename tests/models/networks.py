"""Small networks with the blocks of well-known vision models, and their export to ONNX."""

import io
import warnings

import onnx
import torch
from torch import nn
from torch.nn import functional


class Network(nn.Module):
    """`forward` takes the layers, as a list, and the input."""

    def __init__(self, forward, *layers):
        super().__init__()
        self._forward, self.layers = forward, nn.ModuleList(layers)

    def forward(self, x):
        return self._forward(self.layers, x)


def conv(channels, filters, size=3, stride=1, groups=1, then=nn.ReLU):
    norm = nn.BatchNorm2d(filters)
    nn.init.normal_(norm.running_mean, std=0.1)
    layer = nn.Conv2d(channels, filters, size, stride, size // 2, groups=groups, bias=False)
    nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(layer, norm, then())


def residual(*layers):
    return Network(lambda m, x: x + m[0](x), nn.Sequential(*layers))


def branches(*layers):
    return Network(lambda m, x: torch.cat([layer(x) for layer in m], 1), *layers)


def excitation(channels, gate):
    weights = nn.AdaptiveAvgPool2d(1), nn.Conv2d(channels, 4, 1), nn.ReLU(), nn.Conv2d(4, channels, 1), gate()
    return Network(lambda m, x: x * m[0](x), nn.Sequential(*weights))


def classes(channels):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(channels, 10))


def resnet():
    shortcut = Network(lambda m, x: (m[0](x) + m[1](x)).relu(), conv(16, 24, 3, 2, 4), conv(16, 24, 1, 2))
    return nn.Sequential(conv(3, 16, 7, 2), nn.MaxPool2d(3, 2, 1), shortcut, classes(24))


def mobilenet():
    """With blocks of versions 2 and 3, and of EfficientNet."""
    return nn.Sequential(
        conv(3, 8, 3, 2, then=nn.Hardswish),
        residual(conv(8, 24, 1, then=nn.ReLU6), conv(24, 24, 5, 1, 24, nn.SiLU), conv(24, 8, 1, then=nn.Identity)),
        excitation(8, nn.Hardsigmoid),
        classes(8),
    )


def shufflenet():
    def block(m, x):
        kept, changed = x.chunk(2, dim=1)
        x = torch.cat([kept, m[0](changed)], 1)
        batch, channels, height, width = x.size()
        return x.view(batch, 2, channels // 2, height, width).transpose(1, 2).reshape(batch, -1, height, width)

    mean = Network(lambda m, x: x.mean([2, 3]))
    return nn.Sequential(conv(3, 12, 3, 2), Network(block, conv(6, 6, 3, 1, 6)), conv(12, 20, 1), mean)


def densenet():
    layer = nn.Sequential(nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 4, 3, padding=1))
    return nn.Sequential(conv(3, 8), branches(nn.Identity(), layer), nn.BatchNorm2d(12), nn.ReLU(), nn.AvgPool2d(2))


def inception():
    wide = nn.Sequential(nn.Conv2d(8, 6, (1, 7), padding=(0, 3)), nn.Conv2d(6, 5, (7, 1), padding=(3, 0)))
    return nn.Sequential(
        nn.Conv2d(3, 8, 5, 2),
        nn.LocalResponseNorm(5, alpha=0.5),
        nn.MaxPool2d(3, 2, ceil_mode=True),
        branches(wide, nn.AvgPool2d(3, 1, 1)),
    )


def convnext():
    def block(m, x):
        return x + m[1](m[0](x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)

    mixer = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16))
    return nn.Sequential(nn.Conv2d(3, 16, 4, 4), Network(block, nn.Conv2d(16, 16, 7, padding=3, groups=16), mixer))


def unet():
    """It pads what it has enlarged, and so takes odd sizes."""

    def forward(m, x):
        skip = m[0](x)
        up = m[2](m[1](functional.max_pool2d(skip, 2)))
        rows, columns = skip.size(2) - up.size(2), skip.size(3) - up.size(3)
        up = functional.pad(up, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])
        logits = m[3](torch.cat([skip, up], 1))
        return functional.interpolate(logits, size=x.shape[2:], mode="bilinear").softmax(1)

    return Network(forward, conv(3, 8, 3, 2), conv(8, 16), nn.ConvTranspose2d(16, 8, 2, 2), nn.Conv2d(16, 5, 1))


def vocoder():
    """Convolutions along one axis, which is all of the image's pixels."""
    layers = nn.Conv1d(3, 8, 5, 2, 2), nn.LeakyReLU(), nn.ConvTranspose1d(8, 8, 4, 2, 1), nn.Conv1d(8, 4, 3, dilation=2)
    return Network(lambda m, x: m[0](x.flatten(2)), nn.Sequential(*layers))


def yolov5():
    def forward(m, x):
        x = m[0](torch.cat([x[..., ::2, ::2], x[..., 1::2, ::2], x[..., ::2, 1::2], x[..., 1::2, 1::2]], 1))
        x = m[1](torch.cat([x, functional.max_pool2d(x, 5, 1, 2)], 1))
        batch, _, height, width = x.shape
        x = x.view(batch, 3, 7, height, width).permute(0, 1, 3, 4, 2).contiguous()
        rows, columns = torch.meshgrid(torch.arange(height).float(), torch.arange(width).float(), indexing="ij")
        grid = torch.stack((columns, rows), 2).expand(1, 3, height, width, 2) - 0.5
        centre, size, scores = x.sigmoid().split((2, 2, 3), 4)
        return torch.cat(((centre * 2 + grid) / 16, (size * 2) ** 2, scores), 4).view(batch, -1, 7)

    return Network(forward, conv(12, 8, 3, 2, then=nn.SiLU), nn.Conv2d(16, 21, 1))


def yolov8():
    def forward(m, x):
        coarse = m[0](x)
        levels = [m[1](level) for level in (functional.interpolate(coarse, scale_factor=2), coarse)]
        anchors = []
        for level in levels:
            rows, columns = torch.meshgrid(*(torch.arange(n).float() + 0.5 for n in level.shape[2:]), indexing="ij")
            anchors.append(torch.stack((columns, rows), -1).view(-1, 2))
        anchors = torch.cat(anchors).transpose(0, 1).unsqueeze(0)
        boxes, scores = torch.cat([level.view(x.size(0), 19, -1) for level in levels], 2).split((16, 3), 1)
        batch, _, count = boxes.shape
        before, after = (
            m[2](boxes.view(batch, 4, 4, count).transpose(2, 1).softmax(1)).view(batch, 4, count).chunk(2, 1)
        )
        return torch.cat((anchors - before, anchors + after), 1), scores.sigmoid()

    return Network(forward, conv(3, 8, 5, 4, then=nn.SiLU), nn.Conv2d(8, 19, 1), nn.Conv2d(4, 1, 1, bias=False))


def esrgan():
    def dense(m, x):
        return m[1](torch.cat([x, functional.leaky_relu(m[0](x), 0.2)], 1)) * 0.2 + x

    return nn.Sequential(
        nn.PixelUnshuffle(2),
        Network(dense, nn.Conv2d(12, 8, 3, padding=1), nn.Conv2d(20, 12, 3, padding=1)),
        nn.Upsample(scale_factor=2),
        nn.Conv2d(12, 12, 3, padding=1),
        nn.PReLU(12),
        nn.PixelShuffle(2),
    )


def style_transfer():
    return nn.Sequential(
        nn.ReflectionPad2d(4),
        nn.Conv2d(3, 16, 9, 2),
        nn.InstanceNorm2d(16, affine=True),
        nn.ReLU(),
        nn.ConvTranspose2d(16, 8, 3, 2, 1, output_padding=1),
        nn.GroupNorm(2, 8),
        nn.Conv2d(8, 3, 3, padding=1, padding_mode="replicate"),
        nn.Tanh(),
    )


def exported(make, opset, *, dynamic=True):
    """Its input is `x`, an RGB image in NCHW."""
    torch.manual_seed(0)
    file, axes = io.BytesIO(), {"x": {0: "N", 2: "H", 3: "W"}} if dynamic else None
    options = {"input_names": ["x"], "dynamic_axes": axes, "opset_version": opset, "dynamo": False}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(make().eval(), torch.zeros(1, 3, 32, 32), file, **options)
    return onnx.load_from_string(file.getvalue())
