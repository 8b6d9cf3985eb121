"""The base estimators. They hold the result of a fit, and have no logic of their own."""

import inspect
import os
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from sft_dask.checks.watching import under_policy
from sft_dask.execution.context import current_resources
from sft_dask.execution.plan import Plan
from sft_dask.inputs.domain import Domain
from sft_dask.io.migrations.estimators import STORED_FORM, take_model
from sft_dask.io.packing import pack
from sft_dask.io.rows import Rows
from sft_dask.io.schema import FORMAT_VERSION
from sft_dask.markup import html_table
from sft_dask.models.persistence import entries_of, model_of, save_model
from sft_dask.pipeline.planning import plan_memory
from sft_dask.reporting.summary import summary_lines


def features_in(domain: Domain) -> dict[str, Any]:
    """Return scikit-learn's attributes for the rows that a fitted estimator takes."""
    names = {"feature_names_in_": np.array(domain.feature_names, object)} if domain.feature_names else {}
    return {"n_features_in_": domain.width, **names}


class BaseTransferEstimator(BaseEstimator):
    """Holds the frozen result of a fit as `result_`, and pickles it in its stored form."""

    @classmethod
    def from_result(cls, result: Any) -> Self:
        """Return a fitted estimator with the settings that gave `result`. It is for this package's use."""
        return cls(**cls._parameters(result.settings))._adopt(result)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if (result := state.pop("result_", None)) is None:
            return state
        arrays: dict[str, Any] = {}
        stored = FORMAT_VERSION, pack(entries_of(result), arrays, any_object=True), arrays
        derived = self._attributes(result)
        return {name: value for name, value in state.items() if name not in derived} | {STORED_FORM: stored}

    def __setstate__(self, state: dict[str, Any]) -> None:
        defaults = type(self)().get_params(deep=False)
        state = defaults | state  # a parameter may be newer than the pickle
        entries = take_model(state, {name: state[name] for name in defaults})
        super().__setstate__(state)
        if entries is not None:
            self._adopt(model_of(entries))

    def _watched(self, rows: Rows, policy: str | None = None) -> Rows:
        inner = getattr(getattr(self, "transformer", None), "on_failed_check", None)
        return under_policy(rows, "warn" if "warn" in (policy, inner) else self.on_failed_check)

    def _result(self) -> Any:
        if "result_" not in vars(self):  # the check takes as long as labelling a row
            check_is_fitted(self)
        return self.result_

    def _adopt(self, result: Any) -> Self:
        self.__dict__.pop("feature_names_in_", None)
        self.result_ = result
        self.__dict__.update(self._attributes(result))
        return self

    @staticmethod
    def _parameters(settings: Any) -> dict[str, Any]:
        return dict(vars(settings))

    def _attributes(self, result: Any) -> dict[str, Any]:
        """Return the fitted attributes that users read."""
        raise NotImplementedError


class StoredEstimator(BaseTransferEstimator):
    """An estimator that can be saved and exported."""

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Store the fitted model as Zarr, for `sft_dask.load`."""
        save_model(self._result(), path, overwrite)


class ModelEstimator(StoredEstimator):
    """An estimator with a sparse map. It can also be planned, and shown in a notebook."""

    def plan(self, *arguments: Any, **keywords: Any) -> Plan:
        """Project the passes and the memory of `fit` with these arguments, on the current client.

        It reads only metadata. Print the result, or show it in a notebook.
        """
        given = inspect.signature(self.fit).bind(*arguments, **keywords)
        given.apply_defaults()
        inputs, settings = self._open(**given.arguments)
        return plan_memory(inputs, settings.needs, settings.map, current_resources())

    def _repr_html_(self) -> str:
        if hasattr(self, "result_"):
            return html_table(summary_lines(self.result_), f"{type(self).__name__}, fitted")
        return html_table(self.get_params(deep=False).items(), f"{type(self).__name__}, not fitted")

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}
