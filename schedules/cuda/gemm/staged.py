"""Products in which a block keeps a slice of each operand in shared memory, and each thread a small tile of sums.

The next slices are on their way from memory while these are multiplied, on CUDA cores or on tensor cores. Floats are
summed in float32. Bytes are summed exactly, and their zero points taken off afterwards.
"""

from __future__ import annotations

from relay_ops.dtypes import SHORT_FLOATS, item_bytes
from relay_ops.schedules.cuda.epilogue import ENOUGH_THREADS, index_widths, preferring
from relay_ops.schedules.cuda.gemm import cuda_cores, tensor_cores
from relay_ops.schedules.cuda.gemm.operands import VECTOR, WORD_BYTES, Side, Tile
from relay_ops.schedules.cuda.gemm.product import Gemm
from relay_ops.schedules.cuda.launch import Thread, launch
from relay_ops.schedules.loops.builder import Builder
from relay_ops.schedules.template import Config, Knobs
from relay_ops.topi.arithmetic import ceil_divide, convert, index


def knobs(gemm: Gemm) -> Knobs | None:
    left, right, work = gemm.left, gemm.right, gemm.work
    if not gemm.is_bytes and not {left.array.dtype, work.output.dtype} <= set(SHORT_FLOATS):
        return None
    batch, rows, columns, terms = gemm.likely_sizes()
    offered = tensor_cores.can_multiply(work.machine, left, right, rows, columns)
    preferred = offered and terms >= tensor_cores.LEAST_TERMS
    steps = tensor_cores.steps if preferred else cuda_cores.steps

    def cost(tile: Tile) -> float:
        height, width, tall, wide = tile
        threads, blocks = height * width // (tall * wide), batch * -(-rows // height) * -(-columns // width)
        return max(blocks * threads, ENOUGH_THREADS // 2) * steps(tall, wide, (height + width) / threads)

    tiles = sorted(tensor_cores.TILES if offered else cuda_cores.TILES, key=cost)
    if preferred:
        # Each element that is fetched alone takes a register.
        words = terms * item_bytes(left.array.dtype) // WORD_BYTES
        deep = words >= 32 and all(operand.run % VECTOR == 0 for operand in (left, right))
    else:
        words = terms // VECTOR if gemm.is_bytes else terms
        deep = words >= 128 and tiles[0][2] * tiles[0][3] <= 32 and min(tiles[0][:2]) >= 32
    found = {"tile": tiles[:6], "slice": preferring(16 if deep else 8, 8, 16)}
    return {**found, "tensor_cores": (preferred, not preferred)} if offered else found


def emit(builder: Builder, gemm: Gemm, config: Config) -> None:
    height, width, tall, wide = config["tile"]
    grid = [*gemm.batch, ceil_divide(gemm.left.lines, height), ceil_divide(gemm.right.lines, width)]
    for narrow in index_widths(builder, gemm.work, gemm.left.lines, gemm.right.lines, gemm.reach):
        with launch(builder, grid, [height // tall, width // wide], narrow=narrow, roomy=True) as gpu:
            _multiply(gpu, gemm, config)


def _multiply(gpu: Thread, gemm: Gemm, config: Config) -> None:
    (*_, tall, wide), depth = config["tile"], config["slice"]
    kind: type[Side] = tensor_cores.WarpSide if config.get("tensor_cores") else cuda_cores.ThreadSide
    left = kind(gpu, gemm.left, gemm.terms, 0, config["tile"], depth)
    right = kind(gpu, gemm.right, gemm.terms, 1, config["tile"], depth)
    sums = gpu.registers("int32" if gemm.is_bytes else "float32", tall * wide, 0)
    step = depth * left.packed
    turns = gpu.index(gpu.on_host(ceil_divide(gemm.terms, step)))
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
    if gemm.is_bytes:
        # Elements that do not exist were taken as their zero point. The sum wraps, as it does on x86.
        a, b = (convert(gpu.builder.bind(index(side.zero_point)), "uint32") for side in (gemm.left, gemm.right))
        with gpu.unrolled(tall) as i, gpu.unrolled(wide) as j:
            taken = b * convert(left.total(i), "uint32") + a * convert(right.total(j), "uint32")
            total = convert(sums[i * wide + j], "uint32")
            sums[i * wide + j] = total - taken + a * b * convert(turns * step, "uint32")
    gemm.store(gpu, sums, left, right)
