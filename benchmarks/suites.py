"""Seeded transfer tasks for the accuracy benchmark.

In every task the paired, labelled and target rows are disjoint. `MAIN` and `DEVELOPMENT` were looked at while
the defaults were chosen; `UNTOUCHED` had no part in choosing them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import permutations
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn import datasets
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer


@dataclass(frozen=True)
class Task:
    name: str
    X_source: np.ndarray
    y: np.ndarray
    paired_source: np.ndarray
    paired_target: np.ndarray
    X_target: np.ndarray
    y_target: np.ndarray  # for scoring only
    X_unlabeled: np.ndarray | None = None


Suite = Callable[[Path, np.random.Generator], Iterator[Task]]


@cache
def _arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as file:
        arrays = {key: file[key] for key in file if key != "class_names"}
    return {
        key: array.astype(int if key.split("_")[-1] == "y" else float)
        for key, array in arrays.items()
        if array.dtype.kind != "U"
    }


def _per_class(rows: np.ndarray, y: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The first `count` rows of each class, and the others."""
    taken = np.concatenate([rows[y[rows] == label][:count] for label in np.unique(y[rows])])
    return taken, rows[~np.isin(rows, taken)]


def _split(name, source, target, y, rng, *, pairs, labelled, per_class=None, rarest=1.0) -> Task:
    """Split two views of the same rows. The last class keeps the share `rarest` of its target rows."""
    order = rng.permutation(len(y))
    paired, rest = order[:pairs], order[pairs:]
    known, rest = _per_class(rest, y, labelled)
    if per_class is not None:
        rest = rng.permutation(_per_class(rest, y, per_class)[0])
    rest = rest[rng.random(len(rest)) < rarest ** (y[rest] / y.max())]
    return Task(name, source[known], y[known], source[paired], target[paired], target[rest], y[rest])


def _both_ways(name, first, second, y, rng, **sizes) -> Iterator[Task]:
    yield _split(f"{name} a>b", first, second, y, rng, **sizes)
    yield _split(f"{name} b>a", second, first, y, rng, **sizes)


def with_labelled_target(task: Task, count: int, classes=None) -> tuple[tuple[np.ndarray, np.ndarray], Task]:
    """Take `count` target rows of each class, or of some, out of the task, with their labels."""
    rows = np.arange(len(task.y_target))
    chosen = _per_class(
        rows if classes is None else rows[np.isin(task.y_target, classes)], task.y_target, count
    )[0]
    rest = replace(
        task, X_target=np.delete(task.X_target, chosen, 0), y_target=np.delete(task.y_target, chosen)
    )
    return (task.X_target[chosen], task.y_target[chosen]), rest


def digits(data, rng, *, pairs=100, labelled=20, rarest=1.0, classes=range(10), step=1):
    views = _arrays(data / "mfeat.npz")
    kept = np.isin(views["y"], classes)
    for source, target in list(permutations(["fou", "fac", "kar", "pix"], 2))[::step]:
        rows = views[source][kept], views[target][kept], views["y"][kept]
        yield _split(f"{source}>{target}", *rows, rng, pairs=pairs, labelled=labelled, rarest=rarest)


def wikipedia(data, rng, *, topics=(0, 1, 4, 8, 9), pairs=200, per_class=80):
    views = _arrays(data / "wikipedia.npz")
    kept = np.isin(views["y"], topics)
    for source, target in permutations(["image", "text"]):
        rows = views[source][kept], views[target][kept], views["y"][kept]
        yield _split(f"{source}>{target}", *rows, rng, pairs=pairs, labelled=20, per_class=per_class)


def _office_task(views, rng, home, away, source, target) -> Task:
    y_home, y_away = views[f"{home}_y"], views[f"{away}_y"]
    at_home, abroad = rng.permutation(len(y_home)), rng.permutation(len(y_away))
    known, unlabelled = _per_class(at_home[50:], y_home, 10 if home == "webcam" else 20)
    paired = [
        np.vstack([views[f"{home}_{kind}"][at_home[:50]], views[f"{away}_{kind}"][abroad[:50]]])
        for kind in (source, target)
    ]
    rows = views[f"{home}_{source}"]
    return Task(
        f"{home} {source}>{away} {target}",
        rows[known],
        y_home[known],
        *paired,
        views[f"{away}_{target}"][abroad[50:]],
        y_away[abroad[50:]],
        rows[unlabelled],
    )


