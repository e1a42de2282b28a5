"""ONNX Runtime's session, over `relay.compile`."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from relay_ops.compiler.model import Model, compile
from relay_ops.errors import InputError, ProgramError
from relay_ops.frontend.files import load
from relay_ops.ir.types import TensorType
from relay_ops.onnxruntime.capi import onnxruntime_pybind11_state as errors
from relay_ops.onnxruntime.description import Declared, ModelMetadata, NodeArg, describe
from relay_ops.onnxruntime.options import RunOptions, SessionOptions, refuse
from relay_ops.onnxruntime.providers import chosen_providers, target_of
from relay_ops.onnxruntime.values import IOBinding, OrtValue, type_string


class InferenceSession:
    """An ONNX model, from its path or its bytes. `model` is what `relay.compile` made of it.

    If an input declares no rank, `model` is None, and the first call at each rank compiles one.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **idle: Any,
    ) -> None:
        """ONNX Runtime passes over keywords that it does not know, and those that it knows change no result."""
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            raise TypeError(f"the model is a {type(path_or_bytes).__name__}; it must be a path or bytes")
        self._source = path_or_bytes if isinstance(path_or_bytes, bytes) else Path(path_or_bytes).absolute()
        if isinstance(self._source, Path) and self._source.suffix.lower() == ".ort":
            refuse(f"the format of {self._source}", "give the .onnx file that it was made from")
        self._options = copy.deepcopy(sess_options or SessionOptions())
        self._options._check()
        self._description = describe(self._source)
        self._shapes = {name: self._fixed(declared) for name, declared in self._description.inputs.items()}
        self._places = {name: place for place, (name, _) in enumerate(self._description.outputs)}
        self._providers: dict[str, dict[str, str]] = {}
        self.model: Model | None = None
        self.set_providers(providers, provider_options)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """The outputs of these names, or else all. All are computed in either case."""
        if run_options is not None:
            _check_running(run_options)
        try:
            results = (self.model or self._model_for(input_feed)).run(input_feed)
        except InputError as error:
            if isinstance(input_feed, Mapping) and any(value is None for value in input_feed.values()):
                # ONNX Runtime passes over these, whether or not the model has such an input.
                return self.run(output_names, {name: item for name, item in input_feed.items() if item is not None})
            raise self._refusal(error, input_feed) from None
        return [results[self._place(name)] for name in output_names] if output_names else results

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        _check_running(run_options or RunOptions())
        inputs, bound = iobinding._inputs, {self._place(name): array for name, array in iobinding._outputs.items()}
        if not bound:
            raise errors.InvalidArgument(f"no output is bound; the model has {', '.join(self._places)}")
        try:
            model = self.model or self._model_for(inputs)
            results = model.run(inputs, list(map(bound.get, range(len(model.outputs)))))
        except InputError as error:
            raise self._refusal(error, inputs) from None
        iobinding._results = [results[place] for place in bound]

    def get_inputs(self) -> list[NodeArg]:
        inputs = self._description.inputs.items()
        return [NodeArg(name, declared.type, list(self._shapes[name] or ())) for name, declared in inputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        inputs = self._description.overridable.items()
        return [NodeArg(name, declared.type, list(declared.shape or ())) for name, declared in inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg(output.name, output.type, list(output.shape)) for output in self._outputs]

    def get_modelmeta(self) -> ModelMetadata:
        return self._description.metadata

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: dict(options) for name, options in self._providers.items()}

    def set_providers(
        self, providers: Sequence[Any] | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        """Compiles the model again, if it is to run elsewhere."""
        chosen = chosen_providers(providers, provider_options)
        if not self._providers or target_of(chosen) != target_of(self._providers):
            self.model = None if None in self._shapes.values() else self._compiled(self._shapes, chosen)
            self._by_ranks: dict[tuple[int, ...], Model] = {}
            outputs = self._description.outputs
            found = self.model.outputs.values() if self.model else [None] * len(outputs)
            self._outputs = [_output(*output, inferred) for output, inferred in zip(outputs, found, strict=True)]
        self._providers = chosen

    def disable_fallback(self) -> None:
        """A call that fails is never tried again elsewhere."""

    enable_fallback = disable_fallback

    def _fixed(self, declared: Declared) -> list[Any] | None:
        """Its dims, after the options' overrides."""
        by_name, by_denotation = self._options._dims_by_name, self._options._dims_by_denotation
        return declared.shape and [
            dim if isinstance(dim, int) else by_name.get(dim or "", by_denotation.get(denotation, dim))
            for dim, denotation in zip(declared.shape, declared.denotations, strict=True)
        ]

    def _compiled(self, shapes: Mapping[str, Any], providers: Mapping[str, Mapping[str, str]]) -> Model:
        source, options, (target, device) = self._source, self._options, target_of(providers)
        if isinstance(source, Path) and source.suffix.lower() != ".onnx":  # `load` goes by the name.
            source = source.read_bytes()
        changed = {
            name: [dim if isinstance(dim, int) else None for dim in shape]
            for name, shape in shapes.items()
            if shape != self._description.inputs[name].shape
        }
        try:
            return compile(
                load(source, shapes=changed or None),
                target,
                specialize=not options.use_deterministic_compute,
                device=device,
                threads=options.intra_op_num_threads if options.intra_op_num_threads > 0 else None,
            )
        except ProgramError as error:
            raise errors.RefusedModel(*error.args) from None

    def _model_for(self, inputs: Mapping[str, Any]) -> Model:
        given: dict[str, Any] = {name: inputs.get(name) for name, shape in self._shapes.items() if shape is None}
        if missing := [name for name, value in given.items() if value is None]:
            raise InputError(f"input {missing[0]!r} is missing")
        ranks = tuple(np.ndim(value.numpy() if isinstance(value, OrtValue) else value) for value in given.values())
        if ranks not in self._by_ranks:
            free = {name: [None] * rank for name, rank in zip(given, ranks, strict=True)}
            self._by_ranks[ranks] = self._compiled({**self._shapes, **free}, self._providers)
        return self._by_ranks[ranks]

    def _place(self, name: str) -> int:
        try:
            return self._places[name]
        except KeyError:
            raise errors.InvalidArgument(f"there is no output {name!r}; they are {', '.join(self._places)}") from None

    def _refusal(self, error: InputError, inputs: object) -> Exception:
        is_lacking = isinstance(inputs, Mapping) and not self._shapes.keys() <= inputs.keys()
        return (errors.MissingInput if is_lacking else errors.RefusedInputs)(*error.args)


def _check_running(options: RunOptions) -> None:
    if options.terminate:
        raise errors.Fail("the call was not made, as terminate is set in its options")


def _output(name: str, declared: Declared, inferred: TensorType | None) -> NodeArg:
    """A dim is its size if we know that, and otherwise its name."""
    if inferred is None:
        return NodeArg(name, declared.type, list(declared.shape or ()))
    names = declared.shape if declared.shape and len(declared.shape) == inferred.rank else [None] * inferred.rank
    shape = [int(dim) if isinstance(dim, int) else own for dim, own in zip(inferred.shape, names, strict=True)]
    return NodeArg(name, type_string(inferred.dtype), shape)
