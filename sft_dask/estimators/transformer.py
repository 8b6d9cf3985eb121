"""The sparse map between two feature spaces, as a scikit-learn transformer."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import dask.array as da
import numpy as np
import zarr
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted

from sft_dask.clusters.context import current_resources, one_blas_pool
from sft_dask.core.scaling import Scale
from sft_dask.errors import InputError
from sft_dask.fitting.domain import Domain, RowMap
from sft_dask.fitting.folds import LEAST_PAIRS, hold_out
from sft_dask.fitting.inputs import Job, open_job
from sft_dask.fitting.picture import Picture, draw
from sft_dask.fitting.planning import plan_job
from sft_dask.fitting.preparation import frozen
from sft_dask.fitting.scoring import explained_variance
from sft_dask.fitting.selection import Choice, choose, selects
from sft_dask.fitting.settings import check_parameters
from sft_dask.fitting.solving import solve_here_or_on_workers
from sft_dask.fitting.statistics import Needs, Study, run_passes
from sft_dask.fitting.verdict import Verdict, judge_map
from sft_dask.solver.state import Solution
from sft_dask.storage.checkpoint import Checkpoint, dropped_on_bad_input
from sft_dask.storage.fingerprints import fingerprint
from sft_dask.storage.rows import Block, Rows
from sft_dask.transfer.validation import with_few_pairs

FREE_ON_RESUME = ("checkpoint", "column_blocks", "max_iter", "tol", "source_prepare", "target_prepare")
"""Left out of a checkpoint's settings: they do not change the problem, or they count among the data."""


@dataclass(frozen=True)
class AffineMap:
    """Prepared source rows to prepared target units."""

    source: Scale
    mapping: np.ndarray
    target: Scale

    def __call__(self, block: Block) -> np.ndarray:
        if sparse.issparse(block):
            weights = self.mapping / self.source.divisor[:, None]
            return self.target.undo(block @ weights - self.source.offset @ weights)
        return self.target.undo(self.source.apply(block) @ self.mapping)


