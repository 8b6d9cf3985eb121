"""Tell a header of numbers, such as wavelengths, from a first row of data."""

from typing import Literal

import numpy as np

from sft_dask.io.readers.tables.wavelengths import MIN_BANDS, runs_one_way

Verdict = Literal["header", "likely header", "unclear", "odd data", "data"]


def judge_first_row(table: np.ndarray, is_named: bool) -> Verdict:
    """`is_named` says that the first row also has words or an empty corner, as a header would.

    An axis runs one way, but for a step back where two detectors overlap. Spectra can rise steadily too,
    so it must also lie apart from the rows below it, or be evenly spaced while they are not.
    """
    first, rest = table[0], table[1:]
    if len(first) < 3 or not np.isfinite(first).all():
        return "data"
    with np.errstate(all="ignore"):
        rest = np.nan_to_num(rest)
        is_apart = _is_apart(first, rest)
        steps = np.diff(table, axis=1)
        one_way = np.maximum((steps > 0).mean(axis=1), (steps < 0).mean(axis=1))
        roughness = np.median(np.abs(np.diff(steps, axis=1)), axis=1) / np.median(np.abs(steps), axis=1)
    is_even = roughness[0] <= 0.02 and not np.any(roughness[1:] <= 5 * max(roughness[0], 0.004))
    is_long, is_sorted = len(first) >= MIN_BANDS, one_way[0] == 1
    if not is_long:
        return _judge_short_row(first, rest, is_sorted) if is_apart else "data"
    if one_way[0] < 0.85:
        return "odd data" if is_apart and len(rest) >= 5 else "data"
    is_alone = not np.any(one_way[1:] == 1)
    if (is_named and (is_sorted or is_even or is_apart)) or (is_apart and (is_even or is_alone)):
        return "header"
    if is_even and len(first) >= 16 and len(rest) >= 5:
        return "likely header"
    if is_sorted and is_alone:
        return "unclear"
    return "likely header" if is_apart and len(rest) >= 5 else "data"


def is_second_axis(row: np.ndarray, rest: np.ndarray) -> bool:
    """Say whether a line under the header numbers the columns again, as wavenumbers or pixels do."""
    if len(row) < MIN_BANDS or not len(rest) or not np.isfinite(row).all() or not runs_one_way(row):
        return False
    with np.errstate(all="ignore"):
        are_even = [np.ptp(np.diff(values)) <= 1e-6 * abs(values[1] - values[0]) for values in (row, *rest)]
        return _is_apart(row, np.nan_to_num(rest), 10) or (are_even[0] and not any(are_even[1:]))


def _is_apart(row: np.ndarray, rest: np.ndarray, ranges: float = 3) -> bool:
    low, high = rest.min(axis=0), rest.max(axis=0)
    margin = np.maximum(ranges * (high - low), np.ptp(rest) * (len(rest) < 5 or ranges > 3))
    return bool(np.mean((row < low - margin) | (row > high + margin)) >= 0.9)


def _judge_short_row(first: np.ndarray, rest: np.ndarray, is_sorted: bool) -> Verdict:
    """Judge a row of a few numbers that lies apart from the rest."""
    if len(rest) < 5:  # a few rows have no range, so only another order of magnitude counts
        return "odd data" if is_sorted and first.min() > 10 * np.abs(rest).max() else "data"
    is_whole = not np.any(first % 1)
    if is_sorted and (is_whole or len(first) >= 5):
        return "likely header"
    return "odd data" if is_sorted or is_whole else "data"
