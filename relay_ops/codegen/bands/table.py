"""The table that describes a section to the driver."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from relay_ops.codegen.bands import records
from relay_ops.codegen.bands.geometry import Geometry
from relay_ops.codegen.bands.records import Argument, Head, Record, Row
from relay_ops.codegen.dltensor import packed_number
from relay_ops.graph.cut import IS_WHOLE, Merge
from relay_ops.graph.nodes import Tensor
from relay_ops.graph.substitute import substituted, typical_numbers
from relay_ops.ir import scalar
from relay_ops.ir.scalar import Scalar, Value
from relay_ops.plan.bands.chains import Chain, Link, Section
from relay_ops.plan.bands.frames import MERGED_DTYPES
from relay_ops.plan.bands.pieces import ASKED, IMAGES, ROWS, WAYS, Operand, Piece
from relay_ops.plan.footprint import needing_whole
from relay_ops.plan.memory import bytes_of

Kind = TypeVar("Kind", bound=Record)

# The words of each `records.Level`. A GPU wants all that it can get.
_LEVELS = [(2**20, 2**12, 16), (2**19, 2**12, 8), (2**18, 2**12, 0), (2**17, 16, 0), (2**14, 4, 0), (0, 1, 0)]
_GPU_LEVELS = [*((2**power, 1, 0) for power in range(40, 18, -2)), (0, 1, 0)]
# A core multiplies about so many bytes of weights into a pixel in a cycle, and moves so many of its data.
_WEIGHT_BYTES_A_CYCLE, _DATA_BYTES_A_CYCLE = 128, 16
# A kernel that prefers some multiple of rows uses Winograd's method, which makes its weights so much larger.
_WINOGRAD_GROWTH = 4
_LARGE = 2**16


class Table:
    """Its words are numbers, and scalars that each call patches in. The program binds addresses to some."""

    def __init__(self, section: Section, number: int, count: int, *, gpu: bool) -> None:
        self.words: list[Value] = []
        self.geometry = Geometry()
        self.head = head = self._new(Head)
        links = section.links
        first_link, first_chain = self._new(records.Link, len(links)), self._new(records.Chain, len(section.chains))
        head.links, head.link_count = first_link.at, len(links)
        head.chains, head.chain_count = first_chain.at, len(section.chains)
        head.number, head.section_count = number, count
        self._records = {link: first_link.after(place) for place, link in enumerate(links)}
        # With the offset of each: the kernels, their inputs from outside the section, and the results that escape it.
        self.kernels = [(link.piece, record.offset_of("kernel")) for link, record in self._records.items()]
        self.inputs: list[tuple[Piece, int, int]] = []
        self.outputs: list[tuple[Tensor, int]] = []
        for place, chain in enumerate(section.chains):
            self._write_chain(first_chain.after(place), chain)
        levels = _GPU_LEVELS if gpu else _LEVELS
        head.levels, head.level_count = self._add([word for level in levels for word in level]), len(levels)
        head.reason = self._text(_reason(links))
        head.size = len(self.words)

    @property
    def scalars(self) -> list[Scalar]:
        return [word for word in self.words if isinstance(word, Scalar)]

    def content(self, slots: dict[Scalar, int]) -> tuple[int, ...]:
        """The program gives the geometry, the kernels, the inputs and the outputs, in that order."""
        patches = [(at, slots[word]) for at, word in enumerate(self.words) if isinstance(word, Scalar)]
        given: list[Any] = [
            self.head.offset_of("geometry"),
            *(item[-1] for item in (*self.kernels, *self.inputs, *self.outputs)),
        ]
        self.head.patch_count, self.head.given_count = len(patches), len(given)
        numbers = [0 if isinstance(word, Scalar) else packed_number(word) for word in self.words]
        return *numbers, *(number for patch in patches for number in patch), *given

    def _new(self, kind: type[Kind], count: int = 1) -> Kind:
        return kind(self.words, self._add([0] * (kind.SIZE * count)))

    def _add(self, words: Sequence[Value]) -> int:
        self.words += words
        return len(self.words) - len(words)

    def _text(self, text: str) -> int:
        encoded = text.encode(errors="replace")
        return self._add(np.frombuffer(encoded + bytes(8 - len(encoded) % 8), "int64").tolist())

    def _write_chain(self, record: records.Chain, chain: Chain) -> None:
        settings = chain.settings
        record.first, record.last = self._records[chain.links[0]].at, self._records[chain.links[-1]].at
        record.rows, record.columns, record.holds = settings.rows, settings.columns, settings.holds
        record.band_kilobytes = settings.band_kilobytes
        record.shares = 1 if not chain.links[0].piece.is_cut else -1 if settings.shares is None else settings.shares
        for link in chain.links:
            self._records[link].chain = record.at
            self._write_link(self._records[link], link)

    def _write_link(self, record: records.Link, link: Link) -> None:
        piece = link.piece
        record.escapes, record.must_hold, record.size = link.escapes, link.must_hold, bytes_of(link.output)
        record.preferred, record.cycles = piece.preferred, _cycles(piece)
        record.weights = piece.weight_bytes * (_WINOGRAD_GROWTH if piece.preferred > 1 else 1)
        record.halo, record.halo_bytes = _halo(piece)
        _fill(record.multiple, piece.multiples)
        if link.escapes:
            self.outputs.append((link.output, record.offset_of("address")))
        if piece.is_cut:
            record.geometry, constants = self.geometry.add(piece)
            record.constants = self._add(constants)
        self._write_operands(record, link)
        values = [self.geometry.fixed(value) for value in piece.scalars]
        tensors = [Argument.TENSOR, 0] * (len(piece.operands) + 1)
        record.arguments = self._add([*tensors, *(w for value in (*values, 0, 0) for w in (Argument.INTEGER, value))])
        record.argument_count = len(piece.operands) + len(values) + 3
        if piece.statistic:
            self._write_statistic(record, link)

    def _write_operands(self, record: records.Link, link: Link) -> None:
        piece = link.piece
        first = self._new(records.Operand, len(piece.operands) + 1)
        record.operands, record.input_count = first.at, len(piece.operands)
        for number, (operand, source) in enumerate(zip(piece.operands, link.sources, strict=True)):
            self._write_operand(written := first.after(number), operand)
            written.reader = record.at
            if source:
                giver = self._records[source]
                written.source, written.next_read, giver.first_read = giver.at, giver.first_read, written.at
                giver.is_read_later |= giver.chain != record.chain
            elif not (link.mean and number == 1):
                self.inputs.append((piece, number, written.whole.offset_of("address")))
        self._write_operand(record.frame, piece.frame)
        record.frame.source = record.at

    def _write_operand(self, record: records.Operand, operand: Operand) -> None:
        lengths, record.outer, record.middle, record.inner = operand.box
        _fill(record.whole.extent, lengths)
        _fill(record.span.start, [self.geometry.fixed(span.start) for span in operand.spans])
        _fill(record.span.stop, [self.geometry.fixed(span.stop) for span in operand.spans])

    def _write_statistic(self, record: records.Link, link: Link) -> None:
        piece, result = link.piece, link.output.type
        assert piece.statistic
        # About a given mean, a variance is itself a mean.
        is_mean = piece.statistic.merge is Merge.VARIANCE and not link.mean
        record.merge = Merge.MEAN if is_mean else piece.statistic.merge
        record.dtype, record.mean = MERGED_DTYPES.index(result.dtype), self._records[link.mean].at if link.mean else 0
        is_by_image = piece.frame.axes[IMAGES] not in (None, *piece.statistic.axes)
        record.images, record.count = result.shape[0] if is_by_image else 0, scalar.product(result.shape[is_by_image:])


def _fill(row: Row, values: Sequence[Value]) -> None:
    for way in WAYS:
        row[way] = values[way]


def _cycles(piece: Piece) -> int:
    """For one pixel of the frame, or for all of a piece that is not cut."""
    boxes = [operand.box for operand in (piece.frame, *piece.operands) if operand.tensor.data is None]
    data = sum(math.prod(typical_numbers(box[1:])) for box in boxes)
    return min(1 + piece.weight_bytes // _WEIGHT_BYTES_A_CYCLE + data // _DATA_BYTES_A_CYCLE, 2**24)


def _halo(piece: Piece) -> tuple[int, int]:
    """In the middle of a large image."""
    operands = [
        operand for operand in piece.operands if operand.spans[ROWS] != ASKED[ROWS] and operand.axes[ROWS] is not None
    ]
    middle = _LARGE // 2**8 * piece.multiples[ROWS]
    leaves = {IS_WHOLE: False, ASKED[ROWS].start: middle, ASKED[ROWS].stop: middle}
    values = substituted([operand.spans[ROWS].length for operand in operands], leaves)
    rows = [min(max(number, 0), _LARGE) for number in typical_numbers(values, dim=_LARGE)]
    sizes = (math.prod(typical_numbers(operand.box[1:])) for operand in operands)
    return max(rows, default=0), min(sum(map(operator.mul, rows, sizes)), 2**30)


def _reason(links: Sequence[Link]) -> str:
    held = [link for link in links if link.whole_readers and not link.escapes]
    return needing_whole({link.output: link.whole_readers[0].output for link in held})
