"""What an exported folder holds."""

from __future__ import annotations

import importlib.metadata
import json
import os
import platform
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from relay_ops.codegen.choices import Choices
from relay_ops.codegen.cuda.toolkit import support_library
from relay_ops.codegen.forms import Form
from relay_ops.codegen.packing import weights_for
from relay_ops.errors import BuildError
from relay_ops.export.publish import destination, publish
from relay_ops.export.sources import ROOT, with_imports
from relay_ops.graph.elaborate import Example
from relay_ops.ir.module import IRModule, constants_of
from relay_ops.plan.interface import input_layouts, interface_of
from relay_ops.plan.steps import make_plan
from relay_ops.runtime import manifest
from relay_ops.runtime.weights import WEIGHT_ALIGNMENT, bytes_of
from relay_ops.schedules.cpu.isa import ISAS
from relay_ops.stages import stage
from relay_ops.store.cache import Cache

_MAX_SHAPES = 256
# The runtime and all of ours that it imports. The copy has another name, so both can be in one process.
_LOADER = "relay_ops_loader"
_LOADER_INIT = f'''"""Runs the folder that this package came in. Needs only NumPy and apache-tvm-ffi."""

from {_LOADER}.errors import Error
from {_LOADER}.runtime import load

__all__ = ["Error", "load"]
'''


@stage("exporting")
def export(
    folder: str | os.PathLike[str], module: IRModule, targets: Sequence[Choices], shapes: Sequence[Sequence[Example]]
) -> None:
    """Each target gets one library, with the generic code and the code for each of `shapes`."""
    path = destination(folder)
    if len(shapes) > _MAX_SHAPES:
        raise BuildError(f"{len(shapes)} shapes were named, and one folder holds at most {_MAX_SHAPES}")
    plan = make_plan(module)
    from relay_ops.codegen.build import build
    from relay_ops.codegen.bytecode import Variant
    from relay_ops.codegen.folding import specialised_plan

    interface = interface_of(plan, module["main"]).to_json()
    for declared, layouts in zip(interface["inputs"], input_layouts(module["main"]).values(), strict=True):
        declared["layouts"] = layouts
    files: dict[str, bytes] = {}
    entries = []
    # Targets that take the same forms share a file.
    weights: dict[tuple[Form, ...], dict[str, Any]] = {}
    for choices in _best_first(targets):
        variants = [Variant(examples, specialised_plan(module, examples, choices, Cache())) for examples in shapes]
        name, built = choices.machine.name, build(plan, choices, Cache(), variants)
        entry = {"name": name, "module": f"modules/{name}.so"}
        files[entry["module"]] = built.code
        if built.forms not in weights:
            weights_file = f"weights-{len(weights) + 1}.bin" if weights else "weights.bin"
            files[weights_file], tensors = _joined(weights_for(built, constants_of(module), Cache()))
            weights[built.forms] = {"file": weights_file, "tensors": tensors}
        if arch := choices.machine.cuda_arch:
            support = support_library(Cache())
            files[f"lib/{support.name}"] = support.code
            needs: dict[str, Any] = {"cuda_arch": arch, "support": f"lib/{support.name}"}
        else:
            needs = {"cpu_flags": sorted(ISAS[name].cpu_flags)}
        entries.append({**entry, **needs, "weights": weights[built.forms]})
    files.update([*runtime_files(), *_headers(), *_loader_files()])
    record = {
        "product": manifest.PRODUCT,
        "format": manifest.FORMAT,
        "versions": {name: importlib.metadata.version(name) for name in ("relay-ops", "apache-tvm", "apache-tvm-ffi")},
        "machine": platform.machine(),
        "targets": entries,
        **interface,
        "shapes": [list(map(_describe, examples)) for examples in shapes],
        "checksums": {name: manifest.checksum(content) for name, content in files.items()},
    }
    files[manifest.MANIFEST] = f"{json.dumps(record, indent=1)}\n".encode()
    files[manifest.MANIFEST_CHECKSUM] = f"{manifest.checksum(files[manifest.MANIFEST])}\n".encode()
    publish(path, files)


