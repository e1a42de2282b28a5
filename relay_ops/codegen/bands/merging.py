"""Merging the statistics of bands into that of the image, in float64.

Each element has three sums: the pixels so far, their total (or extreme), and their squared differences from their own
mean, which merge as in Chan, Golub and LeVeque (1979). After those come the results of the latest band.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tvm import tirx

from relay_ops.codegen.bands.moving import transfer
from relay_ops.codegen.bands.records import Link
from relay_ops.codegen.bands.routines import Code, quotient, real, routine, select
from relay_ops.dtypes import FLOATS
from relay_ops.graph.cut import Merge
from relay_ops.plan.bands.frames import MERGED_DTYPES
from relay_ops.plan.bands.pieces import COLUMNS, IMAGES, ROWS
from relay_ops.schedules.loops.builder import Pointer, pointer_type
from relay_ops.topi.arithmetic import Expr, equal, index


class _Sums(NamedTuple):
    pixels: Expr
    total: Expr
    squares: Expr


_SUMS = len(_Sums._fields)


def _elements(link: Link) -> Expr:
    return tirx.max(link.images, 1) * link.count


def words_of(link: Link) -> Expr:
    return select(link.merge > 0, (_SUMS + 1) * _elements(link), 0)


def _results(code: Code, link: Link) -> Expr:
    return code.address(link.sums + _SUMS * _elements(link))


def _typed(code: Code, link: Link, address: Expr) -> Iterator[Pointer]:
    """For a Python `for`: the address as a pointer to the link's elements."""
    number = link.dtype
    for dtype in code.builder.choose(*((equal(number, n), dtype) for n, dtype in enumerate(MERGED_DTYPES))):
        yield code.builder.pointer(tirx.reinterpret(pointer_type(dtype), address), dtype)


def _load(code: Code, at: Expr) -> _Sums:
    return _Sums(*(tirx.reinterpret("float64", code.words[at + number]) for number in range(_SUMS)))


def _result(code: Code, link: Link, number: Expr) -> Expr:
    value = code.builder.cell(real(0))
    for results in _typed(code, link, _results(code, link)):
        value.set(real(results[number]))
    return value.get()


@routine
def _add(code: Code, link: Link, at: Expr, *bits: Expr) -> None:
    old, new, merge = _load(code, at), _Sums(*(tirx.reinterpret("float64", each) for each in bits)), link.merge
    pixels, is_first = old.pixels + new.pixels, equal(old.pixels, 0)
    beats = tirx.any(tirx.all(equal(merge, Merge.MAX), new.total > old.total), tirx.isnan(new.total), is_first)
    beats = tirx.any(tirx.all(equal(merge, Merge.MIN), new.total < old.total), beats)
    is_extreme = tirx.any(equal(merge, Merge.MAX), equal(merge, Merge.MIN))
    total = tirx.Select(is_extreme, tirx.Select(beats, new.total, old.total), old.total + new.total)
    gap = code.builder.let(tirx.Select(is_first, real(0), new.total / new.pixels - old.total / old.pixels))
    squares = old.squares + new.squares + gap * gap * (old.pixels * new.pixels / pixels)
    with code.builder.when(new.pixels > real(0)):
        for number, value in enumerate((pixels, total, squares)):
            code.words[at + number] = tirx.reinterpret("int64", value)


def clear(code: Code, link: Link) -> None:
    with code.builder.loop(_SUMS * _elements(link)) as number:
        code.words[link.sums + number] = 0


@routine
def add_band(code: Code, link: Link) -> None:
    builder, span, is_by_image = code.builder, link.frame.span, link.images > 0
    first = builder.let(select(is_by_image, span.start[IMAGES], 0) * link.count)
    count = builder.let(select(is_by_image, span.length(IMAGES), 1) * link.count)
    pixels = real(select(is_by_image, 1, span.length(IMAGES)) * span.length(ROWS) * span.length(COLUMNS))
    transfer(code, _results(code, link), link.partial, count * quotient(link.size, _elements(link)), to_host=True)
    with builder.loop(count) as number:
        value, has_mean = _result(code, link, number), link.mean > 0
        mean = _result(code, code.link(select(has_mean, link.mean, link.at)), number)
        total = tirx.Select(tirx.any(has_mean, equal(link.merge, Merge.MEAN)), mean * pixels, value)
        sums = pixels, total, tirx.Select(has_mean, value * pixels, real(0))
        _add(code, link, link.sums + _SUMS * (first + number), *(tirx.reinterpret("int64", each) for each in sums))


@routine
def finish(code: Code, link: Link, tasks: Expr) -> None:
    """Merges the sums of all tasks, in their order, and stores the statistic."""
    builder = code.builder
    with builder.loop(_elements(link)) as number:
        at = builder.let(link.sums + _SUMS * number)
        with builder.loop(1, tasks) as task:
            _add(code, link, at, *(code.words[task * code.head.task_words + at + n] for n in range(_SUMS)))
        sums = _load(code, at)
        value = tirx.Select(equal(link.merge, Merge.MEAN), sums.total / sums.pixels, sums.total)
        value = builder.let(tirx.Select(link.mean > 0, sums.squares / sums.pixels, value))
        for results in _typed(code, link, _results(code, link)):
            # A sum of integers wraps, as the kernel's does.
            results[number] = value if results.dtype in FLOATS else index(value)
    transfer(code, _results(code, link), link.address, link.size, to_host=False)
