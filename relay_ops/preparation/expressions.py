"""Images as expressions, of ordinary operators that fuse and run in bands as the model's own do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relay_ops.ir.expr import Call, Expr, const
from relay_ops.operators.nn.padding import pad
from relay_ops.operators.tensor.creation import full_like
from relay_ops.operators.tensor.elementwise import floor_divide, maximum, round_even
from relay_ops.operators.tensor.indexing import concatenate, transpose
from relay_ops.operators.tensor.reduction import argmax
from relay_ops.operators.tensor.reshape import dim_of, expand_dims, reshape, squeeze
from relay_ops.operators.tensor.slicing import strided_slice

_WITH_ALL_AXES = {"CHW": "NCHW", "HWC": "NHWC", "HW": "NHWC"}


class Expressions:
    """The `Images` of images.py. A length is an int64 vector of one element."""

    def length(self, number: int) -> Expr:
        return const([number], "int64")

    def quotient(self, dividend: Expr, divisor: Expr) -> Expr:
        return floor_divide(dividend, divisor)

    def at_least(self, length: Expr, least: Expr) -> Expr:
        return maximum(length, least)

    def size(self, image: Expr) -> tuple[Expr, Expr]:
        return dim_of(image, 1), dim_of(image, 2)

    def constant(self, values: Any, dtype: str) -> Expr:
        return const(np.asarray(values, dtype).squeeze(), dtype)

    def by_rows(self, compute: Callable[..., Expr], *images: Expr) -> Expr:
        return compute(*images)

    def cast(self, image: Expr, dtype: str) -> Expr:
        return image.astype(dtype)

    def rounded(self, image: Expr, dtype: str) -> Expr:
        return round_even(image).astype(dtype)

    def filled(self, like: Expr, value: float) -> Expr:
        return full_like(like, const(value))

    def channels(self, image: Expr, picks: Sequence[int]) -> Expr:
        first, last = picks[0], picks[-1]
        if list(picks) == list(range(first, last + 1)):
            return strided_slice(image, [first], [last + 1], axes=[3])
        if list(picks) == [2, 1, 0]:
            return strided_slice(image, [2], [-5], [-1], axes=[3])
        return self.joined([self.channels(image, [pick]) for pick in picks])

    def joined(self, images: Sequence[Expr]) -> Expr:
        return concatenate(images, axis=3)

    def best_channel(self, image: Expr) -> Expr:
        return argmax(image, axis=[3], keepdims=True)

    def reduced(self, reduction: str, compute: Callable[[Expr], Expr], image: Expr) -> Expr:
        return Call(reduction, [compute(image)])

    def resized(self, image: Expr, height: Expr, width: Expr, method: str) -> Expr:
        attrs = {"layout": "NHWC", "mode": method, "antialias": True}
        return Call("image.interpolate", [image, concatenate([height, width], axis=0)], attrs)

    def padded(self, image: Expr, rows: Expr, columns: Expr) -> Expr:
        none = self.length(0)
        widths = concatenate([none, none, none, rows, none, columns, none, none], axis=0)
        return pad(image, reshape(widths, [4, 2]), pad_mode="edge")

    def cropped(self, image: Expr, height: Expr, width: Expr) -> Expr:
        return strided_slice(image, [0, 0], concatenate([height, width], axis=0), axes=[1, 2])

    def rearranged(self, tensor: Expr, old: str, new: str) -> Expr:
        """The transpose has all four axes, as the model's own have, which it may cancel."""
        held, order = _WITH_ALL_AXES.get(old, old), _WITH_ALL_AXES.get(new, new)
        for axis, name in enumerate(held):
            tensor = tensor if name in old else expand_dims(tensor, axis)
        if order != held:
            tensor = transpose(tensor, [held.index(name) for name in order])
        dropped = [axis for axis, name in enumerate(order) if name not in new]
        return squeeze(tensor, dropped) if dropped else tensor
