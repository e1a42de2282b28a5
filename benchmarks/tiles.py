"""Tiles as people cut them by hand, and the manual's picture of their seams."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import relay_ops as relay
from benchmarks.runtimes import source_runtime
from examples.draw_picture import boat
from relay_ops.plan.bands.settings import Banding, banding

_PICTURE_SIDE, _PICTURE_TILE, _PICTURE_OVERLAP = 288, 96, 16
_GAIN = 10
_CAPTION_HEIGHT, _GAP = 28, 8


def by_tiles(
    run: Callable[[np.ndarray], np.ndarray], image: np.ndarray, out: np.ndarray, side: int, overlap: int
) -> None:
    """Each tile is run with `overlap` more pixels on every side, whose results are dropped."""
    axes = sorted(np.argsort(image.shape)[-2:])
    scale = out.shape[axes[0]] // image.shape[axes[0]]
    for corner in itertools.product(*(range(0, image.shape[axis], side) for axis in axes)):
        read, kept, written = ([slice(None)] * image.ndim for _ in range(3))
        for axis, start in zip(axes, corner, strict=True):
            first, stop = max(start - overlap, 0), min(start + side, image.shape[axis])
            read[axis] = slice(first, stop + overlap)
            kept[axis] = slice((start - first) * scale, (stop - first) * scale)
            written[axis] = slice(start * scale, stop * scale)
        out[tuple(written)] = run(np.ascontiguousarray(image[tuple(read)]))[tuple(kept)]


def draw_seams(path: Path, can24: Path) -> None:
    """CAN24's result, then how far tiles in LiteRT and our bands each lie from LiteRT's on the whole image."""
    image = np.asarray(boat(_PICTURE_SIDE), "float32")[None, ..., ::-1] / np.float32(255)
    source, tiled = source_runtime(can24, 1), np.empty(image.shape, "float32")
    [whole] = source.run({"input": image})
    by_tiles(lambda tile: source.run({"input": tile})[0], image, tiled, _PICTURE_TILE, _PICTURE_OVERLAP)
    with banding(Banding(rows=_PICTURE_OVERLAP, columns=_PICTURE_TILE, holds=False)):
        [ours] = relay.compile(relay.load(can24), specialize=False).run({"input": image})
    panels = {
        "Our result": ours,
        f"Error of tiles, times {_GAIN}": 0.5 + _GAIN * (tiled - whole),
        f"Our error, times {_GAIN}": 0.5 + _GAIN * (ours - whole),
    }
    sheet = Image.new("RGB", (len(panels) * (_PICTURE_SIDE + _GAP) - _GAP, _PICTURE_SIDE + _CAPTION_HEIGHT), "white")
    for number, (caption, result) in enumerate(panels.items()):
        left = number * (_PICTURE_SIDE + _GAP)
        sheet.paste(Image.fromarray(np.rint(result[0, ..., ::-1].clip(0, 1) * 255).astype("uint8")), (left, 0))
        middle = left + _PICTURE_SIDE // 2, _PICTURE_SIDE + _CAPTION_HEIGHT // 2
        ImageDraw.Draw(sheet).text(middle, caption, fill="black", anchor="mm", font=ImageFont.load_default(15))
    sheet.save(path, quality=85)
