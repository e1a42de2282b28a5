"""Compile one upsampling, then enlarge a picture by scales that are chosen at run time.

Run `python examples/upsample.py [PHOTO]`. It writes the results to the folder `out`.
"""

import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

import relay_ops as relay

pixels = relay.var("pixels", shape=(1, relay.Any(), relay.Any(), 3), dtype="uint8")
scale = relay.var("scale", shape=(), dtype="float32")
enlarged = relay.nn.upsampling(pixels, scale, scale, layout="NHWC", method="bicubic")
model = relay.compile(relay.IRModule.from_expr(relay.Function([pixels, scale], enlarged)))

if len(sys.argv) > 1:
    picture = Image.open(sys.argv[1]).convert("RGB")
else:
    bands = [Image.effect_mandelbrot((480, 320), (-2.2, -1, 0.8, 1), quality) for quality in (20, 40, 80)]
    picture = Image.merge("RGB", bands)
batch = np.asarray(picture)[None]

Path("out").mkdir(exist_ok=True)
for factor in (1.5, 2.0, 2.37, 4.0):
    start = time.perf_counter()
    result = model(batch, factor)
    milliseconds = 1e3 * (time.perf_counter() - start)
    Image.fromarray(result[0]).save(f"out/enlarged_{factor}.png")
    print(f"x{factor}: {batch.shape} -> {result.shape} in {milliseconds:.1f} ms, saved as out/enlarged_{factor}.png")
