"""Writing the driver: private functions over one table, and the loops that walk it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from tvm import ir, tirx

from relay_ops.codegen.bands.records import Argument, Chain, Head, Link, Operand, Record
from relay_ops.schedules.cuda.builder import CudaBuilder
from relay_ops.schedules.loops.builder import Builder, Cell, Pointer, pointer_type
from relay_ops.topi.arithmetic import Expr, constant, convert, equal, index

Function = TypeVar("Function", bound=Callable[..., None])
Kind = TypeVar("Kind", bound=Record)

# More than any length, size or cost, with room to add to it.
HUGE = 2**60


class Words:
    """A table in the driver's code. A word is read where it is asked for, so later writes do not change it."""

    def __init__(self, pointer: Pointer) -> None:
        self.pointer = pointer

    def __getitem__(self, at: Any) -> Expr:
        return self.pointer.builder.bind(self.pointer[at])

    def __setitem__(self, at: Any, value: Any) -> None:
        self.pointer[at] = value


class Code:
    """What the driver's functions share. Each is about one table, whose address it takes first."""

    def __init__(self, builder: Builder, *, gpu: bool) -> None:
        self.builder, self.gpu = builder, gpu
        # Code that only plans for a GPU has the host's builder, and never copies.
        self.launches = isinstance(builder, CudaBuilder)
        self.table = tirx.Var("table", pointer_type("int64"))
        # One buffer for all functions, as LLVM is told that different ones do not overlap.
        with builder.block() as self.declaration:
            pointer = builder.pointer(self.table, "int64")
        self.words = Words(pointer)
        self.head = Head(self.words, index(0))
        self.routines: dict[Callable[..., None], ir.GlobalVar] = {}

    def link(self, at: Expr) -> Link:
        return Link(self.words, at)

    def address(self, at: Any) -> Expr:
        return tirx.reinterpret("int64", self.words.pointer.address(at))

    @contextmanager
    def each(self, first: Kind, count: Expr) -> Iterator[Kind]:
        with self.builder.loop(count) as number:
            yield type(first)(self.words, self.builder.let(first.after(number).at))

    def chains(self) -> Any:
        return self.each(Chain(self.words, self.head.chains), self.head.chain_count)

    def links(self) -> Any:
        return self.each(self.link(self.head.links), self.head.link_count)

    def inputs(self, link: Link) -> Any:
        return self.each(Operand(self.words, link.operands), link.input_count)

    @contextmanager
    def active_links(self, *, backwards: bool = False) -> Iterator[Link]:
        low, high = self.head.low, self.head.high
        with self.builder.loop(tirx.truncdiv(high - low, index(Link.SIZE)) + 1) as number:
            link = self.link(self.builder.let(high - number * Link.SIZE if backwards else low + number * Link.SIZE))
            with self.builder.when(link.is_active > 0):
                yield link

    @contextmanager
    def repeat(self, condition: Callable[[], Expr]) -> Iterator[None]:
        """A `while` loop."""
        goes_on = self.builder.cell(condition())
        with self.builder.block() as body:
            yield
            goes_on.set(condition())
        self.builder.emit(tirx.While(tirx.BufferLoad(goes_on.buffer, [index(0)]), body[0]))

    def variable(self, initial: Any) -> Cell:
        return self.builder.cell(index(initial))

    def move(self, target: Expr, source: Expr, size: Any) -> None:
        """Bytes on the host, between addresses."""
        self.builder.emit(tirx.call_extern("int64", "memmove", target, source, index(size)))

    def assign(self, target: Record, source: Record) -> None:
        self.move(self.address(target.at), self.address(source.at), 8 * target.SIZE)

    def check(self, status: Expr) -> None:
        with self.builder.when(tirx.Not(equal(self.builder.let(status), 0))):
            self.builder.emit(tirx.tvm_throw_last_error())

    def packed(self, arguments: Sequence[tuple[int, Expr]]) -> Expr:
        """The address of these kinds and values, as a function of TVM's takes them."""
        memory = self.builder.stack("int64", Argument.SIZE * len(arguments))
        for place, word in enumerate(word for pair in arguments for word in pair):
            memory[place] = word
        return tirx.reinterpret("int64", memory.address())

    def call(self, function: Expr, arguments: Expr, count: Any) -> None:
        result = self.packed([(0, 0)])
        self.check(
            tirx.call_extern("int32", "TVMFFIFunctionCall", function, arguments, convert(count, "int32"), result)
        )


def routine(write: Function) -> Function:
    """Makes a function that writes code into one that writes a call. Its arguments are a `Code`, records and integers.

    The keyword `table` calls it on the copy of the table that lies at that offset.
    """

    @functools.wraps(write)
    def call(code: Code, *arguments: Any, table: Any = 0, fails: Callable[[], None] = lambda: None) -> None:
        builder = code.builder
        if write not in code.routines:
            variables = [tirx.Var("argument", "int64") for _ in arguments]
            pairs = zip(arguments, variables, strict=True)
            with builder.block() as body:
                builder.emit(code.declaration[0])
                write(code, *(type(a)(code.words, v) if isinstance(a, Record) else v for a, v in pairs))
                builder.emit(tirx.Return(constant(0, "int32")))
            code.routines[write] = name = ir.GlobalVar(f"bands_{write.__name__.strip('_')}")
            builder.functions[name] = tirx.PrimFunc([code.table, *variables], body[0], ir.PrimType("int32"))
        values = [index(each.at if isinstance(each, Record) else each) for each in arguments]
        address = code.words.pointer.address(table)
        status = builder.let(ir.Call(code.routines[write], [address, *values], ret_ty="int32"))
        with builder.when(tirx.Not(equal(status, 0))):
            fails()
            builder.emit(tirx.tvm_throw_last_error())

    return cast(Function, call)


def select(condition: Expr, if_true: Any, if_false: Any) -> Expr:
    return tirx.Select(condition, index(if_true), index(if_false))


def quotient(a: Any, b: Any) -> Expr:
    """Rounded down, for `a` from 0. A divisor of 0 counts as 1."""
    return tirx.truncdiv(index(a), tirx.max(index(b), 1))


def rounded_up(value: Expr, multiple: Any) -> Expr:
    return quotient(value + multiple - 1, multiple) * multiple


def real(value: Any) -> Expr:
    return convert(value, "float64")
