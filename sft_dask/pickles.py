"""A pickle names each class by its module. This lets those of release 0.1.0 find the classes that moved."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

MOVED = {
    "core.validation": {"MapScore": "transfer.validation"},
    "estimators.domain": {"Domain": "fitting.domain"},
    "estimators.external": {"ExternalHead": "transfer.given_classifiers"},
    "estimators.heads": dict.fromkeys(("LinearHead", "KernelHead"), "transfer.heads"),
    "estimators.picture": {"Picture": "fitting.picture"},
    "estimators.preparation": {},
    "estimators.preparation.external": {"External": "fitting.preparation.external"},
    "estimators.preparation.pipeline": {"Preparation": "fitting.preparation.pipeline"},
    "estimators.preparation.steps": dict.fromkeys(
        ("Impute", "Log1p", "Sqrt", "Normalize", "Tfidf"), "fitting.preparation.steps"
    ),
    "estimators.preparation.svd": {"Svd": "fitting.preparation.svd"},
    "estimators.svm": {"Svm": "transfer.svm"},
    "estimators.transfer": {"Transfer": "pickles"},
    "estimators.verdict": dict.fromkeys(("Verdict", "Agreement"), "fitting.verdict"),
    "experiments": {},
    "experiments.baseline_classifier": {"BaselineClassifier": "estimators.baseline"},
    "experiments.baselines": dict.fromkeys(("BaselineLabeller", "Embedding"), "transfer.baselines"),
    "reporting.sweep_results": {"SweepResult": "sweeps.outcome"},
}
"""Each former module, with the present module of each class that it had."""


class Transfer:
    """Receives the head and the verdict of a classifier that release 0.1.0 pickled."""


class _Signpost(ModuleType):
    def __getattr__(self, name: str) -> Any:
        homes = MOVED[self.__name__.removeprefix("sft_dask.")]
        if name not in homes:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"sft_dask.{homes[name]}"), name)


def register_former_modules() -> None:
    sys.modules.update({f"sft_dask.{name}": _Signpost(f"sft_dask.{name}") for name in MOVED})
