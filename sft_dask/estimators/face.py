"""What the estimators share. Each is a scikit-learn face over the frozen result of a fit, `result_`."""

from __future__ import annotations

import inspect
import os
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from sft_dask.clusters.context import current_resources
from sft_dask.fitting.domain import Domain
from sft_dask.fitting.persistence import save_model
from sft_dask.fitting.planning import plan_memory
from sft_dask.markup import html_table
from sft_dask.parallel.plan import Plan
from sft_dask.reporting.summary import summary_lines


def features_in(domain: Domain) -> dict[str, Any]:
    """Return scikit-learn's attributes for the rows that a fitted estimator takes."""
    names = (
        {} if domain.feature_names is None else {"feature_names_in_": np.array(domain.feature_names, object)}
    )
    return {"n_features_in_": domain.width, **names}


class Face(BaseEstimator):
    def plan(self, *arguments: Any, **keywords: Any) -> Plan:
        """Project the passes and the memory of `fit` with these arguments, on the current client.

        It reads only metadata. Print the result, or show it in a notebook.
        """
        given = inspect.signature(self.fit).bind(*arguments, **keywords)
        given.apply_defaults()
        inputs, settings = self._open(**given.arguments)
        return plan_memory(inputs, settings.needs, settings.map, current_resources())

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Store the fitted model as Zarr, for `sft_dask.load`."""
        save_model(self._result(), path, overwrite)

    @classmethod
    def from_result(cls, result: Any) -> Self:
        """Return a fitted estimator with the settings that gave `result`. It is for this package's use."""
        return cls(**cls._parameters(result.settings))._adopt(result)

    def _repr_html_(self) -> str:
        if hasattr(self, "result_"):
            return html_table(summary_lines(self.result_), f"{type(self).__name__}, fitted")
        return html_table(self.get_params(deep=False).items(), f"{type(self).__name__}, not fitted")

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A parameter that is newer than the pickle takes its default.
        super().__setstate__(type(self)().get_params(deep=False) | state)
        if "n_features_in_" in state and "result_" not in state:
            self._adopt(self._result_of_first_release())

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

    def _result_of_first_release(self) -> Any:
        """Rebuild the result from the attributes that release 0.1.0 pickled."""
        raise NotImplementedError
