"""Sparse linear maps between feature spaces, for labels, search, calibration and cells, on Dask and Zarr.

The names here are the whole public interface. Submodules are private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sft_dask.errors import DataWarning, InputError, StorageError, TransferWarning
from sft_dask.io.migrations.pickles import register_former_modules

__version__ = "0.3.0"
register_former_modules()

# Names load on first use, so that `sft-dask --help` and idle workers import little.
_HOMES = {
    "BaselineClassifier": "estimators.baseline",
    "IndexMigration": "estimators.migration",
    "Input": "io.options",
    "Moments": "stats.moments",
    "SparseFeatureTransformer": "estimators.transformer",
    "TransferClassifier": "estimators.classifier",
    "TransferRegressor": "estimators.regressor",
    "figures": "sweeps.figures",
    "show_progress": "reporting.progress_displays",
    "export": "estimators.exporting",
    "load": "estimators.saving",
    "save": "estimators.saving",
    "moments": "inputs.moments",
    "pick_pairs": "pipeline.picking",
    "sweep": "sweeps.api",
}
__all__ = ["DataWarning", "InputError", "StorageError", "TransferWarning", *_HOMES]

if TYPE_CHECKING:
    from sft_dask.estimators.baseline import BaselineClassifier as BaselineClassifier
    from sft_dask.estimators.classifier import TransferClassifier as TransferClassifier
    from sft_dask.estimators.exporting import export as export
    from sft_dask.estimators.migration import IndexMigration as IndexMigration
    from sft_dask.estimators.regressor import TransferRegressor as TransferRegressor
    from sft_dask.estimators.saving import load as load
    from sft_dask.estimators.saving import save as save
    from sft_dask.estimators.transformer import SparseFeatureTransformer as SparseFeatureTransformer
    from sft_dask.inputs.moments import moments as moments
    from sft_dask.io.options import Input as Input
    from sft_dask.pipeline.picking import pick_pairs as pick_pairs
    from sft_dask.reporting.progress_displays import show_progress as show_progress
    from sft_dask.stats.moments import Moments as Moments
    from sft_dask.sweeps.api import sweep as sweep
    from sft_dask.sweeps.figures import figures as figures


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sft_dask' has no attribute {name!r}")
    return getattr(import_module(f"sft_dask.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
