"""The horizontal pass for planar data and few channels: outputs load a *window* of source, and pick their taps from it.

The more outputs share a window the cheaper they are, and the less the row may shrink. So each tile takes the first
form whose windows hold all its taps.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from tvm import tirx

from relay_ops.dtypes import BYTES, item_bytes
from relay_ops.schedules.cpu import shuffles
from relay_ops.schedules.cpu.isa import Isa
from relay_ops.schedules.cpu.vectors import extreme, fold
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.topi.arithmetic import Expr, constant, convert, equal, index, lanes_of, static

# From the number of a tap, and each lane's place in its window, to those elements in the working dtype.
Picker = Callable[[Expr, Expr], Expr]

_MOST_VECTORS = 4  # in a window


@dataclass(frozen=True, eq=False)
class Form:
    outputs: int  # that share a window
    taps: int | None  # of each of them that it serves, or None for all
    span: int  # elements in a window
    # Loads the windows that start at these elements of a row.
    load: Callable[[Builder, Pointer, Sequence[Expr]], Picker]
    applies: Expr = True

    def groups(self, taps: Expr) -> list[tuple[Expr, Expr]]:
        """The first and last tap of each window."""
        if self.taps is None:
            return [(index(0), taps - 1)]
        return [(index(k), index(k + self.taps - 1)) for k in range(0, int(taps), self.taps)]


def _vectors(isa: Isa, count: int, dtype: str, builder: Builder, row: Pointer, starts: Sequence[Expr]) -> Picker:
    lanes = isa.lanes("float32")
    loaded = [convert(row.load(starts[0] + number * lanes, lanes), dtype) for number in range(count)]
    windows = [builder.let(shuffles.to_words(window)) for window in loaded]
    return lambda _, places: shuffles.from_words(shuffles.permute(isa, windows, places), dtype)


def _halves(isa: Isa, dtype: str, builder: Builder, row: Pointer, starts: Sequence[Expr]) -> Picker:
    window = builder.let(shuffles.load_halves(row, starts[0], starts[-1]))
    return lambda _, places: convert(shuffles.pick_within_halves(isa, window, places), dtype)


def _pairs(builder: Builder, row: Pointer, starts: Sequence[Expr]) -> Picker:
    """Each lane's window starts at an even tap. At an edge, the next tap reads the same element."""
    (first, second), zero = shuffles.load_pairs(row, starts), constant(0, "int32", len(starts))
    return lambda k, places: tirx.Select(places < zero, second, first) if int(k) % 2 else first


def forms_for(isa: Isa, source: str, dtype: str, taps: Expr, inner: Expr) -> list[Form]:
    """Cheapest first, for rows of `source` that are weighted in `dtype`."""
    if not shuffles.can_permute(isa, dtype):
        return []
    lanes = isa.lanes("float32")
    few = tirx.all(inner * 2 < lanes, taps * inner <= _MOST_VECTORS * lanes)
    vectors = [Form(lanes, None, count * lanes, partial(_vectors, isa, count, dtype), few) for count in (1, 2, 4)]
    # Under a wide filter, it is better to transpose than to permute one vector at a time.
    forms = vectors if isa.vectors.permute_two or static(taps) in (1, 2, 4) else []
    if static(taps) in (2, 4):
        pairs = [Form(1, 2, 2, _pairs, equal(inner, 1))] if source == dtype else []
        # AVX2 moves an element within half a vector in a third of the time that it takes to move it further.
        halves = partial(
            Form, taps=2, span=shuffles.HALF_BYTES // item_bytes(source), load=partial(_halves, isa, dtype)
        )
        if not isa.vectors.pick_bytes:
            forms = [*vectors, *pairs]
        elif source in BYTES:
            forms = [halves(outputs, applies=inner < lanes) for outputs in (8, 4)]
        elif pairs:
            forms = [halves(4, applies=equal(inner, 1)), halves(4, taps=1, applies=inner <= 4), *pairs]
    return [form for form in forms if static(form.applies) != 0]


class Windows:
    """The form for one tile, and its tables. `places(k)` starts as the element that tap `k` of each lane reads."""

    def __init__(
        self,
        builder: Builder,
        forms: Sequence[Form],
        places: Callable[[Expr], Pointer],
        source: str,
        taps: Expr,
        vectors: Expr,
        lanes: int,
    ) -> None:
        self._builder, self._places, self._taps, self._lanes, self._source = builder, places, taps, lanes, source
        number = builder.cell(index(len(forms)))
        for own, form in enumerate(forms):
            with builder.when(tirx.all(form.applies, vectors > 0, equal(number.get(), len(forms)))):
                fits = form.outputs == 1 or self._reach(form, vectors) < form.span
                number.set(tirx.Select(convert(fits, "bool"), index(own), index(len(forms))))
        chosen = number.get()
        self.cases = [(equal(chosen, own), form) for own, form in enumerate(forms)]
        self.found = chosen < len(forms)
        self._starts = builder.scratch("int32", vectors * max(map(self._starts_in_vector, forms)))
        for form in builder.choose(*self.cases):
            self._lay_out(form, vectors)

    def _starts_in_vector(self, form: Form) -> int:
        return len(form.groups(self._taps)) * self._lanes // form.outputs

    def _least(self, form: Form, vector: Expr, k: Expr) -> Expr:
        """In each lane, the start of its window."""
        places = self._builder.let(self._places(k).load(vector * self._lanes, self._lanes))
        return fold(self._builder, places, tirx.min, form.outputs)

    def _reach(self, form: Form, vectors: Expr) -> Expr:
        furthest = self._builder.cell(constant(0, "int32", self._lanes))
        with self._builder.loop(vectors) as vector:
            for first, last in form.groups(self._taps):
                ends = self._places(last).load(vector * self._lanes, self._lanes)
                furthest.set(tirx.max(furthest.get(), ends - self._least(form, vector, first)))
        return self._builder.let(extreme(furthest.get(), "max"))

    def _lay_out(self, form: Form, vectors: Expr) -> None:
        builder, lanes = self._builder, self._lanes
        with builder.loop(vectors) as vector:
            starts = self._starts + vector * self._starts_in_vector(form)
            for group, (first, last) in enumerate(form.groups(self._taps)):
                least = self._least(form, vector, first)
                starts.store(group * lanes // form.outputs, tirx.Shuffle([least], list(range(0, lanes, form.outputs))))
                for k in builder.each(last + 1 - first):
                    places = self._places(first + k) + vector * lanes
                    places.store(0, self._encoded(form, places.load(0, lanes) - least))

    def _encoded(self, form: Form, places: Expr) -> Expr:
        """As the instruction that picks them takes them."""
        if form.outputs == 1:
            return constant(0, "int32", lanes_of(places)) - places
        return shuffles.places_within_halves(places, self._source) if form.taps else places

    def starts(self, form: Form, vector: Expr) -> list[list[Expr]]:
        """Of the windows of one vector, for each group of taps."""
        table = self._starts + vector * self._starts_in_vector(form)
        starts = (self._builder.let(index(table[i])) for i in range(self._starts_in_vector(form)))
        return [[next(starts) for _ in range(self._lanes // form.outputs)] for _ in form.groups(self._taps)]
