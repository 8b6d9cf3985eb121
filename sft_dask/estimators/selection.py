"""Turn the settings that are "auto" into numbers, without labels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sft_dask.core.summary import Evidence


@dataclass(frozen=True)
class Choice:
    scaling: str
    gamma: float
    covariance_weight: float
    ridge: float


def selects(parameters: Mapping[str, Any]) -> bool:
    """Say whether `choose` will look at the data's samples."""
    return False


def choose(evidence: Evidence, parameters: Mapping[str, Any]) -> Choice:
    """Keep every explicit value. `ridge="auto"` is 0 unless a penalty's gamma is "auto" too."""
    defaults = {"scaling": "global", "gamma": 1.0, "covariance_weight": 1.0, "ridge": 0.0}
    chosen: dict[str, Any] = {
        name: default if parameters[name] == "auto" else parameters[name]
        for name, default in defaults.items()
    }
    return Choice(**chosen)
