"""Kernels that follow each other, as a table that one compiled loop runs.

The VM takes about a microsecond to fetch a kernel's weights and sizes, make its output a tensor, and call it. The loop
takes a few nanoseconds for each argument, as it makes no object. A table, unlike code, takes no time to compile.

The table has the count of calls, and for each the kernel's number, its count of arguments, and a word for each of
those: a number, and in the lowest bits what that stands for.
"""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from typing import Any

from tvm import tirx

from relay_ops.codegen import dltensor, interrupts
from relay_ops.ir import scalar
from relay_ops.ir.scalar import Scalar, Value
from relay_ops.schedules.loops.builder import Builder, Pointer, pointer_type
from relay_ops.topi.arithmetic import Expr, constant, convert, equal, index

SYMBOL = "run_stretch"

# The C interface of tvm-ffi. A value is two words: its type, then itself. An array or a shape has the address of its
# items after the header of an object.
_INTEGER_TYPE, _DLTENSOR_TYPE, _VALUE_WORDS, HEADER_WORDS = 1, 7, 2, 3
# Of a DLTensor, a kernel reads only the first word and the last: an address, and the bytes to add to it.
_DLTENSOR_WORDS = 6
_KIND_BITS = 3


class _Kind(enum.IntEnum):
    """The number of an integer, or of an offset in the arena, is itself or its slot in the heap."""

    INTEGER = 0
    OFFSET = 2
    WEIGHT = 4
    # The place of a register's content among those that the stretch is given.
    GIVEN = 6


_FROM_HEAP = 1


def _word(kind: int, number: int) -> int:
    return scalar.wrapped(number << _KIND_BITS | kind, 64)


class Stretch:
    """The calls that have yet to be made. Its methods that take an argument give its word."""

    def __init__(self, slots: Mapping[Scalar, int]) -> None:
        self._slots = slots
        self.table = [0]
        self.registers: dict[int, int] = {}
        self.last_weight = -1

    def _number(self, kind: _Kind, value: Value) -> int:
        return _word(kind | _FROM_HEAP, self._slots[value]) if isinstance(value, Scalar) else _word(kind, value)

    def integer(self, value: Value) -> int:
        return self._number(_Kind.INTEGER, value)

    def in_arena(self, offset: Value) -> int:
        return self._number(_Kind.OFFSET, offset)

    def weight(self, position: int) -> int:
        self.last_weight = max(self.last_weight, position)
        return _word(_Kind.WEIGHT, position)

    def given(self, register: int) -> int:
        return _word(_Kind.GIVEN, self.registers.setdefault(register, len(self.registers)))

    def __bool__(self) -> bool:
        return self.table[0] > 0

    def add(self, kernel: int, arguments: Sequence[int]) -> None:
        self.table[0] += 1
        self.table += [kernel, len(arguments), *arguments]


def items_of(builder: Builder, items: Expr) -> Pointer:
    """The words of a tuple or of a shape."""

    def words_at(address: Expr) -> Pointer:
        return builder.pointer(tirx.reinterpret(pointer_type("int64"), address), "int64")

    return words_at(words_at(items)[HEADER_WORDS])


def stretch_function(symbols: Sequence[str], most_arguments: int) -> Any:
    """It takes a table, the weights, a tuple of what is given, the arena or None, the heap and its clock's slot."""
    builder = Builder()
    table, weights, given, arena, heap = handles = [tirx.Var("object", "handle") for _ in range(5)]
    clock = tirx.Var("slot", "int64")

    with builder.block() as body:
        words, *lists = (items_of(builder, each) for each in (table, weights, given))
        slots, base = dltensor.data_of(builder, heap, "int64"), builder.cell(index(0))
        with builder.when(tirx.Not(tirx.isnullptr(arena))):
            base.set(index(dltensor.first_byte(arena)))
        values = builder.stack("int64", (most_arguments + 1) * _VALUE_WORDS)
        tensors, result = builder.stack("int64", most_arguments * _DLTENSOR_WORDS), most_arguments * _VALUE_WORDS
        at = builder.cell(index(1))
        with builder.loop(words[0]):
            start = at.get()
            kernel, count = builder.let(words[start]), builder.let(words[start + 1])
            with builder.loop(count) as place:
                word, value = builder.let(words[start + 2 + place]), values + place * _VALUE_WORDS
                kind, number = builder.let(word & index(2**_KIND_BITS - 2)), builder.cell(word >> index(_KIND_BITS))
                with builder.when(equal(word & index(_FROM_HEAP), _FROM_HEAP)):
                    number.set(slots[number.get()])
                for which in builder.choose(*((equal(kind, int(each)), each) for each in _Kind)):
                    if which is _Kind.INTEGER:
                        value[0], value[1] = _INTEGER_TYPE, number.get()
                    elif which is _Kind.OFFSET:
                        tensor = tensors + place * _DLTENSOR_WORDS
                        tensor[0], tensor[_DLTENSOR_WORDS - 1] = base.get(), number.get()
                        value[0], value[1] = _DLTENSOR_TYPE, tirx.reinterpret("int64", tensor.address())
                    else:
                        item = lists[which is _Kind.GIVEN] + number.get() * _VALUE_WORDS
                        value[0], value[1] = item[0], item[1]
            interrupts.poll(builder, slots + clock)
            arguments = index(0), values.address(), convert(count, "int32"), values.address(result)
            _call(builder, list(enumerate(symbols)), kernel, arguments)
            at.set(start + 2 + count)
    return tirx.PrimFunc([*handles, clock], body[0]).with_attr("global_symbol", SYMBOL)


def _call(builder: Builder, symbols: Sequence[tuple[int, str]], kernel: Expr, arguments: Sequence[Expr]) -> None:
    """By bisection, as TIR cannot call through a pointer."""
    if half := len(symbols) // 2:
        for part in builder.choose((kernel < symbols[half][0], symbols[:half]), (True, symbols[half:])):
            _call(builder, part, kernel, arguments)
        return
    status = builder.let(tirx.call_extern("int32", f"__tvm_ffi_{symbols[0][1]}", *arguments))
    with builder.when(tirx.Not(equal(status, constant(0, "int32")))):
        builder.emit(tirx.tvm_throw_last_error())
