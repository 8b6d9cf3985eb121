"""The manual's examples run, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from sft_dask.cli.main import run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)
    targets = [link for link in re.findall(r"\]\(([^)#]+)[^)]*\)", prose) if "://" not in link]
    assert [link for link in targets if not (page.parent / link).exists()] == []


def test_the_reference_names_every_command_and_public_name():
    import sft_dask
    from sft_dask.cli.main import app

    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    commands = [f"`{command.name or command.callback.__name__}" for command in app.registered_commands]
    assert [
        name for name in (*commands, *(f"`{name}" for name in sft_dask.__all__)) if name not in reference
    ] == []
