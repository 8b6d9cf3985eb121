"""Open the pickles of releases 0.1.0 and 0.2.0, which name each class by the module that it had then.

Later pickles hold an estimator's stored form and name no such module, so these lists never grow.
"""

import sys
from dataclasses import fields
from importlib import import_module
from types import ModuleType
from typing import Any

FORMER_MODULES = {
    "clusters": "context",
    "core": "moments scaling validation",
    "estimators": "domain external heads picture svm transfer verdict",
    "estimators.preparation": "external pipeline steps svd",
    "experiments": "baseline_classifier baselines",
    "fitting": "bands domain label_verdict labelling maps picture regressors search_verdict selection "
    "settings value_verdict verdict",
    "fitting.preparation": "external pipeline spectra steps svd",
    "parallel": "plan",
    "reporting": "sweep_results",
    "storage": "options",
    "sweeps": "standing",
    "transfer": "accuracy baselines calibrated_range calibration extent familiarity given_classifiers heads "
    "outliers prior recall svm validation value_heads",
}
MOVED = {
    "BaselineClassifier": "estimators.baseline.BaselineClassifier",
    "IfPresent": "io.options.IfPresent",
    "Input": "io.options.Input",
    "Phase": "execution.plan.Phase",
    "Plan": "execution.plan.Plan",
    "Resources": "execution.context.Resources",
    "Standing": "sweeps.results.SearchResults",
    "SweepResult": "sweeps.outcome.SweepResult",
}
"""Classes that users pickle by themselves, and that are no part of a stored model."""


class Former:
    """Receives the attributes of a former class. If that is a record, it turns into today's."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        from sft_dask.io.migrations.archives import migrated_record
        from sft_dask.io.schema import RECORDS, RENAMED, record_class

        if (tag := type(self).__name__) in RECORDS:
            stored = {field.name for field in fields(record_class(tag))} | set(RENAMED.get(tag, ()))
            record = migrated_record(2, tag, {name: state[name] for name in stored & set(state)})
            self.__class__, state = type(record), vars(record)
        self.__dict__.update(state)


class _FormerModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name in MOVED:
            module, _, present = MOVED[name].rpartition(".")
            return getattr(import_module(f"sft_dask.{module}"), present)
        if not name[0].isupper():
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return type(name, (Former,), {})


def register_former_modules() -> None:
    for package, modules in FORMER_MODULES.items():
        for name in (f"sft_dask.{package}.{module}" for module in modules.split()):
            sys.modules[name] = _FormerModule(name)
