"""The stored format: every record that an archive may hold, and how older archives are brought up to date.

A record's tag and the names of its fields are stored, so they never change, whatever becomes of its class.
A field that is added needs a default in its class. Any other change needs a migration.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from sft_dask.storage.fingerprints import fingerprint

FORMAT_VERSION = 3


@dataclass(frozen=True)
class Record:
    """`home` locates a dataclass. `fields` lists the stored names, as NAME or as NAME=ATTRIBUTE."""

    home: str
    fields: str

    def attributes(self) -> dict[str, str]:
        return {word.partition("=")[0]: word.rpartition("=")[2] for word in self.fields.split()}

    def dataclass(self) -> Any:
        module, _, name = self.home.rpartition(".")
        return getattr(import_module(f"sft_dask.{module}"), name)


RECORDS = {
    "Moments": Record("core.moments.Moments", "count mean covariance feature_names"),
    "ClassMeans": Record("core.classes.ClassMeans", "labels counts means"),
    "ValueMoments": Record(
        "core.values.ValueMoments", "count feature_mean mean squares products lowest highest"
    ),
    "Sample": Record("core.sampling.Sample", "index rows labels"),
    "Scale": Record("core.scaling.Scale", "offset divisor"),
    "Summary": Record("core.summary.Summary", "moments sample classes values"),
    "Pairs": Record("core.summary.Pairs", "source target joint"),
    "State": Record("solver.state.State", "arrays scalars history status"),
    "Solution": Record("solver.state.Solution", "mapping objective residual converged status history"),
    "Choice": Record("fitting.selection.Choice", "scaling gamma covariance_weight ridge"),
    "Prior": Record("transfer.prior.Prior", "kind source_places target_places gain"),
    "Band": Record("fitting.bands.Band", "prior source_rows target_rows"),
    "LinearHead": Record("transfer.heads.LinearHead", "scale weights bias"),
    "KernelHead": Record(
        "transfer.heads.KernelHead", "scale weights bias landmarks landmark_weights rooted bandwidth"
    ),
    "Calibration": Record("transfer.calibration.Calibration", "factor thresholds least_share"),
    "Familiarity": Record(
        "transfer.familiarity.Familiarity",
        "scale axes along outside likeness slope intercept power least_damping least_power",
    ),
    "Likeness": Record(
        "transfer.familiarity.Likeness", "prototypes crowd least_crowding trend crowd_weight nearest"
    ),
    "Accuracy": Record("transfer.accuracy.Accuracy", "estimate low high"),
    "ClassFacts": Record(
        "fitting.label_verdict.ClassFacts",
        "label share confidence pairs agreement source_accuracy target_labels",
    ),
    "Fence": Record("transfer.outliers.Fence", "centre unit limit"),
    "Outliers": Record("transfer.outliers.Outliers", "count named"),
    "Outline": Record("transfer.extent.Outline", "mean deviation count"),
    "Extent": Record(
        "transfer.extent.Extent",
        "fence outline low high narrowest axes axis_deviations points sizes least_remainder rare neighbours",
    ),
    "LinearValues": Record("transfer.value_heads.LinearValues", "offset weights bias"),
    "CalibratedRange": Record(
        "transfer.calibrated_range.CalibratedRange", "scale axes reaches residual low high power"
    ),
    "Checks": Record("fitting.regressors.Checks", "predicted reference untransferred n_pairs"),
    "ValueVerdict": Record(
        "fitting.value_verdict.ValueVerdict",
        "error bias source_error transfer_error no_transfer_error no_transfer_bias deviation "
        "degrees_of_freedom outside names n_pairs n_labeled_target map warnings",
    ),
    "MapScore": Record("transfer.validation.MapScore", "r2 retrieval"),
    "Recall": Record("transfer.recall.Recall", "estimate low high n_queries index_rows"),
    "Matching": Record(
        "fitting.search_verdict.Matching", "kept source_rows target_rows with_matches pairs_alone"
    ),
    "Coordinates": Record("transfer.coordinates.Coordinates", "scale size axes variances"),
    "Agreement": Record("fitting.verdict.Agreement", "rate low high chance source_accuracy ridge procrustes"),
    "Verdict": Record(
        "fitting.verdict.Verdict",
        "n_pairs n_held_out sparse ridge procrustes retrieval_chance alignment agreement refinement warnings "
        "unchecked missed_classes accuracy class_facts recall matching",
    ),
    "Picture": Record(
        "fitting.picture.Picture", "source target variance_share source_deviation source_codes target_codes"
    ),
}
TAGS = {f"sft_dask.{record.home}": tag for tag, record in RECORDS.items()}


def _flatten_classifier(content: dict[str, Any]) -> dict[str, Any]:
    """Version 1 kept a classifier's head and verdict in a record of their own."""
    if "transfer" not in content:
        return content
    fields = content.pop("transfer")["fields"]
    return content | {"head": fields["head"], "classifier_verdict": fields["verdict"]}


def _rename_inputs(content: dict[str, Any]) -> dict[str, Any]:
    """Version 1 named a checkpoint's inputs otherwise than a sweep's, and fingerprinted absent ones too."""
    names = {
        "labelled source": "the labelled rows",
        "labels": "the labels",
        "unpaired source": "the source rows",
        "unpaired target": "the target rows",
        "paired source": "the paired source rows",
        "paired target": "the paired target rows",
    }
    del content["labelled target"]
    marks = {new: content.pop(old) for old, new in names.items()}
    return content | {name: None if mark == fingerprint(None) else mark for name, mark in marks.items()}


MIGRATIONS: dict[tuple[str, int], Callable[[dict[str, Any]], dict[str, Any]]] = {
    ("model", 1): _flatten_classifier,
    ("checkpoint", 1): _rename_inputs,
}
"""By kind and version: what turns an archive's packed entries into those of the next version."""


def migrated(kind: str, version: int, packed: dict[str, Any]) -> dict[str, Any]:
    entries = dict(packed["mapping"])
    for step in range(version, FORMAT_VERSION):
        entries = MIGRATIONS.get((kind, step), dict)(entries)
    return {"mapping": entries}
