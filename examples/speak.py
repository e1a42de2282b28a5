"""Speak a sentence into a WAV file, with a Piper or a Kokoro voice. One compile serves sentences of every length.

    python examples/speak.py en_US-ljspeech-medium.onnx en_US-ljspeech-medium.onnx.json
    python examples/speak.py model.onnx tokenizer.json --style af_heart.bin --text "Good morning."

The files are on Hugging Face, in `rhasspy/piper-voices` and `onnx-community/Kokoro-82M-v1.0-ONNX`.
`--text` needs the program `espeak-ng`. `--phonemes` takes what that would give, in the International Phonetic Alphabet.
"""

import argparse
import json
import shutil
import subprocess
import time
import unicodedata
import wave
from pathlib import Path

import numpy as np

import relay_ops as relay

HELLO = "həlˈoʊ wˈɜːld! ðɪs mˈɑːdəl wʌz kəmpˈaɪld wˈʌns."  # noqa: RUF001
KOKORO_RATE, KOKORO_STYLE_SIZE = 24_000, 256

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("model", type=Path, help="the voice's .onnx file")
parser.add_argument("config", type=Path, help="Piper's .onnx.json file, or Kokoro's tokenizer.json")
said = parser.add_mutually_exclusive_group()
said.add_argument("--text")
said.add_argument("--phonemes", default=HELLO)
parser.add_argument("--style", type=Path, help="one of Kokoro's voices/*.bin files; by default, a style of zeros")
parser.add_argument("--speed", type=float, default=1.0)
parser.add_argument("--output", type=Path, default=Path("out/speech.wav"))
options = parser.parse_args()
config = json.loads(options.config.read_text(encoding="utf-8"))


def phonemes_of(text: str, language: str) -> str:
    if not shutil.which("espeak-ng"):
        parser.error("--text needs the program espeak-ng; install it, or give --phonemes")
    command = ["espeak-ng", "-q", "--ipa", "-v", language, "--stdin"]
    clauses = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", check=True).stdout
    return ", ".join(filter(None, map(str.strip, clauses.splitlines()))) + "."


def piper_inputs(phonemes: str) -> dict[str, object]:
    """A pause follows each phoneme."""
    table, scales = config["phoneme_id_map"], config["inference"]
    known = [phoneme for phoneme in unicodedata.normalize("NFD", phonemes) if phoneme in table]
    ids = [number for phoneme in ["^", *known] for number in (*table[phoneme], *table["_"])] + table["$"]
    return {
        "input": [ids],
        "input_lengths": [len(ids)],
        "scales": [scales["noise_scale"], scales["length_scale"] / options.speed, scales["noise_w"]],
        **({"sid": [0]} if config["num_speakers"] > 1 else {}),
    }


def kokoro_inputs(phonemes: str) -> dict[str, object]:
    """A voice has a style for each length of sentence."""
    table = config["model"]["vocab"]
    ids = [table[phoneme] for phoneme in phonemes if phoneme in table]
    styles = np.fromfile(options.style, "float32") if options.style else np.zeros(KOKORO_STYLE_SIZE, "float32")
    styles = styles.reshape(-1, 1, KOKORO_STYLE_SIZE)
    return {"input_ids": [[0, *ids, 0]], "style": styles[min(len(ids), len(styles) - 1)], "speed": [options.speed]}


if "phoneme_id_map" in config:
    inputs_of, rate, language = piper_inputs, config["audio"]["sample_rate"], config["espeak"]["voice"]
else:
    inputs_of, rate, language = kokoro_inputs, KOKORO_RATE, "en-us"
inputs = inputs_of(phonemes_of(options.text, language) if options.text else options.phonemes)

model = relay.compile(relay.load(options.model))
start = time.perf_counter()
samples = model.run(inputs)[0].ravel()
seconds = time.perf_counter() - start

options.output.parent.mkdir(parents=True, exist_ok=True)
with wave.open(str(options.output), "wb") as file:
    file.setparams((1, 2, rate, len(samples), "NONE", ""))
    file.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
print(f"{len(samples) / rate:.1f} s of speech in {seconds:.2f} s, saved as {options.output}")
