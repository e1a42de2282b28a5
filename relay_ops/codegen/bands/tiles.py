"""Which links a chain computes, which part of each one tile needs, and what that costs."""

from __future__ import annotations

from tvm import tirx

from relay_ops.codegen.bands.moving import row_bytes
from relay_ops.codegen.bands.records import Argument, Chain, Level, Link, Operand, Region
from relay_ops.codegen.bands.routines import HUGE, Code, quotient, rounded_up, routine, select
from relay_ops.codegen.shape_function import power_of_two_from
from relay_ops.plan.bands.pieces import COLUMNS, IMAGES, ROWS, WAYS
from relay_ops.topi.arithmetic import Expr, equal, index

_BAND_TO_HALO = 8
# In cycles: a call of a kernel, and waking the threads for it.
_CALL, _LAUNCH, _GPU_CALL = 2000, 6000, 10**6
# The ends of a row cost as much as so many more pixels, and the last tile of a call as so many.
_EDGE, _TAIL = 4, 48
# The bytes of a call that stay near its core. Then how many it gets in a cycle: from afar, and by a copy.
_CACHE_BYTES, _FAR_BYTES_A_CYCLE, _COPIED_BYTES_A_CYCLE = 3 * 2**19, 12, 8


def is_empty(region: Region) -> Expr:
    return tirx.any(*(region.length(way) <= 0 for way in WAYS))


def has_work(link: Link) -> Expr:
    return link.done < link.region.stop[ROWS]


@routine
def activate(code: Code, chain: Chain) -> None:
    """Its sinks are the links that it must store. It computes what they need, back to what earlier chains hold."""
    builder, head = code.builder, code.head
    with code.active_links() as link:
        link.is_active = link.is_sink = 0
    head.chain, head.low, head.high = chain.at, chain.first, chain.last
    at = code.variable(chain.last)
    with code.repeat(lambda: at.get() >= head.low):
        link = code.link(at.get())
        link.is_sink = tirx.all(equal(link.chain, chain.at), link.is_held > 0)
        link.is_active = link.is_active | link.is_sink
        with builder.when(link.is_active > 0), code.inputs(link) as operand, builder.when(operand.source > 0):
            source = code.link(operand.source)
            for computes in builder.choose((tirx.any(equal(source.chain, chain.at), source.is_held < 1), 1), (True, 0)):
                if computes:
                    source.is_active, head.low = 1, tirx.min(head.low, source.at)
                else:
                    source.last_use = chain.at
        at.set(link.at - Link.SIZE)


@routine
def ask(code: Code, link: Link, top: Expr, bottom: Expr) -> None:
    """Sets the spans and the scalars for these rows of the link's region."""
    span = link.frame.span
    code.assign(span, link.region)
    span.start[ROWS], span.stop[ROWS] = top, bottom
    with code.builder.when(link.geometry > 0):
        code.call(
            code.head.geometry, code.packed([(Argument.INTEGER, code.address(0)), (Argument.INTEGER, link.at)]), 2
        )


@routine
def spread(code: Code, tile: Expr) -> None:
    """Each sink takes its share of its frame, and every other link what its readers need. Sets `tile_cycles`."""
    builder, head = code.builder, code.head
    parts = head.cutting.parts
    places = builder.stack("int64", len(WAYS))
    rest = builder.let(quotient(tile, parts[COLUMNS]))
    places[COLUMNS], places[IMAGES] = tile - rest * parts[COLUMNS], quotient(rest, parts[ROWS])
    places[ROWS] = rest - places[IMAGES] * parts[ROWS]
    with code.active_links() as link:
        with builder.loop(len(WAYS)) as way:
            length, multiple = link.frame.whole.extent[way], link.multiple[way]
            units = builder.let(quotient(length + multiple - 1, multiple) * link.is_sink)
            link.own.start[way] = tirx.min(quotient(units * places[way], parts[way]) * multiple, length)
            link.own.stop[way] = tirx.min(quotient(units * (places[way] + 1), parts[way]) * multiple, length)
            link.region.start[way], link.region.stop[way] = HUGE, 0
        _widen(code, link.region, link.own)
        link.first_rows = 0
    head.tile_cycles = 0
    with code.active_links(backwards=True) as link:
        link.done, link.has_ring = HUGE, 0
        with builder.when(link.region.stop[ROWS] > 0):
            _settle(code, link)


