"""Plain text for terminals and logs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from sft_dask.markup import printable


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
