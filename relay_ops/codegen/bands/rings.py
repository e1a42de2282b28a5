"""The rows that wait between a link and its readers. A kernel must find all of its own side by side.

Most rings hold a band and a halo, and slide: when one is full, the rows that are still needed move to its top. One in
which rows wait long, as for a skip connection, wraps instead. Its first rows are then mirrored after its last.
"""

from __future__ import annotations

from tvm import tirx

from relay_ops.codegen.bands.moving import copy, row_bytes
from relay_ops.codegen.bands.records import Link, Operand, View
from relay_ops.codegen.bands.routines import Code, quotient, select
from relay_ops.codegen.bands.tiles import has_work, is_empty
from relay_ops.plan.bands.pieces import ROWS, WAYS
from relay_ops.runtime.library import ERROR_KIND
from relay_ops.topi.arithmetic import Expr

BACKWARDS = "a window rule asks for rows that it has passed, or that it did not ask for at first"
# A ring that slides has this share of spare rows, so that each is moved only so many times.
_MOVES = 4


def forget(link: Link) -> None:
    """Before a dry run."""
    link.most_rows = link.most_kept = link.most_taken = link.row_bytes = 0


def _wraps(link: Link) -> Expr:
    return link.most_kept > link.most_taken


def _capacity(link: Link) -> Expr:
    return link.most_rows + select(_wraps(link), link.most_taken, quotient(link.most_kept, _MOVES))


def size_of(link: Link) -> Expr:
    return _capacity(link) * link.row_bytes


def open_ring(code: Code, link: Link) -> None:
    """As a tile starts."""
    builder, region, ring = code.builder, link.region, link.ring
    with builder.loop(len(WAYS)) as way:
        ring.origin[way], ring.extent[way] = region.start[way], region.length(way)
    link.period, link.row_bytes = 0, tirx.max(link.row_bytes, link.has_ring * row_bytes(link.frame, region))
    with builder.when(link.band < region.length(ROWS)):
        ring.extent[ROWS] = select(code.head.is_dry > 0, -1, _capacity(link))
        link.period = select(tirx.all(code.head.is_dry < 1, link.has_ring > 0, _wraps(link)), link.most_rows, 0)


def view_of(code: Code, operand: Operand) -> View:
    """Where its span lies: in its source's ring, or else in the whole tensor."""
    builder, at = code.builder, code.variable(operand.whole.at)
    with builder.when(operand.source > 0):
        source, top = code.link(operand.source), operand.span.start[ROWS]
        operand.whole.address = source.address
        with builder.when(tirx.all(source.is_active > 0, source.has_ring > 0, tirx.Not(is_empty(operand.span)))):
            at.set(source.ring.at)
            builder.require(top >= source.kept, ERROR_KIND, BACKWARDS)
            source.most_taken = tirx.max(source.most_taken, operand.span.length(ROWS))
            with builder.when(source.period > 0):
                source.ring.origin[ROWS] = top - tirx.truncmod(top - source.region.start[ROWS], source.period)
    return View(code.words, at.get())


def make_room(code: Code, link: Link) -> None:
    """For its next band."""
    builder, head, ring = code.builder, code.head, link.ring
    read, earlier = code.variable(link.first_read), select(link.done > link.region.start[ROWS], link.kept, link.done)
    link.kept = link.done
    with code.repeat(lambda: read.get() > 0):
        operand = Operand(code.words, read.get())
        reader = code.link(operand.reader)
        with builder.when(tirx.all(reader.is_active > 0, has_work(reader))):
            link.kept = tirx.min(link.kept, tirx.max(operand.span.start[ROWS], earlier))
        read.set(operand.next_read)
    kept, done, bottom = link.kept, link.done, link.frame.span.stop[ROWS]
    link.most_rows, link.most_kept = tirx.max(link.most_rows, bottom - kept), tirx.max(link.most_kept, done - kept)
    with builder.when(tirx.all(head.is_dry < 1, link.period < 1, bottom - ring.origin[ROWS] > ring.extent[ROWS])):
        shift, top = builder.let(kept - ring.origin[ROWS]), code.variable(kept)
        code.assign(head.spare_view, ring)
        ring.origin[ROWS] = kept
        with code.repeat(lambda: top.get() < done):
            _copy_rows(code, link, top.get(), tirx.min(top.get() + shift, done), ring, head.spare_view)
            top.set(top.get() + shift)


def mirror(code: Code, link: Link) -> None:
    """Once a band is in a ring that wraps: its rows that ran past the end go to the top, and those at the top there."""
    span, ring, other = link.frame.span, link.ring, code.head.spare_view
    with code.builder.when(link.period > 0):
        origin, period, top, bottom = ring.origin[ROWS], link.period, span.start[ROWS], span.stop[ROWS]
        code.assign(other, ring)
        other.origin[ROWS] = origin + period
        _copy_rows(code, link, origin + period, bottom, other, ring)
        other.origin[ROWS] = origin - period
        _copy_rows(code, link, top, tirx.min(bottom, origin + link.most_taken), other, ring)


def _copy_rows(code: Code, link: Link, top: Expr, bottom: Expr, target: View, source: View) -> None:
    code.assign(rows := code.head.spare_region, link.region)
    rows.start[ROWS], rows.stop[ROWS] = top, bottom
    copy(code, link.frame, rows, target, source)
