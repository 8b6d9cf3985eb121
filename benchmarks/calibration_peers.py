"""The field's ways to move a PLS calibration, each at several settings, and those of the package pynir."""

import numpy as np
from pynir.CalibrationTransfer import BS, PDS, SST
from sklearn.cross_decomposition import PLSRegression
from sklearn.model_selection import KFold

MAX_COMPONENTS = 15
PENALTIES = (1e-4, 1e-3, 1e-2, 1e-1, 1.0)
"""In units of the mean squared length of a centred row."""


def components(rows, values):
    """Choose the number of PLS components by 5-fold cross-validation. One fit gives all the smaller ones."""
    most, errors = min(MAX_COMPONENTS, rows.shape[1]), 0
    for kept, held in KFold(5).split(rows):
        model = PLSRegression(most, scale=False).fit(rows[kept], values[kept])
        steps = np.cumsum(model.transform(rows[held]) * model.y_loadings_[0], axis=1)
        errors += ((values[kept].mean() + steps - values[held, None]) ** 2).sum(axis=0)
    return int(np.argmin(errors)) + 1


class Pls:
    """Unscaled PLS for each column of y."""

    def __init__(self, rows, y, counts=None):
        self.counts = counts or [components(rows, values) for values in y.T]
        pairs = zip(self.counts, y.T, strict=True)
        self.models = [PLSRegression(count, scale=False).fit(rows, values) for count, values in pairs]

    def predict(self, rows):
        return np.column_stack([model.predict(np.asarray(rows)) for model in self.models])


def ridge(rows, outputs, penalty, queries):
    centred = rows - rows.mean(axis=0)
    kernel = centred @ centred.T
    dual = np.linalg.solve(
        kernel + penalty * kernel.trace() / len(rows) * np.eye(len(rows)), outputs - outputs.mean(axis=0)
    )
    return (queries - rows.mean(axis=0)) @ centred.T @ dual + outputs.mean(axis=0)


def piecewise(new, old, penalty, queries):
    """Piecewise direct standardisation, with windows of 5."""
    windows = [slice(max(place - 2, 0), place + 3) for place in range(old.shape[1])]
    return np.column_stack(
        [ridge(new[:, w], column, penalty, queries[:, w]) for w, column in zip(windows, old.T, strict=True)]
    )


def space_transformation(new, old, rank, queries):
    width, means = old.shape[1], (old.mean(axis=0), new.mean(axis=0))
    axes = np.linalg.svd(np.hstack([old - means[0], new - means[1]]), full_matrices=False)[2][:rank]
    centred = queries - means[1]
    return (
        means[0] + centred + centred @ np.linalg.pinv(axes[:, width:]) @ (axes[:, :width] - axes[:, width:])
    )


def predictions(task, model):
    """Return each peer's predictions for the target rows. A name ends with its setting, after a colon."""
    old, new, rows = task.paired_source, task.paired_target, task.target
    taught = model.predict(old)
    # For a linear model, ridge on the pairs as the model labels them gives these same predictions.
    found = {f"direct standardisation: {p:g}": model.predict(ridge(new, old, p, rows)) for p in PENALTIES}
    if not task.alike:
        return found
    new, rows = (np.array([np.interp(*task.axes, row) for row in side]) for side in (new, rows))
    gap = (old - new).mean(axis=0)
    found |= {"no transfer": model.predict(rows), "mean difference": model.predict(rows + gap)}
    for p in PENALTIES[:4]:
        found[f"piecewise direct standardisation: {p:g}"] = model.predict(piecewise(new, old, p, rows))
        found[f"ridge correction: {p:g}"] = model.predict(rows) + ridge(
            new, taught - model.predict(new), p, rows
        )
    for rank in (2, 4, 8):
        found[f"spectral space transformation: {rank}"] = model.predict(
            space_transformation(new, old, rank, rows)
        )
        found[f"pynir SST: {rank}"] = model.predict(SST(rank).fit(old, new).transform(rows))
        axes = np.linalg.svd(old - new - gap, full_matrices=False)[2][:rank]
        projected = Pls(task.source - task.source @ axes.T @ axes, task.y)
        found[f"projecting out the differences: {rank}"] = projected.predict(rows + gap)
    stacked = np.vstack([task.source, task.source.mean(axis=0) + old - new - gap])
    values = np.vstack([task.y, np.tile(task.y.mean(axis=0), (len(old), 1))])
    found["PLS with the differences: same components"] = Pls(stacked, values, model.counts).predict(
        rows + gap
    )
    found["PLS with the differences: chosen again"] = Pls(stacked, values).predict(rows + gap)
    columns = zip(taught.T, model.predict(new).T, found["no transfer"].T, strict=True)
    found["pynir slope and bias"] = np.hstack([BS().fit(a, b).transform(c) for a, b, c in columns])
    for half in (0, 1, 7):  # its default is 7
        moved = PDS(halfWindowSize=half).fit(old, new).transform(rows)
        found[f"pynir PDS: half window {half}"] = model.predict(moved)
    return found
