"""Writes the samples of a release. Run it with that release's code, and never write a sample again:

PYTHONPATH=<a checkout of the release> python tests/stored/samples.py tests/stored/<its commit>
"""

import gzip
import re
import shutil
import sys
from pathlib import Path

import numpy as np

import relay_ops as relay

SPECIALISED = {"image": np.zeros((1, 3, 4, 6), "float32"), "scale": 2}
TUNED = {"x": np.zeros((1, 8, 48, 64), "float32")}
_SEEDS = 600


def parameters():
    """Small whole numbers, whose sums of products are exact in any order."""
    shapes = {"filters": (8, 3, 3, 3), "bias": (8,), "dense": (5, 8)}
    return {
        name: (np.arange(np.prod(shape)) * 5 % 7 - 3).reshape(shape).astype("float32") for name, shape in shapes.items()
    }


def network():
    """A convolution, an upsampling, and a dense layer on each pixel. Its weights are inputs."""
    image, scale = relay.var("image", shape=(1, 3, relay.Any(), relay.Any())), relay.var("scale", shape=())
    filters, bias, dense = (relay.var(name, shape=value.shape) for name, value in parameters().items())
    features = relay.nn.relu(relay.nn.bias_add(relay.nn.conv2d(image, filters, padding=(1, 1)), bias))
    large = relay.nn.upsampling(features, scale, scale)
    pixels = relay.transpose(large, (0, 2, 3, 1))
    if hasattr(relay.nn, "dense"):
        scores = relay.nn.dense(pixels, dense)
    else:  # The first release has none.
        scores = relay.nn.conv2d(pixels, relay.reshape(dense, (5, 1, 1, 8)), data_layout="NHWC", kernel_layout="OHWI")
    return relay.IRModule.from_expr(relay.Function([image, scale, filters, bias, dense], scores))


def tuned_module():
    """A kernel for the resize and for each of the block templates."""
    x = relay.var("x", shape=TUNED["x"].shape)
    resized = relay.image.resize2d(x, (72, 96), method="linear")
    return relay.IRModule.from_expr(
        relay.Tuple([resized, relay.nn.depth_to_space(x, 2), relay.nn.space_to_depth(x, 2)])
    )


def _programs():
    """Typed programs from the release's random graphs, which between them call every operator that those do."""
    from tests.random_graphs.generator import generate

    texts = [relay.transform.InferType()(generate(seed).module).astext() for seed in range(_SEEDS)]
    calls = {text: set(re.findall(r"([a-z][\w.]*)\([%m]", text)) for text in texts}
    wanted = set().union(*calls.values())
    while wanted:
        best = max(calls, key=lambda text: len(calls[text] & wanted) / len(text))
        wanted -= calls[best]
        yield best


def write(folder):
    folder.mkdir()
    (folder / "network.params").write_bytes(relay.save_param_dict(parameters()))
    bound = relay.IRModule.from_expr(relay.bind_params_by_name(network()["main"], parameters()))
    (folder / "network.relay").write_text(bound.astext())
    (folder / "operators.relay.gz").write_bytes(gzip.compress("".join(_programs()).encode(), mtime=0))
    model = relay.compile(bound, "x86-avx2", specialize=False)
    model.specialize(SPECIALISED)
    model.export(folder / "exported")
    for bundled in ("include", "lib", "licenses", "python"):
        shutil.rmtree(folder / "exported" / bundled)
    relay.tune(tuned_module(), TUNED, log=folder / "tuning.jsonl", target="x86-avx2", trials=18, tuner="random")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