@routine
def _widen(code: Code, region: Region, other: Region) -> None:
    with code.builder.when(tirx.Not(is_empty(other))), code.builder.loop(len(WAYS)) as way:
        region.start[way] = tirx.min(region.start[way], other.start[way])
        region.stop[way] = tirx.max(region.stop[way], other.stop[way])


def _settle(code: Code, link: Link) -> None:
    """All of its readers have widened its region."""
    builder, region, frame = code.builder, link.region, link.frame
    link.has_ring = region.length(COLUMNS) < frame.whole.extent[COLUMNS]
    with builder.loop(len(WAYS)) as way:
        multiple = link.multiple[way]
        region.start[way] = quotient(region.start[way], multiple) * multiple
        region.stop[way] = tirx.min(rounded_up(region.stop[way], multiple), frame.whole.extent[way])
        link.has_ring = link.has_ring | index(region.length(way) > link.own.length(way))
    link.has_ring, link.done = select(link.merge > 0, 0, link.has_ring), region.start[ROWS]
    ask(code, link, region.start[ROWS], region.stop[ROWS])
    touched, copied = code.variable(0), code.variable(0)
    with code.each(Operand(code.words, link.operands), link.input_count + 1) as operand:
        source, span = code.link(select(operand.source > 0, operand.source, link.at)), operand.span
        size = builder.let(select(operand.whole.extent[ROWS] > 1, row_bytes(operand, span) * span.length(ROWS), 0))
        is_passed = builder.let(tirx.all(source.at < link.at, source.is_active > 0))
        is_narrow = span.length(COLUMNS) < operand.whole.extent[COLUMNS]
        is_stored = tirx.any(operand.at < frame.at, link.is_sink > 0)
        touched.set(touched.get() + size)
        copied.set(copied.get() + select(tirx.all(is_narrow, is_stored, tirx.Not(is_passed)), size, 0))
        with builder.when(is_passed):
            _widen(code, source.region, span)
    link.band = code.head.cutting.band = _band(code, link, touched.get())
    code.head.tile_cycles += _cycles(code, link, touched.get(), copied.get())


def _band(code: Code, link: Link, touched: Expr) -> Expr:
    """The rows of one call. Weights are read once in each, so more of them want more rows.

    It is a power of two times the least that suits the kernel, so that the bands of neighbours end together.
    """
    let, cutting, rows = code.builder.let, code.head.cutting, link.region.length(ROWS)
    level, forced = Level(code.words, code.head.levels).after(cutting.level), Chain(code.words, code.head.chain).rows
    size = let(tirx.max(level.bytes * cutting.sharers, select(level.bytes > 0, link.weights >> (cutting.level + 1), 0)))
    wanted = tirx.max(quotient(size, quotient(touched, rows)), tirx.min(link.halo * _BAND_TO_HALO, level.rows))
    unit = let(rounded_up(select(forced > 0, forced, tirx.min(link.preferred, level.heeded)), link.multiple[ROWS]))
    units = let(select(forced > 0, 1, quotient(3 * tirx.min(let(wanted), 2 * rows), 2 * unit)))
    return unit * (power_of_two_from(units + 1) >> index(units > 0))


def _cycles(code: Code, link: Link, touched: Expr, copied: Expr) -> Expr:
    let, region, sharers, band = code.builder.let, link.region, code.head.cutting.sharers, link.band
    rows = let(region.length(ROWS))
    full, preferred = let(quotient(rows, band)), 1 if code.gpu else link.preferred
    calls = let(quotient(rows + band - 1, band))
    worked = full * rounded_up(band, preferred) + rounded_up(rows - full * band, preferred)
    work = region.length(IMAGES) * worked * (region.length(COLUMNS) + _EDGE) * link.cycles
    if code.gpu:
        return work + calls * _GPU_CALL
    work += calls * sharers * _TAIL * link.cycles
    # Threads that share a kernel find much of its data in each other's caches.
    work += quotient(select(sharers > 1, 2 * touched, tirx.max(touched - calls * _CACHE_BYTES, 0)), _FAR_BYTES_A_CYCLE)
    copied += (calls - 1) * region.length(IMAGES) * region.length(COLUMNS) * link.halo_bytes
    each = quotient(link.weights, _FAR_BYTES_A_CYCLE) + select(sharers > 1, _CALL + _LAUNCH, _CALL)
    return quotient(work, sharers) + calls * each + quotient(copied, _COPIED_BYTES_A_CYCLE)
