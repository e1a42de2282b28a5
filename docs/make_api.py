"""Writes docs/api.md from the public names and their docstrings: `python -m docs.make_api`."""

from __future__ import annotations

import dataclasses
import enum
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import relay_ops
from relay_ops.compiler.model import Model
from relay_ops.runtime.deployed import DeployedModel
from relay_ops.runtime.runner import Stats
from relay_ops.schedules.custom import Memory
from relay_ops.tuning import TaskResult

PAGE = Path(__file__).with_name("api.md")

_INTRODUCTION = """\
# API reference

Every public name, after `import relay_ops as relay`. The [glossary](glossary.md) explains the words.
`python -m docs.make_api` writes this page from the docstrings."""

# Each section takes the names that are defined in these parts of the package, unless an earlier one has.
_SECTIONS = {
    "Compiling and running": ("compiler", "runtime", "frontend.files", "preparation", "errors"),
    "Tuning": ("tuning",),
    "Building and running as in Relay": ("executors",),
    "Importing": ("frontend",),
    "Functions on arrays": ("eager",),
    "Your own operators": ("op", "ir.operator", "ir.scalar", "graph.cut", "graph.site", "schedules"),
    "Patterns": ("dataflow_pattern", "ir.dataflow_pattern", "transform.matching"),
    "Analysis": ("analysis", "ir.structural"),
    "Passes": ("transform", "ir.visitors"),
    "Builders": (
        "operators",
        "loops",
    ),
    "Expressions and types": ("ir", "graph"),
    "Other names": ("",),
}

_NOTES = {
    "Compiling and running": """\
`compile` returns a `Model`, and `runtime.load` a `DeployedModel`. Call either with its inputs in order. Each has
`inputs` and `outputs`, their types by name, its file's `metadata`, and `stats`.
A `DeployedModel` also has the name of its `target`.""",
    "Building and running as in Relay": """\
Their results go to `GraphModule`, `VirtualMachine` and the other classes of `relay_ops.classic`, which have TVM 0.19's
methods. [From Relay and AutoTVM](from-relay.md) says where those differ.""",
    "Builders": """\
Each takes expressions, and returns the expression for one call of an operator, with Relay's names and defaults.
[Programs](programs.md) says where results differ from Relay's.""",
}

# Users are handed these, and never construct one.
_HANDED = (Model, DeployedModel, Stats, TaskResult, Memory, relay_ops.op.CallSite, relay_ops.op.Cut, relay_ops.op.Loops)
_FAMILIES = (
    relay_ops.Expr,
    relay_ops.ExprFunctor,
    relay_ops.dataflow_pattern.DFPattern,
    relay_ops.transform.Pass,
    relay_ops.transform.PassInstrument,
)


def public(module: ModuleType = relay_ops, prefix: str = "relay.") -> Iterator[tuple[str, Any]]:
    """Each public function and class under `module`, with its name."""
    listed = getattr(module, "__all__", None)
    for name in sorted(listed or vars(module)):
        value = getattr(module, name)
        if inspect.ismodule(value):
            if listed:
                yield from public(value, f"{prefix}{name}.")
        elif not name.startswith("_"):
            yield prefix + name, value


def _members(owner: Any) -> Iterator[tuple[str, Any]]:
    """The methods and properties of a class. Those that a family shares come once, under its base."""
    if not inspect.isclass(owner):
        return
    shared = {name for base in owner.__mro__[1:] if base in _FAMILIES for name in vars(base)}
    bases = [base for base in owner.__mro__ if base.__module__.startswith("relay_ops")]
    for name in dict.fromkeys(name for base in bases for name in vars(base)):
        member = getattr(owner, name, None)
        is_public = not name.startswith("_") or (name == "__call__" and owner in _HANDED)
        if is_public and name not in shared and isinstance(member, property | FunctionType):
            yield name, member


def _signature(name: str, value: Any) -> str:
    if isinstance(value, property | enum.EnumType) or value in (*_HANDED, relay_ops.Error):
        return name
    parameters = [p for p in inspect.signature(value).parameters.values() if p.name != "self"]
    bare = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
    return name + str(bare).replace("'", '"')


def _text(name: str, value: Any) -> str:
    """A docstring as Markdown."""
    text = inspect.cleandoc(value.__doc__ or "")
    if not text or text.startswith(f"{getattr(value, '__name__', '')}("):  # A dataclass is given its signature.
        raise ValueError(f"{name} is public, and has no docstring")
    paragraphs = []
    for paragraph in text.split("\n\n"):
        if paragraph.startswith(">>>"):
            paragraph = f"```pycon\n{paragraph}\n```"
        elif paragraph.startswith("Args:\n"):
            paragraph = re.sub(r"^ {4}([\w, ]+):", r"- `\1`:", paragraph.removeprefix("Args:\n"), flags=re.MULTILINE)
            paragraph = re.sub(r"\n +", "\n  ", paragraph)
        else:
            paragraph = re.sub(r"^Returns:\n +", "Returns: ", paragraph).replace("\n    ", "\n")
        paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)


def _entry(name: str, value: Any) -> Iterator[str]:
    yield f"### {name}"
    if (signature := _signature(name, value)) != name:
        yield f"`{signature}`"
    yield _text(name, value)
    if isinstance(value, enum.EnumType):
        yield "Members: " + ", ".join(f"`{member}`" for member in value.__members__) + "."
    elif value in _HANDED and dataclasses.is_dataclass(value):
        yield "Fields: " + ", ".join(f"`{field.name}`" for field in dataclasses.fields(value)) + "."
    if members := list(_members(value)):
        yield _table("Member", members, owner=f"{name}.")


def _table(heading: str, entries: list[tuple[str, Any]], owner: str = "") -> str:
    rows = [f"| {heading} | Does |", "|---|---|"]
    for name, value in entries:
        prose = _text(owner + name, value).partition("```")[0]
        cells = [f"`{_signature(name, value)}`", " ".join(prose.split())]
        rows.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join(rows)


def _section(title: str, entries: list[tuple[str, Any]]) -> Iterator[str]:
    """Builders, and what takes only a paragraph, share a table."""
    yield f"## {title}"
    if title in _NOTES:
        yield _NOTES[title]
    brief = []
    for name, value in entries:
        is_long = "\n\n" in _text(name, value) or any(_members(value)) or isinstance(value, enum.EnumType)
        if is_long and title != "Builders":
            yield from _entry(name, value)
        else:
            brief.append((name, value))
    if brief and len(brief) < len(entries):
        yield f"### Also under {title.lower()}"
    if brief:
        yield _table("Name", sorted(brief, key=lambda entry: entry[0].rpartition(".")))


def _title_of(value: Any) -> str:
    module = value.__module__.removeprefix("relay_ops.") + "."
    return next(title for title, parts in _SECTIONS.items() if any(module.startswith(f"{p}.") or not p for p in parts))


def page() -> str:
    named = list(public())
    values = [value for _, value in named]
    named += [(value.__name__, value) for value in _HANDED if value not in values]
    named.sort(key=lambda entry: inspect.isclass(entry[1]))
    contents, sections = [], []
    for title in _SECTIONS:
        if entries := [(name, value) for name, value in named if _title_of(value) == title]:
            contents.append(f"- [{title}](#{title.lower().replace(' ', '-')})")
            sections += _section(title, entries)
    return "\n\n".join([_INTRODUCTION, "\n".join(contents), *sections]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
