"""What a call decides before any kernel of a section runs: which tensors to hold, and how to cut each chain."""

from __future__ import annotations

from tvm import tirx

from relay_ops.codegen.bands import merging
from relay_ops.codegen.bands.records import Chain, Cutting, Link
from relay_ops.codegen.bands.routines import HUGE, Code, Words, quotient, rounded_up, routine, select
from relay_ops.codegen.bands.tiles import activate, spread
from relay_ops.codegen.bands.walking import measure
from relay_ops.plan.bands.pieces import COLUMNS, IMAGES, ROWS, WAYS
from relay_ops.plan.memory import ALIGNMENT
from relay_ops.topi.arithmetic import Expr, equal, index

# The numbers of parts that are tried for images and columns together: 1, 2, 3, 4, 6, 8, 12 and so on.
_COUNTS = 48
_NARROWEST_STRIP = 16
# Strips are at most this high, so that a mapped file is read and written nearly in order.
_HIGHEST_STRIP = 2048
# Rings stay within so many bytes, or so many for each thread, unless that costs a third more time.
_MODEST_BYTES, _MODEST_BYTES_A_THREAD = 208 * 2**20, 24 * 2**20
# Of the room, this share is left for the scratch of kernels.
_SCRATCH_SHARE = 16


@routine
def choose(code: Code, is_trial: Expr) -> None:
    """Sets `workspace_bytes`, which exceeds `room` if nothing fits. A trial takes nothing but the quickest way.

    All that later chains read is held at first. While that does not fit, the largest are computed again instead.
    """
    builder, head = code.builder, code.head
    largest, least = code.variable(HUGE), code.variable(HUGE)
    head.task_words = head.size
    with code.links() as link:
        link.sums = head.task_words
        head.task_words += merging.words_of(link)
    with code.repeat(lambda: tirx.all(largest.get() >= 0, least.get() > head.room)):
        most = largest.get()
        largest.set(index(-1))
        with code.links() as link:
            may_hold = tirx.all(link.is_read_later > 0, Chain(code.words, link.chain).holds > 0, link.size <= most)
            link.is_held, link.last_use = link.must_hold | index(may_hold), link.chain
            with builder.when(tirx.all(may_hold, link.must_hold < 1, is_trial < 1)):
                largest.set(tirx.max(largest.get(), link.size - 1))
        with code.chains() as chain:
            activate(code, chain)
        _place_held(code)
        head.workspace_bytes, head.all_cycles, head.all_words = head.held_bytes, 1, head.task_words
        with code.chains() as chain, builder.when(head.workspace_bytes <= head.room):
            activate(code, chain)
            left = builder.let(head.room - head.held_bytes)
            _cut(code, chain, left - quotient(left, _SCRATCH_SHARE), is_trial)
            head.workspace_bytes = tirx.max(head.workspace_bytes, head.held_bytes + head.bytes)
            head.all_cycles += chain.chosen.cycles
            head.all_words = tirx.max(head.all_words, chain.chosen.tasks * head.task_words)
        least.set(tirx.min(least.get(), head.workspace_bytes))
    head.workspace_bytes = least.get()


def _is_placed(link: Link) -> Expr:
    return tirx.all(link.is_held > 0, link.escapes < 1)


def _place_held(code: Code) -> None:
    """Each at the lowest offset that is free until its last use."""
    builder, head = code.builder, code.head
    head.held_bytes = 0
    with code.links() as link, builder.when(_is_placed(link)):
        link.offset, tried = 0, code.variable(-1)
        with code.repeat(lambda: tried.get() < link.offset):
            tried.set(link.offset)
            with code.each(code.link(head.links), quotient(link.at - head.links, Link.SIZE)) as other:
                end = builder.let(rounded_up(other.offset + other.size, ALIGNMENT))
                overlaps = tirx.all(other.offset < link.offset + link.size, link.offset < end)
                with builder.when(tirx.all(_is_placed(other), other.last_use >= link.chain, overlaps)):
                    link.offset = end
        head.held_bytes = tirx.max(head.held_bytes, rounded_up(link.offset + link.size, ALIGNMENT))


