"""Decode a TFLite file to plain records. Every sign of damage is found here, so that later steps can trust them."""

import functools
import math
import re
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import flatbuffers
import numpy as np
import tflite

from relay_ops.dtypes import DTYPES, INTEGERS, item_bytes
from relay_ops.errors import ProgramError
from relay_ops.frontend.tflite.packing import Level, densify, widen_int4
from relay_ops.frontend.tflite.records import Damage, Model, Operator, Quantization, Signature, Subgraph, Tensor
from relay_ops.ir.types import MAX_RANK
from relay_ops.limits import memory_limit

_IDENTIFIER = b"TFL3"
_SCHEMA_VERSION = 3
_ABSENT = -1  # an optional operand that is left out
# Tables may share strings and lists. A file in which they add up to this many times its size is not a model.
_MAX_SHARING = 16

Item = TypeVar("Item")


@functools.cache
def _names(enumeration: str) -> dict[int, str]:
    return {code: name for name, code in vars(getattr(tflite, enumeration)).items() if isinstance(code, int)}


def enum_name(enumeration: str, code: int) -> str:
    return _names(enumeration).get(code, f"{enumeration} {code}")


@functools.cache
def _fields(table: str) -> dict[str, str]:
    """The accessor of each field of an options table, by its name in the schema."""
    fields = [field for field in vars(getattr(tflite, table)) if hasattr(tflite, f"{table}Add{field}")]
    return {re.sub(r"(?<!^)(?=[A-Z])", "_", field).lower(): field for field in fields}


def _option_values(table: Any) -> dict[str, Any]:
    values = {}
    for name, field in _fields(type(table).__name__).items():
        as_list = getattr(table, f"{field}AsNumpy", None)
        values[name] = tuple(_array(as_list()).tolist()) if as_list else getattr(table, field)()
    return values


@functools.cache
def _empty_table(name: str) -> tuple[Mapping[str, Any], int]:
    """The defaults of an options table, and how many fields our schema knows it to have."""
    builder = flatbuffers.Builder()
    getattr(tflite, f"{name}Start")(builder)
    field_count = len(builder.current_vtable)
    builder.Finish(builder.EndObject())
    return _option_values(getattr(tflite, name).GetRootAs(builder.Output())), field_count


def default_options(table: str) -> Mapping[str, Any]:
    return _empty_table(table)[0] if table else {}


def _array(vector: np.ndarray | int) -> np.ndarray:
    """The schema's accessors give 0 for a list that is absent."""
    return np.empty(0, "uint8") if isinstance(vector, int) else vector


def _table(name: str, member: Any) -> Any:
    """The member of a union, as the kind of table that it is."""
    table = getattr(tflite, name)()
    table.Init(member.Bytes, member.Pos)
    return table


def _slot(field_number: int) -> int:
    """Where a table's index holds the offset of a field."""
    return 4 + 2 * field_number


class _Bytes(bytes):
    """FlatBuffers reads strings by slicing, which would shorten one that the end of the file cuts off."""

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice) and key.stop >= len(self):
            raise Damage("a name runs past the end")
        return super().__getitem__(key)


def _pick(items: Sequence[Item], number: int, what: str) -> Item:
    if not 0 <= number < len(items):
        raise Damage(f"it refers to {what} {number}, but has only {len(items)}")
    return items[number]


