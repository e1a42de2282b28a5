"""A section's window rules as compiled code: from the part of a link's frame to its operands' parts and its scalars."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from tvm import tirx

from relay_ops.codegen import dltensor
from relay_ops.codegen.bands import records
from relay_ops.codegen.bands.records import Argument, Row
from relay_ops.codegen.bands.routines import Words
from relay_ops.codegen.scalars import ScalarWriter
from relay_ops.graph.cut import IS_WHOLE
from relay_ops.graph.substitute import substituted
from relay_ops.ir import scalar
from relay_ops.ir.scalar import Scalar, Value
from relay_ops.plan.bands.pieces import ASKED, WAYS, Piece
from relay_ops.schedules.loops.builder import Builder, pointer_type
from relay_ops.topi.arithmetic import Expr, equal

_ENDS = [end for span in ASKED for end in span]


class _Case(NamedTuple):
    """By their place, the ends of the operands' spans and then the scalars, of those that vary with the part."""

    operand_count: int
    results: dict[int, Value]
    constants: list[Scalar]


class Geometry:
    """Links whose rules differ only in their constants share a case."""

    def __init__(self) -> None:
        self._cases: list[_Case] = []
        self._numbers: dict[Hashable, int] = {}

    def add(self, piece: Piece) -> tuple[int, list[Scalar]]:
        """The piece's case, from 1, and the values that it takes from the table."""
        ends = [end for operand in piece.operands for span in operand.spans for end in span]
        values = substituted([*ends, *piece.scalars], {IS_WHOLE: False})
        places: dict[Scalar, Hashable] = {end: ("end", number) for number, end in enumerate(_ENDS)}
        constants: dict[Scalar, int] = {}
        rows: list[Hashable] = []

        def name(operand: Value) -> Hashable:
            if not isinstance(operand, Scalar):
                return repr(operand)
            return places.get(operand) or (operand.dtype, constants.setdefault(operand, len(constants)))

        for node in _varying(values):
            if node not in places:
                rows.append((node.op, node.dtype, *map(name, node.operands)))
                places[node] = "row", len(rows)
        results = {place: value for place, value in enumerate(values) if isinstance(value, Scalar) and value in places}
        key = len(piece.operands), tuple(rows), tuple((place, places[value]) for place, value in results.items())
        if key not in self._numbers:
            self._cases.append(_Case(len(piece.operands), results, list(constants)))
            self._numbers[key] = len(self._cases)
        return self._numbers[key], list(constants)

    @staticmethod
    def fixed(value: Value) -> Value:
        """What a span's end or a scalar is for every part, or 0 if it varies."""
        [value] = substituted([value], {IS_WHOLE: False})
        return 0 if _varying([value]) else value

    def function(self, symbol: str) -> Any:
        """Of the address of a table and the offset of a link."""
        builder, address, at = Builder(), tirx.Var("table", "int64"), tirx.Var("link", "int64")
        with builder.block() as body:
            pointer = builder.pointer(tirx.reinterpret(pointer_type("int64"), address), "int64")
            link = records.Link(Words(pointer), at)
            span, number = link.frame.span, link.geometry
            ends = [end[way] for way in WAYS for end in (span.start, span.stop)]
            for place, case in enumerate(self._cases, 1):
                with builder.when(equal(number, place)):
                    _write(builder, case, link, ends)
        return tirx.PrimFunc([address, at], body[0]).with_attr("global_symbol", symbol)


def _varying(values: Sequence[Value]) -> list[Scalar]:
    found = dict.fromkeys(_ENDS, False)
    for node in scalar.post_order(values):
        if node in found or any(isinstance(operand, Scalar) and operand in found for operand in node.operands):
            found[node] = True
    return [node for node, is_used in found.items() if is_used]


def _write(builder: Builder, case: _Case, link: records.Link, ends: Sequence[Expr]) -> None:
    row, operands = Row(link.words, link.constants), records.Operand(link.words, link.operands)
    given = {value: dltensor.unpack(row[number], value.dtype) for number, value in enumerate(case.constants)}
    writer = ScalarWriter(builder, {**dict(zip(_ENDS, ends, strict=True)), **given})
    scalars = Argument(link.words, link.arguments).after(case.operand_count + 1)
    for place, value in case.results.items():
        number, end = divmod(place, len(_ENDS))
        packed = dltensor.pack(writer.value(value), value.dtype)
        if number < case.operand_count:
            span = operands.after(number).span
            (span.start, span.stop)[end % 2][end // 2] = packed
        else:
            scalars.after(place - case.operand_count * len(_ENDS)).value = packed
