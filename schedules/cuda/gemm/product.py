"""A batch of matrix products whose operands need not exist as matrices: the core of convolution and matmul."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from tvm import tirx

from relay_ops.dtypes import BYTES
from relay_ops.schedules.cuda.epilogue import finish
from relay_ops.schedules.cuda.gemm.operands import VECTOR, Operand
from relay_ops.schedules.cuda.launch import Thread
from relay_ops.schedules.loops.builder import Pointer
from relay_ops.schedules.template import Work
from relay_ops.topi.arithmetic import Expr, product, static

# What a side of unknown length is taken for: the pixels of a modest image.
_LIKELY_LENGTH = 1 << 16


class OwnLines(Protocol):
    """The rows, or the columns, of which a thread has the sums: `own` of all the `lines`."""

    own: int
    lines: Expr

    def line(self, i: Expr) -> Expr: ...


@dataclass(frozen=True)
class Gemm:
    work: Work
    batch: Sequence[Expr]
    left: Operand
    right: Operand
    terms: Expr
    # From the indices of the batch, a row and a column: the indices in the output, and whether they exist.
    place: Callable[[Thread, Sequence[Expr], Expr, Expr], tuple[Sequence[Expr], Expr]]
    # Whether the columns are consecutive in the output.
    consecutive: bool
    # A bound on the indices that `place` works out beyond the tensors, as in their padding.
    reach: Expr = 0

    @property
    def is_bytes(self) -> bool:
        return self.left.array.dtype in BYTES

    def likely_sizes(self, unknown: int = _LIKELY_LENGTH) -> tuple[int, int, int, int]:
        """The products, and the rows, columns and terms of each."""
        rows, columns, terms = (static(n) or unknown for n in (self.left.lines, self.right.lines, self.terms))
        return static(product(self.batch)) or 1, rows, columns, terms

    def store(
        self,
        gpu: Thread,
        sums: Pointer,
        left: OwnLines,
        right: OwnLines,
        run: int = VECTOR,
        mend: Callable[[Expr], None] = lambda row: None,
    ) -> None:
        """A thread's columns come in runs of `run`. `mend` may change a row's sums, which are then the first."""
        builder, work, result, batch = gpu.builder, self.work, self.work.epilogue.result, gpu.block[:-2]
        rows, columns = gpu.index(left.lines), gpu.index(right.lines)
        # Rows go through a loop, since the fused operators would take long to compile for each. They take turns in
        # the first registers, as a loop cannot index those.
        with gpu.loop(left.own, rolled=True) as i:
            row = gpu.let(left.line(i))
            with builder.when(row < rows):
                mend(row)
                with gpu.unrolled(right.own // run) as part:
                    first, values = gpu.let(right.line(part * run)), gpu.registers(result.dtype, run)
                    with gpu.unrolled(run) as j:
                        indices, exists = self.place(gpu, batch, row, gpu.let(tirx.min(first + j, columns - 1)))
                        with builder.when(exists):
                            values[j] = finish(work, indices, sums[part * run + j])
                            if not self.consecutive:
                                with builder.when(first + j < columns):
                                    result.pointer[gpu.offset(work.output, indices)] = values[j]
                    if self.consecutive:
                        indices, exists = self.place(gpu, batch, row, first)
                        with builder.when(exists):
                            to = result.pointer + gpu.offset(work.output, indices)
                            gpu.write(to, values, run, valid=columns - first)
            if left.own > 1:
                with gpu.unrolled((left.own - 1) * right.own) as n:
                    sums[n] = sums[n + right.own]
