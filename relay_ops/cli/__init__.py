"""The `relay-ops` command. Each subcommand is a module with `add_arguments(parser)` and `execute(options)`.

The second may return an exit status.
"""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from relay_ops import __version__, _interrupts
from relay_ops.cli import bench, build, cache, inspect, logs, run, tune, verify
from relay_ops.cli.messages import report
from relay_ops.errors import Error

__all__ = ["main"]

_SUBCOMMANDS = {
    "run": run,
    "inspect": inspect,
    "verify": verify,
    "tune": tune,
    "logs": logs,
    "build": build,
    "bench": bench,
    "cache": cache,
}


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments") and os.path.isfile(message.split()[-1]):
            message = f"{message[:200]}; put a pattern in quotes, and give each other file its own option"
        report("error", f"{message} (see {self.prog} --help)")
        self.exit(2)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = _ArgumentParser(prog="relay-ops", description="Compile and run models whose shapes change.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, subcommand in _SUBCOMMANDS.items():
        summary = subcommand.__doc__
        subcommand.add_arguments(subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False))
    options = parser.parse_args(argv)
    try:
        with _interrupts.unwinding(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: report("warning", str(message))
            status = _SUBCOMMANDS[options.command].execute(options)
            sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has gone. Without this, Python's last flush complains too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (Error, OSError) as error:
        report("error", str(error))
        return 1
    except MemoryError:
        report("error", "there is not enough memory for this model and these inputs")
        return 1
    except KeyboardInterrupt:
        sys.stderr.write(_interrupts.MESSAGE)
        return _interrupts.STATUS
    return status or 0