def office(data, rng):
    views = _arrays(data / "office_caltech.npz")
    for home, away in permutations(["amazon", "webcam", "caltech"], 2):
        for source, target in permutations(["surf", "resnet18"]):
            yield _office_task(views, rng, home, away, source, target)


def office_dslr(data, rng):
    views = _arrays(data / "office_caltech.npz")
    for home in ("amazon", "webcam"):
        for source, target in permutations(["surf", "resnet18"]):
            yield _office_task(views, rng, home, "dslr", source, target)


def webcam_decaf(data, rng):
    views = _arrays(data / "office_caltech.npz")
    rows = views["webcam_surf"], views["webcam_decaf6"], views["webcam_y"]
    yield from _both_ways("surf, decaf", *rows, rng, pairs=60, labelled=8)


def banking(data, rng, *, pairs=300, labelled=20, intents=77, rarest=1.0):
    views = _arrays(data / "banking77.npz")
    kept = views["y"] < intents
    for source, target in permutations(["minilm", "mpnet"]):
        rows = views[source][kept], views[target][kept], views["y"][kept]
        yield _split(f"{source}>{target}", *rows, rng, pairs=pairs, labelled=labelled, rarest=rarest)


def every_direction(data, rng, *, file, views, pairs, labelled=20):
    arrays = _arrays(data / file)
    for source, target in permutations(views, 2):
        rows = arrays[source], arrays[target], arrays["y"]
        yield _split(f"{source}>{target}", *rows, rng, pairs=pairs, labelled=labelled)


def natural(data, rng, *, file, views, pairs, labelled, rarest=1.0):
    """The labelled rows are a random sample, so the classes are as unequal there as in the target."""
    arrays = _arrays(data / file)
    y = arrays["y"]
    for source, target in permutations(views):
        order = rng.permutation(len(y))
        order = order[rng.random(len(y)) < rarest ** (y[order] / y.max())]
        known, paired, rest, _ = np.split(order, np.cumsum([labelled, pairs, 2000]))
        old, new = arrays[source], arrays[target]
        yield Task(f"{source}>{target}", old[known], y[known], old[paired], new[paired], new[rest], y[rest])


@cache
def _reuters_view(path: Path, width: int) -> np.ndarray:
    weighted = TfidfTransformer(sublinear_tf=False).fit_transform(sparse.load_npz(path))
    return TruncatedSVD(width, random_state=0).fit_transform(weighted).astype(float)


def reuters(data, rng, *, languages=("en", "fr"), widths=(100, 150), pairs=100):
    views = [
        _reuters_view(data / "reuters" / f"{name}.npz", w) for name, w in zip(languages, widths, strict=True)
    ]
    y = np.load(data / "reuters" / "y.npy").astype(int)
    yield from _both_ways(", ".join(languages), *views, y, rng, pairs=pairs, labelled=20)


def column_split(data, rng, *, table, pairs, labelled, halves=False, rarest=1.0):
    """Two views made of disjoint columns of one of scikit-learn's bundled tables."""
    X, y = getattr(datasets, f"load_{table}")(return_X_y=True)
    columns = np.arange(X.shape[1]) if halves else rng.permutation(X.shape[1])
    first, second = (X[:, part] for part in np.array_split(columns, 2))
    yield from _both_ways(table, first, second, y, rng, pairs=pairs, labelled=labelled, rarest=rarest)


def synthetic(data, rng, *, classes, latent, widths, rows, spread, noise, modes=1, bend=False, **sizes):
    """Gaussian clusters (`modes` to a class) seen through two noisy random projections."""
    cluster = rng.integers(classes * modes, size=rows)
    hidden = spread * rng.normal(size=(classes * modes, latent))[cluster] + rng.normal(size=(rows, latent))
    views = []
    for width in widths:
        private = rng.normal(size=(rows, 4)) @ rng.normal(size=(4, width)) / 2
        view = hidden @ rng.normal(size=(latent, width)) / np.sqrt(latent) + noise * private
        view += noise * rng.normal(size=view.shape)
        views.append(np.maximum(view, 0) if bend else view)
    yield from _both_ways("synthetic", *views, cluster % classes, rng, **sizes)


def in_mixed_units(suite: Suite) -> Suite:
    """The same tasks with each feature in a unit of its own, across six orders of magnitude."""

    def tasks(data, rng):
        for task in suite(data, rng):
            source, target = (10 ** rng.uniform(-3, 3, X.shape[1]) for X in (task.X_source, task.X_target))
            yield replace(
                task,
                X_source=task.X_source * source,
                paired_source=task.paired_source * source,
                X_target=task.X_target * target,
                paired_target=task.paired_target * target,
            )

    return tasks


