"""Bring the manifest of a sweep's folder from an earlier format version to the present one."""

import re
from collections.abc import Mapping
from typing import Any

SCORES_BEFORE_3 = {"soft-agreement": "agreement", "partner-rank": "retrieval"}
FLAGS = {
    "the labelled rows": "source",
    "the labels": "labels",
    "the source rows": "unlabeled",
    "the target rows": "target",
    "the paired source rows": "paired_source",
    "the paired target rows": "paired_target",
}


def migrated_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """A folder's entries keep the keys that they had in its `first_format`."""
    if "first_format" in manifest or "score" not in (identity := manifest["identity"]):
        return manifest
    present = {old: name for name, old in SCORES_BEFORE_3.items()}.get(identity["score"], identity["score"])
    listing = manifest.get("listing") or _listing_of_first_release(manifest)
    return manifest | {"first_format": 2, "identity": identity | {"score": present}, "listing": listing}


def score_in_keys(score: str, first_format: int) -> str:
    return SCORES_BEFORE_3.get(score, score) if first_format < 3 else score


def _listing_of_first_release(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Release 0.1.0 stored each trial only as text, such as "task=a, gamma=0.1, refine=false"."""

    def value(text: str) -> Any:
        is_number = re.fullmatch(r"\d+(\.\d+)?(e[-+]\d+)?", text)
        return text if not is_number else int(text) if text.isdecimal() else float(text)

    setting = re.compile(r"(\w+)=((?:[^,(]|\(.*?\)|,(?! \w+=))*)")
    points = {key: dict(setting.findall(text)) for key, text in manifest["trials"].items()}
    tasks = {key: point.pop("task", "") for key, point in points.items()}
    shared = set.intersection(*(set(point.items()) for point in points.values()))
    fixed = {name: value(text) for name, text in sorted(shared)}
    swept = [name for name in next(iter(points.values())) if name not in fixed]
    trials = {
        key: {"task": tasks[key], "point": {name: value(point[name]) for name in swept}}
        for key, point in points.items()
    }
    inputs = {}
    for task in tasks.values():
        given = [
            flag for role, flag in FLAGS.items() if manifest["identity"][role + f" of {task}" * bool(task)]
        ]
        given = given if "labels" in given else [flag.replace("unlabeled", "source") for flag in given]
        inputs[task] = {flag: flag.upper() for flag in given}
    return {"trials": trials, "fixed": fixed, "inputs": inputs}
