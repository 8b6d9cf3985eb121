"""Whole default fits against the last release, and on one single-thread worker against two.

    python benchmarks/whole_fit.py release atlas wide tokens    # in one process, on data in memory
    python benchmarks/whole_fit.py files atlas wide tokens      # workers, with the large inputs in files
    python benchmarks/whole_fit.py memory atlas wide tokens     # workers, with all inputs on the driver
    python benchmarks/whole_fit.py release suites --data DIR    # one fit of each accuracy suite

Each fit runs in a process of its own, and the sides take turns.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import ExitStack
from pathlib import Path

import anndata
import numpy as np
import zarr
from sklearn.preprocessing import normalize

from sft_dask import SparseFeatureTransformer, TransferClassifier

ROOT, RELEASE = Path(__file__).parents[1], "5a6929f"
INPUTS = ("source", "target", "paired_source", "paired_target", "labels", "truth")


def atlas():
    """30,000 cells a side, of 20,000 genes and 150,000 peaks, and a bridge of 1,000."""
    from cells_at_scale import GENE_READS, GENES, PEAK_READS, TYPES, counts

    rng = np.random.default_rng(0)
    labels, truth, bridge = (rng.integers(0, TYPES, count) for count in (30_000, 30_000, 1000))
    source, paired_source = (counts(types, GENES, GENE_READS, rng) for types in (labels, bridge))
    target, paired_target = (counts(types, 150_000, PEAK_READS, rng) for types in (truth, bridge))
    return source, target, paired_source, paired_target, labels, truth


def wide(widths=(1536, 3072), n_rows=20_000, n_pairs=200, n_classes=10, factors=32):
    """Class centres in a few factors, with unit noise, seen through two matrices, with unit noise again."""
    rng = np.random.default_rng(0)
    labels = rng.integers(n_classes, size=2 * n_rows + n_pairs)
    hidden = rng.standard_normal((n_classes, factors))[labels] + rng.standard_normal((len(labels), factors))
    sides = []
    for number, width in enumerate(widths):
        seen = np.vstack([hidden[number * n_rows :][:n_rows], hidden[-n_pairs:]]).astype("f4")
        signal = seen @ rng.standard_normal((factors, width), "f4")
        sides.append(np.split(signal + rng.standard_normal(signal.shape, "f4"), [n_rows]))
    return sides[0][0], sides[1][0], sides[0][1], sides[1][1], labels[:n_rows], labels[n_rows:-n_pairs]


def tokens():
    """The token vectors of `search.py`, with 300 pairs. Queries and their old vectors stand for labels."""
    from search import MAX_PAIRS, QUERIES, TOKEN_TABLES, token_table

    new, old = map(token_table, TOKEN_TABLES)
    order = np.random.default_rng(0).permutation(len(new))
    asked, paired = order[:QUERIES], order[QUERIES:][:300]
    ours, theirs = np.array_split(order[QUERIES + MAX_PAIRS :], 2)
    return new[ours], old[theirs], new[paired], old[paired], new[asked], old[asked]


def write(job, folder):
    folder.mkdir(exist_ok=True)
    for name, rows in zip(INPUTS, job(), strict=True):
        if isinstance(rows, np.ndarray):
            zarr.create_array(folder / f"{name}.zarr", data=rows, chunks=(1000, *rows.shape[1:]))
        else:
            anndata.AnnData(rows).write_h5ad(folder / f"{name}.h5ad")


def read(path):
    return zarr.open_array(path)[:] if path.suffix == ".zarr" else anndata.read_h5ad(path).X


def fit(job, folder, place, n_workers):
    paths = [next(Path(folder).glob(f"{name}.*")) for name in INPUTS]
    large = map(str if place == "files" else read, paths[:2])
    source, target, *paired, labels, truth = *large, *map(read, paths[2:])
    steps = {"source_prepare": "log1p,normalize,svd:30", "target_prepare": "tfidf,svd:30"}
    model = SparseFeatureTransformer(**steps if job == "atlas" else {})
    with ExitStack() as stack:
        if int(n_workers):
            from measuring import workers

            stack.enter_context(workers(int(n_workers))).run(exec, "from sft_dask import TransferClassifier")
        began, used = time.perf_counter(), time.process_time()
        if job == "tokens":
            model.fit(*paired, X_source=source, X_target=target)
        else:
            model = TransferClassifier(model).fit(source, labels, X_target=target, paired=tuple(paired))
        found = {"seconds": time.perf_counter() - began, "driver_cpu_seconds": time.process_time() - used}
        if job != "tokens":
            return found | {"accuracy": 100 * model.score(target, truth)}
    index = normalize(zarr.open_array(paths[1])[:30_000])
    ours, wanted = (np.argpartition(-rows @ index.T, 10)[:, :10] for rows in (model.transform(labels), truth))
    return found | {"recall": 100 * (ours[:, :, None] == wanted[:, None]).any(axis=2).mean()}


def fit_suites(data):
    import suites

    seconds = {}
    for name in ("digits", *suites.MAIN):  # the first fit also pays for imports, so it is repeated
        task = next(suites.tasks(name, Path(data), 0))
        others = {"X_target": task.X_target, "X_unlabeled": task.X_unlabeled}
        began = time.perf_counter()
        TransferClassifier().fit(
            task.X_source, task.y, paired=(task.paired_source, task.paired_target), **others
        )
        seconds[name] = time.perf_counter() - began
    return seconds


def in_turn(sides, repeats):
    """Run each side's (package folder, arguments), and return the median of each figure."""
    runs = {name: [] for name in sides}
    for _ in range(repeats):
        for name, (package, arguments) in sides.items():
            command = [sys.executable, __file__, "--child", *map(str, arguments)]
            printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(package)})
            runs[name].append(json.loads(printed))
            print(name, runs[name][-1], flush=True)
    return {
        name: {key: statistics.median(run[key] for run in own) for key in own[0]}
        for name, own in runs.items()
    }


def main(given, folder):
    from measuring import record

    archive = subprocess.check_output(["git", "archive", RELEASE, "sft_dask"], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    for job in given.jobs:
        own = [given.data] if job == "suites" else [job, folder / job, given.against]
        if job != "suites" and not (folder / job).exists():
            write(globals()[job], folder / job)
        if given.against == "release":
            own += [0] * (job != "suites")
            sides = {"release": (folder, own), "now": (ROOT, own)}
        else:
            sides = {"one worker": (ROOT, [*own, 1]), "two workers": (ROOT, [*own, 2])}
        found = in_turn(sides, given.repeats)
        slow, fast = found.values()
        ratios = {key: slow[key] / fast[key] for key in (slow if job == "suites" else ["seconds"])}
        record("whole_fit", {f"{job}, {given.against}": found | {"speedup": ratios, "runs": given.repeats}})


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        warnings.simplefilter("ignore")
        print(json.dumps((fit_suites if len(sys.argv) == 3 else fit)(*sys.argv[2:])))
        sys.exit()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("against", choices=["release", "files", "memory"])
    parser.add_argument("jobs", nargs="+", choices=["atlas", "wide", "tokens", "suites"])
    parser.add_argument("--data", help="the folder of data sets, for suites")
    parser.add_argument("--scratch", type=Path, help="a folder that keeps the jobs' inputs between runs")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main(options, options.scratch or Path(temporary))
