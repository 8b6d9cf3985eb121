"""The points of a search: a full grid, or seeded random draws from lists and distributions."""

import math
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import product
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone

from sft_dask.errors import InputError, suggestion
from sft_dask.io.stores.fingerprints import fingerprint
from sft_dask.preprocessing.spec import frozen
from sft_dask.settings.allowed import Allowed
from sft_dask.settings.fit import PREPARATIONS, ClassifierSettings, FitSettings, MapSettings

SEED = "random_state"
UNSWEPT = ("checkpoint", "device", "on_failed_check", "transformer")
MAX_POINTS = 100_000
Point = dict[str, Any]


@dataclass(frozen=True)
class Range:
    """Uniform in the logarithm, or plain uniform when it starts at 0."""

    low: float
    high: float
    whole: bool = False

    def rvs(self, random_state: np.random.Generator) -> float:
        share = random_state.random()
        value = self.low * (self.high / self.low) ** share if self.low else self.high * share
        return round(value) if self.whole else min(max(float(f"{value:.4g}"), self.low), self.high)


def parameters_of(settings: FitSettings) -> Point:
    """Return every parameter that can be swept. The transformer's go by their plain names."""
    found = vars(settings.map) | vars(settings)
    for name, value in vars(settings).items():
        if name not in vars(settings.map) and hasattr(value, "get_params"):
            found |= {f"{name}__{inner}": item for inner, item in value.get_params().items()}
    return {name: value for name, value in found.items() if name not in UNSWEPT}


def configured(settings: Any, point: Mapping[str, Any]) -> Any:
    """Return a copy with the point's values and no checkpoint."""
    if isinstance(settings, MapSettings):
        values: Point = vars(settings) | dict(point) | {"checkpoint": None}
        return MapSettings(**values | {name: frozen(values[name]) for name in PREPARATIONS})
    of_map = {name: value for name, value in point.items() if name in vars(settings.map)}
    own = {name: clone(point.get(name, value), safe=False) for name, value in vars(settings).items()}
    for name, value in point.items():
        outer, _, inner = name.partition("__")
        if inner:
            own[outer].set_params(**{inner: clone(value, safe=False)})
    return replace(settings, **own | {"transformer": configured(settings.map, of_map)})


def canonical(value: Any) -> Any:
    """Return a JSON value that equal settings share, so that 1 and 1.0 are one trial."""
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) or value.is_integer() else value
    return {"token": fingerprint(value)}


def shown(value: Any) -> Any:
    """Return a value as tables show it: a number, or text."""
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return value if isinstance(value, str | int | float) else " ".join(repr(value).split())


def describe(point: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={shown(value)}" for name, value in point.items())


def search_points(settings: FitSettings, grid: Any, n_random: int | None, seeds: int | None) -> list[Point]:
    """Check the grid, and list its points. Raising `n_random` or `seeds` keeps the earlier points."""
    for name, count in (("n_random", n_random), ("seeds", seeds)):
        Allowed((None,), Integral, 1).check(name, count)
    axes = _axes(settings, grid)
    if not axes and seeds is None:
        raise InputError("grid is empty: give at least one parameter and its values, such as gamma=0.1,1")
    if seeds is not None and SEED in axes:
        raise InputError("seeds sets random_state, which the grid has too. Give one of them")
    ranges = [name for name, values in axes.items() if not isinstance(values, list)]
    if ranges and n_random is None:
        raise InputError(f"grid: {ranges[0]} is a range, which needs a random search (--random or n_random)")
    size = math.inf if ranges else math.prod(map(len, axes.values()))
    if min(size, n_random or size) * (seeds or 1) > MAX_POINTS:
        raise InputError(f"grid has over {MAX_POINTS:,} points. Draw some with --random or n_random")
    first_seed = parameters_of(settings)[SEED]
    if n_random is None or n_random >= size:
        points = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    else:
        points = _draw(axes, n_random, first_seed)
    for name, point in product(ranges, points):
        _check_value(settings, name, point[name])
    if seeds is None:
        return points
    return [point | {SEED: first_seed + step} for point in points for step in range(seeds)]


def plain_name(name: Any) -> str:
    return str(name).replace("-", "_").removeprefix("transformer__")


def _axes(settings: FitSettings, grid: Any) -> dict[str, Any]:
    if not isinstance(grid, Mapping):
        raise InputError(f"grid must map each parameter to its values, not {grid!r}")
    valid = parameters_of(settings)
    axes: dict[str, Any] = {}
    for given, values in grid.items():
        name = plain_name(given)
        if name in axes:
            raise InputError(f"grid has {name} twice")
        if name not in valid:
            if name in parameters_of(ClassifierSettings()):
                raise InputError(f"grid: {name} is a parameter of the classifier, which needs labels")
            if name.startswith("classifier__") and not any(key.startswith("classifier__") for key in valid):
                raise InputError(f"grid: {name} needs a scikit-learn object as the classifier, in Python")
            hint = suggestion(name, valid) or f". The parameters are {', '.join(valid)}"
            raise InputError(f"grid: there is no parameter {given!r} to sweep{hint}")
        if hasattr(values, "rvs"):
            axes[name] = values
            continue
        if isinstance(values, str | Mapping | set | frozenset) or not isinstance(values, Iterable):
            raise InputError(f"grid: {name} must have a list of values, not {values!r}")
        listed = list(values)
        if not listed:
            raise InputError(f"grid: {name} has no values")
        for value in listed:
            _check_value(settings, name, value)
        axes[name] = list({repr(canonical(value)): value for value in listed}.values())
    return axes


def _check_value(settings: FitSettings, name: str, value: Any) -> None:
    """Check a value among defaults. Values that clash only with each other make a failed trial."""
    try:
        if "__" in name:
            _check_with_scikit_learn(getattr(configured(settings, {name: value}), name.partition("__")[0]))
        else:
            configured(type(settings)(), {name: value}).check()
    except ValueError as error:
        raise InputError(f"grid: {error}") from None


def _check_with_scikit_learn(estimator: Any) -> None:
    """`fit` checks the parameters before the data, and a fault in the data is for the trial to find."""
    try:
        estimator.fit(np.empty((0, 1)), np.empty(0))
    except Exception as error:
        if isinstance(error, ValueError) and isinstance(error, TypeError):  # as only a parameter's fault is
            raise


def _draw(axes: Mapping[str, Any], count: int, seed: int) -> list[Point]:
    """Each value has its own stream, so no draw depends on the count or on the order of the axes."""

    def value(name: str, draw: int) -> Any:
        rng = np.random.default_rng([seed, draw, zlib.crc32(name.encode())])
        values = axes[name]
        return values[rng.integers(len(values))] if isinstance(values, list) else values.rvs(random_state=rng)

    points: dict[str, Point] = {}
    for draw in range(100 * count):  # a discrete distribution may have fewer than `count` values
        point = {name: value(name, draw) for name in axes}
        points.setdefault(repr([canonical(item) for item in point.values()]), point)
        if len(points) == count:
            break
    return list(points.values())