MAIN: dict[str, Suite] = {
    "digits": digits,
    "digits-skewed": partial(digits, rarest=0.1),
    "wikipedia": wikipedia,
    "office": office,
    "banking": banking,
    "cbmc": partial(every_direction, file="cbmc.npz", views=("rna", "adt"), pairs=300),
    "patchseq": partial(every_direction, file="patchseq.npz", views=("rna", "ephys"), pairs=100),
    "landuse": partial(every_direction, file="landuse21.npz", views=("v1", "v2", "v3"), pairs=200),
}

DEVELOPMENT: dict[str, Suite] = {
    "digits, 30 pairs": partial(digits, pairs=30, step=3),
    "digits, mixed units": in_mixed_units(partial(digits, step=3)),
    "8x8 digits, random columns": partial(column_split, table="digits", pairs=100, labelled=20),
    "wine, 6 and 7 columns": partial(column_split, table="wine", pairs=30, labelled=10),
    "reuters en, fr": reuters,
    "banking, 77 pairs": partial(banking, pairs=77),
    "banking, 20 skewed intents": partial(banking, pairs=60, labelled=10, intents=20, rarest=0.2),
    "cbmc, natural shares": partial(natural, file="cbmc.npz", views=("rna", "adt"), pairs=300, labelled=1500),
    "digits, natural shares": partial(
        natural, file="mfeat.npz", views=("fou", "kar"), pairs=100, labelled=300, rarest=0.1
    ),
    "wikipedia, natural shares": partial(
        natural, file="wikipedia.npz", views=("text", "image"), pairs=300, labelled=800, rarest=0.2
    ),
    "synthetic, 40 classes": partial(
        synthetic, classes=40, latent=20, widths=(50, 80), rows=3000, spread=1.0, noise=0.7,
        pairs=150, labelled=10
    ),
    "synthetic, 3 modes a class": partial(
        synthetic, classes=4, latent=6, widths=(8, 20), rows=5000, spread=1.5, noise=0.5, modes=3,
        pairs=2000, labelled=100,
    ),
    "synthetic, 150 classes": partial(
        synthetic, classes=150, latent=40, widths=(96, 128), rows=7000, spread=1.0, noise=0.6, bend=True,
        pairs=300, labelled=8, rarest=0.3,
    ),
    "synthetic, 6 columns, 30 pairs": partial(
        synthetic, classes=4, latent=4, widths=(6, 9), rows=1000, spread=2.0, noise=0.5,
        pairs=30, labelled=15, rarest=0.15,
    ),
}  # fmt: skip

UNTOUCHED: dict[str, Suite] = {
    "breast cancer, 2 classes": partial(column_split, table="breast_cancer", pairs=30, labelled=20),
    "8x8 digits, top and bottom": partial(column_split, table="digits", pairs=200, labelled=20, halves=True),
    "digits 3, 5, 8, 9, 30 pairs": partial(digits, pairs=30, labelled=5, classes=(3, 5, 8, 9), step=2),
    "digits, 1,000 pairs": partial(digits, pairs=1000, step=3),
    "reuters de, it, mixed units": in_mixed_units(partial(reuters, languages=("de", "it"), widths=(60, 40))),
    "reuters es, en, 300 pairs": partial(reuters, languages=("es", "en"), widths=(300, 200), pairs=300),
    "wikipedia, 10 unequal topics": partial(wikipedia, topics=range(10), pairs=500, per_class=None),
    "office to dslr": office_dslr,
    "banking, 2,000 pairs": partial(banking, pairs=2000, labelled=5),
    "webcam, 800 and 4,096 columns": webcam_decaf,
}  # fmt: skip

LARGE: dict[str, Suite] = {
    f"synthetic, {classes} classes, 40,000 rows": partial(
        synthetic, classes=classes, latent=40, widths=(96, 128), rows=40_000, spread=spread, noise=0.6,
        bend=True, pairs=300, labelled=10,
    )
    for classes, spread in ((10, 0.7), (150, 0.9))
}  # fmt: skip

SUITES = MAIN | DEVELOPMENT | UNTOUCHED


def tasks(suite: str, data: Path, seed: int) -> Iterator[Task]:
    """The tasks of one suite, split by `seed`."""
    return (SUITES | LARGE)[suite](data, np.random.default_rng(seed))
