"""Any resize at any size, with a thread for each element of the kernel's result.

A reduction after the resize, such as an arg-max over the channels, takes each term as it is computed.
"""

from collections.abc import Mapping, Sequence

from relay_ops.schedules.cuda.launch import Thread, each_item, proven_narrow
from relay_ops.schedules.cuda.resize.sums import Table, fill_tables, table_entries
from relay_ops.schedules.loops.builder import Builder
from relay_ops.schedules.template import Work
from relay_ops.topi.arithmetic import Expr, cast, constant, convert, index, static
from relay_ops.topi.image import resize_taps
from relay_ops.topi.image.resize import between_passes, copied_whole, extrapolate, sum_of_terms, to_output, weighted
from relay_ops.topi.image.resize_spec import Axis, Method, Resize, Summation


def emit(builder: Builder, work: Work, spec: Resize, threads: int) -> None:
    data, result = work.inputs[0], work.epilogue.result
    tables = fill_tables(builder, spec, data.shape, spec.working_dtype(data.dtype))
    narrow = proven_narrow(data.size, work.output.size, *table_entries(spec, data.shape))
    with each_item(builder, result.size, threads, narrow=narrow) as (gpu, at):
        element = _Points(gpu, work, spec, tables).element
        result.pointer[at] = work.epilogue.pull(gpu.unravel(at, result.shape), element)


class _Points:
    def __init__(self, gpu: Thread, work: Work, spec: Resize, tables: Mapping[int, Table]) -> None:
        self.gpu, self.data, self.spec, self.tables = gpu, work.inputs[0], spec, tables
        self.dtype = spec.working_dtype(self.data.dtype)

    def element(self, at: Sequence[Expr]) -> Expr:
        spec, builder = self.spec, self.gpu.builder
        result = builder.cell(constant(0, spec.out_dtype))
        for copied in builder.choose((copied_whole(spec, self.data.dtype), True), (True, False)):
            if copied:
                result.set(cast(self._read(at, {}), spec.out_dtype))
            else:
                result.set(extrapolate(spec, self.data.shape, at, self._resized(at)))
        return result.get()

    def _resized(self, at: Sequence[Expr]) -> Expr:
        gpu, spec = self.gpu, self.spec
        if spec.convention.method is Method.NEAREST:
            picks = {axis: table.tap(gpu, at[axis], index(0))[0] for axis, table in self.tables.items()}
            return cast(self._read(at, picks), spec.out_dtype)
        if spec.is_separable:
            first_axis_first = spec.convention.summation is Summation.FIRST_AXIS_FIRST
            return to_output(spec, self._along(at, spec.axes[::-1] if first_axis_first else spec.axes, {}))
        taps = {}
        for axis, table in self.tables.items():
            taps[axis] = [table.tap(gpu, at[axis], index(k)) for k in range(static(table.count) or 0)]

        def pixel(numbers: Sequence[int]) -> Expr:
            picks = {axis: taps[axis][k][0] for axis, k in zip(taps, numbers, strict=True)}
            return convert(self._read(at, picks), self.dtype)

        weights = [[weight for _, weight in own] for own in taps.values()]
        return to_output(spec, gpu.let(sum_of_terms(spec, pixel, weights)))

    def _along(self, at: Sequence[Expr], axes: Sequence[Axis], picks: Mapping[int, Expr]) -> Expr:
        """The sum over the taps of `axes`, of which the last is summed first."""
        if not axes:
            return convert(self._read(at, picks), self.dtype)
        gpu, axis = self.gpu, axes[0]
        table, total = self.tables[axis.index], gpu.builder.cell(constant(0, self.dtype))
        rolled = len(axes) > (1 if resize_taps.is_wide(self.spec.convention, axis) else 2)
        with gpu.loop(table.count, rolled=rolled) as k:
            source, weight = table.tap(gpu, at[axis.index], k)
            term = self._along(at, axes[1:], {**picks, axis.index: source})
            term = between_passes(self.spec, term) if axes[1:] else term
            total.set(total.get() + weighted(self.spec, term, weight))
        return total.get()

    def _read(self, at: Sequence[Expr], picks: Mapping[int, Expr]) -> Expr:
        return self.data.read(self.gpu.offset(self.data, [picks.get(axis, i) for axis, i in enumerate(at)]))
