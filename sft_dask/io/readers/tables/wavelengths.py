"""Columns that are named by wavelength, or by wavenumber or any other position on an axis."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

MIN_BANDS = 8
"""Fewer numbers than this can run one way by chance."""
SPECTRAL_AXIS = r"(wave[ _]?(length|number)|raman[ _]?shift)s?([ _.,/(\[].*)?|nm|cm-1|1/cm"
_NAME = re.compile(r"(\D{0,20}?)((?!0\d)\d{1,5}(?:[.,]\d+)?(?:[eE]\+?0?\d)?)(\D{0,12}|.{0,2}cm\W{0,2}1\W?)")


def wavelengths(names: Sequence[str]) -> dict[int, float]:
    """Map the place of each name such as 1100, X1100 or "1100 nm" to its number.

    Such names come in a series that shares its letters and runs one way, but for a step back where two
    detectors overlap. A series that merely counts, as 0, 1, 2 or f1, f2, f3 do, is none.
    """
    series: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)
    for place, name in enumerate(names):
        if match := _NAME.fullmatch(name):
            series[match[1], match[3]][place] = float(match[2].replace(",", "."))
    found: dict[int, float] = {}
    for letters, numbers in series.items():
        values = np.array(list(numbers.values()))
        counts = not np.any(values % 1) and values.min() < (100 if any(letters) else 2)
        if len(values) >= MIN_BANDS and not counts and runs_one_way(values):
            found |= numbers
    return dict(sorted(found.items()))


def runs_one_way(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool(max(np.mean(steps > 0), np.mean(steps < 0)) >= 0.85)
