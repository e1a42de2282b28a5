"""Writing TIR statements from Python, over flat memory.

Templates state their loops directly. TVM's schedule primitives cannot express a ring of rows or a
choice of form at run time, and skipping their passes makes a kernel several times faster to build.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from tvm import ir, tirx

from relay_ops.dtypes import item_bytes
from relay_ops.topi.arithmetic import Expr, ceil_divide, convert, equal, index, lanes_of, product, static, vector_dtype

Option = TypeVar("Option")

_UNROLL_LIMIT = 4
# Scratch up to this size, such as a thread's tiles and tables, needs no room under the memory limit.
_UNCOUNTED_BYTES = 2**20
# Handing a worker its part costs about as much as moving this many bytes. In a network even parts this small pay, as
# each thread then finds its pixels in its own cache.
GRAIN = 32 * 1024
# As a template's knob.
GRAINS = (GRAIN, 4 * GRAIN, 32 * GRAIN)


def storage_dtype(dtype: str) -> str:
    return "uint8" if dtype == "bool" else dtype


def pointer_type(dtype: str) -> ir.PointerType:
    return ir.PointerType(ir.PrimType(storage_dtype(dtype)))


def unravel(flat: Expr, extents: Sequence[Expr]) -> list[Expr]:
    """The indices of element number `flat` of a box."""
    indices = []
    for position in reversed(range(len(extents))):
        extent = index(extents[position])
        extent = index(1) if static(extent) == 0 else extent
        indices.append(tirx.truncmod(flat, extent) if position else flat)
        flat = tirx.truncdiv(flat, extent)
    return [index(0) if static(e) == 1 else i for e, i in zip(extents, reversed(indices), strict=True)]


def first_lanes(count: Expr, lanes: int) -> Expr:
    """A mask of the first `count` lanes."""
    numbers = tirx.Ramp(tirx.const(0, "int32"), tirx.const(1, "int32"), lanes)
    return numbers < tirx.Broadcast(convert(count, "int32"), lanes)


def any_lane(flags: Expr) -> Expr:
    return tirx.call_llvm_pure_intrin("bool", "llvm.vector.reduce.or", flags) if lanes_of(flags) > 1 else flags


@dataclass(frozen=True)
class Pointer:
    """A position in flat memory. Two pointers of different origin must never overlap."""

    builder: Builder
    buffer: tirx.Buffer
    dtype: str
    offset: Expr

    def __add__(self, elements: Any) -> Pointer:
        return replace(self, offset=self.builder.let(self.offset + index(elements)))

    def _at(self, at: Any, lanes: int) -> Expr:
        start = self.offset + index(at)
        return start if lanes == 1 else tirx.Ramp(start, index(1), lanes)

    def load(self, at: Any, lanes: int = 1, count: Expr = None, *, zeroed: bool = False) -> Expr:
        """`lanes` elements from `at`. With `count`, only that many are read and the rest are undefined or `zeroed`."""
        if count is None:
            return tirx.BufferLoad(self.buffer, [self._at(at, lanes)])
        return self.load_where(at, first_lanes(count, lanes), zeroed=zeroed)

    def load_where(self, at: Any, mask: Expr, *, zeroed: bool = False) -> Expr:
        lanes = lanes_of(mask)
        value = tirx.op.masked_load(vector_dtype(self.dtype, lanes), self.buffer, self._at(at, lanes), mask)
        return tirx.Select(mask, value, tirx.Broadcast(convert(0, self.dtype), lanes)) if zeroed else value

    def store(self, at: Any, value: Expr, count: Expr = None) -> None:
        lanes = lanes_of(value)
        if count is None:
            self.builder.emit(tirx.BufferStore(self.buffer, value, [self._at(at, lanes)]))
        else:
            self.builder.emit(tirx.op.masked_store(self.buffer, value, self._at(at, lanes), first_lanes(count, lanes)))

    def prefetch(self, at: Any, *, level: int = 1) -> None:
        """Ask for a line, into the cache of that `level`. It never faults, but outside the memory it is slow."""
        options = (tirx.const(option, "int32") for option in (0, 4 - level, 1))  # a read, its locality, of data
        self.builder.emit(tirx.call_intrin("void", "tirx.prefetch", self.address(at), *options))

    def address(self, at: Any = 0) -> Expr:
        return tirx.address_of(self.load(at))

    def __getitem__(self, at: Any) -> Expr:
        return self.load(at)

    def __setitem__(self, at: Any, value: Any) -> None:
        self.store(at, convert(value, self.dtype))


@dataclass(frozen=True)
class Array:
    """A row-major tensor."""

    pointer: Pointer
    shape: tuple[Expr, ...]
    dtype: str

    def offset(self, indices: Sequence[Any]) -> Expr:
        """Of the first element whose leading indices are these."""
        flat = index(0)
        for extent, position in zip(self.shape, indices, strict=False):
            flat = flat * extent + index(position)
        return flat * self.stride(len(indices) - 1)

    def stride(self, axis: int) -> Expr:
        return product(self.shape[axis + 1 :])

    @property
    def size(self) -> Expr:
        return product(self.shape)

    def read(self, offset: Expr) -> Expr:
        value = self.pointer[offset]
        return tirx.Not(equal(value, 0)) if self.dtype == "bool" else value


@dataclass(frozen=True)
class Cell:
    """A variable, which may be a vector."""

    builder: Builder
    buffer: tirx.Buffer

    def get(self) -> Expr:
        return self.builder.bind(tirx.BufferLoad(self.buffer, [index(0)]))

    def set(self, value: Expr) -> None:
        self.builder.emit(tirx.BufferStore(self.buffer, value, [index(0)]))


@dataclass(frozen=True)
class _Tasks:
    """Those whose body is being written."""

    count: Expr
    # How many of the open blocks are their caller's.
    outer_blocks: int
    # A flag that one sets if it has no room, so that their caller frees its own scratch before it raises the error.
    refused: Pointer


class Builder:
    """Collects the statements of one function, and the private functions that it calls."""

    # The bytes of scratch that may yet lie on the stack. The heap's cost would show in a small kernel's time.
    _stack_left = 32 * 1024

    def __init__(self) -> None:
        self.threads = tirx.Var("threads", "int64")
        # The bytes that scratch may take in all, and the kind and message of the error past them.
        self.room = tirx.Var("room", "int64")
        self.no_room = "MemoryError", "a kernel has no room for its scratch"
        self._left = self.room
        self._tasks: _Tasks | None = None
        self.functions: dict[ir.GlobalVar, tirx.PrimFunc] = {}
        self._blocks: list[list[tirx.Stmt]] = []
        self._cleanups: list[list[tirx.Stmt]] = []
        self._addresses: dict[tirx.Buffer, Expr] = {}

    def emit(self, item: Any) -> None:
        self._blocks[-1].append(item if isinstance(item, tirx.Stmt) else tirx.Evaluate(item))

    def let(self, value: Expr) -> Expr:
        """Compute `value` here, once."""
        if isinstance(value, int | tirx.Var | tirx.IntImm | tirx.FloatImm):
            return value
        if not isinstance(value.ty, ir.PrimType):
            return self.bind(value)
        # Through a cell, which LLVM removes: TVM expands plain bindings into their users, in exponential time.
        return self.cell(value).get()

    def bind(self, value: Expr) -> Expr:
        variable = tirx.Var("v", value.ty)
        self.emit(tirx.Bind(variable, value))
        return variable

    @contextmanager
    def block(self) -> Iterator[list[tirx.Stmt]]:
        """Collect statements apart. Afterwards the list holds them as one statement."""
        result: list[tirx.Stmt] = []
        self._blocks.append([])
        self._cleanups.append([])
        left = self._left
        try:
            yield result
        finally:
            self._left = left
            statements = self._blocks.pop() + self._cleanups.pop()
        result.append(tirx.stmt_seq(*statements) if statements else tirx.Evaluate(0))

    @contextmanager
    def loop(self, start: Any, stop: Any = None, *, kind: tirx.ForKind = tirx.ForKind.SERIAL) -> Iterator[Expr]:
        start, stop = (index(0), index(start)) if stop is None else (self.let(index(start)), index(stop))
        counter = tirx.Var("i", "int64")
        extent = self.let(stop - start)
        with self.block() as body:
            yield self.let(start + counter) if static(extent) != 1 else start
        self.emit(body[0] if static(extent) == 1 else tirx.For(counter, index(0), extent, kind, body[0]))

    def hidden(self, count: Any, *, bounded: bool = False) -> Expr:
        """The length of a loop, in a form whose value LLVM cannot know. If `bounded`, it knows the most that it is."""
        if bounded:
            return tirx.min(index(count), tirx.max(self.threads, 1) << index(40))  # No axis is longer.
        return tirx.max(index(count), 0 - self.threads)

    def each(self, count: Any) -> Iterator[Expr]:
        """For a Python `for`: unrolled when `count` is small and known, else the body of one loop."""
        known = static(count)
        if known is not None and known <= _UNROLL_LIMIT:
            yield from map(index, range(known))
        else:
            with self.loop(count) as i:
                yield i

    def choose(self, *cases: tuple[Any, Option]) -> Iterator[Option]:
        """For a Python `for`: each option that can be the first whose condition holds, inside its branch."""
        if not cases:
            return
        (condition, option), *rest = cases
        decided = static(condition)
        if decided is not None:
            yield from [option] if decided else self.choose(*rest)
            return
        with self.block() as taken:
            yield option
        with self.block() as otherwise:
            yield from self.choose(*rest)
        self.emit(tirx.IfThenElse(condition, taken[0], otherwise[0] if rest else None))

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        with self.block() as body:
            yield
        if static(condition) != 0:
            self.emit(body[0] if static(condition) else tirx.IfThenElse(condition, body[0], None))

    def strips(self, length: Expr, lanes: int, *, spills: bool = False) -> Iterator[tuple[Expr, Expr]]:
        """For a Python `for`: the start of each vector in `length` elements, and for a partial one its count.

        With `spills`, the last vector counts as whole.
        """
        length = self.let(ceil_divide(length, lanes) * lanes if spills else index(length))
        whole, rest = self.let(tirx.truncdiv(length, index(lanes))), self.let(tirx.truncmod(length, index(lanes)))
        if static(whole) != 0:
            with self.loop(whole) as strip:
                yield self.let(strip * lanes), None
        for _ in self.choose((not spills and rest > 0, None)):
            yield self.let(whole * lanes), rest

    @contextmanager
    def runs(self, start: Expr, stop: Expr, length: Expr) -> Iterator[tuple[Expr, Expr, Expr]]:
        """Walk items `start` to `stop` of consecutive runs of `length`: each run's number and its part."""
        length = self.let(tirx.max(index(length), 1))
        with self.loop(tirx.truncdiv(start, length), ceil_divide(stop, length)) as run:
            yield run, self.let(tirx.max(start - run * length, 0)), self.let(tirx.min(stop - run * length, length))

    def pointer(self, address: Expr, dtype: str) -> Pointer:
        """Memory at `address`, aligned to its elements and no further."""
        dtype = storage_dtype(dtype)
        address = self.let(address)
        buffer = tirx.decl_buffer([index(2**62)], dtype, data_alignment=item_bytes(dtype), layout=None)
        self._addresses[buffer] = address
        self.emit(tirx.DeclBuffer(buffer, data=address))
        return Pointer(self, buffer, dtype, index(0))

    def _on_stack(self, dtype: str, count: int) -> tirx.Buffer:
        buffer = tirx.decl_buffer([index(count)], dtype, layout=None)
        self.emit(tirx.AllocBuffer(buffer, annotations={"disable_lower_builtin": tirx.const(1, "int32")}))
        return buffer

    def stack(self, dtype: str, count: int) -> Pointer:
        return Pointer(self, self._on_stack(dtype, count), dtype, index(0))

    def cell(self, initial: Expr) -> Cell:
        cell = Cell(self, self._on_stack(str(initial.ty.dtype), 1))
        cell.set(initial)
        return cell

    def scratch(self, dtype: str, count: Any) -> Pointer:
        """Memory on a cache line boundary that lasts to the end of the current block."""
        size = (ceil_divide(index(count) * item_bytes(dtype), 64) + 1) * 64
        if (known := static(size)) is not None and known <= self._stack_left:
            self._stack_left -= known
            start = self.stack("uint8", known + 64)  # TVM aligns it no further than 16 bytes.
            skipped = (0 - tirx.reinterpret("int64", start.address())) & index(63)
            return self.pointer(tirx.reinterpret(pointer_type(dtype), start.address(skipped)), dtype)
        self.claim(size)
        address = self.let(tirx.call_extern(pointer_type(dtype), "aligned_alloc", index(64), size))
        self.require(tirx.Not(tirx.isnullptr(address)), "MemoryError", "a kernel found no memory for its scratch")
        self._cleanups[-1].append(tirx.Evaluate(tirx.call_extern("void", "free", address)))
        return self.pointer(address, dtype)

    def claim(self, size: Expr) -> None:
        """Count bytes against `room`, for each task that takes them, to the end of the current block."""
        is_small = size <= _UNCOUNTED_BYTES
        if not static(is_small):
            in_all = size * self._tasks.count if self._tasks else size
            self._left = self.let(self._left - tirx.Select(is_small, index(0), in_all))
            self._refuse_when(self._left < 0)

    def _refuse_when(self, has_no_room: Expr) -> None:
        with self.when(has_no_room):
            for cleanup in itertools.chain(*self._cleanups[self._tasks.outer_blocks if self._tasks else 0 :]):
                self.emit(cleanup)
            if self._tasks:
                self._tasks.refused[0] = 1
                self.emit(tirx.Return(tirx.const(0, "int32")))
            else:
                self.require(tirx.Not(has_no_room), *self.no_room)

    def require(self, condition: Expr, kind: str, message: str) -> None:
        self.emit(tirx.AssertStmt(condition, ir.StringImm(kind), [ir.StringImm(message)]))

    def _call(self, function: ir.GlobalVar, *arguments: Expr) -> None:
        """Call a private function, and pass on its failure."""
        status = self.let(ir.Call(function, list(arguments), ret_ty="int32"))
        with self.when(tirx.Not(equal(status, 0))):
            self.emit(tirx.tvm_throw_last_error())

    def _outline(self, body: tirx.Stmt, leading: Sequence[Expr]) -> tuple[ir.GlobalVar, list[Expr]]:
        """Make `body` a private function of `leading` and of what else it uses; return it and the latter."""
        free = list(tirx.analysis.undefined_vars(body, list(leading)))
        buffers = [variable for variable in free if variable in self._addresses]
        arguments = [self._addresses.get(variable, variable) for variable in free]
        declarations = [tirx.DeclBuffer(buffer, data=self._addresses[buffer]) for buffer in buffers]
        statements = tirx.stmt_seq(*declarations, body, tirx.Return(tirx.const(0, "int32")))
        function = ir.GlobalVar(f"part{len(self.functions)}")
        definition = tirx.PrimFunc([*leading, *arguments], statements, ir.PrimType("int32"))
        self.functions[function] = definition.with_attr("tirx.noalias", True)
        return function, arguments

    @contextmanager
    def parallel(self, items: Any, *, cost: Expr, grain: int = GRAIN) -> Iterator[tuple[Expr, Expr]]:
        """Share `items` among the threads: the body sees its own range. `cost` is roughly the bytes moved.

        Each thread gets at least `grain` of it. One thread's worth of work never touches the pool.
        """
        items = self.let(index(items))
        bounds = tirx.Var("start", "int64"), tirx.Var("stop", "int64")
        tasks = self.let(tirx.min(tirx.min(tirx.truncdiv(index(cost), index(grain)), items), self.threads))
        refused = self.pointer(self.stack("int32", 1).address(), "int32")
        refused[0] = 0
        self._tasks = _Tasks(tirx.max(tasks, 1), len(self._blocks), refused)
        try:
            with self.block() as body:
                yield bounds
        finally:
            self._tasks = None
        function, arguments = self._outline(body[0], bounds)
        for threaded in self.choose((tasks > 1, True), (items > 0, False)):
            if threaded:
                # As a variable, the count is the first thing that TVM captures, which is where the pool reads it.
                with self.loop(self.bind(tasks), kind=tirx.ForKind.PARALLEL) as task:
                    start, stop = (tirx.truncdiv(items * (task + end), tasks) for end in (0, 1))
                    self._call(function, start, stop, *arguments)
            else:
                self._call(function, index(0), items, *arguments)
        self._refuse_when(self.let(refused[0]) > 0)
