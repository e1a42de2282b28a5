"""Splits Relay text into tokens, and says where each one is."""

import bisect
import contextlib
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from relay_ops.errors import ProgramError

MAX_NESTING = 100

_STRING = r""" " (?: [^"\\\n] | \\[\\"'nrt] | \\x[0-9a-fA-F]{2} | \\u[0-9a-fA-F]{4} | \\U[0-9a-fA-F]{8} )*+ " """
# Relay prints a framework's names as they are: conv1.weight, input.1, model/input:0, onnx::Conv_5.
_NAME = rf"(?: \w++ (?: (?:[./]|::) \w++ | :[0-9]++ )*+ | {_STRING} )"
_TOKEN = re.compile(
    rf"""
      (?P<space> \s++ | //[^\n]*+ )
    | (?P<comment> /\* )
    | (?P<local> %{_NAME} )
    | (?P<global> @{_NAME} )
    | (?P<number> [0-9]++ (?:\.[0-9]*+)? (?:[eE][-+]?[0-9]++)? \w*+ | (?:inf|nan) (?:f[0-9]*+)? \b (?![.(=]) )
    | (?P<word> [^\W\d]\w*+ (?:\.[^\W\d]\w*+)*+ )
    | (?P<string> {_STRING} )
    | (?P<field> \.[0-9]++ )
    | (?P<metadata> \#\[\s*+metadata\s*+\] )
    | (?P<symbol> -> | == | [-+*/<>=(){{}}\[\],;:?\#] )
    """,
    re.VERBOSE,
)
# Nor does it quote a name with a space, a hyphen or a semicolon. Such a name is known by where it is declared.
_SIGNATURE = re.compile(r"^(?:def @|fn \(|free_var ).*", re.MULTILINE)
_DECLARATION = re.compile(r"[( ]%([A-Za-z][^%\n]{0,500}?): (?:Tensor\[|\(|(?:u?int|float)[0-9]+\b|bool\b)")
_PLAIN_NAME = re.compile(_NAME, re.VERBOSE)
_COMMENT_MARK = re.compile(r"/\*|\*/")


class Token(NamedTuple):
    kind: str
    text: str
    offset: int


class Tokens:
    """A cursor over the tokens of a program. `metadata` is the text after `#[metadata]`, if there is any."""

    def __init__(self, text: str) -> None:
        self._text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", self._text))]
        self.metadata: str | None = None
        self._depth = 0
        declared = {name for line in _SIGNATURE.findall(self._text) for name in _DECLARATION.findall(line)}
        self._odd_names = {name for name in declared if not _PLAIN_NAME.fullmatch(name.split("/*")[0].rstrip())}
        self._odd_lengths = sorted(set(map(len, self._odd_names)), reverse=True)
        *body, self.end = self._scan()
        self._rest = itertools.chain(body, itertools.repeat(self.end))
        self.current, self.following = next(self._rest), next(self._rest)

    def _scan(self) -> Iterator[Token]:
        offset = 0
        while offset < len(self._text):
            match = _TOKEN.match(self._text, offset)
            if match is None:
                character = self._text[offset]
                if '"' in self._text[offset : offset + 2] and character in '%@"':
                    reason = "this string is not closed on its line, or has an unknown escape"
                else:
                    reason = f"unexpected character {character!r}"
                raise self.error(Token("", character, offset), reason)
            token = Token(match.lastgroup or "", match[0], offset)
            if token.kind == "metadata":
                self.metadata = self._text[match.end() :]
                break
            if token.kind == "local":
                token = self._whole_name(token)
            offset = self._comment_end(token) if token.kind == "comment" else offset + len(token.text)
            if token.kind not in ("space", "comment"):
                yield token
        yield Token("end", "", offset)

    def _whole_name(self, token: Token) -> Token:
        start = token.offset + 1
        for length in self._odd_lengths:
            if length >= len(token.text) and (name := self._text[start : start + length]) in self._odd_names:
                return token._replace(text=f"%{name}")
        return token

    def _comment_end(self, opening: Token) -> int:
        depth = 0  # As in Relay, comments nest.
        for mark in _COMMENT_MARK.finditer(self._text, opening.offset):
            depth += 1 if mark[0] == "/*" else -1
            if depth == 0:
                return mark.end()
        raise self.error(opening, "this comment is never closed")

    def line(self, token: Token) -> int:
        return bisect.bisect_right(self._line_starts, token.offset)

    def position(self, token: Token) -> str:
        line = self.line(token)
        return f"line {line}, column {token.offset - self._line_starts[line - 1] + 1}"

    def error(self, token: Token, reason: object) -> ProgramError:
        return ProgramError(f"{self.position(token)}: {reason}")

    def unexpected(self, wanted: str) -> ProgramError:
        found = "the end of the program" if self.current.kind == "end" else repr(self.current.text[:60])
        return self.error(self.current, f"expected {wanted}, but found {found}")

    def advance(self) -> Token:
        token, self.current, self.following = self.current, self.following, next(self._rest)
        return token

    def accept(self, text: str) -> bool:
        found = self.current.text == text
        if found:
            self.advance()
        return found

    def expect(self, *texts: str) -> None:
        for text in texts:
            if not self.accept(text):
                raise self.unexpected(repr(text))

    def take(self, kind: str, description: str) -> Token:
        if self.current.kind != kind:
            raise self.unexpected(description)
        return self.advance()

    def items(self, closing: str) -> Iterator[None]:
        """Yields before each item of a comma-separated list, and then takes its closing bracket."""
        while not self.accept(closing):
            yield
            if self.current.text != closing and not self.accept(","):
                raise self.unexpected(f"',' or {closing!r}")

    @contextlib.contextmanager
    def nested(self) -> Iterator[None]:
        """Encloses each rule that can come back to itself, so that Python's stack is never the limit."""
        if self._depth >= MAX_NESTING:
            raise self.error(self.current, f"the program is nested more than {MAX_NESTING} deep")
        self._depth += 1
        yield
        self._depth -= 1

    def value(self, token: Token) -> str:
        """A name without its sigil, or a string without its quotes and escapes."""
        text = token.text[1:] if token.kind in ("local", "global") else token.text
        if not text.startswith('"'):
            return text
        try:
            return text[1:-1].encode("latin-1", "backslashreplace").decode("unicode_escape")
        except UnicodeDecodeError:
            raise self.error(token, "this string has an escape that is no character") from None
