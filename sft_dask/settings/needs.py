"""How many rows a fit keeps of each input."""

from dataclasses import dataclass

SAMPLE_ROWS, SAMPLE_BYTES, MIN_SAMPLE = 5000, 64 * 2**20, 1000
TRAINING_ROWS, TRAINING_BYTES = 100_000, 64 * 2**20
TARGET_PASSES = 3
"""The most passes of self-training over a target that exceeds its sample."""
SCREENED_ROWS = 128
"""Every fit draws this many rows, to tell an outlier by."""


@dataclass(frozen=True)
class Needs:
    """What a fit wants of the passes, beside the moments."""

    samples: bool = False  # a bounded sample of every input
    training_rows: bool = False  # a larger sample of the labelled rows, for a classifier that cannot stream
    target_passes: int = 0  # the most further passes that it makes over the target
    values: bool = False  # the labels are numbers to predict, not classes

    def sample(self, width: int, labelled: bool = False) -> int:
        if labelled and self.training_rows:
            return bounded_rows(width, TRAINING_ROWS, TRAINING_BYTES)
        return bounded_rows(width) if self.samples or labelled else SCREENED_ROWS


def bounded_rows(width: int, rows: int = SAMPLE_ROWS, size: int = SAMPLE_BYTES) -> int:
    return max(MIN_SAMPLE, min(rows, size // (8 * width)))


MIN_REGRESSION_ROWS = 4
"""A regression holds out both pairs and labelled rows, so it needs this many of each."""
