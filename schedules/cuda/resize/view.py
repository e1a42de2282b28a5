"""A resize seen as planes of rows.

A *row* is the last resized axis with all the axes after it, which make a *pixel*. The axis before it is *vertical*,
whether it is resized or not, and the axes before that number the *planes*.
"""

from collections.abc import Sequence

from relay_ops.schedules.cuda.epilogue import finish
from relay_ops.schedules.cuda.launch import Thread
from relay_ops.schedules.template import Work
from relay_ops.topi.arithmetic import Expr, index, product
from relay_ops.topi.image import resize_taps
from relay_ops.topi.image.resize import extrapolate
from relay_ops.topi.image.resize_spec import Resize


class View:
    def __init__(self, work: Work, spec: Resize) -> None:
        self.work, self.spec, self.data = work, spec, work.inputs[0]
        self.across = spec.axes[-1]
        last, source, result = self.across.index, self.data.shape, work.output.shape
        self.down = next((axis for axis in spec.axes if axis.index == last - 1), None)
        self.between_planes = [axis for axis in spec.axes if axis.index < last - 1]
        self.plane_axes, self.pixel_axes = result[: max(last - 1, 0)], result[last + 1 :]
        self.planes, self.pixel = product(self.plane_axes), product(self.pixel_axes)
        self.source_height, self.height = (shape[last - 1] if last else index(1) for shape in (source, result))
        self.source_width, self.width = source[last], result[last]
        self.is_wide = any(resize_taps.is_wide(spec.convention, axis) for axis in spec.axes)

    def finish(self, gpu: Thread, plane: Sequence[Expr], y: Expr, column: Expr, value: Expr) -> Expr:
        """The result for the sum `value`, at element `column` of a row."""
        at = [*plane, *([y] if self.across.index else []), *gpu.unravel(column, [self.width, *self.pixel_axes])]
        return finish(self.work, at, extrapolate(self.spec, self.data.shape, at, value))
