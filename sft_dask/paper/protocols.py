"""The tasks of each experiment, and how one run splits their rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import permutations, product

import numpy as np

from sft_dask.data import load_digits, split_rows
from sft_dask.errors import InputError
from sft_dask.paper.datasets import DOMAINS, Arrays, load_office, load_wikipedia
from sft_dask.settings.allowed import Allowed

METHODS = ("cca", "rd-kcca", "sft-nocov", "sft-nopara", "sft-nosparse", "sft-l1", "sft-l12")
TOPICS = (0, 1, 4, 8, 9)
"""Art and architecture, biology, literature, sport and warfare."""
DIRECTIONS = (("image", "text"), ("text", "image"))
OFFICE_ORDER = ((0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1))
ALPHAS, GAMMAS = (0.1, 0.5, 1.0, 2.0, 10.0), (0.01, 0.05, 0.1, 0.5, 1.0)
OVERLAPPING = " overlapping"


@dataclass(frozen=True)
class Split:
    """`truth` holds the target's labels, for scoring only."""

    labelled: np.ndarray
    labels: np.ndarray
    target: np.ndarray
    truth: np.ndarray
    paired: tuple[np.ndarray, np.ndarray]
    unlabelled: np.ndarray | None = None


@dataclass(frozen=True)
class Protocol:
    """Each task gives the split of a run. Each method runs once for each of `variants`, its fixed weights."""

    name: str
    arrays: Arrays
    scaling: str
    tasks: Mapping[str, Callable[[int], Split]]
    methods: tuple[str, ...] = METHODS
    variants: list[dict[str, float]] = field(default_factory=lambda: [{}])
    rho: float = 10.0  # the paper's, which is also the ridge weight of its start


def open_protocol(name: str, data: str | None) -> Protocol:
    Allowed(tuple(PROTOCOLS)).check("the experiment", name)
    return PROTOCOLS[name](data)


def digits(data: str | None) -> Protocol:
    if data is not None:
        raise InputError("--data is not for the digits, which ship with the package")
    arrays = load_digits()

    def split(source: str, target: str, run: int) -> Split:
        return _views_split(arrays, source, target, *split_rows(arrays["y"], 100, 20, run))

    tasks = {f"{s}->{t}": partial(split, s, t) for s, t in permutations(("fou", "fac", "kar", "pix"), 2)}
    return Protocol("digits", arrays, "global", tasks)


def wikipedia(data: str | None) -> Protocol:
    arrays = _wikipedia_arrays(data)
    tasks = {
        f"{source}->{target} {pairs}{OVERLAPPING * overlapping}": partial(
            _wikipedia_split, arrays, source, target, pairs, overlapping
        )
        for overlapping, (source, target), pairs in product((False, True), DIRECTIONS, (100, 150, 200))
    }
    return Protocol("wikipedia", arrays, "global", tasks)


def sensitivity(data: str | None) -> Protocol:
    arrays = _wikipedia_arrays(data)
    tasks = {f"{s}->{t}": partial(_wikipedia_split, arrays, s, t, 150, False) for s, t in DIRECTIONS}
    points = dict.fromkeys([*product(ALPHAS, [1.0]), *product([1.0], GAMMAS)])
    variants = [{"alpha": alpha, "gamma": gamma} for alpha, gamma in points]
    return Protocol("sensitivity", arrays, "global", tasks, ("sft-l1", "sft-l12"), variants)


def office(data: str | None) -> Protocol:
    arrays, deep = load_office(data)
    if min(len(arrays[f"{domain}_y"]) for domain in DOMAINS) < 200:
        raise InputError("--data: each domain needs at least 200 rows")
    tasks = {
        f"{DOMAINS[s]} {views[0]}->{DOMAINS[t]} {views[1]}": partial(
            _office_split, arrays, (DOMAINS[s], DOMAINS[t]), views
        )
        for views, (s, t) in product((("surf", deep), (deep, "surf")), OFFICE_ORDER)
    }
    return Protocol("office", arrays, "standard", tasks, rho=1000.0)


PROTOCOLS = {"digits": digits, "wikipedia": wikipedia, "office": office, "sensitivity": sensitivity}


def _views_split(
    arrays: Arrays, source: str, target: str, paired: np.ndarray, labelled: np.ndarray, rest: np.ndarray
) -> Split:
    Xs, Xt, y = arrays[source], arrays[target], arrays["y"]
    return Split(Xs[labelled], y[labelled], Xt[rest], y[rest], (Xs[paired], Xt[paired]))


def _wikipedia_arrays(data: str | None) -> Arrays:
    arrays = load_wikipedia(data)
    counts = np.bincount(arrays["y"])[list(TOPICS)]
    if counts.min() < 100 or counts.sum() < 700:
        raise InputError(f"--data: the topics {TOPICS} need 100 rows each, and 700 in all")
    return arrays


def _wikipedia_split(
    arrays: Arrays, source: str, target: str, pairs: int, overlapping: bool, run: int
) -> Split:
    """Only the pairs change with `pairs` and `overlapping`. A larger set of them holds the smaller."""
    y, rng = arrays["y"], np.random.default_rng(run)
    topics = [rng.permutation(np.flatnonzero(y == topic)) for topic in TOPICS]
    labelled, rest, others = (
        np.concatenate([rows[part] for rows in topics])
        for part in (slice(20), slice(20, 100), slice(100, None))
    )
    paired = rng.permutation(np.concatenate([labelled, rest]) if overlapping else others)[:pairs]
    return _views_split(arrays, source, target, paired, labelled, rest)


def _office_split(arrays: Arrays, domains: tuple[str, str], views: tuple[str, str], run: int) -> Split:
    source, target = domains
    y, truth = arrays[f"{source}_y"], arrays[f"{target}_y"]
    source_pairs, labelled, unlabelled = split_rows(y, 50, 10 if source == "webcam" else 20, run)
    target_pairs, _, rest = split_rows(truth, 50, 0, run)
    paired = [
        np.vstack([arrays[f"{source}_{view}"][source_pairs], arrays[f"{target}_{view}"][target_pairs]])
        for view in views
    ]
    Xs, Xt = arrays[f"{source}_{views[0]}"], arrays[f"{target}_{views[1]}"]
    return Split(Xs[labelled], y[labelled], Xt[rest], truth[rest], (paired[0], paired[1]), Xs[unlabelled])
