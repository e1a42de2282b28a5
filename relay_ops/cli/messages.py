"""What the command says on standard error."""

import sys


def report(kind: str, message: str) -> None:
    """One line, whatever control characters a name from the user's files holds."""
    line = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in message)
    print(f"relay-ops: {kind}: {line}", file=sys.stderr)
