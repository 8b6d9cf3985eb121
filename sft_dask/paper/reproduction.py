"""One experiment as a sweep: a trial for each task, run and method."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import groupby, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sft_dask.baselines.methods import BASELINES, REGULARIZATION
from sft_dask.classification.svm import train_svm
from sft_dask.inputs.opening import labelled_roles, open_inputs
from sft_dask.inputs.statistics import LabelledStatistics
from sft_dask.io.archives import archive
from sft_dask.io.stores.fingerprints import fingerprint
from sft_dask.numerics.linalg import ridge_map
from sft_dask.paper.protocols import Protocol, Split
from sft_dask.pipeline.map import solve_map
from sft_dask.pipeline.stages import gather_statistics, learn
from sft_dask.settings.fit import ALLOWED, BaselineSettings, MapSettings
from sft_dask.settings.needs import Needs
from sft_dask.sweeps.folder import Folder, key_of
from sft_dask.sweeps.grid import describe
from sft_dask.sweeps.runner import Batch, Ledger, quietly

GAMMAS = (0.01, 0.1, 1.0)
SFT: dict[str, dict[str, Any]] = {
    "sft-nocov": {"covariance_weight": 0.0},
    # Without pairs every rotation of the map fits alike, so iterations cost much and leave it at chance.
    "sft-nopara": {"alpha": 0.0, "max_iter": 25},
    "sft-nosparse": {"penalty": None, "gamma": 0.0},
    "sft-l1": {},
    "sft-l12": {"penalty": "l12"},
}
PLAIN: dict[str, Any] = {"penalty": "l1", "alpha": 1.0, "covariance_weight": 1.0, "ridge": 0.0}


class Cell(NamedTuple):
    run: int
    task: str
    method: str
    weights: Mapping[str, float]


class Reproduction:
    """Making one checks the folder, and writes nothing. More runs widen it."""

    def __init__(
        self, protocol: Protocol, runs: int, out: archive.Path, solver: str = "auto", overwrite: bool = False
    ) -> None:
        ALLOWED["solver"].check("--solver", solver)
        self.protocol, self.runs = protocol, runs
        self.settings: dict[str, Any] = {"scaling": protocol.scaling, "solver": solver, "rho": protocol.rho}
        identity = {"the command": f"reproduce {protocol.name}", "the data": fingerprint(protocol.arrays)}
        identity |= self.settings
        cells = map(Cell._make, product(range(runs), protocol.tasks, protocol.methods, protocol.variants))
        self.cells = {key_of(identity, cell): cell for cell in cells}
        described = {key: describe(_columns(cell)) for key, cell in self.cells.items()}
        self.folder = Folder(out, identity, described, overwrite)

    def run(self) -> pd.DataFrame:
        """Run the trials that the folder lacks, and return a row for each trial."""
        self.folder.begin()
        ledger = Ledger(self.folder)
        ledger.run(self._batches([key for key in self.cells if key not in ledger.records]))
        table = pd.DataFrame([ledger.records[key] | _columns(cell) for key, cell in self.cells.items()])
        weights = dict.fromkeys([*self.protocol.variants[0], "gamma"])
        columns = ["task", "method", "run", "accuracy", *weights, "converged", "seconds", "status", "error"]
        return table.reindex(columns=columns)

    def _batches(self, keys: list[str]) -> Iterator[Batch]:
        for (run, task), group in groupby(keys, lambda key: self.cells[key][:2]):
            split = self.protocol.tasks[task](run)
            trials = {key: partial(run_cell, self.cells[key], self.settings) for key in group}
            yield (split, statistics_of(split)), trials


def statistics_of(split: Split) -> LabelledStatistics:
    data = labelled_roles(split.labelled, split.labels, split.target, split.paired, split.unlabelled)
    with quietly():
        statistics = gather_statistics(open_inputs(data, {}, MapSettings()), Needs(), 0)
    return replace(statistics.with_labels(), source_rows=None, target_rows=None)


def run_cell(
    cell: Cell, settings: Mapping[str, Any], shared: tuple[Split, LabelledStatistics]
) -> dict[str, Any]:
    split, statistics = shared
    if cell.method in BASELINES:
        baseline = BaselineSettings(cell.method, settings["scaling"], REGULARIZATION, cell.run, "warn")
        labeller = learn(statistics, baseline).labeller
        return {"accuracy": _percent(labeller(split.target), split.truth)}
    fixed = {**PLAIN, **settings, **SFT[cell.method], **cell.weights, "random_state": cell.run}
    pairs = statistics.sufficient.pairs
    gram, cross, _ = pairs.products(*statistics.sufficient.scales(fixed["scaling"]))
    start = ridge_map(gram, cross, fixed["rho"], pairs.count) if fixed["alpha"] else None
    if fixed.get("solver") != "paper":
        fixed["rho"] = "auto"
    candidates = []
    for gamma in [fixed["gamma"]] if "gamma" in fixed else GAMMAS:
        fitted = solve_map(statistics, replace(MapSettings(**fixed), gamma=gamma), start=start)
        mapped = fitted.affine.source.apply(split.labelled) @ fitted.affine.mapping
        candidates.append((train_svm(mapped, split.labels, cell.run), fitted))
    svm, fitted = max(candidates, key=lambda candidate: candidate[0].accuracy)
    predicted = svm.predict(fitted.affine.target.apply(split.target))
    return {
        "accuracy": _percent(predicted, split.truth),
        "gamma": fitted.choice.gamma,
        "converged": bool(fitted.solution.converged),
    }


def _percent(predicted: np.ndarray, truth: np.ndarray) -> float:
    return 100 * float(np.mean(predicted == truth))


def _columns(cell: Cell) -> dict[str, Any]:
    return {"task": cell.task, "method": cell.method, "run": cell.run, **cell.weights}
