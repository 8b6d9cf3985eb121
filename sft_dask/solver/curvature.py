"""The curvature H = factor w M M' + damping Cs + alpha Ps' Ps, and its inverse.

A thin H is inverted whole, on its small side. A dense one can be built and inverted in panels of
columns, by block Gauss-Jordan elimination, so that the blocks share the work.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sft_dask.numerics.devices import Array, beside, namespace, to_numpy
from sft_dask.numerics.linalg import (
    THIN_RANK_SHARE,
    Gram,
    Inverse,
    add_to_diagonal,
    inverse_root,
    row_squares,
)
from sft_dask.solver.columns import Columns, Covariances, Share, joined, shared_gram, side_by_side


class Curvature(NamedTuple):
    """Which matrix is meant. It has `shift` and the ridge on its diagonal."""

    shift: np.ndarray
    factor: float = 0.0  # 0 leaves out the covariance term, and then needs no shares
    damping: float = 0.0
    pairs: bool = True


@dataclass(frozen=True)
class Panel:
    """The columns `span` of a matrix that is on its way from H to the inverse of H."""

    span: slice
    array: Array


def is_thin(columns: Columns, held: Covariances | None) -> bool:
    """Say whether H with the covariance term `held` has a rank well under its width."""
    rank = columns.pairs.array.shape[1] + (held.source.array.shape[1] if held else 0)
    return bool(held and held.outline) or rank < THIN_RANK_SHARE * columns.cross.shape[0]


def whole(columns: Columns, curvature: Curvature, shares: Sequence[Share]) -> Gram:
    """Return H less its diagonal shift."""
    terms = _terms(columns, curvature, shares)
    if all(term.thin for _, term in terms) and is_thin(columns, columns.covariances):
        return Gram(side_by_side([term.scaled(weight).array for weight, term in terms]), thin=True)
    return Gram(_summed(terms, slice(None)))


def invert(columns: Columns, curvature: Curvature, *shares: Share) -> Inverse:
    """Invert H, with a larger diagonal if rounding leaves it indefinite."""
    gram = whole(columns, curvature, shares)
    for power in range(12):
        with suppress(np.linalg.LinAlgError):
            return Inverse.of(gram, 10.0**power * _diagonal(columns, curvature))
    raise FloatingPointError("the curvature is not finite")


def panel(columns: Columns, span: slice, curvature: Curvature, *shares: Share) -> Panel:
    array = _summed(_terms(columns, curvature, shares), span)
    corner = array[span, :]
    add_to_diagonal(corner, _diagonal(columns, curvature)[span])
    array[span, :] = corner
    return Panel(span, array)


def pivot(panel: Panel) -> Panel:
    """Put the inverse root of the panel's corner in the corner's place. A failure leaves NaN there."""
    array = namespace(panel.array).asarray(panel.array, copy=True)
    try:
        array[panel.span, :] = inverse_root(array[panel.span, :])
    except np.linalg.LinAlgError:
        array[panel.span, :] = np.nan
    return Panel(panel.span, array)


def eliminate(panel: Panel, pivoted: Panel) -> Panel:
    """Take one step of the elimination on `panel`, which may be the one that was pivoted."""
    rows, root = pivoted.span, pivoted.array[pivoted.span, :]
    xp, own = namespace(root), panel.span == rows
    solved = root.T @ (root if own else root @ panel.array[rows, :])
    array = xp.zeros_like(panel.array) if own else xp.asarray(panel.array, copy=True)
    array[rows, :] = solved
    for others in (slice(0, rows.start), slice(rows.stop, array.shape[0])):
        if others.start < others.stop:
            array[others, :] -= pivoted.array[others, :] @ solved
    return Panel(panel.span, array)


def assemble(*panels: Panel) -> Inverse:
    return Inverse(side_by_side([panel.array for panel in panels]))


def diagonal_share(columns: Columns, part: Share) -> np.ndarray:
    """Return this block's part of the diagonal of w M M'."""
    held = columns.covariances
    if held is None:
        return np.zeros(columns.cross.shape[0])
    if held.source.thin:
        squares = namespace(part.exchanged).vecdot(held.lift(shared_gram([part]).dense()), held.source.array)
    else:
        squares = row_squares(part.exchanged)
    return columns.weight * np.maximum(to_numpy(squares), 0, dtype=np.float64)


def _diagonal(columns: Columns, curvature: Curvature) -> np.ndarray:
    held = columns.covariances
    outlined = curvature.damping * held.outline[1] if held and held.outline else 0
    return curvature.shift + columns.ridge + outlined


def _terms(columns: Columns, curvature: Curvature, shares: Sequence[Share]) -> list[tuple[float, Gram]]:
    terms, held = [(float(curvature.pairs), columns.pairs)], columns.covariances
    if held is None or not curvature.factor:
        return terms
    weight, damping = curvature.factor * columns.weight, curvature.damping
    if held.outline:
        return [*terms, (weight, Gram(joined(shares), True)), (damping, Gram(held.outline[0], True))]
    if not held.source.thin:
        return [*terms, (weight, shared_gram(shares)), (damping, held.source)]
    values, vectors = np.linalg.eigh(weight * to_numpy(shared_gram(shares).dense()))
    root = beside(vectors * np.sqrt(np.maximum(values, 0) + damping), held.source.array)
    return [*terms, (1.0, Gram(held.source.array @ root, True))]


def _summed(terms: Sequence[tuple[float, Gram]], span: slice) -> Array:
    first, *others = (weight * term.columns(span) for weight, term in terms)
    for other in others:
        first += other
    return first
