"""Convolution, dense or grouped, of images and of volumes."""

import math
from collections.abc import Sequence
from dataclasses import replace

from tvm import tirx

from relay_ops.schedules.cpu.conv.operands import Convolution, spread_of, within_groups
from relay_ops.schedules.cpu.conv.planar import PlanarConvolution, planar_knobs
from relay_ops.schedules.cpu.conv.winograd import driver as winograd
from relay_ops.schedules.cpu.gemm.driver import Gemm, Place
from relay_ops.schedules.cpu.gemm.epilogue import Sums
from relay_ops.schedules.cpu.gemm.packing import Weights, axes_of
from relay_ops.schedules.cpu.gemm.windows import Origin, Windows
from relay_ops.schedules.loops.builder import Builder, unravel
from relay_ops.schedules.template import Config, Knobs, Template, Work
from relay_ops.topi.arithmetic import Expr, index, product, static

# A method that is estimated to be this much slower than the best is not offered.
_WORST = 1.7
# With so many for each tap, Winograd's transforms outweigh its products, and gain a fifth from the smallest blocks.
_FEW_WEIGHTS = 32 * 32


def gemm_of(work: Work, *, may_wrap: bool = True) -> Gemm:
    operands, options = Convolution(work), work.parameters
    axes, groups = axes_of(work.inputs[1], options["kernel_layout"]), options["groups"]
    strides, dilation, before = options["strides"], tuple(options["dilation"]), list(map(index, options["before"]))
    kernel, filters = tuple(int(axes[name].size) for name in "DHW"[-len(strides) :]), int(axes["O"].size) // groups
    image, slices = operands.image(int(axes["I"].size) * groups), (kernel[0], dilation[0]) if len(kernel) > 2 else None
    windows = Windows(image, (kernel[-2], kernel[-1]), dilation[-2:], strides[-1], groups, slices=slices)
    batch, sizes = work.output.shape[0], operands.output_size
    rows, width = [batch, *sizes[:-1]], sizes[-1]
    pairs = zip(sizes[::-1], (image.width, image.height, image.blocks), strict=False)
    same_size = all(a.same_as(b) or static(a - b) == 0 for a, b in pairs)
    plain = {*kernel, *strides} == {1} and set(map(static, before)) == {0}
    channels = int(axes["I"].size)
    bundle = operands.bundle(channels, filters)
    spread, sets, filters = spread_of(bundle, channels, filters), groups // bundle, filters * bundle
    flat = plain and same_size and operands.channels_last and not operands.one_channel and not spread
    wraps = [batch, *sizes] if may_wrap and not flat and operands.wraps(channels, filters) else []
    if flat:
        pixels = batch * image.blocks * image.height * image.width  # With one tap, they can all be one row.
        windows = replace(windows, image=replace(image, blocks=index(1), height=index(1), width=pixels), slices=None)
        rows, width = [index(1)] * len(rows), product([batch, *sizes])
        windows = replace(windows, padded=False)
    elif wraps:
        windows, rows, width = replace(windows, joins=False), [index(1)] * len(rows), product([batch, *sizes])
    chunk = windows.chunk
    # Whether the weights of a run lie evenly apart, from one tap to the next too.
    even = axes["I"].block == 1 and (windows.joined == 1 or static(axes["W"].outer - chunk * axes["I"].outer) == 0)

    def row(_: Expr, line: Sequence[Expr], place: Expr) -> Expr:
        block, y, x = line
        if windows.joined > 1 and not even:
            x, place = tirx.truncdiv(place, chunk), tirx.truncmod(place, chunk)
        rest = axes["D"](block) + axes["I"](place) if slices else axes["I"](block * chunk + place)
        return axes["H"](y) + axes["W"](x) + rest

    def origin(_: Expr, at: Sequence[Expr], x: Expr) -> Origin:
        if wraps:
            *at, x = unravel(x, wraps)
        *front, top, left = (i * stride - pad for i, stride, pad in zip([*at[1:], x], strides, before, strict=True))
        return Origin(at[0], top, left, *front)

    def write(builder: Builder, place: Place, sums: Sums) -> None:
        if operands.one_channel:
            memory, tile = sums.in_memory(), sums.tile
            span = place.left, builder.let(place.left + place.count), tile.pixels
            operands.store_row(builder, place.row, *span, lambda x: memory[(x - place.left) * tile.filters])
            return
        first = builder.let(place.number * filters + place.first)

        def indices(pixel: Expr, at: Expr) -> list[Expr]:
            x, channel = place.left + pixel, first + at
            return [x, channel] if flat or wraps else operands.indices(*place.row, x, channel)

        sums.store(work, place.filters, within_groups(operands.output_block, filters), place.has, indices)

    weights = Weights(
        work.inputs[1].pointer,
        index(sets),
        row,
        lambda group, number: axes["O"](group * filters + number),
        within_groups(axes["O"].together, filters),
        math.gcd(axes["I"].together, int(chunk)),
        options.get("zero_points", (0, 0))[1],
        axes["I"].outer if even else None,
    )
    counts = index(sets), index(filters)
    return Gemm(
        work,
        windows,
        weights,
        *counts,
        rows,
        width,
        origin,
        write,
        group=lambda n: n * bundle,
        wraps=wraps,
        spread=spread,
    )


def _methods(work: Work) -> dict[int, Gemm | winograd.Winograd]:
    """By the side of Winograd's squares, with 0 for the direct sum."""
    direct = gemm_of(work, may_wrap=False)
    axes = axes_of(work.inputs[1], work.parameters["kernel_layout"])
    by_tap = replace(direct.weights, row=lambda _, at, place: axes["H"](at[1]) + axes["W"](at[2]) + axes["I"](place))
    return {0: gemm_of(work), **{side: winograd.Winograd(direct, by_tap, side) for side in winograd.sides(direct)}}


def _knobs(work: Work) -> Knobs | None:
    if (planar := planar_knobs(work)) or not Convolution(work).applies:
        return planar
    methods = _methods(work)
    if len(methods) == 1:
        return gemm_of(work).knobs()
    # Any of the tiles must suit any of the methods.
    axes = axes_of(work.inputs[1], work.parameters["kernel_layout"])
    channels = int(axes["I"].size)
    tiles = {side: method.tiles(channels) for side, method in methods.items()}
    cycles = {side: method.cycles(tiles[side][0]) for side, method in methods.items()}
    sides = [side for side in sorted(cycles, key=cycles.__getitem__) if cycles[side] <= _WORST * min(cycles.values())]
    offered = list(dict.fromkeys(tile.knob for side in sides for tile in tiles[side]))
    is_light = sides[0] and channels * int(axes["O"].size) <= _FEW_WEIGHTS
    caches = work.isa.block_kilobytes
    loops = {**gemm_of(work).loop_knobs()}
    if 0 not in sides:
        del loops["band"]
    squares = [(method, tiles[side][0]) for side in sides if isinstance(method := methods[side], winograd.Winograd)]
    if squares:
        loops["order"] = winograd.ORDERS
    if any(method.may_shrink(tile) for method, tile in squares):
        loops["few_squares"] = winograd.FEW_SQUARES
    return {"winograd": sides, "tile": offered, **loops, "cache": sorted(caches) if is_light else caches}


def _emit(builder: Builder, work: Work, config: Config) -> None:
    if planar_knobs(work):
        PlanarConvolution(builder, work, config).emit()
    else:
        _methods(work)[config.get("winograd", 0)].emit(builder, config)


CONV2D = Template("conv2d", _knobs, _emit)
CONV3D = Template("conv3d", _knobs, _emit)
