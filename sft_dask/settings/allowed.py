"""The values that a parameter may take."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from sft_dask.errors import InputError, suggestion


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
            is_enough = number > self.least if self.strict else number >= self.least
            if is_enough and number <= self.most and math.isfinite(number):
                return
        options = [repr(word) for word in self.words]
        if self.number:
            kind = "an integer" if self.number is Integral else "a number"
            options.append(f"{kind} {'above' if self.strict else 'of at least'} {self.least:g}")
            options[-1] += f" and at most {self.most}" * (self.most < math.inf)
        hint = suggestion(value, filter(None, self.words)) if isinstance(value, str) else ""
        raise InputError(f"{name} must be {' or '.join(options)}, not {value!r}{hint}")


def check_coverage(coverage: float) -> float:
    if not isinstance(coverage, Real) or not 0 < coverage < 1:
        raise InputError(f"coverage must be a share between 0 and 1, such as 0.9, not {coverage!r}")
    return float(coverage)
