"""Bring the records and the entries of an archive from an earlier format version to the present one."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from sft_dask.io.packing import unpack
from sft_dask.io.schema import FORMAT_VERSION, build_record
from sft_dask.io.stores.fingerprints import fingerprint

Entries = dict[str, Any]

CONSTANTS_BEFORE_3: dict[str, Entries] = {
    "KernelHead": {"bandwidth": 0.7},
    "Likeness": {"crowd_weight": 0.5, "nearest": 3},
    "Familiarity": {"power": 2.0, "least_damping": 0.01, "least_power": 0.5},
    "Calibration": {"least_share": 0.5},
    "Extent": {"neighbours": 5},
    "CalibratedRange": {"power": 4.0},
}
"""What prediction took from the code of releases 0.1.0 and 0.2.0, and now takes from each record."""


def _flatten_classifier(content: Entries) -> Entries:
    """Version 1 kept a classifier's head and verdict in a record of their own."""
    if (transfer := content.pop("transfer", None)) is None:
        return content
    return content | {"head": transfer["head"], "classifier_verdict": transfer["verdict"]}


def _rename_inputs(content: Entries) -> Entries:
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


def _complete_model(content: Entries) -> Entries:
    """Version 1 lacked some entries, and before version 3 the damping of the inverse was not stored."""
    absent = dict.fromkeys(("band", "inverse", "calibration", "familiarity", "source_model"))
    return absent | content | {"damping": {"least_noise": 1e-9, "unknown_noise": 1e-3}, "holds_rows": True}


MIGRATIONS: dict[tuple[str, int], Callable[[Entries], Entries]] = {
    ("model", 1): _flatten_classifier,
    ("model", 2): _complete_model,
    ("checkpoint", 1): _rename_inputs,
}
"""By kind and version: what turns an archive's entries into those of the next version."""


def migrated_record(version: int, tag: str, stored: Entries) -> Any:
    if tag == "Transfer":  # `_flatten_classifier` takes it apart
        return stored
    return build_record(tag, CONSTANTS_BEFORE_3.get(tag, {}) | stored if version < 3 else stored)


def migrated_entries(kind: str, version: int, entries: Entries) -> Entries:
    for step in range(version, FORMAT_VERSION):
        entries = MIGRATIONS.get((kind, step), dict)(entries)
    return entries


def migrated(kind: str, version: int, packed: Any, arrays: Mapping[str, Any]) -> Entries:
    """Return the entries of an archive of any version, as the present version would hold them."""
    return migrated_entries(kind, version, unpack(packed, arrays, partial(migrated_record, version)))
