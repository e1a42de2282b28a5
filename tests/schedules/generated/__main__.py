"""Rewrites digests.txt, for the templates that are named or else for all."""

import sys

from tests.schedules.generated import PAIRS, current, read_table, write_table

names, table = sys.argv[1:], read_table()
if unknown := set(names) - {name for name, _ in PAIRS}:
    sys.exit(f"no template is called {', '.join(sorted(unknown))}")
for name, target in PAIRS:
    if name in names or not names:
        before, table[name, target] = table.get((name, target)), current(name, target)
        if before != table[name, target]:
            print(f"{name} on {target}: {before} -> {table[name, target]}")
write_table(table)
