"""What a report shows of the data. It is drawn at fit time, since a model does not keep its rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sft_dask.numerics.pca import principal_axes
from sft_dask.numerics.resampling import ESTIMATE_ROWS
from sft_dask.stats.sampling import priorities
from sft_dask.stats.scaling import AffineMap
from sft_dask.stats.summary import Labelled, SufficientStatistics


@dataclass(frozen=True)
class Projection:
    """Mapped source rows and target rows on the scaled target's first two principal axes.

    Codes are places in the classes: the source's own labels, and the target's predicted ones.
    """

    source: np.ndarray  # (n, 2)
    target: np.ndarray  # (m, 2)
    variance_share: float  # of the target, on the two axes
    source_deviation: np.ndarray  # (d_s,), of the scaled features
    source_codes: np.ndarray | None = None
    target_codes: np.ndarray | None = None


def project(
    sufficient: SufficientStatistics,
    affine: AffineMap,
    labelled: Labelled | None = None,
    label: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Projection:
    """Use the samples where the fit drew any, and otherwise the pairs. `label` gives target rows' codes."""
    of_source = (labelled.summary if labelled else sufficient.source).sample
    source = _points(of_source.rows if of_source else sufficient.pairs.source)
    target = _points(sufficient.target_sample.rows)
    scaled = affine.target.apply(target)
    centred = scaled - scaled.mean(axis=0)
    axes = principal_axes(centred / (np.abs(centred).max() or 1.0), 2)[1]
    axes = np.pad(axes, ((0, 0), (0, 2 - axes.shape[1])))
    return Projection(
        (affine.source.apply(source) @ (affine.mapping @ axes)).astype(np.float32),
        (scaled @ axes).astype(np.float32),
        float(((centred @ axes) ** 2).sum() / ((centred**2).sum() or 1.0)),
        np.sqrt(sufficient.source.moments.covariance.diagonal()) / affine.source.divisor,
        _points(labelled.codes) if labelled else None,
        label(target) if label else None,
    )


def _points(rows: np.ndarray) -> np.ndarray:
    return rows[priorities(np.arange(len(rows)), 0).argsort()[:ESTIMATE_ROWS]]
