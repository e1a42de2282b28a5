"""A graph of TVM objects as `tvm.ir.save_json` writes it: a whole module, or the `#[metadata]` of its text.

It is only ever read as data. Nodes refer to each other by position, and node 0 is null.
"""

import base64
import contextlib
import json
from collections.abc import Iterator
from typing import Any

from relay_ops.errors import ProgramError
from relay_ops.ir.expr import Constant
from relay_ops.ir.ndarray import Reader, decode_array

MAX_NESTING = 64
# Shared nodes could spell a value far larger than its file, so each byte of a file pays for this many visits.
_VISITS_PER_BYTE = 4


@contextlib.contextmanager
def refusing_damage(problem: str) -> Iterator[None]:
    """Turns whatever a malformed document makes a lookup raise into an error that states `problem`."""
    try:
        yield
    except (ProgramError, json.JSONDecodeError):
        raise
    except RecursionError:
        raise ProgramError(f"{problem} (its brackets are nested too deep; Relay's nest 4 deep)") from None
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ProgramError(f"{problem} ({str(reason)[:200]})") from None


def _item(items: list[Any], position: int) -> Any:
    if not 0 <= position < len(items):
        raise IndexError(f"it refers to entry {position} of {len(items)}")
    return items[position]


class Objects:
    """Use it within `refusing_damage`."""

    def __init__(self, text: str) -> None:
        self._document = json.loads(text)
        if "arg_nodes" in self._document:
            raise ProgramError("this JSON is a build for Relay's graph executor; save the module before building it")
        self._visits_left = _VISITS_PER_BYTE * len(text)
        self._constants: dict[int, Constant] = {}
        self.root = int(self._document["root"])

    def _node(self, position: int) -> dict[str, Any]:
        self._visits_left -= 1
        if self._visits_left < 0:
            raise ValueError("its shared nodes stand for far more than it holds")
        return _item(self._document["nodes"], position)

    def kind(self, position: int) -> str:
        return str(self._node(position)["type_key"])

    def fields(self, position: int) -> dict[str, str]:
        """Each is text, whether it holds a number, a string or the position of another node."""
        return self._node(position).get("attrs", {})

    def field(self, position: int, name: str) -> int:
        return int(self.fields(position)[name])

    def items(self, position: int) -> list[int]:
        """Of an array. Those of a map whose keys are not strings are keys and values in turn."""
        items = self._node(position).get("data", ())
        self._visits_left -= len(items)
        return list(map(int, items))

    def table(self, position: int) -> dict[str, int]:
        """A map whose keys are strings."""
        return dict(zip(self._node(position).get("keys", ()), self.items(position), strict=True))

    def text(self, position: int) -> str:
        node = self._node(position)
        if "repr_b64" in node:
            return base64.b64decode(node["repr_b64"]).decode(errors="replace")
        return "".join([node.get("repr_str", "")])

    def constant(self, position: int) -> Constant:
        stored = self.field(position, "data")
        if stored not in self._constants:
            data = base64.b64decode(_item(self._document["b64ndarrays"], stored))
            self._constants[stored] = Constant(decode_array(Reader(data)))
        return self._constants[stored]

    def value(self, position: int, depth: int = 0) -> object:
        """None, a number, a string or a list of them. Anything else gives a description, which no attribute takes."""
        match kind := self.kind(position):
            case "":
                return None
            case "Array" if depth < MAX_NESTING:
                return [self.value(item, depth + 1) for item in self.items(position)]
            case "IntImm":
                return self.field(position, "value")
            case "FloatImm":
                return float(self.fields(position)["value"])
            case "runtime.String":
                return self.text(position)
            case "tir.StringImm":
                return self.text(self.field(position, "value"))
            case "runtime.BoxInt":
                return int(self.text(position))
            case "runtime.BoxFloat":
                return float.fromhex(self.text(position))
            case "runtime.BoxBool":
                return {"true": True, "false": False}[self.text(position)]
        return Opaque(kind)


class Opaque:
    def __init__(self, kind: str) -> None:
        self._kind = kind

    def __repr__(self) -> str:
        return f"a {self._kind}"
