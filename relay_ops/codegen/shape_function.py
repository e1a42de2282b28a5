"""The compiled code that checks a call and works out its sizes before any kernel runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tvm_ffi
from tvm import ir, tirx

from relay_ops.codegen import dltensor
from relay_ops.codegen.dltensor import Field
from relay_ops.codegen.scalars import ScalarWriter, cast
from relay_ops.dtypes import FLOATS, item_bytes
from relay_ops.graph.elaborate import Example
from relay_ops.graph.nodes import MEMORY_LIMIT, Check, Tensor
from relay_ops.ir import scalar
from relay_ops.ir.scalar import Scalar, Value
from relay_ops.ir.scalar_text import LEAVES
from relay_ops.runtime.library import ERROR_KIND
from relay_ops.schedules.loops.builder import Builder, Pointer, pointer_type
from relay_ops.topi.arithmetic import (
    Expr,
    constant,
    convert,
    element_dtype,
    equal,
    index,
)

# Whether the caller will try again with a higher memory limit. It says so by a negative one.
IS_TRIAL = scalar.leaf("is_trial", "bool", None, 0)
MIN_CAPACITY = 64
_FREE = -1
_NUMBER_BYTES = 32
_CPU, _CUDA, _CUDA_MANAGED = 1, 2, 13


def sources_of(values: Sequence[Value]) -> list[Tensor]:
    """The tensors whose dims or elements the values are computed from."""
    leaves = (value for value in scalar.post_order(values) if value.op in LEAVES)
    return list(dict.fromkeys(leaf.operands[0] for leaf in leaves))


def shape_function(
    symbol: str,
    tensors: Sequence[Tensor],
    checks: Sequence[Check],
    slots: Mapping[Scalar, int],
    capacities: Mapping[Scalar, int],
    *,
    check_types: bool,
    gpu: bool,
    given: Sequence[Scalar] = (MEMORY_LIMIT,),
) -> Any:
    """A function of the heap, the integers `given` and `tensors`. It runs `checks`, then fills the heap.

    `slots` receive their values, and `capacities` theirs rounded up to a power of two.
    """
    writer = _Writer(tensors, gpu, given)
    with writer.builder.block() as body:
        writer.check_types(tensors if check_types else ())
        for check in checks:
            writer.check(check)
        heap = dltensor.data_of(writer.builder, writer.heap, "int64")
        for value, slot in slots.items():
            heap[slot] = dltensor.pack(writer.value(value), value.dtype)
        for value, slot in capacities.items():
            heap[slot] = capacity_of(writer.value(value))
    arguments = [writer.heap, *writer.given.values(), *writer.handles.values()]
    return tirx.PrimFunc(arguments, body[0]).with_attr("global_symbol", symbol)


def capacity_of(size: Expr) -> Expr:
    """Rounded up to a power of two."""
    return power_of_two_from(tirx.max(size, index(MIN_CAPACITY)))


def power_of_two_from(least: Expr) -> Expr:
    last = least - 1
    return index(1) << (index(64) - tirx.call_llvm_pure_intrin("int64", "llvm.ctlz", last, tirx.const(False, "bool")))


def variant_function(symbol: str, inputs: Sequence[Tensor], variants: Sequence[Sequence[Example]], *, gpu: bool) -> Any:
    """A function of a heap and `inputs`. It stores the number, from 1, of the examples that they equal, or else 0."""
    writer = _Writer(inputs, gpu)
    builder = writer.builder
    with builder.block() as body:
        writer.check_types(inputs)
        heap = dltensor.data_of(builder, writer.heap, "int64")
        heap[0] = index(0)
        for number, examples in enumerate(variants, 1):
            pairs = list(zip(inputs, examples, strict=True))
            dims = [equal(writer.dims(t)[axis], dim) for t, example in pairs for axis, dim in enumerate(example.shape)]
            with builder.when(tirx.all(tirx.const(True, "bool"), *dims)):
                found = builder.cell(index(number))
                for tensor, example in pairs:
                    data = dltensor.data_of(builder, writer.handles[tensor], "uint8")
                    for place, byte in enumerate(b"" if example.data is None else example.data.tobytes()):
                        with builder.when(tirx.Not(equal(data[place], byte))):
                            found.set(index(0))
                heap[0] = tirx.max(heap[0], found.get())
    return tirx.PrimFunc([writer.heap, *writer.handles.values()], body[0]).with_attr("global_symbol", symbol)


def refuse(builder: Builder, message: Expr) -> None:
    """Fail with a C string and no backtrace. A process's first takes 35 MB, and every large call is refused once."""
    words, kind = builder.stack("int64", 7), _Text.of(ERROR_KIND)
    # The kind, the message and the backtrace, each an address and a length. Then the error.
    words[0], words[1] = tirx.reinterpret("int64", kind.address), kind.size
    words[2], words[3] = tirx.reinterpret("int64", message), tirx.call_extern("int64", "strlen", message)
    words[4], words[5] = words[2], 0
    builder.emit(tirx.call_extern("int32", "TVMFFIErrorCreate", *map(words.address, range(0, 7, 2))))
    builder.emit(tirx.call_extern("void", "TVMFFIErrorSetRaised", words[6]))
    builder.emit(tirx.call_extern("int32", "TVMFFIObjectDecRef", words[6]))
    builder.emit(tirx.tvm_throw_last_error())


