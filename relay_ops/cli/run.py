"""Run a model, or a folder that build wrote, on photos, .npy files and numbers, or on each file of a folder."""

import argparse
import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from relay_ops.cli import pictures
from relay_ops.cli.batches import PHOTO_SUFFIXES, Batch, run_each
from relay_ops.cli.conversions import Conversions, gives_one_picture
from relay_ops.cli.destinations import Destinations, user_path
from relay_ops.cli.disk import Disk
from relay_ops.cli.inputs import Reader, TakenPhoto, add_input_arguments, input_sources
from relay_ops.cli.jobs import Done, Jobs
from relay_ops.cli.model_options import add_model_arguments, load_exported, load_model, result_label
from relay_ops.cli.outputs import Output, is_folder, parse_outputs
from relay_ops.cli.pixels import photo_options, refuse_unused_options
from relay_ops.compiler.model import compile
from relay_ops.errors import InputError, errors_about, printable
from relay_ops.ir.labels import metadata_of
from relay_ops.ir.module import IRModule
from relay_ops.ir.types import TensorType
from relay_ops.plan.interface import input_layouts, outputs_of
from relay_ops.preparation import axes
from relay_ops.preparation.images import Samples
from relay_ops.preparation.module import built_in
from relay_ops.preparation.options import LAYOUTS, Options
from relay_ops.runtime.random_state import without_state
from relay_ops.store.files import is_standard_output, naming, sweep


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    group = add_input_arguments(
        parser,
        "a photo, a .npy file, a number, a list such as [64,64], or a folder or a pattern such as 'photos/*.jpg'; a "
        "model's only input needs no name",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="[NAME=]FILE",
        action="append",
        default=[],
        help="a photo or .npy file for each result in order, or for the one of this name or position, or a .npz file "
        "or a folder/ for all; for many inputs, a folder or a pattern such as 'out/*.png'; without it, the results "
        "are printed",
    )
    either = group.add_mutually_exclusive_group()
    either.add_argument("--pixels", action="store_true", default=None, help="pictures are pixels in .npy files too")
    either.add_argument(
        "--raw-results",
        dest="pixels",
        action="store_false",
        help="they are not, even if the input is an array of pixels",
    )


def execute(arguments: argparse.Namespace) -> None:
    _Run(arguments).execute()


