"""Reads a model from a file of any supported kind."""

import numbers
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from relay_ops.errors import ProgramError, errors_about
from relay_ops.frontend.cached import cached_import
from relay_ops.frontend.freed_dims import refuse_baked_sizes
from relay_ops.frontend.relay.params import load_param_dict
from relay_ops.frontend.relay.text import read
from relay_ops.ir.expr import Expr, Function, Var, post_order
from relay_ops.ir.module import IRModule
from relay_ops.ir.types import Any as AnyDim
from relay_ops.ir.types import TensorType
from relay_ops.stages import stage
from relay_ops.transform.bind import as_printed, with_params
from relay_ops.transform.infer_type import InferType

Shapes = dict[str, tuple[Any, ...]]


@stage("importing")
def load(
    path: str | os.PathLike[str] | bytes,
    *,
    params: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    shapes: Mapping[str, Iterable[Any]] | None = None,
    signature: str | None = None,
) -> IRModule:
    """The typed module in a `.onnx`, `.tflite`, Relay text or Relay JSON file, with its weights as constants.

    Args:
        path: The file, or the bytes of an ONNX model.
        params: A Relay parameter file, or arrays by name. The inputs that it names become constants.
        shapes: New shapes for inputs, by name. None, -1, "?" or `relay.Any()` frees a dim, unless the model has
            its size baked into a reshape or a resize. A new size that such a reshape would scramble is refused too.
        signature: Which signature of a TFLite file to import. By default it is the file's first subgraph.
    """
    if signature is not None and not (isinstance(path, str | os.PathLike) and Path(path).suffix.lower() == ".tflite"):
        raise ProgramError(f"signature is {signature!r}, but only a .tflite file has signatures")
    wanted = None if shapes is None else checked_shapes(shapes)
    if isinstance(path, bytes | bytearray | memoryview):
        from relay_ops.frontend.onnx import from_onnx

        return _with_weights(from_onnx(path, wanted)[0], params, _weights(params))
    file = _existing(path)
    imported = partial(_typed_module, file, params, wanted, signature)
    if isinstance(params, Mapping):
        return imported()
    files = [file] if params is None else [file, _existing(params)]
    return cached_import(files, repr((wanted, signature)), partial(_locations_in, file), imported)


def _typed_module(file: Path, params: object, wanted: Shapes | None, signature: str | None) -> IRModule:
    typed = partial(_with_weights, params=params, weights=_weights(params))
    module, declared = _imported(file, wanted, signature)
    module = typed(module)
    with errors_about(file):
        refuse_baked_sizes(
            module, declared, lambda freed: typed(_imported(file, {**(wanted or {}), **freed}, signature)[0])
        )
    return module


def _with_weights(module: IRModule, params: object, weights: Mapping[str, Any]) -> IRModule:
    used = weights if isinstance(params, Mapping) else _used(weights, module)
    return InferType()(with_params("relay.load", module, used))


def files_of(model: Path) -> list[Path]:
    """The model's file, and those that it names for its weights."""
    return [model, *(model.parent / os.path.normpath(location) for location in _locations_in(model))]


def _locations_in(model: Path) -> set[str]:
    if model.suffix.lower() != ".onnx":
        return set()
    from relay_ops.frontend.onnx.reading import read_model

    try:
        return set(_external_locations(read_model(model)))
    except ProgramError:  # `load` says what is wrong with it.
        return set()


