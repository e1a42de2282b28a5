"""Reads the constants of a `#[metadata]` section."""

import base64
import json
from typing import Any

from relay_ops.errors import ProgramError
from relay_ops.ir.expr import Constant
from relay_ops.ir.metadata import CONSTANT
from relay_ops.ir.ndarray import Reader, decode_array


def read_constants(section: str, first_line: int) -> list[Constant]:
    """`meta[relay.Constant][n]` for each `n`. The section starts on line `first_line` of its file."""
    try:
        document = json.loads(section)
        nodes = document["nodes"]
        root = _item(nodes, document["root"])
        tables = dict(zip(root.get("keys", ()), root.get("data", ()), strict=True))
        entries = _item(nodes, tables[CONSTANT]).get("data", ()) if CONSTANT in tables else ()
        positions = [int(_item(nodes, entry)["attrs"]["data"]) for entry in entries]
        stored = {position: _item(document["b64ndarrays"], position) for position in positions}
        constants = {
            position: Constant(decode_array(Reader(base64.b64decode(text)))) for position, text in stored.items()
        }
    except json.JSONDecodeError as error:
        position = f"line {first_line + error.lineno - 1}, column {error.colno}"
        raise ProgramError(f"{position}: the #[metadata] section is not valid JSON: {error.msg}") from None
    except ProgramError as error:
        raise ProgramError(f"line {first_line}: a constant of the #[metadata] section: {error}") from None
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise ProgramError(
            f"line {first_line}: the #[metadata] section is not a table of constants as Relay writes it ({error})"
        ) from None
    return [constants[position] for position in positions]


def _item(items: list[Any], position: int) -> Any:
    if not 0 <= position < len(items):
        raise IndexError(f"it refers to entry {position} of {len(items)}")
    return items[position]
