"""The stored form of the model in a pickled estimator, whichever release pickled it."""

from typing import Any

import numpy as np

from sft_dask.io.migrations.archives import Entries, migrated, migrated_entries
from sft_dask.io.schema import build_record

STORED_FORM = "_stored_form"


def take_model(state: Entries, parameters: Entries) -> Entries | None:
    """Take a fitted model out of an estimator's pickled `state`, as the entries of a present archive."""
    if STORED_FORM in state:
        return migrated("model", *state.pop(STORED_FORM))
    if "result_" in state:
        entries = _model_of_0_2(state.pop("result_"))
    elif "_labeller" in state:
        entries = _domains(state.pop("_source"), state.pop("_target"))
        entries |= {"baseline": state.pop("_labeller"), "parameters": parameters}
    elif "_transfer" in state:
        return _classifier_of_0_1(state)
    elif "_picture" in state:
        entries = _map_of_0_1(state, parameters)
    else:
        return None
    return migrated_entries("model", 2, entries)


def _model_of_0_2(model: Any) -> Entries:
    kind, parts = type(model).__name__, dict(vars(model))
    if kind == "FittedMap":
        return {
            **_domains(model.source, model.target),
            **{name: parts[name] for name in ("choice", "solution", "verdict", "picture", "band", "inverse")},
            "parameters": vars(model.settings),
            "scales": (model.affine.source, model.affine.target),
            "history": np.array(model.solution.history),
        }
    entries, settings = _model_of_0_2(parts.pop("map")), vars(parts.pop("settings"))
    parts["default_transformer"] = settings.pop("transformer") is None
    if kind == "FittedRegressor":
        return entries | {"regression": parts | {"parameters": settings}}
    parts["classifier_verdict"] = parts.pop("verdict")
    return entries | parts | settings


def _map_of_0_1(state: Entries, parameters: Entries) -> Entries:
    def record(tag: str, *names: str, **more: Any) -> Any:
        return build_record(tag, {name: state[f"{name}_"] for name in names} | more)

    ending = "mapping", "objective", "residual", "converged"
    return {
        **_domains(state.pop("_source"), state.pop("_target")),
        "parameters": parameters,
        "scales": [
            record("Scale", offset=state[f"{side}_mean_"], divisor=state[f"{side}_scale_"])
            for side in ("source", "target")
        ],
        "choice": record("Choice", "scaling", "gamma", "covariance_weight", "ridge"),
        "solution": record("Solution", *ending, status=state.pop("_status"), history=()),
        "history": np.array([list(iteration.values()) for iteration in state["history_"]]),
        "verdict": state["verdict_"],
        "picture": state.pop("_picture"),
    }


def _classifier_of_0_1(state: Entries) -> Entries:
    """Its fitted transformer has been unpickled already, and so is up to date."""
    transformer = state["transformer_"].__getstate__()
    return migrated("model", *transformer[STORED_FORM]) | {
        **dict.fromkeys(("calibration", "familiarity", "source_model")),
        **{name: state[name] for name in ("classifier", "refine")},
        "default_transformer": state["transformer"] is None,
        "classes": state["classes_"],
        "head": state.pop("_transfer").head,
        "classifier_verdict": state["verdict_"],
    }


def _domains(source: Any, target: Any) -> Entries:
    return {
        side: vars(domain) | {"preparation": _preparation(domain.preparation.steps)}
        for side, domain in (("source", source), ("target", target))
    }


def _preparation(former: tuple[Any, ...]) -> tuple[Entries, Entries]:
    """Lay the steps out as `Preparation.state` does. A step's settings may be arrays too."""
    names = [type(step).__name__.lower().replace("external", "transformer") for step in former]
    steps = [
        {"step": name, "settings": vars(step), "arrays": []} for name, step in zip(names, former, strict=True)
    ]
    return {"steps": steps}, {}