class _Reader:
    def __init__(self, file: bytes) -> None:
        self._file = _Bytes(file)
        self._allowance = _MAX_SHARING * len(file)
        self._room = memory_limit()  # for weights that take more unpacked than they do in the file
        self._model = tflite.Model.GetRootAs(self._file)
        self._buffers: list[np.ndarray] = []
        self._operator_names: list[str] = []

    def model(self) -> Model:
        model = self._model
        if model.Version() != _SCHEMA_VERSION:
            raise Damage(f"its schema version is {model.Version()}, where every release writes {_SCHEMA_VERSION}")
        self._buffers = self._each(model, "Buffers", self._buffer)
        self._operator_names = self._each(model, "OperatorCodes", self._operator_name)
        # What we do not use is read too, since it may be where the file was cut.
        self._text(model.Description())
        metadata = {key: text for key, text in self._each(model, "Metadata", self._metadata) if text is not None}
        graphs = self._each(model, "Subgraphs", self._subgraph)
        if not _pick(graphs, 0, "subgraph")[0].outputs:
            raise Damage("it has no outputs")
        signatures = self._each(model, "SignatureDefs", lambda table: self._signature(table, graphs))
        return Model(tuple(graph for graph, _ in graphs), dict(signatures), metadata)

    def _spend(self, count: int) -> None:
        self._allowance -= count
        if self._allowance < 0:
            raise Damage("its lists are longer than the file could hold")

    def _each(self, table: Any, field: str, read: Callable[[Any], Item]) -> list[Item]:
        count = getattr(table, f"{field}Length")()
        self._spend(4 * _MAX_SHARING * count)  # tables are not shared, and each takes a 4-byte offset
        return [read(getattr(table, field)(number)) for number in range(count)]

    def _numbers(self, vector: np.ndarray | int) -> tuple[Any, ...]:
        self._spend(_array(vector).size)
        return tuple(_array(vector).tolist())

    def _text(self, text: bytes | None) -> str:
        self._spend(len(text or b""))
        return (text or b"").decode()

    def _signature(self, table: Any, graphs: Sequence[tuple[Subgraph, list[Tensor]]]) -> tuple[str, Signature]:
        key, (graph, tensors) = self._text(table.SignatureKey()), _pick(graphs, table.SubgraphIndex(), "subgraph")

        def named(entry: Any) -> tuple[str, Tensor]:
            return self._text(entry.Name()), _pick(tensors, entry.TensorIndex(), "tensor")

        inputs, outputs = (self._each(table, field, named) for field in ("Inputs", "Outputs"))
        return key, Signature(
            graph, dict(inputs), tuple(tensor for _, tensor in outputs), tuple(name for name, _ in outputs)
        )

    def _metadata(self, entry: Any) -> tuple[str, str | None]:
        """Text is padded with zeros. Most other entries are FlatBuffers, which have zeros within."""
        key, is_held = self._text(entry.Name()), entry.Buffer() < len(self._buffers)
        content = self._buffers[entry.Buffer()] if is_held else _array(0)
        self._spend(content.size)
        try:
            text = content.tobytes().rstrip(b"\0").decode()
        except UnicodeDecodeError:
            return key, None
        return key, text if is_held and "\0" not in text else None

    def _buffer(self, buffer: Any) -> np.ndarray:
        if buffer.Offset() > 1:  # Large models keep their weights after the tables.
            return np.frombuffer(self._file, "uint8", buffer.Size(), buffer.Offset())
        return _array(buffer.DataAsNumpy())

    def _operator_name(self, code: Any) -> str:
        # LiteRT takes the greater of the old and the new field. The package's accessor ignores a small new one.
        new = code._tab.GetSlot(_slot(3), 0, flatbuffers.number_types.Int32Flags)
        name, custom = enum_name("BuiltinOperator", max(new, code.DeprecatedBuiltinCode())), code.CustomCode()
        return f"custom operator {self._text(custom)!r}" if name == "CUSTOM" else name

    def _quantization(self, table: Any) -> Quantization | None:
        if table is None:
            return None
        self._numbers(table.MinAsNumpy())
        self._numbers(table.MaxAsNumpy())
        scales, zero_points = self._numbers(table.ScaleAsNumpy()), self._numbers(table.ZeroPointAsNumpy())
        if scales and len(zero_points) not in (1, len(scales)):
            raise Damage(f"a tensor has {len(scales)} scales and {len(zero_points)} zero points")
        if scales in ((), (0.0,)):  # how old converters wrote that there is none
            return None
        return Quantization(scales, zero_points, table.QuantizedDimension() if len(scales) > 1 else 0)

    def _tensor(self, table: Any) -> Tensor:
        name, dtype = self._text(table.Name()), enum_name("TensorType", table.Type()).lower()
        shape, signature = self._numbers(table.ShapeAsNumpy()), self._numbers(table.ShapeSignatureAsNumpy())
        declared, parameters = signature or shape, table.Quantization()
        if len(declared) != len(shape) or min((*shape, *signature), default=0) < -1:
            raise Damage(f"tensor {name!r} has shape {shape[:MAX_RANK]} and signature {signature[:MAX_RANK]}")
        # Buffer 0 stands for no data, even in a file that has no buffers.
        stored = _pick(self._buffers, table.Buffer(), "buffer") if table.Buffer() else _array(0)
        sparsity, is_packed = table.Sparsity(), dtype == "int4" and stored.size > 0
        if is_packed:
            self._unpacking(2 * stored.size)
            dtype, stored = "int8", widen_int4(stored)
        reasons = {
            f"has dtype {dtype}": dtype not in DTYPES,
            f"has rank {len(shape)}, above the limit of {MAX_RANK}": len(shape) > MAX_RANK,
            "is quantised by blocks or by a custom rule": parameters is not None and parameters.DetailsType(),
        }
        unsupported = next((reason for reason, holds in reasons.items() if holds), "")
        data = None
        if not unsupported and (stored.size or 0 in shape or sparsity):
            size = math.prod(shape) * item_bytes(dtype)
            if is_packed and stored.size == size + 1:  # Half of the last byte is spare.
                stored = stored[:-1]
            if -1 in shape or (stored.size != size and not sparsity):
                raise Damage(f"tensor {name!r} is {dtype} of shape {shape}, but holds {stored.size} bytes")
            data = stored != 0 if dtype == "bool" else stored.view(dtype)
            data = self._densify(name, data, shape, sparsity) if sparsity else data.reshape(shape)
        quantization = self._quantization(parameters)
        quantization = quantization if dtype in INTEGERS else None
        return Tensor(name, dtype, declared, data, quantization, unsupported, table.IsVariable())

    def _unpacking(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise MemoryError

    def _densify(self, name: str, values: np.ndarray, shape: tuple[int, ...], sparsity: Any) -> np.ndarray:
        self._unpacking(math.prod(dim or 1 for dim in shape) * (values.itemsize + 8))  # with the place of each
        order, blocked = self._numbers(sparsity.TraversalOrderAsNumpy()), self._numbers(sparsity.BlockMapAsNumpy())
        try:
            return densify(values, shape, order, blocked, self._each(sparsity, "DimMetadata", self._level))
        except Damage as damage:
            raise Damage(f"tensor {name!r}: {damage}") from None

    def _level(self, table: Any) -> Level:
        if table.Format() == tflite.DimensionType.DENSE:
            return Level(table.DenseSize())
        segments = self._indices(table.ArraySegmentsType(), table.ArraySegments())
        return Level(table.DenseSize(), segments, self._indices(table.ArrayIndicesType(), table.ArrayIndices()))

    def _indices(self, code: int, found: Any) -> np.ndarray:
        name = enum_name("SparseIndexVector", code)
        if found is None or not hasattr(tflite, name):
            raise Damage("a sparse level has no indices")
        indices = _array(_table(name, found).ValuesAsNumpy())
        self._spend(indices.size)
        return indices

    def _options(self, operator: Any) -> tuple[str, dict[str, Any]]:
        code, found = operator.BuiltinOptionsType(), operator.BuiltinOptions()
        if not code or found is None:
            return "", {}
        name = enum_name("BuiltinOptions", code)
        if not hasattr(tflite, name):
            return name, {name: "set"}
        defaults, field_count = _empty_table(name)
        options = {}
        for key, value in _option_values(_table(name, found)).items():
            self._spend(len(value) if isinstance(value, tuple | bytes) else 0)
            if value != defaults[key]:
                options[key] = value
        # A newer schema may have added options, whose names we cannot know.
        options |= {f"number {n}": "set" for n in range(field_count, field_count + 8) if found.Offset(_slot(n))}
        return name, options

    def _subgraph(self, table: Any) -> tuple[Subgraph, list[Tensor]]:
        """With all its tensors, by which signatures name them."""
        self._text(table.Name())
        tensors = self._each(table, "Tensors", self._tensor)

        def listed(vector: np.ndarray | int) -> tuple[Tensor, ...]:
            return tuple(_pick(tensors, number, "tensor") for number in self._numbers(vector))

        def operator(entry: Any) -> Operator:
            numbers = self._numbers(entry.InputsAsNumpy())
            return Operator(
                _pick(self._operator_names, entry.OpcodeIndex(), "operator code"),
                tuple(None if number == _ABSENT else _pick(tensors, number, "tensor") for number in numbers),
                listed(entry.OutputsAsNumpy()),
                *self._options(entry),
                _array(entry.CustomOptionsAsNumpy()),
            )

        operators = tuple(self._each(table, "Operators", operator))
        return Subgraph(listed(table.InputsAsNumpy()), listed(table.OutputsAsNumpy()), operators), tensors


def _check_order(graph: Subgraph) -> None:
    """Each tensor has one source, which comes before its uses."""
    steps = [((), graph.inputs), *((node.inputs, node.outputs) for node in graph.operators), (graph.outputs, ())]
    written: set[Tensor] = set()
    for inputs, outputs in steps:
        for tensor in inputs:
            if (
                tensor
                and tensor not in written
                and tensor.data is None
                and not (tensor.unsupported or tensor.is_variable)
            ):
                raise Damage(f"tensor {tensor.name!r} is used, but has no data and nothing computes it before")
        for tensor in outputs:
            if tensor in written:
                raise Damage(f"tensor {tensor.name!r} has two sources")
            written.add(tensor)


def read(file: bytes, source: str) -> Model:
    """What a file holds. Messages call it `source`."""
    if file[4:8] != _IDENTIFIER:
        raise ProgramError(
            f"{source} is damaged or truncated, or is not a TFLite file: bytes 4 to 7 are {file[4:8]!r}, "
            f"not {_IDENTIFIER!r}"
        )
    try:
        model = _Reader(file).model()
        for graph in model.subgraphs:
            _check_order(graph)
    except Damage as damage:
        raise ProgramError(f"{source} is damaged or truncated: {damage}") from None
    except MemoryError:
        raise ProgramError(
            f"{source}: unpacked, its weights would pass the memory limit of {memory_limit()} (RELAY_OPS_MEMORY_LIMIT)"
        ) from None
    except (struct.error, TypeError, ValueError, OverflowError):  # how FlatBuffers and NumPy report a bad offset
        raise ProgramError(f"{source} is damaged or truncated: part of its {len(file):,} bytes is unreadable") from None
    return model
