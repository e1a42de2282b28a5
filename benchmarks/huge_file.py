"""The command on a file of bytes that is too large to run whole, with crops of its result against ONNX Runtime."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks import timing
from benchmarks.model_inputs import smooth_image
from benchmarks.runtimes import OnnxRuntime

# A prime, so that no strip or band lines up with the pattern.
_PATTERN_SIDE = 1009
_CROP, _MARGIN, _CROPS_A_SIDE = 256, 16, 5
_POLL_SECONDS = 0.02


def _write_image(path: Path, side: int) -> None:
    pattern = smooth_image((_PATTERN_SIDE, _PATTERN_SIDE), "uint8")[:, np.arange(side) % _PATTERN_SIDE]
    image = np.lib.format.open_memmap(path, "w+", "uint8", (side, side))
    for top in range(0, side, _PATTERN_SIDE):
        image[top : top + _PATTERN_SIDE] = pattern[: side - top]


def _own_megabytes(command: list[str], threads: int) -> float:
    """The peak of the process's anonymous memory. Pages of mapped files are the system's, which drops them at need."""
    peak = 0
    with subprocess.Popen(command, env={**os.environ, "TVM_NUM_THREADS": str(threads)}, stdout=sys.stderr) as process:
        while process.poll() is None:
            with contextlib.suppress(OSError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max([peak, *map(int, re.findall(r"RssAnon:\s*(\d+)", status))])
            time.sleep(_POLL_SECONDS)
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} failed")
    return peak * 1024 / 1e6


def _crop_errors(model: Path, image: np.ndarray, result: np.ndarray) -> np.ndarray:
    """In levels, on a grid of crops that takes in the corners and the edges."""
    source, errors, scale, side = OnnxRuntime(model, 1), [], len(result) // len(image), min(_CROP, len(image))
    for corner in itertools.product(np.linspace(0, len(image) - side, _CROPS_A_SIDE).astype(int), repeat=2):
        read = tuple(slice(max(at - _MARGIN, 0), at + side + _MARGIN) for at in corner)
        [whole] = source.run({"input": image[read][None, ..., None] / np.float32(255)})
        kept = (
            slice((at - span.start) * scale, (at - span.start + side) * scale)
            for at, span in zip(corner, read, strict=True)
        )
        expected = np.rint(whole[0, *kept, 0].clip(0, 1) * 255)
        errors.append(np.abs(result[*(slice(at * scale, (at + side) * scale) for at in corner)].squeeze() - expected))
    return np.array(errors)


def report(model: Path, side: int, folder: Path, threads: int, target: str) -> None:
    source, result = folder / "small.npy", folder / "large.npy"
    command = [sys.executable, "-m", "relay_ops", "run", str(model), f"--target={target}", f"-i{source}", f"-o{result}"]
    _write_image(source, side)
    start = time.perf_counter()
    megabytes = _own_megabytes(command, threads)
    seconds = time.perf_counter() - start
    image, enlarged = (np.load(path, mmap_mode="r") for path in (source, result))
    errors = _crop_errors(model, image, enlarged)
    sizes = ("x".join(map(str, array.shape)) + f" {array.dtype}" for array in (image, enlarged))
    header = ["Input", "Output", "Own MB", "Seconds", "Worst error of the crops, in levels", "Pixels that differ"]
    timing.print_table(header, [[*sizes, round(megabytes), seconds, int(errors.max()), f"{np.mean(errors > 0):.4%}"]])
