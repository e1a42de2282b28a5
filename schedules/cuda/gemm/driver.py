"""A batch of matrix products in tiles, whose operands need not exist as matrices: the core of convolution and matmul.

A block keeps a slice of each operand in shared memory, and each thread a small tile of sums in registers. The next
slices are on their way from memory while these are multiplied, on CUDA cores or on tensor cores. Floats are summed
in float32. Bytes are summed exactly, and their zero points taken off afterwards.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tvm import tirx

from relay_ops.dtypes import BYTES, SHORT_FLOATS, item_bytes
from relay_ops.schedules.cuda.epilogue import ENOUGH_THREADS, finish, index_widths, preferring
from relay_ops.schedules.cuda.gemm import cuda_cores, tensor_cores
from relay_ops.schedules.cuda.gemm.operands import VECTOR, WORD_BYTES, Operand, Side, Tile
from relay_ops.schedules.cuda.launch import Thread, launch
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.schedules.template import Config, Knobs, Work
from relay_ops.topi.arithmetic import Expr, ceil_divide, convert, index, product, static

# What a side of unknown length is taken for: the pixels of a modest image.
_LIKELY_LENGTH = 1 << 16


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

    def knobs(self) -> Knobs | None:
        if not self.is_bytes and not {self.left.array.dtype, self.work.output.dtype} <= set(SHORT_FLOATS):
            return None
        rows, columns = (static(operand.lines) or _LIKELY_LENGTH for operand in (self.left, self.right))
        batch, terms = static(product(self.batch)) or 1, static(self.terms) or _LIKELY_LENGTH
        offered = tensor_cores.can_multiply(self.work.machine, self.left, self.right, rows, columns)
        preferred = offered and terms >= tensor_cores.LEAST_TERMS
        steps = tensor_cores.steps if preferred else cuda_cores.steps

        def cost(tile: Tile) -> float:
            height, width, tall, wide = tile
            threads, blocks = height * width // (tall * wide), batch * -(-rows // height) * -(-columns // width)
            return max(blocks * threads, ENOUGH_THREADS // 2) * steps(tall, wide, (height + width) / threads)

        tiles = sorted(tensor_cores.TILES if offered else cuda_cores.TILES, key=cost)
        if preferred:
            # Each element that is fetched alone takes a register.
            words = terms * item_bytes(self.left.array.dtype) // WORD_BYTES
            deep = words >= 32 and all(operand.run % VECTOR == 0 for operand in (self.left, self.right))
        else:
            words = terms // VECTOR if self.is_bytes else terms
            deep = words >= 128 and tiles[0][2] * tiles[0][3] <= 32 and min(tiles[0][:2]) >= 32
        knobs = {"tile": tiles[:6], "slice": preferring(16 if deep else 8, 8, 16)}
        return {**knobs, "tensor_cores": (preferred, not preferred)} if offered else knobs

    def emit(self, builder: Builder, config: Config) -> None:
        height, width, tall, wide = config["tile"]
        grid = [*self.batch, ceil_divide(self.left.lines, height), ceil_divide(self.right.lines, width)]
        for narrow in index_widths(builder, self.work, self.left.lines, self.right.lines, self.reach):
            with launch(builder, grid, [height // tall, width // wide], narrow=narrow, roomy=True) as gpu:
                self._multiply(gpu, config)

    def _multiply(self, gpu: Thread, config: Config) -> None:
        (*_, tall, wide), depth = config["tile"], config["slice"]
        kind: type[Side] = tensor_cores.WarpSide if config.get("tensor_cores") else cuda_cores.ThreadSide
        left = kind(gpu, self.left, self.terms, 0, config["tile"], depth)
        right = kind(gpu, self.right, self.terms, 1, config["tile"], depth)
        sums = gpu.registers("int32" if self.is_bytes else "float32", tall * wide, 0)
        step = depth * left.packed
        turns = gpu.index(gpu.on_host(ceil_divide(self.terms, step)))
        # Turn -1 only fetches, so that the code for it is there once.
        with gpu.loop(turns + 1, rolled=True) as turn:
            with gpu.builder.when(turn < turns):
                for side in (left, right):
                    side.fetch(gpu.let(turn * step))
            with gpu.builder.when(turn > 0):
                left.multiply(right, sums)
            with gpu.builder.when(turn < turns):
                gpu.barrier()
                left.share()
                right.share()
                gpu.barrier()
        if self.is_bytes:
            # Elements that do not exist were taken as their zero point. The sum wraps, as it does on x86.
            a, b = (convert(gpu.builder.bind(index(side.zero_point)), "uint32") for side in (self.left, self.right))
            with gpu.unrolled(tall) as i, gpu.unrolled(wide) as j:
                taken = b * convert(left.total(i), "uint32") + a * convert(right.total(j), "uint32")
                total = convert(sums[i * wide + j], "uint32")
                sums[i * wide + j] = total - taken + a * b * convert(turns * step, "uint32")
        self._store(gpu, sums, left, right)

    def _store(self, gpu: Thread, sums: Pointer, left: Side, right: Side) -> None:
        builder, work, result, batch = gpu.builder, self.work, self.work.epilogue.result, gpu.block[:-2]
        rows, columns = gpu.index(left.lines), gpu.index(right.lines)
        # Rows go through a loop, since the fused operators would take long to compile for each. They take turns in
        # the first registers, as a loop cannot index those.
        with gpu.loop(left.own, rolled=True) as i:
            row = gpu.let(left.line(i))
            with builder.when(row < rows), gpu.unrolled(right.own // VECTOR) as part:
                first, values = gpu.let(right.line(part * VECTOR)), gpu.registers(result.dtype, VECTOR)
                with gpu.unrolled(VECTOR) as j:
                    indices, exists = self.place(gpu, batch, row, gpu.let(tirx.min(first + j, columns - 1)))
                    with builder.when(exists):
                        values[j] = finish(work, indices, sums[part * VECTOR + j])
                        if not self.consecutive:
                            with builder.when(first + j < columns):
                                result.pointer[gpu.offset(work.output, indices)] = values[j]
                if self.consecutive:
                    indices, exists = self.place(gpu, batch, row, first)
                    with builder.when(exists):
                        to = result.pointer + gpu.offset(work.output, indices)
                        gpu.write(to, values, VECTOR, valid=columns - first)
            if left.own > 1:
                with gpu.unrolled((left.own - 1) * right.own) as n:
                    sums[n] = sums[n + right.own]
