"""The errors that a user's input can cause."""

import contextlib
from collections.abc import Iterator, Sequence


class Error(Exception):
    """The base of every error that a user's input can cause."""


class ProgramError(Error):
    """A program, or the file that holds it, is malformed, ill-typed or not supported."""


class InputError(Error):
    """The inputs of a call are not ones that the model can take."""


class BuildError(Error):
    """This machine cannot build or load the module that was asked for."""


@contextlib.contextmanager
def errors_about(subject: object) -> Iterator[None]:
    """Begin the message of any `Error` within with the file, input or option that it concerns."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{subject}: {error}") from None


def abridged(items: Sequence[str], shown: int) -> str:
    """For a message: the first items, and the number of the others."""
    return ", ".join(items[:shown]) + (f" and {len(items) - shown} more" if len(items) > shown else "")


def printable(text: str) -> str:
    """One line, whatever control characters a name from the user's files holds."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
