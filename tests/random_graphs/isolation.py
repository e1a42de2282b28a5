"""Checks graphs in a child process, so that a crash or a hang is reported and the rest still run."""

import faulthandler
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from tests.random_graphs.generator import generate
from tests.random_graphs.runner import check_seed, report

# One graph takes seconds, and shrinking it a minute.
HANG_SECONDS = 600


def _watched(check, seed, target, build):
    faulthandler.enable()
    faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
    try:
        return check(seed, target, build)
    except Exception as error:
        error.add_note(f"The tester itself failed, on seed {seed}.")
        raise
    finally:
        faulthandler.cancel_dump_traceback_later()


def reports(seeds, target, build, check=check_seed):
    """For each seed, None or the report of its failure."""
    remaining = list(reversed(seeds))
    while remaining:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
            try:
                while remaining:
                    seed = remaining.pop()
                    yield child.submit(_watched, check, seed, target, build).result()
            except BrokenProcessPool:
                yield report(seed, target, build, generate(seed), "the process crashed or hung")
