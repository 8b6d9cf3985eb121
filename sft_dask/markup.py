"""Text that is safe to show: in a terminal, and as a table in a notebook."""

from collections.abc import Iterable, Sequence
from html import escape

from sft_dask.errors import redacted

CELL = 'style="text-align: left; vertical-align: top"'


def printable(text: str) -> str:
    """Hide the secrets of URLs, and spell out control characters, which could drive the terminal."""
    text = redacted(text)
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)


def aligned(rows: Iterable[Sequence[object]], right_from: int | None = None) -> str:
    """Lay rows out in columns. Those from `right_from` on are aligned right."""
    cells = [[printable(str(cell)).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    first_right = len(widths) if right_from is None else right_from
    return "\n".join(
        "  ".join(
            cell.rjust(width) if place >= first_right else cell.ljust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    )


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
