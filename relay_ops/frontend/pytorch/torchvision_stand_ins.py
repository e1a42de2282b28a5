"""Stand-ins for the steps of torchvision's detectors that need the number of boxes, or a size, in Python."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from types import ModuleType
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import optimization_hint
from torch.nn import functional

from relay_ops.frontend.pytorch.stand_ins import Replacement, traced_operator


def _picks(boxes: torch.Tensor, *others: Any) -> torch.Tensor:
    """torchvision's own rule takes there to be at least two."""
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


_NMS = traced_operator("nms(Tensor boxes, Tensor scores, float iou_threshold) -> Tensor", _picks)
_BATCHED_NMS = traced_operator(
    "batched_nms(Tensor boxes, Tensor scores, Tensor idxs, float iou_threshold) -> Tensor", _picks
)


def replacements() -> Iterator[Replacement]:
    """There are none unless the program has imported torchvision."""
    if (torchvision := sys.modules.get("torchvision")) is None:
        return
    ops, detection = torchvision.ops, torchvision.models.detection
    yield torch.ops.torchvision, "nms", lambda usual, *args: _NMS(*args)
    # A model's file may have imported the function by its name.
    for owner in list(sys.modules.values()):
        if isinstance(owner, ModuleType) and vars(owner).get("batched_nms") is ops.batched_nms:
            yield owner, "batched_nms", lambda usual, *args, **keywords: _BATCHED_NMS(*args, **keywords)
    yield ops.poolers, "_setup_scales", _pyramid
    yield ops.poolers, "_multiscale_roi_align", _pooled
    yield detection._utils.BoxCoder, "decode", _decoded
    yield detection.transform, "_resize_image_and_masks", _resized
    yield detection.transform.GeneralizedRCNNTransform, "batch_images", _batch
    yield detection.transform, "paste_masks_in_image", _pasted


def _resized(usual: Callable[..., Any], image: torch.Tensor, least: int, most: int, target: Any, fixed: Any) -> Any:
    if target is not None or fixed is not None:
        return usual(image, least, most, target, fixed)
    sizes = image.shape[-2:]
    scale = torch.sym_min(least / torch.sym_min(*sizes), most / torch.sym_max(*sizes))
    return functional.interpolate(image[None], [torch.sym_int(n * scale) for n in sizes], mode="bilinear")[0], None


def _batch(usual: Callable[..., Any], transform: Any, images: Sequence[torch.Tensor], size_divisible: int = 32) -> Any:
    largest = (reduce(torch.sym_max, (image.shape[axis] for image in images)) for axis in (1, 2))
    rows, columns = ((size + size_divisible - 1) // size_divisible * size_divisible for size in largest)
    padded = (functional.pad(image, (0, columns - image.shape[2], 0, rows - image.shape[1])) for image in images)
    return torch.stack(list(padded))


def _decoded(usual: Callable[..., Any], coder: Any, codes: torch.Tensor, boxes: Sequence[torch.Tensor]) -> torch.Tensor:
    return coder.decode_single(codes.flatten(1), torch.cat(boxes)).unflatten(1, (-1, 4))


def _pyramid(usual: Callable[..., Any], features: Sequence[torch.Tensor], shapes: Any, *canonical: int) -> Any:
    """The scale of each level. As in torchvision, which keeps those of its first call, one size settles them."""
    height = max(optimization_hint(shape[0]) for shape in shapes)
    levels = [-round(math.log2(optimization_hint(level.shape[-2]) / height)) for level in features]
    mapper = sys.modules["torchvision"].ops.poolers.LevelMapper(levels[0], levels[-1], *canonical)
    return [2.0**-level for level in levels], mapper


def _pooled(usual: Callable[..., Any], features: Sequence[torch.Tensor], boxes: Any, *settings: Any) -> torch.Tensor:
    if len(features) == 1:
        return usual(features, boxes, *settings)
    size, samples, scales, mapper = settings
    rois = torch.cat([functional.pad(own, (1, 0), value=number) for number, own in enumerate(boxes)])
    levels, roi_align = mapper(boxes), sys.modules["torchvision"].ops.roi_align
    result = features[0].new_zeros(rois.shape[0], features[0].shape[1], *size)
    for number, (level, scale) in enumerate(zip(features, scales, strict=True)):
        [places] = torch.where(levels == number)
        result = result.index_put([places], roi_align(level, rois[places], size, scale, samples))
    return result


def _pasted(usual: Callable[..., Any], masks: torch.Tensor, boxes: torch.Tensor, shape: Any, padding: int = 1) -> Any:
    """Each mask, resized to its box within an image of zeros. For all boxes at once, that is two matrix products."""
    side = masks.shape[-1] + 2 * padding
    centres, reaches = (
        (boxes[:, 2:] + boxes[:, :2]) * 0.5,
        (boxes[:, 2:] - boxes[:, :2]) * 0.5 * (side / masks.shape[-1]),
    )
    firsts, lasts = (centres - reaches).long(), (centres + reaches).long()

    def weights(axis: int, length: int) -> torch.Tensor:
        first, last, pixels = firsts[:, axis, None], lasts[:, axis, None], torch.arange(length)
        ratio = side / (last - first + 1).clamp(min=1).to(masks.dtype)
        sources = (ratio * (pixels - first + 0.5) - 0.5).clamp(0, side - 1)
        shares = (1 - (sources[..., None] - torch.arange(side)).abs()).relu()
        return shares * ((first <= pixels) & (pixels <= last))[..., None]

    padded = functional.pad(masks[:, 0], (padding,) * 4)
    return torch.bmm(torch.bmm(weights(1, shape[0]), padded), weights(0, shape[1]).mT)[:, None]
