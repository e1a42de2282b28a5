"""Memory and time on large images: `python -m benchmarks.large_images FOLDER`. Prints Markdown.

FOLDER holds espcn_x2.onnx, fsrcnn_x3.onnx and can24_l0smooth.tflite, and a U-Net is built here. Each figure comes from
a new process. Memory is the peak above that of the process with its model, its input and its output in place.
"""

from __future__ import annotations

import argparse
import functools
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

import relay_ops as relay
from benchmarks import huge_file, tiles, timing
from benchmarks.model_inputs import Feeder, Size
from benchmarks.model_memory import peak_of
from benchmarks.runtimes import source_runtime
from benchmarks.unet import save_unet
from relay_ops.codegen.choices import this_cpu
from relay_ops.plan.bands.settings import Banding, banding

_FILES = {"ESPCN": "espcn_x2.onnx", "FSRCNN": "fsrcnn_x3.onnx", "CAN24": "can24_l0smooth.tflite"}
_SIZES = ("360x480", "1080x1920", "2160x3840")
# CAN24 normalises each layer by the whole image, so it holds whole layers unless a limit forbids that.
_CAN24_LIMIT = 120_000_000
# Tiles are a multiple of the U-Net's stride, as their overlaps are.
_TILE, _OVERLAPS = 512, (16, 64)
_WARMING_SIZE = (32, 32)
_TIMED_SECONDS = 1.5


class Figures(NamedTuple):
    megabytes: float
    seconds: float


@dataclass(frozen=True)
class Run:
    """One way to run a model on an image of one size."""

    path: Path
    size: Size
    threads: int
    target: str
    is_ours: bool = True
    in_bands: bool = True
    limit: int | None = None
    # For the source runtime: that of hand-made tiles, or None for the whole image.
    overlap: int | None = None

    def measure(self, result: Path | None = None) -> Figures:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(self._measure, result).result()

    def _measure(self, result: Path | None) -> Figures:
        if self.limit:
            os.environ["RELAY_OPS_MEMORY_LIMIT"] = str(self.limit)
        module = relay.load(self.path)
        with banding(Banding(enabled=self.in_bands)):
            model = relay.compile(module, self.target, specialize=False, threads=self.threads)
        feeder = Feeder(module, self.size)
        [(name, image)] = feeder.inputs(self.size).items()
        [declared] = model.outputs_for({name: image}).values()
        out = np.ones(declared.concrete_shape, declared.dtype)
        call: Callable[[], object] = functools.partial(model.run, {name: image}, out=[out])
        runtime = model if self.is_ours else source_runtime(self.path, self.threads)
        if not self.is_ours:
            side, overlap = (max(self.size), 0) if self.overlap is None else (_TILE, self.overlap)
            call = functools.partial(tiles.by_tiles, lambda x: runtime.run({name: x})[0], image, out, side, overlap)
        runtime.run(feeder.inputs(_WARMING_SIZE))
        times: list[float] = []
        clock = time.thread_time if self.threads == 1 else time.perf_counter  # Other processes then matter little.

        def timed() -> None:
            start = clock()
            call()
            times.append(clock() - start)

        megabytes = peak_of(timed)
        while sum(times[1:]) < _TIMED_SECONDS and times[0] < 5 * _TIMED_SECONDS:
            timed()
        if result:
            np.save(result, out)
        return Figures(megabytes, min(times))


def _ours(name: str, run: Run) -> dict[str, Run]:
    limited = {f"{name}, limit of {_CAN24_LIMIT // 10**6} MB": replace(run, limit=_CAN24_LIMIT)}
    return {name: run, **(limited if name == "CAN24" else {})}


def _by_size(runs: dict[str, Run], sizes: Sequence[Size], *, whole: bool) -> Iterator[list[object]]:
    for name, run in (item for model in runs.items() for item in _ours(*model).items()):
        for size in sizes:
            row: list[object] = [name, "x".join(map(str, size))]
            for in_bands in (True, False) if whole and not run.limit else (True,):
                megabytes, seconds = replace(run, size=size, in_bands=in_bands).measure()
                row += [round(megabytes), 1e9 * seconds / (size[0] * size[1])]
            yield [*row, None, None][:6]


def _beside_tiles(runs: dict[str, Run], folder: Path) -> Iterator[list[object]]:
    for name, run in runs.items():
        source = replace(run, is_ours=False)
        ways = {"Whole, in its runtime": source}
        ways |= {f"Tiles, overlap of {overlap}": replace(source, overlap=overlap) for overlap in _OVERLAPS}
        ways |= {label.replace(name, "relay-ops"): own for label, own in _ours(name, run).items()}
        for way, each in ways.items():
            result = folder / ("whole.npy" if each is source else "result.npy")
            megabytes, seconds = each.measure(result)
            error = 255 * float(np.abs(np.load(result) - np.load(folder / "whole.npy")).max())
            yield [name, way, round(megabytes), seconds, None if each is source else error]


def _size(text: str) -> Size:
    height, width = map(int, text.split("x"))
    return height, width


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", choices=[*_FILES, "U-Net"], default=[*_FILES, "U-Net"])
    parser.add_argument("--sizes", nargs="+", type=_size, default=list(map(_size, _SIZES)), metavar="HxW")
    parser.add_argument("--threads", type=int, default=timing.default_threads()[-1], help="default: all")
    parser.add_argument("--target", default="cpu")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--whole", action="store_true", help="add the same calls with no bands, which take gigabytes")
    instead.add_argument("--tiles", type=_size, metavar="HxW", help="compare with hand-made tiles at this size instead")
    instead.add_argument("--file", type=int, metavar="SIDE", help="run ESPCN's command on a file of this side instead")
    instead.add_argument("--picture", type=Path, metavar="FILE", help="draw the manual's picture of seams instead")
    options = parser.parse_args(arguments)
    paths = {name: options.folder / file for name, file in _FILES.items()}
    if options.picture:
        return tiles.draw_seams(options.picture, paths["CAN24"])
    print(f"\n{this_cpu()}, target {options.target}, {options.threads} thread(s)\n")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if options.file:
            return huge_file.report(paths["ESPCN"], options.file, folder, options.threads, options.target)
        paths["U-Net"] = save_unet(folder / "unet.onnx")
        size = options.tiles or options.sizes[0]
        runs = {name: Run(paths[name], size, options.threads, options.target) for name in options.models}
        if options.tiles:
            header = ["Model", "Run", "MB", "Seconds", "Worst error, in levels of 255"]
            return timing.print_table(header, _beside_tiles(runs, folder))
        header = ["Model", "Size", "MB", "ns a pixel", "MB with no bands", "ns with no bands"]
        rows = _by_size(runs, options.sizes, whole=options.whole)
        columns = len(header) if options.whole else 4
        return timing.print_table(header[:columns], (row[:columns] for row in rows))


if __name__ == "__main__":
    main()
