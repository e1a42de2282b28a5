"""A model from an exported folder."""

from __future__ import annotations

import hashlib
import json
import os
import platform
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from relay_ops.errors import BuildError
from relay_ops.runtime.cpu import check_runs_here, lacking
from relay_ops.runtime.gpu import Gpu, Support, best_arch, find_card
from relay_ops.runtime.interface import Interface, Signature
from relay_ops.runtime.library import Library, ffi
from relay_ops.runtime.manifest import RUNTIME, read_file, read_manifest, read_weights
from relay_ops.runtime.runner import Runner, Stats, checked_device, checked_threads

_MAX_KNOWN_SIGNATURES = 1024


def load(
    folder: str | os.PathLike[str], *, target: str | None = None, device: int = 0, threads: int | None = None
) -> DeployedModel:
    """The model that `model.export` or `relay-ops build` wrote to `folder`. Needs no compiler and no linker.

    `target` names one of the folder's targets; `cpu` is the fastest of them that this CPU can run, and `cuda` the
    best for GPU number `device`. The default is `cpu`, unless the folder has only code for GPUs.
    `threads` is as for `relay.compile`.
    """
    if not isinstance(folder, str | os.PathLike):
        raise BuildError(f"load takes the path of a folder, not a {type(folder).__name__}")
    path = Path(os.path.expanduser(folder))
    while True:
        before = _identity(path)
        try:
            return DeployedModel(path, target, checked_device(device), checked_threads(threads))
        except BuildError:
            if _identity(path) == before:  # Otherwise an export replaced the folder while it was being read.
                raise


def _identity(folder: Path) -> tuple[int, int] | None:
    return (folder.stat().st_ino, folder.stat().st_ctime_ns) if os.path.isdir(folder) else None


class DeployedModel(Runner):
    """The model in an exported folder, which may be replaced or removed while the model serves."""

    def __init__(self, folder: Path, target: str | None, device: int, threads: int | None) -> None:
        manifest = read_manifest(folder)
        if "pack" in manifest:
            raise BuildError(f"{folder} is a pack and not a model; on a GPU's host, run: python {folder / 'run.py'}")
        chosen = _choose_target(folder, manifest, target, device)
        self.target: str = chosen["name"]
        code = read_file(folder, manifest, chosen["module"])
        weights = read_weights(folder, manifest, chosen["weights"])
        ffi(lambda: read_file(folder, manifest, RUNTIME))
        support = (
            Support(Path(file).name, read_file(folder, manifest, file)) if (file := chosen.get("support")) else None
        )
        try:
            gpu = Gpu(device, support) if support else None
            library = Library.shared(code)
        except BuildError as error:
            versions = " and ".join(f"{name} {version}" for name, version in manifest["versions"].items())
            raise BuildError(f"{folder}, which was built with {versions}: {error}") from None
        super().__init__(Interface.from_json(manifest), weights, library, Stats(loads=1), gpu, threads)
        self._origin, self._digest = (folder.absolute(), target, device, threads), _digest(manifest)
        if gpu:
            self._move_to(gpu)
        self._takes_out = "output_names" in manifest
        self._has_variants = bool(manifest["shapes"])
        self._signature_decides = manifest["format"] > 1  # The first did not say which inputs decide sizes.
        # The function that serves each signature, and whether it is specialised. Asking the library is a second call.
        self._variants: dict[Signature, tuple[str, bool]] = {}
        self._layouts: dict[str, list[str]] = {record["name"]: record["layouts"] for record in manifest["inputs"]}

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process loads the folder for itself."""
        return _received, (*self._origin, self._digest)

    def _execute(self, arrays: list[np.ndarray], out: Sequence[np.ndarray | None] = ()) -> Any:
        signature = self._interface.signature(arrays)
        entry, is_specialised = self._variants.get(signature) or self._find_variant(arrays, signature)
        result = self._enter(self._library, self._weights, entry, arrays, signature, out)
        if is_specialised:
            self.stats.hits += 1
        else:
            self.stats.misses += 1
        return result

    def _find_variant(self, arrays: Sequence[Any], signature: Signature) -> tuple[str, bool]:
        if not self._has_variants:
            return "main", False
        number = self._enter(self._library, self._weights, "variant", arrays, None)
        variant = f"variant{number}", number > 0
        if len(self._variants) >= _MAX_KNOWN_SIGNATURES:
            self._variants.clear()
        if self._signature_decides:
            self._variants[signature] = variant
        return variant


def _digest(manifest: dict[str, Any]) -> bytes:
    """It holds the checksums of all the other files."""
    return hashlib.sha256(json.dumps(manifest).encode()).digest()


def _received(folder: Path, target: str | None, device: int, threads: int | None, digest: bytes) -> DeployedModel:
    model = load(folder, target=target, device=device, threads=threads)
    if model._digest != digest:
        raise BuildError(f"{folder} has been replaced since the model that was sent was loaded from it; load it again")
    return model


def _choose_target(folder: Path, manifest: dict[str, Any], name: str | None, device: int) -> dict[str, Any]:
    if manifest["machine"] != platform.machine():
        raise BuildError(f"{folder} holds code for {manifest['machine']}, and this machine is {platform.machine()}")
    kinds = ["cuda" if "cuda_arch" in target else "cpu" for target in manifest["targets"]]
    name = kinds[0] if name is None else name
    targets = [t for t, kind in zip(manifest["targets"], kinds, strict=True) if name in (kind, t["name"])]
    if not targets:
        held = ", ".join(target["name"] for target in manifest["targets"])
        raise BuildError(f"{folder} has no code for target {name!r}; it has {held}")
    if by_arch := {target["cuda_arch"]: target for target in targets if "cuda_arch" in target}:
        return by_arch[best_arch(list(by_arch), find_card(device))]
    checked_device(device, on_cpu=True)
    chosen = next((target for target in targets if not lacking(target["cpu_flags"])), targets[-1])
    check_runs_here(chosen["name"], chosen["cpu_flags"])
    return chosen