@routine
def _cut(code: Code, chain: Chain, room: Expr, is_trial: Expr) -> None:
    """Chooses the quickest cutting that fits, and sets `bytes`. If none does, that is more than all the room."""
    builder, head = code.builder, code.head
    extents = builder.stack("int64", len(WAYS))
    with builder.loop(len(WAYS)) as way:
        extents[way] = 1
        with code.active_links() as link:
            extents[way] = tirx.max(extents[way], link.frame.whole.extent[way])
    sizes = [builder.let(extents[way]) for way in WAYS]
    # For each count of parts, on threads of their own and on shared ones.
    levels, costs = (Words(builder.stack("int64", 2 * _COUNTS)) for _ in range(2))
    modest = room if code.gpu else tirx.min(room, tirx.max(head.threads * _MODEST_BYTES_A_THREAD, _MODEST_BYTES))
    budget, least, is_done = code.variable(select(is_trial > 0, room, modest)), code.variable(HUGE), code.variable(0)
    with code.repeat(lambda: is_done.get() < 1):
        ceiling, best = code.variable(HUGE), code.variable(0)
        with builder.loop(2 * _COUNTS) as number:
            _estimate(code, chain, number, 0, *sizes)
            levels[number], costs[number] = 0, head.cutting.cycles
            with builder.when(budget.get() < room):
                ceiling.set(tirx.min(ceiling.get(), costs[number] + quotient(costs[number], 3) + 1))
        with code.repeat(lambda: tirx.all(is_done.get() < 1, best.get() >= 0)):
            best.set(index(-1))
            cost = code.variable(ceiling.get())
            with builder.loop(2 * _COUNTS) as number, builder.when(costs[number] < cost.get()):
                best.set(number)
                cost.set(costs[number])
            with builder.when((number := best.get()) >= 0):
                _estimate(code, chain, number, levels[number], *sizes)
                code.assign(chain.chosen, head.cutting)
                measure(code, quotient(budget.get(), head.cutting.tasks))
                needed = builder.let(head.bytes * head.cutting.tasks)
                least.set(tirx.min(least.get(), needed))
                is_done.set(index(tirx.any(needed <= budget.get(), is_trial > 0)))
                levels[number] += 1
                _estimate(code, chain, number, levels[number], *sizes)
                costs[number] = head.cutting.cycles
        is_done.set(is_done.get() | index(budget.get() >= room))
        budget.set(room)
    head.bytes = select(least.get() <= room, least.get(), tirx.max(least.get(), head.room - head.held_bytes + 1))


@routine
def _estimate(code: Code, chain: Chain, number: Expr, level: Expr, images: Expr, rows: Expr, columns: Expr) -> None:
    """Makes candidate `number` the current cutting. It takes `HUGE` cycles if it is not allowed."""
    builder, head = code.builder, code.head
    cutting: Cutting = head.cutting
    shares, step = builder.let(number & 1), builder.let((number >> 1) + 1)
    count = builder.let(((2 + (step & 1)) << (step >> 1)) >> 1)
    count = builder.let(select(step > 1, count, 1))
    is_forced = builder.let(tirx.any(chain.rows > 0, chain.columns > 0))
    groups = builder.let(select(is_forced, images, tirx.min(count, images)))
    forced_strips = select(chain.columns > 0, quotient(columns + chain.columns - 1, chain.columns), 1)
    strips = builder.let(select(is_forced, forced_strips, quotient(count + groups - 1, groups)))
    is_allowed = tirx.Select(is_forced, step < 2, strips <= tirx.max(quotient(columns, _NARROWEST_STRIP), 1))
    wants_sharing = tirx.any(chain.shares < 0, equal(chain.shares, shares))
    suits_threads = tirx.Select(head.threads > 1, wants_sharing, shares < 1)
    cutting.cycles = HUGE
    with builder.when(tirx.all(is_allowed, suits_threads, level < head.level_count)):
        cutting.level, cutting.sharers = level, select(shares > 0, head.threads, 1)
        tasks = builder.let(select(shares > 0, 1, head.threads))
        # The fewest segments of rows that give each task as many tiles, unless it has many anyway.
        segments = code.variable(select(strips > 1, quotient(rows + _HIGHEST_STRIP - 1, _HIGHEST_STRIP), 1))

        def is_uneven() -> Expr:
            tiles = groups * strips * segments.get()
            return tirx.all(tirx.truncmod(tiles, tasks) > 0, tiles < 16 * tasks, segments.get() < rows)

        with code.repeat(is_uneven):
            segments.set(segments.get() + 1)
        cutting.parts[IMAGES], cutting.parts[ROWS], cutting.parts[COLUMNS] = groups, segments.get(), strips
        cutting.tasks = tirx.min(tasks, cutting.tiles)
        spread(code, (groups - 1) * segments.get() * strips + (segments.get() >> 1) * strips + (strips >> 1))
        cycles = (head.tile_cycles + 1) * quotient(cutting.tiles + cutting.tasks - 1, cutting.tasks)
        cutting.cycles = tirx.min(cycles, index(HUGE - 1))
