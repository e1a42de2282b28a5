"""The generated pages are up to date, and the manual names nothing that does not exist."""

import re
from pathlib import Path

import pytest

import relay_ops as relay
from docs import make_api, make_operators

ROOT = Path(__file__).resolve().parents[1]
each_page = pytest.mark.parametrize(
    "page", [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)


@pytest.mark.parametrize("maker", [make_api, make_operators], ids=lambda maker: maker.PAGE.name)
def test_a_generated_page_is_up_to_date(maker):
    assert maker.PAGE.read_text() == maker.page(), f"run: python -m {maker.__name__}"


def test_a_public_name_needs_a_docstring(monkeypatch):
    monkeypatch.setattr(relay.nn, "blur", lambda data: data, raising=False)
    with pytest.raises(ValueError, match=r"relay\.nn\.blur is public, and has no docstring"):
        make_api.page()


def test_a_star_import_gives_the_public_names_alone():
    names = {}
    exec("from relay_ops import *", names)
    assert {"IRModule", "abs", "add", "compile", "nn", "tune"} <= set(names)
    assert not {"compiler", "errors", "graph", "ir", "topi", "typing"} & set(names)


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


@each_page
def test_source_paths_and_commands_exist(page):
    folders = "benchmarks|docs|examples|relay_ops|schedules|tests|topi|tune_logs"
    paths = re.findall(rf"`((?:{folders})/[\w./]*)`", prose(page))
    modules = re.findall(rf"python -m ((?:{folders})\b[\w.]*)", page.read_text())
    missing = [path for path in paths if not (ROOT / path).exists()]
    for module in modules:
        path = ROOT / module.replace(".", "/")
        if not (path.with_suffix(".py").exists() or (path / "__main__.py").exists()):
            missing.append(module)
    assert not missing
