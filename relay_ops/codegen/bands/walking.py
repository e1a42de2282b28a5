"""Running the links of a tile, a band at a time. A dry run takes the same steps, to find the memory that they need.

The sink that lags furthest asks for its next band. A link that lacks some input rows first asks their source for its
next band, so no link runs further ahead than it must, and a ring holds just the rows that some reader has yet to use.
"""

from __future__ import annotations

from tvm import ir, tirx

from relay_ops.codegen import interrupts
from relay_ops.codegen.bands import merging, rings
from relay_ops.codegen.bands.moving import can_lie_in, copy, place_of, row_bytes
from relay_ops.codegen.bands.records import Argument, Head, Link, Operand, View
from relay_ops.codegen.bands.routines import Code, quotient, real, rounded_up, routine, select
from relay_ops.codegen.bands.tiles import ask, has_work, is_empty, spread
from relay_ops.plan.bands.pieces import ROWS, WAYS
from relay_ops.plan.memory import ALIGNMENT
from relay_ops.runtime.library import ERROR_KIND
from relay_ops.runtime.watching import HOOK
from relay_ops.schedules.loops.builder import pointer_type
from relay_ops.topi.arithmetic import Expr, equal, index


def lay_out(code: Code) -> None:
    """Places this task's rings and its staging from `base`, and sets `bytes`."""
    head = code.head
    head.bytes = 0
    with code.active_links() as link:
        link.ring.address = link.partial = head.base + head.bytes
        head.bytes += rounded_up(select(link.merge > 0, link.size, rings.size_of(link)), ALIGNMENT)
    head.staging = head.base + head.bytes
    head.bytes += head.staging_bytes


@routine
def measure(code: Code, most: Expr) -> None:
    """Sets `bytes` to what one task needs for any tile, or else to more than `most`."""
    head, tile = code.head, code.variable(0)
    head.is_dry, head.bytes, head.staging_bytes = 1, 0, 0
    with code.active_links() as link:
        rings.forget(link)
    with code.repeat(lambda: tirx.all(tile.get() < head.cutting.tiles, head.bytes <= most)):
        _walk(code, tile.get())
        lay_out(code)
        tile.set(tile.get() + 1)


@routine
def run_tiles(code: Code, start: Expr, stop: Expr) -> None:
    code.head.is_dry = 0
    lay_out(code)
    with code.builder.loop(start, stop) as tile:
        code.head.done_tiles = tile
        _walk(code, tile)


@routine
def _walk(code: Code, tile: Expr) -> None:
    builder, head = code.builder, code.head
    spread(code, tile)
    with code.active_links(backwards=True) as link, builder.when(has_work(link)):
        rings.open_ring(code, link)
        _ask_first(code, link)
    found = code.variable(1)
    with code.repeat(lambda: tirx.all(found.get() > 0, Head(code.words, head.root).has_failed < 1)):
        found.set(index(0))
        least = builder.cell(real(1))
        with code.active_links() as link, builder.when(tirx.all(link.is_sink > 0, has_work(link))):
            done, rows = (real(end - link.region.start[ROWS]) for end in (link.done, link.region.stop[ROWS]))
            with builder.when(done / rows < least.get()):
                least.set(done / rows)
                found.set(link.at)
        with builder.when(found.get() > 0):
            with builder.when(head.is_dry < 1):
                interrupts.poll(builder, code.words.pointer + head.clock.at, also=lambda: _report(code, least.get()))
            _advance(code, _first_ready(code, found.get()))


def _ask_first(code: Code, link: Link) -> None:
    """Its first band is short, so that each later one ends where its reader's needs do, and no rows wait in between."""
    builder, top, band = code.builder, link.region.start[ROWS], link.band
    ahead = builder.let(rounded_up(link.first_stop - top, link.multiple[ROWS]))
    is_ask_firsted = tirx.all(2 * link.first_rows > band, ahead > 0, band < link.region.length(ROWS))
    rows = select(is_ask_firsted, tirx.truncmod(tirx.max(ahead, 1) - 1, band) + 1, band)
    link.first_stop = tirx.min(top + rows, link.region.stop[ROWS])
    ask(code, link, top, link.first_stop)
    with code.inputs(link) as operand, builder.when(operand.source > 0):
        source = code.link(operand.source)
        source.first_stop = operand.span.stop[ROWS]
        source.first_rows = quotient(band * operand.whole.extent[ROWS], link.frame.whole.extent[ROWS]) + link.halo


def _ask_next(code: Code, link: Link) -> None:
    ask(code, link, link.done, tirx.min(link.done + link.band, link.region.stop[ROWS]))


