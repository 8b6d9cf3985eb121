"""The tasks of annotating cells across assays, from raw counts.

The folder holds `cells/*.h5ad`, each with `obs["cell_type"]`. Files with one prefix hold the same cells.
"""

import re
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import anndata
import numpy as np
from sklearn.metrics import f1_score

LINEAGES = {
    "CD4 T": r"CD4\+ T|T\.CD4",
    "CD8 T": r"CD8\+ T|T\.CD8",
    "B": r"^B",
    "NK": r"^NK",
    "Myeloid": r"[Mm]ono|Myeloid|Dendritic",
}
"""The types that all three laboratories' annotations can be merged into."""
QUERY_CELLS = 2000


@dataclass(frozen=True)
class Task:
    """Four AnnData. Only the reference's labels may train. `batched` tasks have a batch effect."""

    reference: anndata.AnnData
    bridge_rna: anndata.AnnData
    bridge_other: anndata.AnnData
    query: anndata.AnnData
    batched: bool = False

    @property
    def labels(self):
        return self.reference.obs["cell_type"].to_numpy(str)

    @property
    def truth(self):
        return self.query.obs["cell_type"].to_numpy(str)

    def fit(self, model):
        paired = self.bridge_rna, self.bridge_other
        return model.fit(self.reference, self.labels, X_target=self.query, paired=paired)

    def scores(self, predicted):
        """Return accuracy, and macro-F1 over the types that the query has, in percent."""
        f1 = f1_score(self.truth, predicted, labels=np.unique(self.truth), average="macro")
        return {"accuracy": 100 * float(np.mean(self.truth == predicted)), "f1": 100 * float(f1)}


@cache
def load(folder, name):
    cells = anndata.read_h5ad(Path(folder) / "cells" / f"{name}.h5ad")
    cells.obs["cell_type"] = cells.obs["cell_type"].astype(str)
    return cells[~cells.obs["cell_type"].isin(["unknown", "Platelets"])].copy()


def one_experiment(name, n_pairs, folder, rng):
    """Split one experiment at random into a reference, a bridge and a query."""
    assay, n_reference, held = {
        "snare": ("atac", 4000, 2000),
        "tea": ("adt", 750, 500),
        "pitt": ("adt", 400, 300),
    }[name]
    rna, other = load(folder, f"{name}_rna"), load(folder, f"{name}_{assay}")
    order = rng.permutation(len(rna))
    bridge, query = order[n_reference:][:n_pairs], other[order[n_reference + held :]]
    if name == "tea":
        query = _drawn(load(folder, "tea_query_adt"), QUERY_CELLS, rng)
    return Task(*(part.copy() for part in (rna[order[:n_reference]], rna[bridge], other[bridge], query)))


def thinned(folder, rng):
    """Simulate a shallow bridge: it keeps 30% of its counts, times a log-normal factor for each feature."""
    task = one_experiment("snare", 2000, folder, rng)
    for counts in (task.bridge_rna.X, task.bridge_other.X):
        kept = np.minimum(1, 0.3 * rng.lognormal(0, 0.5, counts.shape[1]))
        counts.data[:] = rng.binomial(counts.data.astype(int), kept[counts.indices])
        counts.eliminate_zeros()
    return replace(task, batched=True)


def laboratories(reference, bridge, query, folder, rng):
    """Take the reference and the bridge from two laboratories, each with its own features and spellings."""
    query = _drawn(load(folder, {"tenx": "tenx_adt", "tea": "tea_query_adt"}[query]), QUERY_CELLS, rng)
    rna, adt = load(folder, f"{bridge}_rna"), load(folder, f"{bridge}_adt")
    pairs = rng.permutation(len(rna))[:500]
    parts = [part.copy() for part in (load(folder, f"{reference}_rna"), rna[pairs], adt[pairs], query)]
    for part in parts:
        part.obs["cell_type"] = part.obs["cell_type"].map(_lineage)
    return Task(*parts, batched=True)


def without(make, pattern, parts, folder, rng):
    """Take the types that match a pattern out of some parts of a task, as sorting does."""
    task = make(folder, rng)
    for part in parts:
        cells = getattr(task, part)
        task = replace(task, **{part: cells[~cells.obs["cell_type"].str.contains(pattern)].copy()})
    return task


def _drawn(cells, count, rng):
    return cells[rng.permutation(len(cells))[:count]]


def _lineage(cell_type):
    return next(name for name, pattern in LINEAGES.items() if re.search(pattern, cell_type))


LABORATORIES = {
    f"labs {names}": partial(laboratories, *names.split())
    for names in ("tea pitt tenx", "pitt tea tenx", "pitt tea tea", "tea pitt tea")
}
"""Named by the laboratories of the reference, the bridge and the query."""
MAIN = {
    **{f"snare {n}": partial(one_experiment, "snare", n) for n in (100, 500, 2000)},
    "thinned snare 2000": thinned,
    **{f"tea {n}": partial(one_experiment, "tea", n) for n in (100, 500)},
    "pitt 100": partial(one_experiment, "pitt", 100),
    **LABORATORIES,
}
SORTED = {
    f"T query, {name}": partial(without, make, "[^T]$", ["query"]) for name, make in LABORATORIES.items()
}
"""Tasks in which a correction that forces the data sets to look alike would erase biology."""
REMOVED = {
    f"no {lineage}, {name}": partial(without, make, pattern, ["reference"])
    for lineage, pattern, names in (
        ("glia", "Astro|Oligo|OPC", "snare"),
        ("myeloid", "[Mm]ono|DC|Myeloid", "^(tea|pitt|labs)"),
        ("B", "^B", "^(tea 500|labs)"),
        ("NK", "^NK", "^(tea 500|labs pitt tea tea)"),
    )
    for name, make in MAIN.items()
    if re.search(names, name)
}
"""Tasks whose reference lacks a lineage that the bridge and the query have."""


def task(folder, name, seed):
    return (MAIN | SORTED | REMOVED)[name](folder, np.random.default_rng(seed))
