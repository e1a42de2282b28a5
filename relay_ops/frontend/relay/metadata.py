"""Reads a `#[metadata]` section."""

import json
from functools import partial
from typing import Any

from relay_ops.errors import ProgramError
from relay_ops.frontend.relay.objects import Objects, refusing_damage
from relay_ops.ir.expr import Constant
from relay_ops.ir.metadata import CONSTANT


def read_tables(section: str, first_line: int) -> dict[str, list[Any]]:
    """`meta[table][n]` for each table and `n`. The section starts on line `first_line` of its file."""
    try:
        with refusing_damage("the #[metadata] section is not a table of constants as Relay writes it"):
            objects = Objects(section)
            tables = {}
            for name, table in objects.table(objects.root).items():
                read = partial(_constant, objects) if name == CONSTANT else objects.value
                tables[name] = [read(item) for item in objects.items(table)]
            return tables
    except json.JSONDecodeError as error:
        position = f"line {first_line + error.lineno - 1}, column {error.colno}"
        raise ProgramError(f"{position}: the #[metadata] section is not valid JSON: {error.msg}") from None
    except ProgramError as error:
        raise ProgramError(f"line {first_line}: {error}") from None


def _constant(objects: Objects, position: int) -> Constant:
    try:
        return objects.constant(position)
    except ProgramError as error:
        raise ProgramError(f"a constant of the #[metadata] section: {error}") from None
