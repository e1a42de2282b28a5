"""`relay.verify`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from relay_ops.codegen.choices import Choices
from relay_ops.codegen.target import machine_for
from relay_ops.compiler.model import Model
from relay_ops.errors import InputError, ProgramError, errors_about
from relay_ops.stages import stage
from relay_ops.tuning.profile import time_calls, time_model
from relay_ops.verification.agreement import agrees, error_of, says_little
from relay_ops.verification.examples import MAX_SIZES, made_up_examples
from relay_ops.verification.network import Network, SourceError, results_of, started
from relay_ops.verification.report import Mismatch, Trial, Verdict, Verification, described, saved
from relay_ops.verification.runtimes import Inputs
from relay_ops.verification.search import Search

_TIMING_SECONDS = 0.1


def verify(
    model: Any,
    inputs: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    *,
    input_infos: Sequence[Any] | None = None,
    shapes: Mapping[str, Iterable[Any]] | None = None,
    signature: str | None = None,
    target: str = "cpu",
    tune_logs: Iterable[str | os.PathLike[str]] = (),
    sizes: int = 3,
    folder: str | os.PathLike[str] | None = None,
) -> Verification:
    """Compile a model, and run it beside the runtime that it comes from, in both tiers.

    The result is true if the model passed, and prints as a report. Its `trials` have each output's error and both
    times. Its `mismatch` has the first `node` that differs, and the `folder` of a small program that shows it.

    Args:
        model: The path of an `.onnx` or `.tflite` file, a PyTorch module, or an exported program.
        inputs: Values by input name, or a list of such. By default they are made up, at so many `sizes`.
        input_infos: For PyTorch, as `from_pytorch` takes them.
        shapes: For a file, as `relay.load` takes them, and so with `signature`.
        folder: Where the folder of a mismatch is made. By default it is among the temporary files.
    """
    if isinstance(sizes, bool) or not isinstance(sizes, int) or not 1 <= sizes <= MAX_SIZES:
        raise InputError(f"sizes is {sizes!r}; it must be a number from 1 to {MAX_SIZES}")
    if not isinstance(inputs, Mapping | list | tuple | None) or (inputs is not None and not inputs):
        raise InputError("inputs must map the names of the model's inputs to their values, or be a list of such")
    choices = Choices(machine_for(target), tune_logs)
    with stage("verifying"):
        session = _Session(_network(model, input_infos, shapes, signature), choices, target, folder)
        return session.verification([inputs] if isinstance(inputs, Mapping) else inputs, sizes)


def _network(model: Any, input_infos: object, shapes: object, signature: str | None) -> Network:
    if not isinstance(model, str | os.PathLike):
        if "torch" not in sys.modules or isinstance(model, bytes):
            raise ProgramError(f"relay.verify takes a file's path or a PyTorch model, not a {type(model).__name__}")
        if shapes is not None or signature is not None:
            raise ProgramError("shapes and signature are for a file; give a PyTorch model input_infos")
        from relay_ops.verification.pytorch_network import pytorch_network

        return pytorch_network(model, input_infos)
    path = Path(model)
    if input_infos is not None:
        raise ProgramError("input_infos are for a PyTorch model; give a file shapes")
    if path.suffix.lower() == ".tflite":
        from relay_ops.verification.tflite_network import tflite_network

        return tflite_network(path, shapes, signature)
    if path.suffix.lower() != ".onnx":
        raise ProgramError(f"{path} has no source runtime to be verified beside; give an .onnx or .tflite file")
    from relay_ops.verification.onnx_network import onnx_network

    return onnx_network(path, shapes, signature)


class _Session:
    def __init__(self, network: Network, choices: Choices, target: str, folder: str | os.PathLike[str] | None) -> None:
        self._network, self._folder, self._options = network, folder, "" if target == "cpu" else f"--target={target}"
        with errors_about(f"{network.runtime} cannot load the model"):
            self._runtime = started(network.program.runtimes[0])
        self._compile = partial(Model, choices=choices, specialize=False)
        self._generic = self._compile(network.program.load())
        self._search: Search | None = None
        self._mismatch: Mismatch | None = None
        self._skipped: list[str] = []
        self._has_searched_specialised = False

    def verification(self, given: Sequence[Mapping[str, Any]] | None, sizes: int) -> Verification:
        trials: list[Trial] = []
        examples = (
            [self._checked(x) for x in given]
            if given
            else made_up_examples(self._generic, sizes, self._source, self._skipped)
        )
        for inputs in examples:
            with stage(described(_shapes(inputs))):
                trials += self._trials(inputs)
            if self._mismatch:
                break
        if not trials and not self._mismatch:
            raise InputError("\n  ".join(["no inputs could be made up for this model, so give some:", *self._skipped]))
        return Verification(self._network.runtime, trials, self._mismatch, self._skipped)

    def _checked(self, given: Mapping[str, Any]) -> Inputs:
        arrays = self._generic._prepare(self._generic._in_order(given))
        self._generic.run(inputs := dict(zip(self._generic.inputs, arrays, strict=False)))
        return inputs

    def _source(self, inputs: Inputs) -> list[np.ndarray]:
        with errors_about(f"{self._network.runtime} refuses the inputs"):
            return results_of(self._runtime, inputs)

    def _trials(self, inputs: Inputs) -> Iterator[Trial]:
        expected = self._source(inputs)
        source_seconds = time_calls(partial(self._runtime.run, inputs), _TIMING_SECONDS)
        earlier: tuple[list[np.ndarray], Verdict] | None = None
        for tier in ("generic",) if self._generic._interface.is_static else ("generic", "specialised"):
            model = self._generic if tier == "generic" else self._compile(self._network.program.load())
            try:
                if model is not self._generic:
                    model.specialize(inputs)
                found = model.run(inputs)
            except InputError as error:
                refusal = f"{self._network.runtime} takes inputs of {described(_shapes(inputs))}, which we refuse"
                self._mismatch = Mismatch(f"{refusal}: {error}")
                return
            if len(found) != len(expected):
                self._mismatch = Mismatch(f"we give {len(found)} outputs, and {self._network.runtime} {len(expected)}")
                return
            is_same = earlier is not None and not any(map(error_of, found, earlier[0]))
            verdict = earlier[1] if earlier and is_same else self._verdict(inputs, found, expected, tier != "generic")
            earlier, errors = (found, verdict), dict(zip(model.outputs, map(error_of, found, expected), strict=True))
            seconds = time_model(model, inputs, _TIMING_SECONDS)
            yield Trial(_shapes(inputs), tier, verdict, errors, seconds, source_seconds)
            if self._mismatch:
                return

    def _verdict(
        self, inputs: Inputs, found: list[np.ndarray], expected: list[np.ndarray], specialised: bool
    ) -> Verdict:
        is_near = all(map(agrees, found, expected))
        # Each such search of specialised code is a whole compile, so outputs that agree get only one.
        if is_near and (not all(map(says_little, expected)) or (specialised and self._has_searched_specialised)):
            return Verdict.AGREES
        self._has_searched_specialised |= specialised
        try:
            with stage("comparing kernel by kernel"):
                graph = self._network.graph(inputs)
                if self._search is None or self._search.graph is not graph:
                    self._search = Search(graph, self._generic, self._compile)
                references = list(self._network.program.references(inputs))
                finding = self._search.finding(inputs, found, references, specialised)
        except (SourceError, ProgramError, InputError) as error:
            if is_near:
                self._skipped.append(f"the check kernel by kernel at {described(_shapes(inputs))}: {error}")
                return Verdict.AGREES
            self._mismatch = Mismatch(f"the outputs differ, and the model cannot be cut to find where: {error}")
            return Verdict.DIFFERS
        if finding is None:
            return Verdict.AGREES if is_near else Verdict.ROUNDING
        self._mismatch = saved(finding, self._network.stem, self._folder, self._options)
        return Verdict.DIFFERS


def _shapes(inputs: Inputs) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in inputs.items()}
