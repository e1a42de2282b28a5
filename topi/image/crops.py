"""TensorFlow's `crop_and_resize`: a box's corners lie on the centres of the first and last pixels that it gives."""

from __future__ import annotations

from collections.abc import Sequence

from tvm import te, tirx

from relay_ops.dtypes import DTYPES, SHORT_FLOATS
from relay_ops.topi.arithmetic import Expr, cast, clamp, constant, convert, fill_value, index, rounded_product, saturate


def _positions(boxes: te.Tensor, column: int, length: Expr, size: int) -> te.Tensor:
    """For each box and each pixel of the result along one axis, where it lies in the image, or -1 if outside."""
    dtype = DTYPES[str(boxes.dtype)].accumulator
    last = convert(length - 1, dtype)

    def position(box: Expr, at: Expr) -> Expr:
        start, end = (convert(boxes(box, index(corner)), dtype) for corner in (column, column + 2))
        if size == 1:
            found = rounded_product(rounded_product(start + end, constant(0.5, dtype)), last)
        else:
            step = rounded_product(end - start, last) / constant(size - 1, dtype)
            found = rounded_product(start, last) + rounded_product(step, convert(at, dtype))
        return tirx.Select(tirx.all(found >= constant(0, dtype), found <= last), found, constant(-1, dtype))

    return te.compute([boxes.shape[0], index(size)], position, name="positions", tag="stage")


def crop_and_resize(
    data: te.Tensor,
    boxes: te.Tensor,
    box_indices: te.Tensor,
    *,
    shape: Sequence[Expr],
    axes: tuple[int, int, int],
    nearest: bool,
    outside: float,
    dtype: str,
) -> te.Tensor:
    """`axes` are those of the batch, the height and the width."""
    batch, *spatial = axes
    is_short = str(data.dtype) in SHORT_FLOATS or DTYPES[str(data.dtype)].bits < 32
    wide = "float32" if is_short else "float64"
    tables = {axis: _positions(boxes, n, index(data.shape[axis]), int(shape[axis])) for n, axis in enumerate(spatial)}

    def sample(at: Sequence[Expr], source: dict[int, Expr], remaining: Sequence[int]) -> Expr:
        """The value at a point, of whose axes `source` has settled all but the `remaining`."""
        if not remaining:
            value = data(*(source.get(axis, place) for axis, place in enumerate(at)))
            return value if nearest else convert(value, wide)
        axis, *others = remaining
        position, exact = tables[axis](at[batch], at[axis]), str(tables[axis].dtype)
        fraction = position - tirx.floor(position)

        def pixel(step: Expr) -> Expr:
            pick = index(saturate(tirx.floor(position), "int32")) + tirx.Select(step, index(1), index(0))
            return sample(at, source | {axis: clamp(pick, index(0), index(data.shape[axis]) - 1)}, others)

        if nearest:
            return pixel(fraction >= constant(0.5, exact))
        first = pixel(constant(False, "bool"))
        return first + rounded_product(pixel(fraction > constant(0, exact)) - first, convert(fraction, wide))

    def element(*at: Expr) -> Expr:
        image = clamp(index(box_indices(at[batch])), index(0), index(data.shape[batch]) - 1)
        inside = (table(at[batch], at[axis]) >= constant(0, str(table.dtype)) for axis, table in tables.items())
        value = cast(sample(at, {batch: image}, spatial), dtype)
        return tirx.Select(tirx.all(*inside), value, fill_value(outside, dtype))

    return te.compute(list(map(index, shape)), element, name="crop_and_resize")
