"""Sampling an image at the points of a grid, and the grid of an affine map. Coordinates run from -1 to 1."""

import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from tvm import te, tirx

from relay_ops.dtypes import DTYPES
from relay_ops.topi.arithmetic import Expr, constant, convert, element_dtype, equal, index, rounded_product, saturate

# Keys's cubic, with the coefficient that PyTorch and ONNX use.
_CUBIC = -0.75
_TAPS = {"nearest": 1, "bilinear": 2, "bicubic": 4}


@dataclass(frozen=True)
class _Axis:
    size: Expr
    padding_mode: str
    align_corners: bool

    def position(self, coordinate: Expr) -> Expr:
        """In pixels, by PyTorch's order of operations, as it decides a nearest pick."""
        dtype = element_dtype(coordinate)
        one, half, size = constant(1, dtype), constant(0.5, dtype), convert(self.size, dtype)
        if self.align_corners:
            return rounded_product(coordinate + one, rounded_product(size - one, half))
        return rounded_product(coordinate + one, rounded_product(size, half)) - half

    def padded(self, position: Expr) -> Expr:
        """A position brought back into the image, unless the padding is zeros."""
        dtype = element_dtype(position)
        if self.padding_mode == "zeros":
            return position
        last = convert(self.size - 1, dtype)
        if self.padding_mode == "reflection":
            edge = constant(0 if self.align_corners else 0.5, dtype)
            period = tirx.max((last + edge + edge) * constant(2, dtype), constant(1, dtype))
            distance = tirx.abs(position + edge)
            distance -= rounded_product(tirx.floor(distance / period), period)
            position = tirx.min(distance, period - distance) - edge
        return tirx.min(tirx.max(position, constant(0, dtype)), last)

    def taps(self, coordinate: Expr, method: str) -> list[tuple[Expr, Expr]]:
        """Pixels, as floats that may lie outside the image, each with its weight."""
        dtype, position = element_dtype(coordinate), self.position(coordinate)
        one = constant(1, dtype)
        if method == "nearest":
            return [(tirx.nearbyint(self.padded(position)), one)]
        position = self.padded(position) if method == "bilinear" else position
        first = tirx.floor(position)
        fraction = position - first
        if method == "bilinear":
            return [(first, one - fraction), (first + one, fraction)]
        a, b, c = (constant(value, dtype) for value in (_CUBIC, _CUBIC + 2, _CUBIC + 3))
        near = [(b * x - c) * x * x + one for x in (fraction, one - fraction)]
        far = [a * x * (one - x) * (one - x) for x in (fraction, one - fraction)]
        weights = (far[0], *near, far[1])
        return [(self.padded(first + constant(tap - 1, dtype)), weight) for tap, weight in enumerate(weights)]


def grid_sample(
    data: te.Tensor,
    grid: te.Tensor,
    *,
    shape: Sequence[Expr],
    layout: str,
    method: str,
    padding_mode: str,
    align_corners: bool,
) -> te.Tensor:
    """`grid` is [N, axes, ...], with the coordinate along the width first. Every channel shares its taps."""
    spatial, dtype = "DHW"[2 - len(grid.shape) :], DTYPES[str(data.dtype)].accumulator
    points, count = [grid.shape[0], *grid.shape[2:]], _TAPS[method]

    def tables(name: str) -> tuple[te.Tensor, te.Tensor]:
        """For each tap along one axis and each point: the pixel, or -1 outside the image, and the weight."""
        size = index(data.shape[layout.index(name)])
        axis = _Axis(size, padding_mode, align_corners)

        def part(which: int, tap: Expr, image: Expr, *at: Expr) -> Expr:
            coordinate = convert(grid(image, index(spatial[::-1].index(name)), *at), dtype)
            chosen, *others = (pair[which] for pair in axis.taps(coordinate, method))
            for number, other in enumerate(others, 1):
                chosen = tirx.Select(equal(tap, number), other, chosen)
            return chosen

        def pixel(*at: Expr) -> Expr:
            pick = index(saturate(part(0, *at), "int32"))
            return tirx.Select(tirx.all(pick >= 0, pick < size), pick, index(-1))

        stage = {"shape": [index(count), *points], "tag": "stage"}
        return te.compute(fcompute=pixel, **stage), te.compute(fcompute=lambda *at: part(1, *at), **stage)

    taps = {name: tables(name) for name in spatial}

    def element(*indices: Expr) -> Expr:
        at = dict(zip(layout, indices, strict=True))
        point, terms = [at[name] for name in "N" + spatial], []
        for corner in itertools.product(map(index, range(count)), repeat=len(spatial)):
            pixels = {name: taps[name][0](tap, *point) for name, tap in zip(spatial, corner, strict=True)}
            source = at | {name: tirx.max(pixel, 0) for name, pixel in pixels.items()}
            value = convert(data(*(source[name] for name in layout)), dtype)
            # The zero outside is weighted too, so that a coordinate which is not finite gives NaN, as in PyTorch.
            value = tirx.Select(tirx.all(*(pixel >= 0 for pixel in pixels.values())), value, constant(0, dtype))
            if method != "nearest":
                value *= reduce(operator.mul, (taps[n][1](tap, *point) for n, tap in zip(spatial, corner, strict=True)))
            terms.append(value)
        return convert(reduce(operator.add, terms), str(data.dtype))

    return te.compute(list(map(index, shape)), element, name="grid_sample")


def affine_grid(theta: te.Tensor, *, sizes: Sequence[Expr], align_corners: bool) -> te.Tensor:
    """[N, axes, *sizes]: `theta` times the coordinates of each pixel, that along the width first, and a 1."""
    dtype, rank = DTYPES[str(theta.dtype)].accumulator, len(sizes)

    def coordinate(at: Expr, size: Expr) -> Expr:
        span = tirx.max(size - 1, 1) if align_corners else size
        return convert(index(at) * 2 + 1 - size, dtype) / convert(span, dtype)

    def element(image: Expr, row: Expr, *at: Expr) -> Expr:
        total = convert(theta(image, row, index(rank)), dtype)
        for column, pair in enumerate(zip(at[::-1], map(index, sizes[::-1]), strict=True)):
            # A nearest pick may depend on the result.
            total += rounded_product(convert(theta(image, row, index(column)), dtype), coordinate(*pair))
        return convert(total, str(theta.dtype))

    return te.compute([theta.shape[0], index(rank), *map(index, sizes)], lambda *at: element(*at), name="affine_grid")
