"""Numbers as people and spreadsheets spell them."""

import math
import re
from collections.abc import Iterable

from sft_dask.io.readers.tables.vectors import is_vector

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "?", "-", ".", "\\N")
TWO_WAYS = (
    "could have a decimal mark or a thousands mark. "
    "Pass --decimal . or --decimal , (in Python, Input(data, decimal=...))"
)
_TRUTH = {"true": 1.0, "false": 0.0}
_PLAIN = str.maketrans(
    {"\u2212": "-", "\u2013": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "\u2019": "'"}
)
_ORNAMENTS = re.compile(r"^'|\s*[$€£¥]\s*")


def _pattern(decimal: str, group: str) -> re.Pattern[str]:
    whole = rf"\d*|[1-9]\d{{0,2}}(?:[{group} ']\d{{3}})+"
    return re.compile(rf"([+-]?)({whole})(?:[{decimal}](\d*))?(?:[eEdD]([+-]?\d+))?\s*(%?)")


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def parse_number(cell: str, decimal: str) -> float | None:
    """Return the value of a cell, NaN if it is missing, or None if it is not a number."""
    if decimal == "." or "." not in cell:
        try:
            return float(cell.replace(decimal, ".").replace("_", "!"))  # Python would accept 1_0
        except ValueError:
            pass
    text = cell.translate(_PLAIN).strip()
    if text in MISSING:
        return math.nan
    if len(text) > 400:  # no number is, and patterns are slow on long text
        return None
    if text.lower() in _TRUTH:
        return _TRUTH[text.lower()]
    text = _ORNAMENTS.sub("", text)
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    match = _PATTERNS[decimal].fullmatch(text)
    if match is None or not (match[2] or match[3]):
        return None
    sign, whole, fraction, exponent, percent = match.groups("")
    digits = re.sub(r"\D", "", whole)
    return float(f"{sign}{digits}.{fraction}e{int(exponent or 0) - 2 * bool(percent)}")


def is_text(cell: str) -> bool:
    return all(parse_number(cell, decimal) is None for decimal in ".,") and not is_vector(cell)


def is_number(cell: str) -> bool:
    return cell.strip() not in MISSING and not is_text(cell)


def decimal_shown(cells: Iterable[str]) -> tuple[str | None, str | None]:
    """Return the decimal mark that some cell proves, or else a cell such as 1,234 that reads two ways."""
    doubtful = None
    for cell in cells:
        if "." in cell or "," in cell:
            point, comma = parse_number(cell, "."), parse_number(cell, ",")
            if (point is None) != (comma is None):
                return ("," if point is None else "."), None
            if point is not None and is_number(cell):
                doubtful = doubtful or cell
    return None, doubtful
