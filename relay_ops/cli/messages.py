"""What the command says on standard error."""

import sys

# Begins each item of a list, such as that of a model's unsupported nodes.
_ITEM = "\n  "


def report(kind: str, message: str) -> None:
    """One line and the items under it, whatever control characters a name from the user's files holds."""
    lines = ("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in message.split(_ITEM))
    print(f"relay-ops: {kind}: {_ITEM.join(lines)}", file=sys.stderr)
