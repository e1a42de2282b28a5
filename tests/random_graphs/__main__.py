"""The command line."""

import argparse
import sys

from tqdm import tqdm

from tests.random_graphs.isolation import reports
from tests.random_graphs.runner import BUILDS


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.random_graphs", description="Check random graphs.")
    parser.add_argument("--seed", type=int, default=0, help="of the first graph; each further graph takes the next")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--target", default="cpu")
    builds = "checked has bounds checks; quick has them too, unoptimised, in half the time; release is what users get"
    parser.add_argument("--build", choices=BUILDS, default="checked", help=builds)
    options = parser.parse_args(arguments)
    if options.seed < 0 or options.count < 1:
        parser.error("--seed must be at least 0, and --count at least 1")
    seeds, failures = range(options.seed, options.seed + options.count), 0
    for failure in tqdm(reports(seeds, options.target, options.build), total=len(seeds), unit="graph", disable=None):
        if failure:
            failures += 1
            tqdm.write(failure + "\n")
            sys.stdout.flush()
    print(f"seeds {seeds[0]} to {seeds[-1]} on {options.target}: {failures} failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
