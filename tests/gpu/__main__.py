"""Pack the GPU tests for a host with only the driver, Python and NumPy. There, run `python FOLDER/run.py`."""

import argparse
import time
from pathlib import Path

import relay_ops as relay
from benchmarks.gpu_packing import add_host_arguments
from tests.gpu.cases import SHARED, all_cases, write_pack

parser = argparse.ArgumentParser(prog="python -m tests.gpu", description=__doc__)
parser.add_argument("folder", type=Path)
add_host_arguments(parser)
parser.add_argument("--only", nargs="+", metavar="TEXT", default=[""], help="the cases whose name holds such a text")
options, started = parser.parse_args(), time.monotonic()
if not (names := [name for name in all_cases() if any(text in name for text in options.only)]):
    parser.error(f"no case has such a name; they are {', '.join(all_cases())}")
if not SHARED.is_dir():
    print(f"The sample models are left out, as there is no {SHARED}")
try:
    size = write_pack(options.folder, options.target, names, options.python)
except relay.Error as error:
    parser.exit(1, f"error: {error}\n")
print(f"{options.folder}: {len(names)} cases, {size / 1e6:.1f} MB, built in {time.monotonic() - started:.0f} s")
