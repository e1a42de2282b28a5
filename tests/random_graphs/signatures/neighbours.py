"""Operators that read around each pixel, other than plain convolutions and pools; and those that spread or queue."""

import math

import numpy as np

import relay_ops as relay
from relay_ops.dtypes import FLOATS
from tests.random_graphs.draft import require
from tests.random_graphs.signatures import signature
from tests.random_graphs.tolerance import epsilon, peak, selecting, stored

# Of a bilinear sample and its mask.
_ROUNDINGS = 8


def _correlation_error(attrs, operands, errors, result):
    a, b = map(peak, operands)
    gain, term = (a + b + sum(errors), a * b) if attrs.is_multiply else (1, a + b)
    terms = operands[0].shape[attrs.get("layout", "NHWC").index("C")] * attrs.kernel_size**2
    return stored(gain * sum(errors) + (terms + 2) * epsilon(result.dtype) * term, result)


@signature("nn.correlation", "nn.unpadded_correlation", dtypes=FLOATS, ranks=[4], weight=0.5, error=_correlation_error)
def _correlation(draft, x, name):
    attrs = {
        "kernel_size": draft.choice([1, 3]),
        "max_displacement": draft.randint(0, 2),
        "is_multiply": draft.chance(),
    }
    attrs |= {"stride1": draft.randint(1, 2), "stride2": draft.randint(1, 2)}
    axes, padding = [1, 2], 0
    if name == "nn.correlation":
        (attrs["layout"], axes), padding = draft.layout(x, "HW", packs=False), draft.randint(0, 3)
        attrs["padding"] = [padding, padding]
    require(np.min(draft.lengths(x, axes)) + 2 * padding >= 2 * attrs["max_displacement"] + attrs["kernel_size"])
    return [x, draft.input([draft.data(shape, draft.dtype(x)) for shape in draft.shapes(x)])], attrs


def _deformable_error(attrs, operands, errors, result):
    """Offsets are eighths, so every position is exact, and masks are under 2. Samples are stored before their sum."""
    size = 2 * peak(operands[0])
    sample = 2 * errors[0] + (_ROUNDINGS * epsilon(result.dtype) + float(np.finfo(result.dtype).eps)) * size
    sample += float(np.finfo(result.dtype).smallest_subnormal)
    if "blocks" in attrs:
        return stored(sample, result)
    terms = operands[-1].size // operands[-1].shape[attrs.kernel_layout.index("O")]
    return stored(terms * peak(operands[-1]) * (sample + terms * epsilon(result.dtype) * size), result)


_DEFORMABLE = [f"nn.{prefix}deformable_{kind}" for prefix in ("", "modulated_") for kind in ("columns", "conv2d")]


@signature(*_DEFORMABLE, dtypes=FLOATS, ranks=[4], weight=0.5, error=_deformable_error)
def _deformable(draft, x, name):
    layout, axes = ("NHWC", [1, 2]) if name.endswith("columns") else draft.layout(x, "HW", packs=False)
    channels, window = draft.steady(x, layout.index("C")), [draft.randint(1, 3) for _ in axes]
    require(channels <= 64 and np.max(draft.lengths(x, axes)) <= 40)
    groups, parts = (draft.choice([count for count in (1, 2, 3) if channels % count == 0]) for _ in range(2))
    attrs = {key: [draft.randint(1, 2) for _ in axes] for key in ("strides", "dilation")}
    attrs |= {"padding": [draft.randint(0, 2) for _ in axes * 2], "deformable_groups": parts, "kernel_size": window}
    room = (
        draft.lengths(x, axes)
        + np.reshape(attrs["padding"], (2, 2)).sum(0)
        - (np.array(window) - 1) * attrs["dilation"]
    )
    require((room >= 1).all())
    generator = np.random.default_rng(draft.getrandbits(64))

    def eighths(per_tap, name):
        arrays = []
        for shape, (height, width) in zip(draft.shapes(x), (room - 1) // attrs["strides"] + 1, strict=True):
            dims = {"N": shape[layout.index("N")], "H": height, "W": width, "C": parts * math.prod(window) * per_tap}
            arrays.append((generator.integers(-15, 16, [dims[axis] for axis in layout]) / 8).astype(draft.dtype(x)))
        return draft.input(arrays, name)

    images = [x, eighths(2, "offset"), *([eighths(1, "mask")] if "modulated" in name else [])]
    if name.endswith("columns"):
        return images, {**attrs, "blocks": [parts, channels // parts]}
    weight = draft.data([groups * draft.randint(2, 5), channels // groups, *window], draft.dtype(x))
    return [*images, relay.const(weight / np.abs(weight).max())], {**attrs, "groups": groups, "data_layout": layout}


@signature("image.dilation2d", dtypes=["float32", "float64", "uint8"], ranks=[4], weight=0.5)
def _dilation2d(draft, x, name):
    layout, axes = draft.layout(x, "HW", packs=False)
    kernel = {"I": draft.steady(x, layout.index("C")), "H": draft.randint(1, 3), "W": draft.randint(1, 3)}
    attrs = {key: [draft.randint(1, 2) for _ in axes] for key in ("strides", "dilations")}
    attrs |= {"padding": [draft.randint(1, 2) for _ in axes * 2], "kernel_layout": draft.choice(["IHW", "HWI"])}
    require(np.min(draft.lengths(x, axes)) >= 3)
    weight = draft.constant([kernel[axis] for axis in attrs["kernel_layout"]], draft.dtype(x))
    return [x, weight], {**attrs, "data_layout": layout}


@signature("nn.dilate", weight=0.5, error=selecting)
def _dilate(draft, x, name):
    strides = [draft.choice([1, 1, 1, 2, 3]) for _ in range(draft.rank(x))]
    return [x], {"strides": strides, "dilation_value": draft.choice([0, 1])}


@signature("nn.fifo_buffer", weight=0.5, error=selecting)
def _fifo_buffer(draft, x, name):
    axis, shapes = draft.randrange(-draft.rank(x), draft.rank(x)), list(map(list, draft.shapes(x)))
    for shape in shapes:
        shape[axis] = draft.randint(1, 9)
    return [x, draft.input([draft.data(shape, draft.dtype(x)) for shape in shapes], "buffer")], {"axis": axis}