def _external_locations(message: Any) -> Iterator[str]:
    """Of the tensors anywhere in an ONNX message: initialisers, attributes, branches and functions."""
    if hasattr(message, "external_data"):
        yield from (os.fsdecode(entry.value) for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from _external_locations(part)


def _imported(
    file: Path, wanted: Shapes | None, signature: str | None
) -> tuple[IRModule, Mapping[str, Sequence[Any] | None]]:
    """The module with these shapes and, if there are any, the shapes that the file itself declares."""
    suffix = file.suffix.lower()
    declared: Mapping[str, Sequence[Any] | None] = {}
    if suffix == ".onnx":
        from relay_ops.frontend import onnx

        module, declared = onnx.load_onnx(file, wanted), onnx.declared_shapes(file) if wanted else {}
    elif suffix == ".tflite":
        from relay_ops.frontend import tflite

        module = tflite.load_tflite(file, wanted, signature)
        declared = tflite.declared_shapes(file, signature) if wanted else {}
    elif suffix in (".pt2", ".pt", ".pth"):
        raise ProgramError(
            f"{file}: PyTorch files are pickles, which can run any code when they are read, so they are never opened; "
            "build the model in Python and give it, or what torch.export.export makes of it, to "
            "relay.frontend.from_pytorch; or export it with torch.onnx.export, and load the .onnx file"
        )
    elif suffix == ".params":
        raise ProgramError(f"{file} holds weights, not a program; load the program, and give this file as its params")
    else:
        module = _relay_text(file)
        if wanted:
            declared = {item.name_hint: getattr(item.type_annotation, "shape", None) for item in module["main"].params}
            module = _reshaped(module, wanted)
    return module, declared


def _existing(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ProgramError(f"a file's path is needed, but a {type(path).__name__} was given")
    if not os.path.isfile(path):
        raise ProgramError(f"{os.fspath(path)}: {'this is not a file' if os.path.exists(path) else 'no such file'}")
    return Path(path)


def _contents(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise ProgramError(error.strerror) from None


def _weights(params: object) -> Mapping[str, Any]:
    if params is None or isinstance(params, Mapping):
        return params or {}
    file = _existing(params)
    with errors_about(file):
        return load_param_dict(_contents(file))


def _used(saved: Mapping[str, Any], module: IRModule) -> Mapping[str, Any]:
    """Relay's importers also return the arrays that they made into attributes. A file with only such is another's."""
    inputs = {param.name_hint for param in module["main"].params}.union(
        module.defaults.names if module.defaults else ()
    )
    return {name: value for name, value in as_printed(saved, inputs).items() if name in inputs} or saved


def _relay_text(file: Path) -> IRModule:
    try:
        with errors_about(file):
            return read(_contents(file).decode())
    except UnicodeDecodeError:
        raise ProgramError(
            f"{file} is not UTF-8 text; a model is Relay text or JSON, or a file whose name ends in .onnx or .tflite"
        ) from None


def checked_shapes(shapes: object) -> Shapes:
    """Shapes as users give them, with `Any` for each way to write a free dim."""
    if not isinstance(shapes, Mapping):
        raise ProgramError(f"shapes is a {type(shapes).__name__}; it must map the names of inputs to their shapes")
    normalised = {}
    for name, shape in shapes.items():
        if isinstance(shape, str | bytes) or not isinstance(shape, Iterable):
            raise ProgramError(f"the shape of {name!r} is {shape!r}; it must be a list of dims, such as [1, 3, None]")
        with errors_about(f"the shape of {name!r}"):
            normalised[name] = TensorType(AnyDim() if _is_free(dim) else dim for dim in shape).shape
    return normalised


def _is_free(dim: object) -> bool:
    return dim is None or (isinstance(dim, str | numbers.Integral) and dim in (-1, "?"))


def _reshaped(module: IRModule, shapes: Shapes) -> IRModule:
    """`module` with new shapes for its inputs. Other declared types followed from the old shapes, and are dropped."""
    inputs = {param.name_hint: param for param in module["main"].params}
    copies: dict[Expr, Any] = {param: param for param in inputs.values()}
    for name, shape in as_printed(shapes, inputs).items():
        if name not in inputs:
            raise ProgramError(f"shapes holds {name!r}, which is not an input; they are {', '.join(inputs)}")
        declared = inputs[name].type_annotation
        if not isinstance(declared, TensorType) or declared.rank != len(shape):
            raise ProgramError(f"shapes gives {name!r} {len(shape)} dims, but it is declared as {declared}")
        copies[inputs[name]] = Var(name, TensorType(shape, declared.dtype))
    for expr in post_order(*module.functions.values()):
        children = [copies[child] for child in expr.children]
        if isinstance(expr, Var):
            copies.setdefault(expr, Var(expr.name_hint))
        elif isinstance(expr, Function):
            copies[expr] = Function(children[:-1], children[-1], attrs=expr.attrs)
        else:
            copies[expr] = expr.with_children(children)
    return IRModule({name: copies[function] for name, function in module.functions.items()})