class SparseFeatureTransformer(TransformerMixin, BaseEstimator):
    """Learn a sparse linear map A from a source feature space to a target one.

    Between the scaled spaces it minimises

        covariance_weight/2 |A' Cs A - Ct|^2 + alpha/2 |Ps A - Pt|^2 + ridge/2 |A|^2 + gamma R(A)

    where Cs and Ct are the domains' covariances and (Ps, Pt) are the paired rows.
    Work runs on the current `distributed.Client`, or in this process when there is none.

    Parameters
    ----------
    penalty : {"l1", "l12", None}
        R(A): the sum of magnitudes, half the sum of each column's squared sum of magnitudes, or nothing.
    gamma : float or "auto"
        The weight of the penalty. "auto", here and below, chooses on held-out pairs.
    alpha : float
        The weight of the pairs.
    covariance_weight : float or "auto"
    ridge : float or "auto"
        "auto" is 0 unless a penalty's `gamma` is "auto" too.
    scaling : {"auto", "standard", "global", "center", "none"}
        After centring, divide each feature by its own deviation, each domain by one number, or by nothing.
        "none" does not centre.
    solver : {"auto", "paper"}
        The fast safeguarded ADMM, or Algorithm 1 as published.
    rho : float or "auto"
        The ADMM parameter. "auto" adapts it, and is 10 for the paper's solver.
    tol : float
        The stationarity residual at which the fit has converged.
    max_iter : int
    column_blocks : int or "auto"
        How many blocks of the map's columns are spread over the workers.
    checkpoint : path or URL, optional
        Progress is saved there, and a later fit of the same data and settings resumes from it.
    source_prepare, target_prepare : str or list, optional
        Steps before the scaling, such as "tfidf,svd:200". A list may hold fitted scikit-learn transformers.
    random_state : int
        The seed of samples, of folds, and of the start when `alpha` is 0.

    Attributes
    ----------
    mapping_ : ndarray of shape (d_s, d_t)
        A, with exact zeros.
    objective_, residual_ : float
    n_iter_ : int
    converged_ : bool
        Whether `residual_` is at most `tol`.
    history_ : list of dict
        The objective, residual and rho after each iteration.
    scaling_, gamma_, covariance_weight_, ridge_
        The values used.
    source_mean_, source_scale_, target_mean_, target_scale_ : ndarray
        A row is scaled as (row - mean) / scale.
    verdict_ : Verdict or None
        How well held-out pairs are mapped. None if no setting was chosen, as then none are held out.
    """

    verdict_: Verdict | None
    _picture: Picture | None

    def __init__(
        self,
        penalty: str | None = "l1",
        *,
        gamma: float | str = "auto",
        alpha: float = 1.0,
        covariance_weight: float | str = 1.0,
        ridge: float | str = "auto",
        scaling: str = "auto",
        solver: str = "auto",
        rho: float | str = "auto",
        tol: float = 1e-3,
        max_iter: int = 1000,
        column_blocks: int | str = "auto",
        checkpoint: str | os.PathLike[str] | None = None,
        source_prepare: Any = None,
        target_prepare: Any = None,
        random_state: int = 0,
    ) -> None:
        self.penalty = penalty
        self.gamma = gamma
        self.alpha = alpha
        self.covariance_weight = covariance_weight
        self.ridge = ridge
        self.scaling = scaling
        self.solver = solver
        self.rho = rho
        self.tol = tol
        self.max_iter = max_iter
        self.column_blocks = column_blocks
        self.checkpoint = checkpoint
        self.source_prepare = source_prepare
        self.target_prepare = target_prepare
        self.random_state = random_state

    def fit(self, X: Any, y: Any, *, X_source: Any = None, X_target: Any = None) -> Self:
        """Learn the map.

        Parameters
        ----------
        X, y : data of shapes (n_pairs, d_s) and (n_pairs, d_t)
            The paired source and target rows.
        X_source, X_target : data or Moments, optional
            Unpaired rows of each domain, for its scaling and covariance. By default, the pairs' own.
        """
        if y is None:
            raise InputError(
                "paired_target is missing: fit requires y to be passed, but the target y is None"
            )
        data = {"paired_source": X, "paired_target": _as_matrix(y), "source": X_source, "target": X_target}
        job = self._open(data, {"source": "X_source", "target": "X_target"})
        with dropped_on_bad_input(self.checkpoint):
            return self._fit_study(self._study(job, self._needs()))

    def transform(self, X: Any) -> Any:
        """Map source rows into the target's units, as float64. Lazy when X is Dask or Zarr."""
        return self._row_map()(self._source_rows(X, "X"))

    def score(self, X: Any, y: Any) -> float:
        """Return the share of variance in paired target rows `y` that the map of `X` explains."""
        return explained_variance(
            self._affine(), self._source_rows(X, "X"), self._target_rows(_as_matrix(y), "y")
        )

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the target's feature names, or target0, target1 and so on."""
        check_is_fitted(self)
        _check_feature_names_in(self, input_features, generate_names=False)
        names = self._target.prepared_names or [f"target{index}" for index in range(self.mapping_.shape[1])]
        return np.array(names, dtype=object)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Store the fitted model as Zarr, for `sft_dask.load`."""
        from sft_dask.estimators.persistence import save

        save(self, path, overwrite=overwrite)

    def __sklearn_clone__(self) -> Self:
        # A plain clone would unfit the scikit-learn transformers among the preparation steps.
        twin = super().__sklearn_clone__()
        return twin.set_params(
            source_prepare=frozen(self.source_prepare), target_prepare=frozen(self.target_prepare)
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.required = tags.target_tags.multi_output = True
        return tags

    # The classifier, sweeps and the command line drive a fit through the methods below.

    def _needs(self) -> Needs:
        return Needs(samples=selects(self.get_params(deep=False)))

    def _open(self, data: Mapping[str, Any], names: Mapping[str, str]) -> Job:
        check_parameters(self.get_params(deep=False))
        return open_job(data, (self.source_prepare, self.target_prepare), names)

    def _study(self, job: Job, needs: Needs, more_settings: Mapping[str, Any] | None = None) -> Study:
        """Refuse a job that cannot fit, and otherwise make its passes."""
        plan_job(job, needs, self.get_params(deep=False), current_resources()).check()
        checkpoint = None
        if self.checkpoint is not None:
            settings = {**self.get_params(deep=False), **(more_settings or {})}
            identity = {name: _token(value) for name, value in settings.items() if name not in FREE_ON_RESUME}
            checkpoint = Checkpoint(self.checkpoint, job.identity() | identity)
        return run_passes(job, needs, self.random_state, checkpoint)

    def _fit_study(self, study: Study, choice: Choice | None = None, start: np.ndarray | None = None) -> Self:
        """Solve for the map, with the settings of `choice`, or else choose them and give a verdict."""
        parameters = self.get_params(deep=False)
        if choice is not None or not selects(parameters):
            self._solve(study, choice, start)
            return self
        with one_blas_pool():
            choice, evidence = self._solve(study, None, start), with_few_pairs(study.evidence)
            count = evidence.pairs.count
            held = hold_out(evidence, vars(choice), parameters) if count >= LEAST_PAIRS else None
        self.verdict_ = judge_map(count, held)
        self.verdict_.warn()
        return self

    def _solve(self, study: Study, choice: Choice | None, start: np.ndarray | None) -> Choice:
        parameters, evidence, checkpoint = self.get_params(deep=False), study.evidence, study.checkpoint
        if choice is None and checkpoint is not None:
            choice = checkpoint.stage("choice", lambda: choose(evidence, parameters), [Choice])
        choice = choice or choose(evidence, parameters)
        problem = evidence.problem(penalty=self.penalty, alpha=self.alpha, **asdict(choice))
        solution = solve_here_or_on_workers(problem, parameters, checkpoint, start)
        self._adopt(study.source, study.target, evidence.scales(choice.scaling), choice, solution)
        self._picture = draw(evidence, self._affine())
        if not solution.converged:
            warnings.warn(self._shortfall(solution), ConvergenceWarning, stacklevel=4)
        return choice

    def _adopt(
        self, source: Domain, target: Domain, scales: tuple[Scale, Scale], choice: Choice, solution: Solution
    ) -> None:
        self._source, self._target = source, target
        self.verdict_, self._picture = None, None
        self.n_features_in_ = source.width
        self.__dict__.pop("feature_names_in_", None)
        if source.feature_names is not None:
            self.feature_names_in_ = np.array(source.feature_names, dtype=object)
        self.source_mean_, self.source_scale_ = scales[0].offset, scales[0].divisor
        self.target_mean_, self.target_scale_ = scales[1].offset, scales[1].divisor
        self.scaling_, self.gamma_ = choice.scaling, choice.gamma
        self.covariance_weight_, self.ridge_ = choice.covariance_weight, choice.ridge
        self.mapping_, self.objective_, self.residual_ = (
            solution.mapping,
            solution.objective,
            solution.residual,
        )
        self.n_iter_, self.converged_, self._status = (
            solution.n_iter,
            bool(solution.converged),
            solution.status,
        )
        self.history_ = [record._asdict() for record in solution.history]

    def _shortfall(self, solution: Solution) -> str:
        why = {
            "max_iter": f"It stopped at max_iter={self.max_iter}: raise that",
            "stalled": "Rounding allows no further progress: raise tol",
            "constraint_met": "The paper's own rule stopped it: solver='auto' goes on to tol",
        }[solution.status]
        advice = ", or scale the data" if self.scaling_ in ("none", "center") else ""
        found = f"its residual is {solution.residual:.2g}, and tol is {self.tol:g}"
        return f"The map has not converged: {found}. {why}{advice}"

    def _affine(self) -> AffineMap:
        check_is_fitted(self)
        source, target = (
            Scale(self.source_mean_, self.source_scale_),
            Scale(self.target_mean_, self.target_scale_),
        )
        return AffineMap(source, self.mapping_, target)

    def _row_map(self) -> RowMap:
        return RowMap(self._affine(), self.mapping_.shape[1:], np.dtype(np.float64), "Transforming")

    def _source_rows(self, data: Any, name: str, owner: str | None = None) -> Rows:
        check_is_fitted(self)
        return self._source.open(data, name, owner or type(self).__name__, self._target, "source")

    def _target_rows(self, data: Any, name: str, owner: str | None = None) -> Rows:
        check_is_fitted(self)
        return self._target.open(data, name, owner or type(self).__name__, self._source, "target")


def _as_matrix(y: Any) -> Any:
    """Take a vector as a target of one feature, as scikit-learn's PLS does."""
    if isinstance(y, list | tuple) or (hasattr(y, "__array__") and not hasattr(y, "ndim")):
        y = np.asarray(y)
    if getattr(y, "ndim", None) != 1:
        return y
    if isinstance(y, zarr.Array):
        y = da.from_zarr(y)
    return y.to_frame() if hasattr(y, "to_frame") else y[:, None]


def _token(value: Any) -> str:
    """Fingerprint a setting, so that 1 and 1.0 are the same."""
    return fingerprint(float(value) if isinstance(value, int | float | np.number) else value)
