"""Which genes, antibodies or peaks of two laboratories are the same, however they are spelled."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

Names = Sequence[str]

_PEAK = r"(?i)^(?:\w+?[._])??(?:chr)?([\w.]+?)[-:_. ](\d[\d,]*)[-:_. ](\d[\d,]*)$"
_ENSEMBL = re.compile(r"(ENS[A-Z]*G\d+)(?:\.\d+)?")
_VENDORS = re.compile(
    r"^(?:(?:ADT|AB|PROT|ANTI|HU|MS|HUMS|HUMSRT|HUMAN|MOUSE|[ABC]\d{4})[-_. /]+)+"
    r"|(?:[-_. ]+(?:TOTAL.?SEQ.?[ABC]?|ADT|AB|PROT|PROTEIN|[ABC]\d{4}|[ACGT]{10,}))+$|[(|:].*"
)
_CD = re.compile(r"CD\d+[A-Z]*(?![A-Z\d])")
_CD_NUMBERS = {
    "CD8": "CD8A",
    "CD3E": "CD3",
    "NCAM": "CD56",
    "IL7R": "CD127",
    "IL7RA": "CD127",
    "CXCR3": "CD183",
    "CXCR4": "CD184",
    "CXCR5": "CD185",
    "CCR2": "CD192",
    "CCR4": "CD194",
    "CCR5": "CD195",
    "CCR6": "CD196",
    "CCR7": "CD197",
    "CTLA4": "CD152",
    "LAG3": "CD223",
    "PDL1": "CD274",
    "ICOS": "CD278",
    "PD1": "CD279",
    "TIM3": "CD366",
}
"""Antigens that panels often list under another name than their CD number."""
_ANTIBODY = re.compile(r"(?i)(?<![a-z])(?:CD\d|Ig[ADEGM]|HLA|TCR|ADT)|Total.?Seq|isotype|anti-|pAbO")


def intervals(names: Names) -> pd.DataFrame | None:
    """Read peaks such as chr1:10-20, chr1-10-20 or 1_10_20, if nearly all names are such.

    The table has a chromosome, a start and an end for each, and is indexed by position among the names.
    """
    for count in (100, len(names)):  # most names that are no peaks show it at once
        table = pd.Series(names[:count], dtype=object).str.extract(_PEAK).dropna()
        ends = table[[1, 2]].replace(",", "", regex=True).astype(float)
        table = pd.DataFrame({"chromosome": table[0].str.upper(), "start": ends[1], "end": ends[2]})
        table = table[table["end"] > table["start"]]
        if len(table) < 0.9 * len(names[:count]):
            return None
    return table


def merged_peaks(*peak_sets: Names) -> list[np.ndarray] | None:
    """Number the regions that overlapping peaks form. Return the region of each peak, or -1."""
    tables = [intervals(names) for names in peak_sets]
    if any(table is None for table in tables):
        return None
    peaks = pd.concat(tables, keys=range(len(tables))).sort_values(["chromosome", "start"])
    reach = peaks.groupby("chromosome")["end"].cummax().groupby(peaks["chromosome"]).shift()
    numbers = (~(peaks["start"] < reach)).cumsum() - 1
    return [
        numbers[at].reindex(range(len(names)), fill_value=-1).to_numpy() for at, names in enumerate(peak_sets)
    ]


def places_by_name(ours: Sequence[Names], theirs: Sequence[Names], assay: str) -> np.ndarray:
    """Return our position of each of their features, or -1. Each side has names, and perhaps aliases.

    Ensembl ids decide first, then names as they are, and then looser spellings. None is matched twice.
    """
    places = np.full(len(theirs[0]), -1)
    spellings: list[Callable[[str], str]] = (
        [str, _antibody, _antigen] if assay == "adt" else [_ensembl_id, str, _symbol]
    )
    for spelt in spellings:
        taken = set(places.tolist())
        free: dict[str, int] = {}
        for names in ours:
            for place, name in enumerate(names):
                if place not in taken and (key := spelt(name)):
                    free.setdefault(key, place)
        for names in theirs:
            for column in np.flatnonzero(places < 0).tolist():
                if (place := free.get(spelt(names[column]), -1)) >= 0 and place not in taken:
                    places[column] = place
                    taken.add(place)
    return places


def look_like_peaks(names: Names) -> bool:
    some = names[:: 1 + len(names) // 1000]
    return all(name.lower().startswith("peak") for name in some) or intervals(some) is not None


def look_like_antibodies(names: Names) -> bool:
    return 2 * sum(bool(_ANTIBODY.search(name)) for name in names) >= len(names)


def _ensembl_id(name: str) -> str:
    return found[1] if (found := _ENSEMBL.fullmatch(name)) else ""


def _symbol(name: str) -> str:
    """R writes a hyphen as a dot, and Seurat an underscore as a hyphen."""
    return re.sub(r"[._]", "-", name.strip().upper())


def _antibody(name: str) -> str:
    """Drop a vendor's prefix, suffix or barcode, and all punctuation."""
    bare = re.sub(r"[\W_]", "", _VENDORS.sub("", name.strip().upper()))
    return _CD_NUMBERS.get(bare, bare)


def _antigen(name: str) -> str:
    """Keep only the CD number, which drops the name of a clone, or the -1 that keeps it apart from a gene."""
    found = _CD.search(name.upper())
    return _antibody(found[0] if found else re.sub(r"[-._]1$", "", name)) or _antibody(name)