def _best_first(targets: Sequence[Choices]) -> list[Choices]:
    """Each machine once: CPUs, then GPUs. A loader takes the first that it can run."""
    by_name = {choices.machine.name: choices for choices in targets}
    gpus = [choices for choices in by_name.values() if choices.machine.cuda_arch]
    return [by_name[name] for name in ISAS if name in by_name] + sorted(gpus, key=lambda gpu: -gpu.machine.cuda_arch)


def _describe(example: Example) -> dict[str, Any]:
    # As text, since JSON has no NaN.
    values = {} if example.data is None else {"values": list(map(str, example.data.flat))}
    return {"shape": example.shape, **values}


def _joined(weights: Sequence[np.ndarray]) -> tuple[bytes, list[dict[str, Any]]]:
    parts: list[bytes | memoryview] = []
    records, offset = [], 0
    for weight in weights:
        records.append({"shape": weight.shape, "dtype": weight.dtype.name, "offset": offset})
        padding = bytes(-weight.nbytes % WEIGHT_ALIGNMENT)
        parts += [bytes_of(weight), padding]
        offset += weight.nbytes + len(padding)
    return b"".join(parts), records


def _headers() -> Iterator[tuple[str, bytes]]:
    import tvm_ffi

    ffi_root = Path(tvm_ffi.__file__).parent
    for header in sorted((ffi_root / "include").rglob("*.h")):
        yield str(header.relative_to(ffi_root)), header.read_bytes()
    yield "include/dlpack/dlpack.h", (ffi_root / "3rdparty/dlpack/include/dlpack/dlpack.h").read_bytes()


def runtime_files() -> Iterator[tuple[str, bytes]]:
    """TVM's two libraries, and their licences."""
    import tvm
    import tvm_ffi

    tvm_root, ffi_root = Path(tvm.__file__).parent, Path(tvm_ffi.__file__).parent
    yield manifest.RUNTIME, (tvm_root / manifest.RUNTIME).read_bytes()
    yield "lib/libtvm_ffi.so", (ffi_root / "lib/libtvm_ffi.so").read_bytes()
    for name in ("LICENSE", "NOTICE", "licenses/LICENSE.builtin_fp16.txt"):
        yield f"licenses/apache-tvm/{Path(name).name}", (tvm_root / name).read_bytes()
    for name in ("LICENSE", "NOTICE"):
        text = importlib.metadata.distribution("apache-tvm-ffi").read_text(f"licenses/{name}")
        assert text
        yield f"licenses/apache-tvm-ffi/{name}", text.encode()
    yield "licenses/libbacktrace/LICENSE", (ffi_root / "3rdparty/libbacktrace/LICENSE").read_bytes()


def _loader_files() -> Iterator[tuple[str, bytes]]:
    for header in sorted(Path(__file__).with_name("include").rglob("*.[ch]*")):
        yield str(header.relative_to(Path(__file__).parent)), header.read_bytes()
    yield "licenses/relay-ops/LICENSE", Path(__file__).with_name("LICENSE").read_bytes()
    yield "requirements.txt", f"numpy>=2.1\napache-tvm-ffi=={importlib.metadata.version('apache-tvm-ffi')}\n".encode()
    runtime = [f"relay_ops.runtime.{path.stem}" for path in (ROOT / "relay_ops/runtime").glob("*.py")]
    sources = with_imports(runtime) | {Path("relay_ops/__init__.py"): _LOADER_INIT.encode()}
    for path, source in sources.items():
        code = re.sub(rb"(?m)^( *from )relay_ops\b", rb"\1" + _LOADER.encode(), source)
        yield f"python/{_LOADER}/{path.relative_to('relay_ops')}", code
