"""Which nodes of the source file a call stands for.

An importer gives each call its node's name as a span. Passes copy spans, and so carry a `Span` along unawares.
"""

from __future__ import annotations

from collections.abc import Iterable


class Span(str):
    """The text that names a call in messages, where the call does the work of other `sources` than one of that name."""

    sources: tuple[str, ...]

    @staticmethod
    def of(text: str, sources: Iterable[str]) -> Span:
        span = Span(text)
        span.sources = tuple(dict.fromkeys(sources))
        return span


def sources_of(span: str | None) -> tuple[str, ...]:
    if isinstance(span, Span):
        return span.sources
    return (str(span),) if span else ()
