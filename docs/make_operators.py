"""Writes docs/operators.md from the registry and the importers' tables: `python -m docs.make_operators`."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path

from relay_ops.frontend import onnx, tflite
from relay_ops.frontend.onnx.node import CONVERTERS
from relay_ops.frontend.pytorch import walk as pytorch
from relay_ops.ir.operator import Operator, registered

PAGE = Path(__file__).with_name("operators.md")

_INTRODUCTION = """\
# Operators

Every operator that can be compiled or imported. A model that has any other is refused, with the full list.
`python -m docs.make_operators` writes this page from the registry and the importers' tables."""

_RELAY = """\
## Relay

Names, arguments and attributes are Relay's, and [Programs](programs.md) says where results differ. A `dyn` form takes
as a tensor what its twin takes as an attribute. *Fusion* is Relay's name for how it may share a
[kernel](glossary.md#compiling) with its neighbours; a *composite* is first replaced by other operators.
`relay.op.get(name)` gives all that is known of an operator."""

_ONNX = """\
## ONNX

An attribute that is not listed is refused. [ONNX](onnx.md) has the limits."""

_TFLITE = """\
## TFLite

[TFLite](tflite.md) has the limits, and says which run in integers."""

_PYTORCH = """\
## PyTorch

These are ATen's names. Other operators are decomposed into these where PyTorch can; [PyTorch](pytorch.md) has the
limits."""


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _paragraph(names: Iterable[str]) -> str:
    return textwrap.fill(_code(sorted(names)), 120, break_on_hyphens=False)


def _relay_row(op: Operator) -> list[str]:
    fusion = "composite" if op.expansion else op.pattern.name.lower()
    return [f"`{op.name}`", ", ".join(op.arguments), ", ".join(op.attributes), fusion]


def _onnx_attributes(name: str) -> list[str]:
    return sorted({attribute for converter in CONVERTERS.get(name, ()) for attribute in converter.attributes})


def page() -> str:
    ours = [op for _, op in sorted(registered().items()) if op.built_in]
    attributes = {name: _onnx_attributes(name) for name in onnx.supported_operators()}
    sections = [
        _INTRODUCTION,
        _RELAY,
        _table(["Operator", "Arguments", "Attributes", "Fusion"], map(_relay_row, ours)),
        _ONNX,
        _paragraph(name for name, listed in attributes.items() if not listed),
        _table(["Operator", "Attributes"], ([f"`{name}`", ", ".join(x)] for name, x in attributes.items() if x)),
        _TFLITE,
        _paragraph(tflite.supported_operators()),
        _PYTORCH,
        _paragraph(pytorch.supported_operators()),
    ]
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
