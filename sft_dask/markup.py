"""Text that is safe to show: in a terminal, and as a table in a notebook."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

CELL = 'style="text-align: left; vertical-align: top"'


def printable(text: str) -> str:
    """Spell out control characters, which in a label or a file name could drive the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)


def html_table(rows: Iterable[Sequence[object]], caption: str = "", header: Sequence[str] = ()) -> str:
    """Every cell is shown as text. Without a `header`, each row's first cell heads it."""

    def cell(tag: str, value: object) -> str:
        return f"<{tag} {CELL}><bdi>{escape(printable(str(value)))}</bdi></{tag}>"

    lines = ["".join(cell("th", name) for name in header)] if header else []
    lines += [
        cell("td" if header else "th", row[0]) + "".join(cell("td", v) for v in row[1:]) for row in rows
    ]
    body = cell("caption", caption) * bool(caption) + "".join(f"<tr>{line}</tr>" for line in lines)
    # The classes keep Jupyter from reading text between dollar signs as mathematics.
    return f'<table class="tex2jax_ignore mathjax_ignore">{body}</table>'