class _Text(NamedTuple):
    """A part of a message: a C string of at most `size` bytes."""

    address: Expr
    size: int

    @staticmethod
    def of(text: str) -> _Text:
        encoded = text.encode(errors="replace").replace(b"\0", b"?")
        return _Text(tirx.reinterpret(pointer_type("int8"), ir.StringImm(encoded.decode())), len(encoded))


class _Writer(ScalarWriter):
    def __init__(self, tensors: Sequence[Tensor], gpu: bool, given: Sequence[Scalar] = ()) -> None:
        self._gpu = gpu
        self.heap, self.given = tirx.Var("heap", "handle"), {leaf: tirx.Var(leaf.op, "int64") for leaf in given}
        self.handles = {tensor: tirx.Var("tensor", "handle") for tensor in tensors}
        limit = self.given[MEMORY_LIMIT] if given else index(0)
        super().__init__(Builder(), {**self.given, MEMORY_LIMIT: tirx.abs(limit), IS_TRIAL: limit < 0})

    def dims(self, tensor: Tensor) -> Pointer:
        return self._integers(self.handles[tensor], Field.SHAPE)

    def _integers(self, handle: Expr, which: Field) -> Pointer:
        return self.builder.pointer(dltensor.field(handle, which, pointer_type("int64")), "int64")

    def check_types(self, tensors: Sequence[Tensor]) -> None:
        """Those of one dtype and rank share a loop over a table, so that a thousand inputs need little code."""
        builder, alike = self.builder, defaultdict(list)
        for tensor in tensors:
            alike[tensor.type.dtype, tensor.type.rank].append(tensor)
        for (dtype, rank), group in alike.items():
            texts = [(_Text.of(f"input {tensor.name!r}"), _Text.of(str(tensor.type))) for tensor in group]
            width, longest = 3 + rank, max(text.size for pair in texts for text in pair)
            table = builder.stack("int64", len(group) * width)
            for number, (tensor, pair) in enumerate(zip(group, texts, strict=True)):
                addresses = [tirx.reinterpret("int64", x) for x in (self.handles[tensor], *(t.address for t in pair))]
                dims = [dim if scalar.known(dim) else _FREE for dim in tensor.type.shape]
                for place, value in enumerate([*addresses, *dims], number * width):
                    table[place] = value
            with builder.loop(len(group)) as number:
                row = [builder.let(table[number * width + place]) for place in range(width)]
                handle, name, declared = (builder.let(tirx.reinterpret(self.heap.ty, x)) for x in row[:3])
                self._check_type(handle, dtype, row[3:], _Text(name, longest), _Text(declared, longest))

    def _check_type(self, handle: Expr, element: str, sizes: Sequence[Expr], name: _Text, declared: _Text) -> None:
        dtype, rank = tvm_ffi.dtype(element), len(sizes)
        wrong = [name, " must be a contiguous, aligned ", declared, f" on the CPU{' or the GPU' * self._gpu}"]
        self._fail_unless(tirx.Not(tirx.isnullptr(handle)), wrong)
        fields = [
            (Field.RANK, "int32", rank),
            (Field.TYPE_CODE, "uint8", dtype.type_code),
            (Field.TYPE_BITS, "uint8", dtype.bits),
            (Field.TYPE_LANES, "uint16", 1),
        ]
        matches = [equal(dltensor.field(handle, which, kind), wanted) for which, kind, wanted in fields]
        device, devices = (
            dltensor.field(handle, Field.DEVICE_TYPE, "int32"),
            [_CPU, *[_CUDA, _CUDA_MANAGED] * self._gpu],
        )
        matches.append(tirx.any(*(equal(device, kind) for kind in devices)))
        aligned = equal(dltensor.first_byte(handle) & constant(item_bytes(element) - 1, "uint64"), 0)
        self._fail_unless(tirx.all(*matches, aligned), wrong)
        if not rank:
            return
        shape = self._integers(handle, Field.SHAPE)
        dims = [self.builder.let(shape[axis]) for axis in range(rank)]
        fits = [tirx.any(equal(size, _FREE), equal(dim, size)) for dim, size in zip(dims, sizes, strict=True)]
        listed = [piece for dim in dims for piece in (", ", dim)][1:]
        message = [name, " has shape (", *listed, "), but must be ", declared]
        self._fail_unless(tirx.all(*fits, *(dim >= 0 for dim in dims)), message)
        has_strides = tirx.Not(tirx.isnullptr(dltensor.field(handle, Field.STRIDES, pointer_type("int64"))))
        with self.builder.when(tirx.all(has_strides, equal(device, _CPU))):  # A GPU gathers.
            strides, size, compact = self._integers(handle, Field.STRIDES), index(1), []
            for axis in reversed(range(rank)):
                compact.append(tirx.any(equal(dims[axis], 1), equal(strides[axis], size)))
                size = self.builder.let(size * dims[axis])
            self._fail_unless(tirx.any(equal(size, 0), tirx.all(*compact)), wrong)

    def check(self, check: Check) -> None:
        condition, values = self.value(check.condition), map(self.value, check.values)
        rest = (piece for pair in zip(values, check.parts[1:], strict=True) for piece in pair)
        self._fail_unless(condition, [check.parts[0], *rest])

    def _fail_unless(self, condition: Expr, message: Sequence[str | _Text | Expr]) -> None:
        """The message is texts and numbers. It is only ever data, never a format."""
        builder, text_type = self.builder, pointer_type("int8")
        pieces = [_Text.of(piece) if isinstance(piece, str) else piece for piece in message]
        with builder.when(tirx.Not(condition)):
            text = builder.stack("int8", sum(p.size if isinstance(p, _Text) else _NUMBER_BYTES for p in pieces) + 1)
            number = builder.stack("int8", _NUMBER_BYTES)
            text[0] = 0
            for piece in pieces:
                spelled = piece.address if isinstance(piece, _Text) else self._spell(piece, number)
                builder.emit(tirx.call_extern(text_type, "strcat", text.address(), spelled))
            refuse(builder, text.address())

    def _spell(self, value: Expr, text: Pointer) -> Expr:
        """Write a number to `text`, an integer with all of its digits."""
        if (dtype := element_dtype(value)) in FLOATS:
            digits = tirx.const(15 if dtype == "float64" else 7, "int32")
            return tirx.call_extern(pointer_type("int8"), "gcvt", convert(value, "float64"), digits, text.address())
        arguments = text.address(), index(_NUMBER_BYTES), "%lld", index(value)
        self.builder.emit(tirx.call_extern("int32", "snprintf", *arguments))
        return text.address()

    def _leaf(self, node: Scalar) -> Expr:
        """A tensor in a branch that was not taken is absent, and its value is then never used."""
        if node.op == "dim" and not node.stage:
            return self.dims(node.operands[0])[node.operands[1]]
        (tensor, place), cell = node.operands, self.builder.cell(constant(0, node.dtype))
        with self.builder.when(tirx.Not(tirx.isnullptr(self.handles[tensor]))):
            if node.op == "dim":
                cell.set(self.dims(tensor)[place])
            else:
                element = dltensor.data_of(self.builder, self.handles[tensor], tensor.type.dtype)[place]
                cell.set(cast(element, node.dtype))
        return cell.get()
