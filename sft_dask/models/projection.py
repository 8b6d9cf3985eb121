"""The PCA projection that a report shows. It is made at the fit, since a model keeps no rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sft_dask.numerics.clustering import MANY_FEATURES, means_of, microaggregate
from sft_dask.numerics.pca import principal_axes
from sft_dask.numerics.resampling import ESTIMATE_ROWS, some_rows
from sft_dask.stats.scaling import AffineMap
from sft_dask.stats.summary import Labelled, SufficientStatistics


@dataclass(frozen=True)
class Projection:
    """Mapped source rows and target rows on the scaled target's first two principal axes.

    Where rows have few features, two coordinates would give them away, so each point is a mean of several.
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
    source = some_rows(of_source.rows if of_source else sufficient.pairs.source, ESTIMATE_ROWS)
    target = some_rows(sufficient.target_sample.rows, ESTIMATE_ROWS)
    scaled = affine.target.apply(target)
    centred = scaled - scaled.mean(axis=0)
    axes = principal_axes(centred / (np.abs(centred).max() or 1.0), 2)[1]
    axes = np.pad(axes, ((0, 0), (0, 2 - axes.shape[1])))
    mapped = affine.source.apply(source) @ (affine.mapping @ axes)
    is_narrow = min(affine.mapping.shape) < MANY_FEATURES
    ours, our_codes = _shown(mapped, labelled and some_rows(labelled.codes, ESTIMATE_ROWS), is_narrow)
    theirs, their_codes = _shown(scaled @ axes, label and label(target), is_narrow)
    share = float(((centred @ axes) ** 2).sum() / ((centred**2).sum() or 1.0))
    deviation = np.sqrt(sufficient.source.moments.covariance.diagonal()) / affine.source.divisor
    return Projection(ours, theirs, share, deviation, our_codes, their_codes)


def _shown(points: np.ndarray, codes: Any, is_narrow: bool) -> tuple[np.ndarray, Any]:
    """For narrow rows, return the means of small groups of points, each within one class."""
    if is_narrow:
        groups = microaggregate(points, len(points), strata=codes)
        points, codes = means_of(points, groups), None if codes is None else codes[[own[0] for own in groups]]
    return points.astype(np.float32), codes
