"""Show the size and the entries of the cache of compiled code, or clear it."""

import argparse
import time

from relay_ops.store.cache import Cache


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        nargs="?",
        choices=("show", "list", "clear"),
        default="show",
        help="show the folder and its size (the default), list its entries too, or clear them",
    )


def execute(options: argparse.Namespace) -> None:
    cache = Cache()
    if options.action == "clear":
        cache.clear()
    entries = cache.entries()
    size = sum(entry.size for entry in entries)
    count = f"{len(entries)} {'entry' if len(entries) == 1 else 'entries'}"
    print(f"{cache.folder}: {count}, {size / 2**20:.1f} MiB of at most {cache.limit / 2**20:.1f} MiB")
    for entry in entries if options.action == "list" else ():
        last_used = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.last_used))
        print(f"{last_used}  {entry.size / 2**10:8.1f} KiB  {entry.label}")
