"""Public applications that are built on ONNX Runtime, from end to end, on it and on `relay_ops.onnxruntime`.

pip install rapidocr magika faster-whisper
python -m benchmarks.applications
"""

from __future__ import annotations

import argparse
import importlib.util
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

_ROOT = Path(__file__).resolve().parents[1]
_SETTLE_SECONDS = 0.3  # ONNX Runtime's workers stop spinning.
_SCORE_TOLERANCE = 1e-3
# What must be equal, and the scores that may round differently.
Answers = tuple[list[object], list[float]]


def rapidocr() -> Callable[[], Answers]:
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    engine, words = RapidOCR(params={"Global.log_level": "error"}), (_ROOT / "LICENSE").read_text().split()
    pages = []
    for number, (width, height) in enumerate([(900, 640), (1280, 720), (760, 1000)]):
        pen = ImageDraw.Draw(page := Image.new("RGB", (width, height), "white"))
        for line in range(height // 80):
            text = " ".join(words[100 * number + 7 * line :][: 3 + line % 4])
            pen.text((30, 20 + 80 * line), text, "black", ImageFont.load_default(28))
        pages.append(np.array(page))

    def work() -> Answers:
        results = list(map(engine, pages))
        return [(r.txts, r.boxes.tolist()) for r in results], [score for r in results for score in r.scores]

    return work


def magika() -> Callable[[], Answers]:
    from magika import Magika

    engine, patterns = Magika(), ("docs/*.md", "topi/image/*.py", "tune_logs/*.jsonl", "relay_ops/codegen/cuda/*.[ch]")
    files = sorted(path for pattern in patterns for path in _ROOT.glob(pattern))

    def work() -> Answers:
        results = engine.identify_paths(files)
        return [str(result.output.label) for result in results], [result.score for result in results]

    return work


def faster_whisper() -> Callable[[], Answers]:
    from faster_whisper.vad import get_speech_timestamps, get_vad_model

    model, seconds = get_vad_model(), np.arange(2**21) / 16_000
    # A voice of a wandering pitch, with two formants and syllables, that pauses every few seconds.
    phase = 2 * np.pi * np.cumsum(120 + 30 * np.sin(5 * seconds)) / 16_000
    formants = 550 + 200 * np.sin(11 * seconds), 1600 + 500 * np.sin(7 * seconds)
    voice = sum(np.sin(n * phase) / (1 + ((120 * n - f) / 120) ** 2) for n in range(1, 20) for f in formants)
    audio = (0.1 * voice * np.abs(np.sin(12 * seconds)) * (seconds % 8 < 5)).astype("float32")
    return lambda: (get_speech_timestamps(audio), model(audio[: 2**16].copy()).ravel().tolist())


# By the names of their packages.
_APPLICATIONS = {
    "rapidocr": ("RapidOCR reads three pages", rapidocr),
    "magika": ("Magika identifies a folder of files", magika),
    "faster_whisper": ("faster-whisper finds the speech in two minutes", faster_whisper),
}
_work: Callable[[], Answers]


def start(name: str, is_ours: bool) -> float:
    """In a fresh process. Returns the seconds until the first answers, as an application may load its models late."""
    global _work
    begun = time.perf_counter()
    if is_ours:
        import relay_ops.onnxruntime

        relay_ops.onnxruntime.install()
    _work = _APPLICATIONS[name][1]()
    _work()
    return time.perf_counter() - begun


def timed() -> tuple[float, Answers]:
    time.sleep(_SETTLE_SECONDS)
    begun, answers = time.perf_counter(), _work()
    return time.perf_counter() - begun, answers


def process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def measure(name: str, rounds: int) -> list[object]:
    with process() as first:
        cold = first.submit(start, name, True).result()
    with process() as peer, process() as ours:
        starts = [worker.submit(start, name, worker is ours).result() for worker in (peer, ours)]
        turns = [[worker.submit(timed).result() for worker in (peer, ours)] for _ in range(rounds)]
    for (_, (expected, expected_scores)), (_, (found, scores)) in turns:
        assert found == expected, f"{name} gives other answers"
        np.testing.assert_allclose(scores, expected_scores, atol=_SCORE_TOLERANCE)
    theirs, own = (1e3 * statistics.median(turn[side][0] for turn in turns) for side in range(2))
    return [_APPLICATIONS[name][0], f"{theirs:.0f}", f"{own:.0f}", f"{own / theirs:.2f}", *starts, cold]


def main() -> None:
    # Not in the workers, where these would import us.
    from benchmarks.timing import print_table
    from relay_ops.codegen.choices import this_cpu

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(_APPLICATIONS)}; default: all that are installed")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    names = options.names or [name for name in _APPLICATIONS if importlib.util.find_spec(name)]
    print(f"{this_cpu()}, with each application's own settings\n", flush=True)
    header = [
        "Application",
        "ONNX Runtime, ms",
        "Ours, ms",
        "Ratio",
        "Its first answers, s",
        "Ours, s",
        "Ours with an empty cache, s",
    ]
    with tempfile.TemporaryDirectory() as cache:
        os.environ["RELAY_OPS_CACHE"] = cache
        print_table(header, (measure(name, options.rounds) for name in names))


if __name__ == "__main__":
    main()