class _Run:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments, self._options = arguments, photo_options(arguments)
        self._loaded = loaded = load_exported(arguments) or load_model(arguments)
        if isinstance(loaded, IRModule):
            main = loaded["main"]
            declared = without_state({param.name_hint: param.type_annotation for param in main.params})
            self._reader, self._results = Reader(declared, input_layouts(main), self._options, Disk()), outputs_of(main)
        else:
            self._reader, self._results = Reader(loaded.inputs, loaded._layouts, self._options, Disk()), loaded.outputs
        self._built_in = built_in(metadata_of(loaded["main"]) if isinstance(loaded, IRModule) else loaded.metadata)
        self._gives_only_pixels = self._built_in.get("results") == ",".join(map(str, range(len(self._results))))
        for name in (
            ("scale", "mean", "std", "bgr", *["output_range"] * self._gives_only_pixels) if self._built_in else ()
        ):
            if getattr(self._options, name):
                option = self._options.name(name)
                raise InputError(f"{arguments.model} takes pixels as they are; give {option} to relay-ops build")

    @property
    def _result_options(self) -> Options:
        """Labels that are built in still need their colours."""
        gives_labels = self._gives_only_pixels and "labels" in self._built_in
        return replace(self._options, labels=True) if gives_labels else self._options

    def execute(self) -> None:
        sources = input_sources(self._arguments.input, list(self._reader.types))
        if batch := Batch.among(sources, self._reader.types):
            self._many(batch, {name: source for name, source in sources.items() if name != batch.name})
        elif name := self._photo_for_folder(sources):
            file = Path(sources.pop(name))
            self._many(Batch(name, file.parent, [file]), sources)
        else:
            self._once(sources)

    def _photo_for_folder(self, sources: Mapping[str, str]) -> str | None:
        """The only photo input, if its picture is to go to a folder, as those of many photos would."""
        files = {name: Path(source) for name, source in sources.items() if os.path.isfile(source)}
        names = [name for name, file in files.items() if file.suffix.lower() in PHOTO_SUFFIXES]
        given = self._arguments.output
        if len(names) == len(given) == len(self._results) == 1 and is_folder(given[0]):
            return names[0] if self._picture_suffix(names[0]) else None
        return None

    def _once(self, sources: Mapping[str, str]) -> None:
        destinations = Destinations(self._arguments)
        outputs = parse_outputs(self._arguments.output, list(self._results))
        folders = {user_path(text) for text in self._arguments.output if is_folder(text)}
        for output in outputs:
            destinations.claim_file("--output", output.path, makes_folder=output.path.parent in folders)
        jobs = self._jobs(outputs)
        inputs = self._reader.read(sources)
        self._refuse_unused_options(jobs, inputs, outputs)
        _make_folders(outputs)
        done = jobs.run(inputs, outputs)
        done.save()
        jobs.notes.sum_up()
        if not any(is_standard_output(output.path) for output in outputs):
            self._describe(outputs, done)

    def _describe(self, outputs: Sequence[Output], done: Done) -> None:
        for output, results in zip(outputs, done.results, strict=False):
            types = [pictures.result_type(r if output.photo_format else replace(r, outlet=None)) for r in results]
            names = [f"{printable(name)}: " if output.suffix == ".npz" else "" for name in output.results]
            print(f"{output.path}: {', '.join(f'{name}{found}' for name, found in zip(names, types, strict=True))}")
        for position, (name, result) in enumerate(zip(self._results, [] if outputs else done.results[0], strict=False)):
            found = TensorType(result.tensor.shape, result.tensor.dtype)
            print(f"result {result_label(position, name)}: {found}\n{result.tensor}")

    def _many(self, batch: Batch, sources: Mapping[str, str]) -> None:
        patterns = batch.patterns(self._arguments.output, list(self._results), lambda: self._picture_suffix(batch.name))
        outputs = list(zip(*map(batch.outputs, patterns), strict=True))
        every = [output for group in outputs for output in group]
        destinations = Destinations(self._arguments, reads=batch.files)
        for output in every:
            destinations.claim_file("--output", output.path, makes_folder=True)
        jobs = self._jobs(every)
        others = self._reader.read(sources)
        has_photos = any(file.suffix.lower() != ".npy" for file in batch.files)
        if has_photos:  # What is wrong for every photo is said once.
            with errors_about(f"input {batch.name!r}"):
                self._reader.intake(batch.name).scaling(Samples(3))
            self._refuse_unused_options(jobs, others, every, takes_photo=True)
        for folder in _make_folders(every):
            sweep(folder)

        def run(number: int, value: Any) -> Done:
            inputs = {name: value if name == batch.name else others[name] for name in self._reader.types}
            if not has_photos:
                self._refuse_unused_options(jobs, inputs, outputs[number])
            return jobs.run(inputs, outputs[number], sweeps=False)

        failures = run_each(batch.files, functools.partial(self._reader.read_file, batch.name), run)
        jobs.notes.sum_up()
        count = len(batch.files)
        folders = ", ".join(dict.fromkeys(str(pattern.path.parent) for pattern in patterns))
        print(f"{folders}: the results of {count - failures} file{'s' * (count - failures != 1)}")
        if failures:
            raise InputError(f"{failures} of {count} file{'s' * (count != 1)} failed")

    def _picture_suffix(self, name: str) -> str | None:
        """For the model's only result, if that is a picture of the photos to this input."""
        with errors_about(f"input {name!r}"):
            takes_photo = any(axes.holds_photo(self._reader.declared(name), layout) for layout in LAYOUTS)
            intake = self._reader.intake(name) if takes_photo and self._arguments.pixels is None else None
        if intake and (self._gives_only_pixels or gives_one_picture(self._loaded, name, intake)):
            return ".png" if self._result_options.labels else ".*"
        return None

    def _jobs(self, outputs: Sequence[Output]) -> Jobs:
        disk, arguments = Disk.beside(output.path for output in outputs), self._arguments
        self._reader = replace(self._reader, disk=disk)
        compiled = functools.partial(compile, target=arguments.target, tune_logs=arguments.tune_logs, specialize=False)
        conversions = Conversions(self._loaded, compiled, self._result_options, disk)
        return Jobs(conversions, len(self._results), arguments.pixels, disk)

    def _refuse_unused_options(
        self, jobs: Jobs, inputs: Mapping[str, Any], outputs: Sequence[Output], *, takes_photo: bool = False
    ) -> None:
        source = next((value.photo for value in inputs.values() if isinstance(value, TakenPhoto)), None)
        takes_photo = takes_photo or source is not None
        if self._arguments.pixels and not takes_photo:
            raise InputError("--pixels needs a photo input, for the results to follow")
        gives_photo = any(output.photo_format for output in outputs) or jobs.arrays_hold_pixels(source)
        refuse_unused_options(self._options, takes_photo=takes_photo, gives_photo=gives_photo)


def _make_folders(outputs: Sequence[Output]) -> list[Path]:
    folders = list(dict.fromkeys(output.path.parent for output in outputs))
    for folder in folders:
        with naming(folder):
            folder.mkdir(parents=True, exist_ok=True)
    return folders
