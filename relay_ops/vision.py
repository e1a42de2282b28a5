"""Operators for detectors, under Relay's names."""

from relay_ops.operators.vision.anchors import multibox_prior, multibox_transform_loc, proposal
from relay_ops.operators.vision.detection import roi_align, roi_pool
from relay_ops.operators.vision.reorg import yolo_reorg
from relay_ops.operators.vision.suppression import (
    all_class_non_max_suppression,
    get_valid_counts,
    non_max_suppression,
    regular_non_max_suppression,
)

__all__ = [
    "all_class_non_max_suppression",
    "get_valid_counts",
    "multibox_prior",
    "multibox_transform_loc",
    "non_max_suppression",
    "proposal",
    "regular_non_max_suppression",
    "roi_align",
    "roi_pool",
    "yolo_reorg",
]