def _first_ready(code: Code, sink: Expr) -> Link:
    builder, ready, wanted = code.builder, code.variable(0), code.variable(sink)
    with code.repeat(lambda: tirx.Not(equal(wanted.get(), ready.get()))):
        ready.set(wanted.get())
        with code.inputs(code.link(ready.get())) as operand, builder.when(operand.source > 0):
            source = code.link(operand.source)
            lags = tirx.all(source.is_active > 0, source.done < operand.span.stop[ROWS])
            with builder.when(lags), builder.when(tirx.Not(is_empty(operand.span))):
                builder.require(has_work(source), ERROR_KIND, rings.BACKWARDS)
                wanted.set(source.at)
    return code.link(ready.get())


def _advance(code: Code, link: Link) -> None:
    builder, head, frame = code.builder, code.head, link.frame
    with builder.when(link.has_ring > 0):
        rings.make_room(code, link)
    with builder.when(link.mean > 0):
        Operand(code.words, link.operands).after(1).whole.address = code.link(link.mean).partial
    staged, arguments = code.variable(0), Argument(code.words, link.arguments)
    with builder.loop(link.input_count + 1) as number:
        operand = Operand(code.words, builder.let(link.operands + number * Operand.SIZE))
        view, span = rings.view_of(code, operand), operand.span
        place = place_of(code, operand, span, view)
        arguments.after(number).value = code.address(operand.tensor.at)
        is_partial = builder.let(tirx.all(equal(operand.at, frame.at), link.merge > 0))
        operand.tensor.data = select(is_partial, link.partial, place.address)
        is_staged = builder.let(tirx.Not(tirx.any(is_partial, is_empty(span), can_lie_in(code, operand, view, place))))
        head.spare_view.address = 0
        with builder.when(is_staged):
            operand.tensor.data = head.spare_view.address = head.staging + staged.get()
            staged.set(staged.get() + rounded_up(row_bytes(operand, span) * span.length(ROWS), ALIGNMENT))
            with builder.loop(len(WAYS)) as way:
                head.spare_view.origin[way], head.spare_view.extent[way] = span.start[way], span.length(way)
            with builder.when(tirx.all(head.is_dry < 1, operand.at < frame.at)):
                copy(code, operand, span, head.spare_view, view)
    head.staging_bytes = tirx.max(head.staging_bytes, staged.get())
    with builder.when(head.is_dry < 1):
        arguments.after(link.argument_count - 2).value = head.cutting.sharers
        arguments.after(link.argument_count - 1).value = head.scratch
        code.call(link.kernel, code.address(link.arguments), link.argument_count)
        _store(code, link)
    link.done = frame.span.stop[ROWS]
    with builder.when(has_work(link)):
        _ask_next(code, link)


def _store(code: Code, link: Link) -> None:
    """Takes the band that a kernel has made from staging to its place, and a sink's own part on from its ring."""
    builder, head, frame = code.builder, code.head, link.frame
    with builder.when(head.spare_view.address > 0):
        view = View(code.words, select(link.has_ring > 0, link.ring.at, frame.whole.at))
        copy(code, frame, frame.span, view, head.spare_view)
    rings.mirror(code, link)
    with builder.when(tirx.all(link.has_ring > 0, link.is_sink > 0)):
        code.assign(rows := head.spare_region, link.own)
        rows.start[ROWS] = tirx.max(rows.start[ROWS], frame.span.start[ROWS])
        rows.stop[ROWS] = tirx.min(rows.stop[ROWS], frame.span.stop[ROWS])
        copy(code, frame, rows, frame.whole, link.ring)
    with builder.when(link.merge > 0):
        merging.add_band(code, link)


def _report(code: Code, share_of_tile: Expr) -> None:
    """The first task says how far the call has come, if anyone listens."""
    builder, head, cutting = code.builder, code.head, code.head.cutting
    name, hook = builder.stack("int64", 2), builder.stack("int64", 1)
    text = tirx.reinterpret(pointer_type("int8"), ir.StringImm(HOOK))
    name[0], name[1], hook[0] = tirx.reinterpret("int64", text), len(HOOK), 0
    with builder.when(equal(head.root, 0)):
        code.check(tirx.call_extern("int32", "TVMFFIFunctionGetGlobal", name.address(), hook.address()))
    with builder.when(hook[0] > 0):
        share = tirx.min((real(head.done_tiles) + share_of_tile) * real(cutting.tasks) / real(cutting.tiles), real(1))
        share = (real(head.done_cycles) + share * real(cutting.cycles)) / real(head.all_cycles)
        share = (real(head.number) + share) / real(head.section_count)
        builder.emit(tirx.call_extern("int32", "TVMFFIObjectDecRef", hook[0]))  # The registry holds it too.
        code.call(hook[0], code.packed([(Argument.FLOAT, tirx.reinterpret("int64", share))]), 1)
