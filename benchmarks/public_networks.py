"""Fetches the benchmark's public networks from Hugging Face: `python -m benchmarks.public_networks FOLDER [NAME...]`.

Each becomes NAME.onnx, with free dims, beside a file NAME.CASE.npz of inputs for each size at which it is timed.
It needs `transformers` and `timm`, and about 2 GB.
"""

import argparse
import shutil
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.runtimes import Inputs
from relay_ops.verification.data import smooth_image

_IMAGE_AXES = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}
# DistilGPT-2's, which has six layers of twelve heads.
_CACHE = [f"{layer}.{part}" for layer in range(6) for part in ("key", "value")]


class Network(NamedTuple):
    write: Callable[[Path], None]
    cases: Mapping[str, Callable[[], Inputs]]


def _download(repository: str, file: str, path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(repository, file), path)


def _pretrained(kind: str, repository: str) -> Any:
    import transformers

    return getattr(transformers, kind).from_pretrained(repository, attn_implementation="eager")


def _export(
    path: Path, network: Any, call: Callable[..., Any], inputs: Inputs, axes: Mapping[str, Any], outputs: Sequence[str]
) -> None:
    import torch

    class Wrapper(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = network

        def forward(self, *tensors: Any) -> Any:
            return call(*tensors)

    example = tuple(map(torch.from_numpy, inputs.values()))
    names = {"input_names": list(inputs), "output_names": list(outputs), "dynamic_axes": axes}
    with torch.no_grad():
        torch.onnx.export(Wrapper().eval(), example, path, **names, opset_version=17, dynamo=False)


def _vision(kind: str, repository: str, outputs: Sequence[str], path: Path) -> None:
    network = _pretrained(kind, repository)

    def call(pixels: Any) -> tuple[Any, ...]:
        results = network(pixels)
        return tuple(results[name] for name in outputs)

    _export(path, network, call, _pixels(98, 126), _IMAGE_AXES, outputs)


def _whisper_encoder(path: Path) -> None:
    network, axes = _pretrained("WhisperModel", "openai/whisper-tiny").encoder, {"input_features": {0: "batch"}}
    _export(path, network, lambda mels: network(mels).last_hidden_state, _mels(), axes, ["last_hidden_state"])


def _distilgpt2(path: Path) -> None:
    from transformers import DynamicCache

    network = _pretrained("GPT2LMHeadModel", "distilbert/distilgpt2")

    def call(ids: Any, mask: Any, positions: Any, *past: Any) -> tuple[Any, ...]:
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        results = network(input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return results.logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    axes = {"input_ids": {0: "batch", 1: "length"}, "position_ids": {0: "batch", 1: "length"}}
    axes |= {"attention_mask": {0: "batch", 1: "total"}}
    axes |= {f"past_key_values.{name}": {0: "batch", 2: "past"} for name in _CACHE}
    _export(path, network, call, _decoding(3, 5), axes, ["logits", *(f"present.{name}" for name in _CACHE)])


def _pixels(height: int, width: int) -> Inputs:
    return {"pixel_values": smooth_image((1, 3, height, width), "float32")}


def _mels() -> Inputs:
    return {"input_features": smooth_image((1, 80, 3000), "float32")}


def _ids(count: int, low: int = 1000, high: int = 20000) -> np.ndarray:
    return np.random.default_rng(0).integers(low, high, (1, count))


def _sentence(tokens: int) -> Inputs:
    ids = _ids(tokens)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def _decoding(new: int, past: int) -> Inputs:
    generator = np.random.default_rng(0)
    return {
        "input_ids": _ids(new),
        "attention_mask": np.ones((1, past + new), "int64"),
        "position_ids": np.arange(past, past + new)[None],
        **{f"past_key_values.{name}": generator.standard_normal((1, 12, past, 64), "float32") for name in _CACHE},
    }


def _phonemes(count: int) -> Inputs:
    style = 0.1 * np.random.default_rng(0).standard_normal((1, 256), "float32")
    return {"input_ids": _ids(count, 43, 69), "style": style, "speed": np.ones(1, "float32")}


_MINILM = "Xenova/all-MiniLM-L6-v2"
_SENTENCES = {f"{tokens}-tokens": partial(_sentence, tokens) for tokens in (16, 128)}
NETWORKS = {
    "resnet_50": Network(
        partial(_vision, "ResNetForImageClassification", "microsoft/resnet-50", ["logits"]),
        {"224x224": partial(_pixels, 224, 224)},
    ),
    "dinov2_small": Network(
        partial(_vision, "AutoModel", "facebook/dinov2-small", ["last_hidden_state"]),
        {"392x392": partial(_pixels, 392, 392)},
    ),
    "detr": Network(
        partial(_vision, "DetrForObjectDetection", "facebook/detr-resnet-50", ["logits", "pred_boxes"]),
        {"480x640": partial(_pixels, 480, 640)},
    ),
    "minilm": Network(partial(_download, _MINILM, "onnx/model.onnx"), _SENTENCES),
    "minilm_quantized": Network(partial(_download, _MINILM, "onnx/model_quantized.onnx"), _SENTENCES),
    "whisper_encoder": Network(_whisper_encoder, {"30-seconds": _mels}),
    "kokoro": Network(
        partial(_download, "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
        {"20-phonemes": partial(_phonemes, 20)},
    ),
    "distilgpt2": Network(_distilgpt2, {"prompt": partial(_decoding, 64, 0), "step": partial(_decoding, 1, 128)}),
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a model that is already there is kept")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(NETWORKS)}")
    options = parser.parse_args(arguments)
    if unknown := set(options.names) - set(NETWORKS):
        parser.error(f"there is no {', '.join(sorted(unknown))}; choose from {', '.join(NETWORKS)}")
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.names or NETWORKS:
        if not (path := options.folder / f"{name}.onnx").exists():
            NETWORKS[name].write(draft := path.with_suffix(".draft"))
            draft.rename(path)
        for case, inputs in NETWORKS[name].cases.items():
            np.savez(path.with_suffix(f".{case}.npz"), **inputs())


if __name__ == "__main__":
    main()
