"""What a fit is asked for. The estimators' docstrings say what each setting means."""

import os
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from sft_dask.errors import InputError
from sft_dask.io.stores.fingerprints import fingerprint
from sft_dask.numerics.devices import check_device_name
from sft_dask.preprocessing.spec import AUTO, parse_steps, recipe_of
from sft_dask.settings import user_models
from sft_dask.settings.allowed import Allowed
from sft_dask.settings.needs import TARGET_PASSES, Needs
from sft_dask.solver.penalties import PENALTIES
from sft_dask.solver.solve import SOLVERS
from sft_dask.stats.scaling import SCALINGS

ON_FAILED_CHECK = Allowed(("raise", "warn"))
ALLOWED = {
    "penalty": Allowed((*PENALTIES, None)),
    "gamma": Allowed(("auto",), Real),
    "alpha": Allowed((), Real),
    "covariance_weight": Allowed(("auto",), Real),
    "ridge": Allowed(("auto",), Real),
    "scaling": Allowed(("auto", *SCALINGS)),
    "solver": Allowed(SOLVERS),
    "rho": Allowed(("auto",), Real, strict=True),
    "tol": Allowed((), Real),
    "max_iter": Allowed((), Integral, 1),
    "column_blocks": Allowed(("auto",), Integral, 1),
    "match_rows": Allowed(("auto",), Integral),
    "on_failed_check": ON_FAILED_CHECK,
    "metric": Allowed(("cosine", "dot")),
    "random_state": Allowed((), Integral, most=2**32 - 1),
}
PREPARATIONS = ("source_prepare", "target_prepare")
FREE_ON_RESUME = ("checkpoint", "column_blocks", "device", "max_iter", "on_failed_check", "tol")
"""Left out of a checkpoint's identity, as they do not change the problem."""
MIN_MATCHED, MAX_MATCHED = 200, 1_000_000
"""The fewest unpaired rows of a domain that are worth matching, and the most that "auto" matches."""
MIN_PAIRS_TO_MATCH, MAX_PAIRS_PER_FEATURE = 10, 8
"""Fewer pairs cannot check the matches, and more fix the map by themselves."""


@dataclass(eq=False, repr=False)
class MapParameters:
    """The parameters of `SparseFeatureTransformer`, which inherits this constructor."""

    penalty: str | None = "l1"
    _: KW_ONLY
    gamma: float | str = "auto"
    alpha: float = 1.0
    covariance_weight: float | str = 1.0
    ridge: float | str = "auto"
    scaling: str = "auto"
    solver: str = "auto"
    rho: float | str = "auto"
    tol: float = 1e-3
    max_iter: int = 1000
    column_blocks: int | str = "auto"
    device: str = "cpu"
    checkpoint: str | os.PathLike[str] | None = None
    source_prepare: Any = AUTO
    target_prepare: Any = AUTO
    random_state: int = 0
    match_rows: int | str = "auto"
    metric: str = "cosine"
    on_failed_check: str = "raise"


