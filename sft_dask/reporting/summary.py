"""What `fit`, `inspect` and `plan` say, and `score` of a migration."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from sft_dask.execution.plan import Plan
from sft_dask.models.classifier import FittedClassifier
from sft_dask.models.persistence import Fitted
from sft_dask.models.regressor import FittedRegressor
from sft_dask.stats.moments import Moments
from sft_dask.verdict.transfer import OUTLOOK

Lines = list[tuple[str, str]]
KINDS: dict[type, str] = {FittedClassifier: "classifier", FittedRegressor: "regressor"}
PRIORS = {
    "wavelengths": "interpolation between the two axes of wavelengths",
    "names": "the identity between features of the same name",
    "positions": "the correspondence of features by position",
}


def describe(model: Fitted | Moments) -> dict[str, Any]:
    """Return the facts of a fitted model, or of moments, as JSON values."""
    if isinstance(model, Moments):
        names = model.feature_names and list(model.feature_names)
        return {"kind": "moments", "count": model.count, "features": len(model.mean), "feature_names": names}
    fitted = model.map
    facts = {
        "kind": KINDS.get(type(model), "transformer"),
        "source_features": fitted.source.width,
        "target_features": fitted.target.width,
        "source_preparation": fitted.source.preparation.describe(),
        "target_preparation": fitted.target.preparation.describe(),
        "shape": list(fitted.affine.mapping.shape),
        "prior": fitted.band and fitted.band.prior.kind,
        "sparsity": float(np.mean(fitted.affine.mapping == 0)),
        **{name: getattr(fitted.settings, name) for name in ("penalty", "alpha", "solver", "tol")},
        "classes": model.classes.tolist() if isinstance(model, FittedClassifier) else None,
        "verdict": model.verdict and asdict(model.verdict),
        **vars(fitted.choice),
        **{name: getattr(fitted.solution, name) for name in ("objective", "residual", "n_iter", "converged")},
    }
    return _json(facts)


def summary_lines(model: Fitted | Moments) -> Lines:
    verdict = None if isinstance(model, Moments) else model.verdict
    lines = model_lines(model) + (verdict.lines() if verdict else [])
    return sorted(lines, key=lambda line: line[0] != OUTLOOK)


def model_lines(model: Fitted | Moments) -> Lines:
    facts = describe(model)
    if facts["kind"] == "moments":
        return [("Moments", f"{facts['count']:,} rows of {facts['features']:,} features")]
    spaces = "from {source_features:,} source to {target_features:,} target features".format(**facts)
    lines = [("Model", f"{facts['kind']}, {spaces}")]
    for side in ("source", "target"):
        if facts[f"{side}_preparation"] != "none":
            lines.append((f"{side.title()} preparation", facts[f"{side}_preparation"]))
    if classes := facts["classes"]:
        spell = repr if any("," in str(label) for label in classes[:10]) else str
        shown = ", ".join(map(spell, classes[:10])) + ", ..." * (len(classes) > 10)
        lines.append(("Classes", f"{len(classes)}: {shown}"))
    if facts["prior"]:
        lines.append(("Prior map", PRIORS[facts["prior"]]))
    weights = ", ".join(
        f"{name} {facts[name]:.3g}" for name in ("gamma", "alpha", "covariance_weight", "ridge")
    )
    ending = "yes" if facts["converged"] else "NO"
    return [
        *lines,
        ("Settings", f"penalty {facts['penalty'] or 'none'}, scaling {facts['scaling']}, {weights}"),
        ("Sparsity", "{:.1%} of the {:,} x {:,} map is zero".format(facts["sparsity"], *facts["shape"])),
        ("Iterations", "{n_iter} with solver {solver}, to the objective {objective:.6g}".format(**facts)),
        ("Converged", "{}: residual {residual:.2g}, tol {tol:g}".format(ending, **facts)),
    ]


def plan_facts(plan: Plan) -> dict[str, Any]:
    totals = {"worker_bytes": plan.worker_bytes, "driver_bytes": plan.driver_bytes, "refusal": plan.refusal()}
    return asdict(plan) | totals


def score_cells(table: pd.DataFrame) -> list[list[str]]:
    """Return a header, and a row in percent for each way to search that could be measured."""
    cells = [["Search", "nDCG@10", "Gain (90% interval)", "Recall@10", "Gain (90% interval)"]]
    for place, (way, row) in enumerate((100 * table.dropna(subset="ndcg")).iterrows()):
        cells.append([way])
        for name in ("ndcg", "recall"):
            gain = "{:+.1f} ({:+.1f} to {:+.1f})".format(
                *(row[f"{name}_{end}"] for end in ("gain", "low", "high"))
            )
            cells[-1] += [f"{row[name]:.1f}", gain if place else ""]
    return cells


def _json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
