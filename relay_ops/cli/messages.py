"""What the command says on standard error."""

import sys

from relay_ops.errors import printable
from relay_ops.progress import above_bars

# Begins each item of a list, such as that of a model's unsupported nodes.
_ITEM = "\n  "


def report(kind: str, message: str) -> None:
    """One line and the items under it."""
    lines = map(printable, message.split(_ITEM))
    with above_bars():
        print(f"relay-ops: {kind}: {_ITEM.join(lines)}", file=sys.stderr)
