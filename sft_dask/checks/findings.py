"""What a check of the inputs is given, and what it finds."""

from collections.abc import Mapping
from dataclasses import dataclass

from sft_dask.checks.coverage import Coverage
from sft_dask.checks.outlier_passes import Sifted
from sft_dask.checks.reference_distribution import Reference
from sft_dask.io.rows import Rows
from sft_dask.stats.summary import Pairs, Summary


@dataclass(frozen=True)
class Finding:
    """A fault, and the share of the target for which held-out pairs therefore do not speak."""

    text: str
    unchecked: float = 0.0
    fatal: bool = False  # the answers are known to be wrong, so the fit is refused
    shifted: str | None = None  # "source" or "target", if that side of the pairs is unlike its other rows


@dataclass(frozen=True)
class CheckInputs:
    """`read` and `references` have any of "labelled", "source" and "target", and `read` "labelled_target".

    `pairs` are the distinct ones without outliers, and `paired` the rows that they were read from.
    """

    pairs: Pairs
    paired: tuple[Rows, Rows]
    read: Mapping[str, Sifted[Summary]]
    references: Mapping[str, Reference]
    of_target: Reference  # of the target's rows, or else of the pairs
    coverage: Coverage | None
