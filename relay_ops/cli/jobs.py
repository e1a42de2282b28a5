"""One call of a model, from its inputs to its files."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from relay_ops.cli import pictures
from relay_ops.cli.conversions import Call, Conversions, Granted, Wish
from relay_ops.cli.disk import Disk, is_large
from relay_ops.cli.inputs import TakenPhoto
from relay_ops.cli.outputs import Output
from relay_ops.cli.photos import Photo
from relay_ops.cli.photos.writing import WITH_16_BITS, WITH_ALPHA, check_encodable
from relay_ops.dtypes import item_bytes
from relay_ops.errors import errors_about
from relay_ops.ir.types import TensorType, is_dynamic
from relay_ops.progress import if_slow
from relay_ops.runtime.watching import watched
from relay_ops.store.files import whole_files


@dataclass
class Done:
    """A call whose files are not yet in their places. Until `save`, it holds their drafts."""

    # For each output, or for the screen.
    results: list[list[Granted]] = field(default_factory=list)
    unwritten: list[tuple[Output, Path, list[Photo | np.ndarray]]] = field(default_factory=list)
    drafts: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    def save(self) -> None:
        with self.drafts:
            for output, draft, contents in self.unwritten:
                output.write(draft, contents)


@dataclass(frozen=True)
class Jobs:
    """`as_pixels` says whether pictures that go to arrays are pixels. By default they are if an array gave pixels."""

    conversions: Conversions
    result_count: int
    as_pixels: bool | None
    disk: Disk
    notes: pictures.Notes = field(default_factory=pictures.Notes)

    def run(self, inputs: Mapping[str, Any], outputs: Sequence[Output], *, sweeps: bool = True) -> Done:
        taken = [value for value in inputs.values() if isinstance(value, TakenPhoto)]
        source = taken[0].photo if taken else None
        targets: Sequence[Output | None] = outputs or [None]
        wishes = [self._wishes(output, source) for output in targets]
        call = self.conversions.call(inputs, list(dict.fromkeys(wish for group in wishes for wish in group)))
        with contextlib.ExitStack() as stack:
            drafts = stack.enter_context(whole_files([output.path for output in outputs], sweeps=sweeps))
            out, mapped = self._places(call, list(zip(outputs, wishes, strict=False)), drafts, source)
            granted = call.finish(_run_with_bar(call, out))
            done = Done([[granted[wish] for wish in group] for group in wishes])
            for output, results in zip(targets, done.results, strict=True):
                contents = [self._content(output, result, source) for result in results]
                if output and output.path not in mapped:
                    done.unwritten.append((output, drafts[output.path], contents))
            keeps_alpha = any(result.outlet and result.outlet.takes_alpha for result in granted.values())
            for item in taken[keeps_alpha:]:
                if item.intake.channels(item.photo.kind) % 2 and item.photo.has_transparency:
                    message = f"{item.photo.path} has transparency, which the model does not take and no output keeps"
                    self.notes.add("transparency", message)
            return replace(done, drafts=stack.pop_all())

    def arrays_hold_pixels(self, source: Photo | None) -> bool:
        return bool(source and source.array_rank) if self.as_pixels is None else self.as_pixels

    def _wishes(self, output: Output | None, source: Photo | None) -> list[Wish]:
        positions = output.results.values() if output else range(self.result_count)
        if output and (kind := output.photo_format):
            allows_alpha = kind in WITH_ALPHA and bool(source and source.has_transparency)
            return [Wish(at, True, kind in WITH_16_BITS, allows_alpha) for at in positions]
        return [Wish(at, None if self.arrays_hold_pixels(source) else False) for at in positions]

    def _places(
        self,
        call: Call,
        outputs: Sequence[tuple[Output, list[Wish]]],
        drafts: Mapping[Path, Path],
        source: Photo | None,
    ) -> tuple[list[np.ndarray | None] | None, set[Path]]:
        """Where each large result is to go: straight to an output, which is then among those returned, or aside."""
        types = call.types
        out: list[np.ndarray | None] = [None] * len(types)
        mapped = set()
        for output, wishes in outputs:
            if not (granted := call.within.get(wishes[0]) if wishes else None) or is_dynamic(
                found := types[granted.tensor]
            ):
                continue
            if output.photo_format:
                with errors_about(f"--output {output.path}"):
                    check_encodable(found.concrete_shape, output.photo_format)
            if output.can_be_mapped and _is_large(found) and out[granted.tensor] is None:
                like = np.broadcast_to(np.zeros((), found.dtype), found.concrete_shape)
                place = output.mapped(drafts[output.path], pictures.content_of(output, like, granted.outlet, source))
                out[granted.tensor] = place.reshape(like.shape)
                mapped.add(output.path)
        for position, found in enumerate(types):
            if out[position] is None and _is_large(found):
                out[position] = self.disk.empty(found.concrete_shape, found.dtype)
        return out if any(place is not None for place in out) else None, mapped

    def _content(self, output: Output | None, result: Granted, source: Photo | None) -> Photo | np.ndarray:
        if result.outlet:
            with errors_about(f"--output {output.path}") if output else contextlib.nullcontext():
                pictures.check_values(result, output.path if output else "the result", self.notes)
        content = pictures.content_of(output, self.disk.contiguous(result.tensor), result.outlet, source)
        if output and result.outlet and isinstance(content, Photo):
            pictures.note_losses(output, content, result.outlet, source, self.notes)
        return content


def _run_with_bar(call: Call, out: Sequence[np.ndarray | None] | None) -> list[Any]:
    with contextlib.ExitStack() as stack:
        bar = functools.cache(lambda: stack.enter_context(if_slow("Running", total=1)))
        with watched(lambda share: bar().update(min(share, 1) - bar().n)):
            return call.model.run(call.inputs, out)


def _is_large(found: TensorType) -> bool:
    return not is_dynamic(found) and is_large(math.prod(found.concrete_shape) * item_bytes(found.dtype))
