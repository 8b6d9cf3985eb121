"""The manual's examples run, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

import nbformat
import pytest

from sft_dask.cli.main import run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NOTEBOOKS = sorted((ROOT / "docs" / "examples").glob("*.ipynb"))
BLOCK = re.compile(
    r"(?P<skip><!-- not run -->\n)?^```(?P<language>python|bash)\n(?P<code>.*?)^```", re.M | re.S
)


def examples(page):
    return [block for block in BLOCK.finditer(page.read_text(encoding="utf-8")) if not block["skip"]]


def run_shell(code):
    """Plain sft-dask commands run in this process, which saves the imports of each."""
    lines = (
        [shlex.split(line, comments=True) for line in code.replace("\\\n", " ").splitlines()]
        if "<<" not in code
        else [["cat"]]
    )
    if all(words[0] == "sft-dask" for words in lines if words) and not re.search(r"[|>$&*]", code):
        for words in filter(None, lines):
            assert run(words[1:]) == 0, words
    else:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        subprocess.run(["bash", "-euo", "pipefail", "-c", code], check=True, env=os.environ | {"PATH": path})


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for block in examples(page):
        if block["language"] == "python":
            exec(compile(block["code"], page.name, "exec"), names)
        else:
            run_shell(block["code"])


def prose(page):
    if page.suffix == ".ipynb":
        cells = nbformat.read(page, 4).cells
        return "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def anchors(page):
    """GitHub's rule: lower case, no punctuation, hyphens for spaces, and a number after a repeat."""
    headings = re.findall(r"^#+ +(.*?) *$", prose(page), re.M)
    slugs = Counter(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{slug}-{n}" if n else slug for slug, count in slugs.items() for n in range(count)}


def broken_links(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [link for link in links if not urlsplit(link).scheme and not resolves(link)]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md", *NOTEBOOKS], ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    assert broken_links(page) == []


def test_a_missing_page_or_heading_is_found(tmp_path):
    (page := tmp_path / "a.md").write_text(
        "# The `fit`'s plan\n```\n# comment\n```\n"
        "[1](#the-fits-plan) [2](a.md#comment) [3](b.md) [4](#plan) [5](https://example.org/c.md)"
    )
    assert broken_links(page) == ["a.md#comment", "b.md", "#plan"]


def test_the_reference_names_every_command_and_public_name():
    import sft_dask
    from sft_dask.cli.main import app

    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    commands = [f"`{command.name or command.callback.__name__}" for command in app.registered_commands]
    assert [
        name for name in (*commands, *(f"`{name}" for name in sft_dask.__all__)) if name not in reference
    ] == []
