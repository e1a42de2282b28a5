"""What a model's file declares. The cache keeps it, so that a warm start need not import `onnx`."""

from __future__ import annotations

import io
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from relay_ops.errors import ProgramError
from relay_ops.onnxruntime.capi import onnxruntime_pybind11_state as errors
from relay_ops.store.cache import Cache, digest_of, make_key


@dataclass(frozen=True)
class NodeArg:
    name: str
    # Such as `tensor(float)`.
    type: str
    # A free dim is its name, or None. It is empty if the rank is not known.
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


@dataclass(frozen=True)
class Declared:
    """An input or an output."""

    type: str
    shape: list[int | str | None] | None
    denotations: list[str]


@dataclass(frozen=True)
class Description:
    inputs: Mapping[str, Declared]
    # The inputs that have a default.
    overridable: Mapping[str, Declared]
    # A name may repeat.
    outputs: list[tuple[str, Declared]]
    metadata: ModelMetadata


def describe(source: Path | bytes) -> Description:
    try:
        with open(source, "rb") if isinstance(source, Path) else io.BytesIO(source) as file:
            cache, key = Cache(), make_key(description=digest_of(file).hex())
            if (content := cache.read(key)) is None:
                file.seek(0)
                cache.write(key, content := json.dumps(_record(file.read())).encode(), "description of an ONNX model")
    except OSError as error:
        raise errors.NoSuchFile(f"{source!s} cannot be read: {error.strerror}") from None
    except ProgramError as error:
        raise errors.InvalidProtobuf(f"{source}: {error}" if isinstance(source, Path) else str(error)) from None
    *lists, metadata = json.loads(content)
    inputs, overridable, outputs = ([(name, Declared(*fields)) for name, *fields in items] for items in lists)
    return Description(dict(inputs), dict(overridable), outputs, ModelMetadata(*metadata))


def _record(content: bytes) -> list[Any]:
    from relay_ops.frontend.onnx import reading

    model = reading.parsed_model(content)
    graph, weights = model.graph, {tensor.name for tensor in model.graph.initializer}
    inputs = [item for item in graph.input if item.name not in weights]
    overridable = [item for item in graph.input if item.name in weights and reading.allows_defaults(model)]
    texts = model.producer_name, graph.name, graph.doc_string, model.domain, model.doc_string
    # ONNX Runtime's way to say that there is none.
    version = model.model_version if model.HasField("model_version") else 2**63 - 1
    metadata = [*map(reading.read_text, texts), version, reading.read_metadata(model)]
    return [*(list(map(_declared, items)) for items in (inputs, overridable, graph.output)), metadata]


def _declared(item: Any) -> list[Any]:
    from relay_ops.frontend.onnx import reading

    tensor = reading.held_type(item).tensor_type
    dims, sizes = tensor.shape.dim, reading.read_shape(tensor)
    names = [reading.read_text(dim.dim_param) or None for dim in dims]
    shape = sizes and [size if isinstance(size, int) else name for size, name in zip(sizes, names, strict=True)]
    denotations = [reading.read_text(dim.denotation).lower() for dim in dims]
    return [reading.read_text(item.name), f"tensor({reading.TYPE_NAMES.get(tensor.elem_type)})", shape, denotations]