@dataclass(unsafe_hash=True)
class MapSettings(MapParameters):
    @property
    def map(self) -> Self:
        """Every kind of settings has the map's under this name."""
        return self

    @property
    def selects_gamma(self) -> bool:
        return self.gamma == "auto" and self.penalty is not None

    @property
    def selects(self) -> bool:
        """Whether any setting is left to be chosen on held-out pairs."""
        return self.selects_gamma or "auto" in (self.scaling, self.covariance_weight)

    @property
    def most_matched(self) -> int:
        return MAX_MATCHED if self.match_rows == "auto" else int(self.match_rows)

    def matches(self, n_pairs: int, source_width: int, n_source: int, n_target: int) -> bool:
        """Whether matching is tried on inputs of these sizes. Explicit weights ask for the pairs alone."""
        return (
            self.selects_gamma
            and self.alpha > 0
            and self.scaling != "none"
            and MIN_PAIRS_TO_MATCH <= n_pairs <= MAX_PAIRS_PER_FEATURE * source_width
            and min(n_source, n_target, self.most_matched) >= MIN_MATCHED
        )

    @property
    def needs(self) -> Needs:
        return Needs(samples=self.selects)

    def check(self) -> None:
        for name, allowed in ALLOWED.items():
            allowed.check(name, getattr(self, name))
        check_device_name(self.device)
        if self.alpha == 0 and self.covariance_weight == 0:
            raise InputError("alpha and covariance_weight are both 0, which leaves nothing to fit")
        if not isinstance(self.checkpoint, str | os.PathLike | None):
            raise InputError(f"checkpoint must be a path, a URL or None, not {self.checkpoint!r}")
        for name in PREPARATIONS:
            parse_steps(getattr(self, name), name)

    def identity(self) -> dict[str, str]:
        """Fingerprint each setting that a checkpoint depends on, so that 1 and 1.0 are the same.

        Steps that "auto" chooses show in the fingerprints of the inputs.
        """
        unset = [name for name in PREPARATIONS if recipe_of(getattr(self, name)) == AUTO]
        return {
            name: fingerprint(float(value) if isinstance(value, int | float | np.number) else value)
            for name, value in (vars(self) | dict.fromkeys(unset)).items()
            if name not in FREE_ON_RESUME
        }


@dataclass(frozen=True)
class _WithMap:
    transformer: MapSettings | None = None
    _: KW_ONLY
    source_model: Any = None
    on_failed_check: str = "raise"

    @property
    def map(self) -> MapSettings:
        return self.transformer or MapSettings()

    def check(self) -> None:
        self.map.check()
        ON_FAILED_CHECK.check("on_failed_check", self.on_failed_check)
        user_models.check_source_model(self.source_model, self.map.source_prepare)


@dataclass(frozen=True)
class ClassifierSettings(_WithMap):
    classifier: Any = None
    refine: str | bool = "auto"

    @property
    def refines(self) -> bool:
        return self.classifier is None if self.refine == "auto" else bool(self.refine)

    @property
    def needs(self) -> Needs:
        passes = TARGET_PASSES * self.refines
        return Needs(samples=True, training_rows=self.classifier is not None, target_passes=passes)

    def check(self) -> None:
        super().check()
        user_models.check_classifier(self.classifier)
        if not isinstance(self.refine, bool | np.bool_ | None) and self.refine != "auto":
            raise InputError(f"refine must be 'auto', True or False, not {self.refine!r}")

    def identity(self) -> dict[str, str]:
        # Nothing that a checkpoint keeps depends on the source model.
        own = {name: fingerprint(repr(getattr(self, name))) for name in ("classifier", "refine")}
        return self.map.identity() | own


@dataclass(frozen=True)
class RegressorSettings(_WithMap):
    regressor: Any = None
    source_error: Any = None

    @property
    def needs(self) -> Needs:
        return Needs(samples=True, training_rows=self.regressor is not None, values=True)

    def check(self) -> None:
        super().check()
        user_models.check_regressor(self.regressor)
        user_models.check_fitted_regressor(self.source_model)
        if self.source_error is not None:
            for error in np.ravel(self.source_error).tolist() or [None]:
                Allowed((), Real).check("source_error", error)

    def identity(self) -> dict[str, str]:
        """Only the passes and the map are kept, and they depend on no more than this."""
        return self.map.identity() | {"needs": fingerprint(self.needs.training_rows), "task": "regression"}


@dataclass(frozen=True)
class BaselineSettings:
    method: str
    scaling: str
    regularization: float
    random_state: int
    on_failed_check: str = "raise"

    @property
    def map(self) -> MapSettings:
        return MapSettings(random_state=self.random_state)

    @property
    def needs(self) -> Needs:
        return Needs(training_rows=True)

    def check(self) -> None:
        self.map.check()
        ON_FAILED_CHECK.check("on_failed_check", self.on_failed_check)
        Allowed(SCALINGS).check("scaling", self.scaling)
        Allowed((), Real, strict=True).check("regularization", self.regularization)


FitSettings = MapSettings | ClassifierSettings | RegressorSettings
