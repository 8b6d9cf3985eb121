"""Check the transformer's parameters before any data is read."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from sft_dask.core.penalties import PENALTIES
from sft_dask.core.scaling import SCALINGS
from sft_dask.errors import InputError, suggestion
from sft_dask.fitting.preparation import parse_steps
from sft_dask.solver.solve import DRIVERS


@dataclass(frozen=True)
class Allowed:
    """The words that a parameter takes, and any numbers: from `least`, or above it if `strict`."""

    words: tuple[str | None, ...] = ()
    number: type | None = None
    least: float = 0
    strict: bool = False
    most: float = math.inf

    def check(self, name: str, value: Any) -> None:
        if value is None or isinstance(value, str):
            if value in self.words:
                return
        elif self.number and isinstance(value, self.number) and not isinstance(value, bool):
            number: Any = value
            if (
                number <= self.most
                and math.isfinite(number)
                and (number > self.least or (number == self.least and not self.strict))
            ):
                return
        options = [repr(word) for word in self.words]
        if self.number:
            kind = "an integer" if self.number is Integral else "a number"
            options.append(f"{kind} {'above' if self.strict else 'of at least'} {self.least:g}")
            options[-1] += f" and at most {self.most}" * (self.most < math.inf)
        hint = suggestion(value, filter(None, self.words)) if isinstance(value, str) else ""
        raise InputError(f"{name} must be {' or '.join(options)}, not {value!r}{hint}")


ALLOWED = {
    "penalty": Allowed((*PENALTIES, None)),
    "gamma": Allowed(("auto",), Real),
    "alpha": Allowed((), Real),
    "covariance_weight": Allowed(("auto",), Real),
    "ridge": Allowed(("auto",), Real),
    "scaling": Allowed(("auto", *SCALINGS)),
    "solver": Allowed(tuple(DRIVERS)),
    "rho": Allowed(("auto",), Real, strict=True),
    "tol": Allowed((), Real),
    "max_iter": Allowed((), Integral, 1),
    "column_blocks": Allowed(("auto",), Integral, 1),
    "random_state": Allowed((), Integral, most=2**32 - 1),
}


def check_parameters(parameters: Mapping[str, Any]) -> None:
    for name, allowed in ALLOWED.items():
        allowed.check(name, parameters[name])
    if parameters["alpha"] == 0 and parameters["covariance_weight"] == 0:
        raise InputError("alpha and covariance_weight are both 0, which leaves nothing to fit")
    if not isinstance(parameters["checkpoint"], str | os.PathLike | None):
        raise InputError(f"checkpoint must be a path, a URL or None, not {parameters['checkpoint']!r}")
    for name in ("source_prepare", "target_prepare"):
        parse_steps(parameters[name], name)
