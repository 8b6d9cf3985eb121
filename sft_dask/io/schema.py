"""Every kind of record that a stored model, checkpoint or pickle may hold.

A record is a dataclass, stored under its tag with the names of its fields. Tags and stored names never
change. If a field is renamed, note its stored name here. If one is added, give it a default, and if that
default is not how older files behaved, put their value in `migrations/archives.py`.
"""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

FORMAT_VERSION = 3

RECORDS = {
    "Moments": "stats.moments.Moments",
    "ClassMeans": "stats.classes.ClassMeans",
    "ValueMoments": "stats.values.ValueMoments",
    "Sample": "stats.sampling.Sample",
    "Scale": "stats.scaling.Scale",
    "Summary": "stats.summary.Summary",
    "Pairs": "stats.summary.Pairs",
    "Fence": "stats.outliers.Fence",
    "Outliers": "stats.outliers.Outliers",
    "State": "solver.state.State",
    "Solution": "solver.state.Solution",
    "Outline": "checks.reference_distribution.ColumnMoments",
    "Extent": "checks.reference_distribution.ReferenceDistribution",
    "CalibratedRange": "checks.calibrated_range.CalibratedRange",
    "Choice": "mapping.selection.Choice",
    "Prior": "mapping.prior.Prior",
    "Band": "mapping.bands.Band",
    "MapScore": "mapping.validation.MapScore",
    "Recall": "mapping.recall.Recall",
    "Matching": "matching.trial.Matching",
    "Coordinates": "matching.coordinates.Coordinates",
    "LinearHead": "classification.heads.LinearHead",
    "KernelHead": "classification.heads.KernelHead",
    "ExternalHead": "classification.user_classifiers.ExternalHead",
    "Calibration": "classification.calibration.Calibration",
    "Familiarity": "classification.familiarity.Familiarity",
    "Likeness": "classification.familiarity.PrototypeSimilarity",
    "Svm": "classification.svm.Svm",
    "LinearValues": "regression.heads.LinearValues",
    "GivenValues": "regression.heads.GivenValues",
    "Embedding": "baselines.methods.Embedding",
    "BaselineLabeller": "baselines.methods.BaselineLabeller",
    "Migration": "search.migration.Migration",
    "Accuracy": "verdict.accuracy.Accuracy",
    "UnknownShare": "verdict.accuracy.UnknownShare",
    "ClassFacts": "verdict.classes.ClassFacts",
    "Agreement": "verdict.transfer.Agreement",
    "Verdict": "verdict.transfer.Verdict",
    "ValueVerdict": "verdict.values.ValueVerdict",
    "Checks": "models.regressor.HeldOutValues",
    "Picture": "models.projection.Projection",
}
"""The class of each tag."""
RENAMED = {
    "Extent": {"outline": "column_moments"},
    "KernelHead": {"rooted": "takes_sqrt"},
    "Familiarity": {"likeness": "similarity"},
}
"""The attribute of each stored field whose name differs."""
TAGS = {f"sft_dask.{home}": tag for tag, home in RECORDS.items()}


def record_class(tag: str) -> Any:
    module, _, name = RECORDS[tag].rpartition(".")
    return getattr(import_module(f"sft_dask.{module}"), name)


def build_record(tag: str, stored: Mapping[str, Any]) -> Any:
    renamed = RENAMED.get(tag, {})
    return record_class(tag)(**{renamed.get(name, name): value for name, value in stored.items()})
