"""Feature preparation for one domain: fitted out of core, and applied to each block as it is read."""

from sft_dask.fitting.preparation.pipeline import Preparation, open_for
from sft_dask.fitting.preparation.spec import frozen, parse_steps

__all__ = ["Preparation", "frozen", "open_for", "parse_steps"]
