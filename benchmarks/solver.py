"""The default solver against plain Algorithm 1, and against lasso solvers.

Each side gets one BLAS thread. Against Algorithm 1, the figure is the time of a whole `fit` that reaches its
objective to within 0.01%.
"""

import argparse
import itertools
import statistics
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from measuring import median_time, record, timed
from sklearn.linear_model import Lasso
from threadpoolctl import threadpool_limits

import algorithm_one as oracle  # isort: skip
from problems import digits_task, fit_map, matrices, standardised  # isort: skip

from sft_dask import SparseFeatureTransformer
from sft_dask.data import load_digits, split_rows

MARGIN = 1.0001


def banking(data):
    file = np.load(data / "banking77.npz")
    source, target = file["minilm"], file["mpnet"]
    paired, labelled, rest = split_rows(file["y"], 300, 20, 0)
    rows = {"source": source[labelled], "target": target[rest]}
    return standardised(rows | {"paired_source": source[paired], "paired_target": target[paired]})


def office(data, source, target):
    """Fifty pairs come from each domain, and the rest of each is unpaired."""
    file, rng = np.load(data / "office_caltech.npz"), np.random.default_rng(0)
    domains = list(dict.fromkeys(name.split("_")[0] for name in (source, target)))
    orders = {domain: rng.permutation(len(file[f"{domain}_surf"])) for domain in domains}
    share, task = 100 // len(domains), {}
    for side, name in (("source", source), ("target", target)):
        own, view = name.split("_")
        task[side] = file[name][orders[own][share:]]
        task[f"paired_{side}"] = np.vstack([file[f"{each}_{view}"][orders[each][:share]] for each in domains])
    return standardised(task)


def time_to(objective, task, **settings):
    """Find the max_iter from which the objective is reached, then time that fit."""

    def fit(max_iter):
        return fit_map(
            SparseFeatureTransformer(scaling="none", tol=1e-12, max_iter=max_iter, **settings), task
        )

    for most in (8, 40, 256, 1024):
        reached = [step["objective"] <= objective * MARGIN for step in fit(most).history_]
        if any(reached):
            needed = next(
                n for n in itertools.count(reached.index(True) + 1) if fit(n).objective_ <= objective * MARGIN
            )
            return {"iterations": needed, "seconds": median_time(partial(fit, needed), 5)}
    raise SystemExit("the objective was not reached")


def against_algorithm_one(data, repeats):
    digits, ratios = load_digits(), []
    for name, task, penalty, gamma in (
        ("digits, fac to pix", standardised(digits_task(digits, "fac", "pix")), "l1", 0.1),
        ("digits, pix to fac", standardised(digits_task(digits, "pix", "fac")), "l12", 1.0),
        ("office, SURF to ResNet", office(data, "amazon_surf", "webcam_resnet18"), "l1", 0.1),
        ("banking, MiniLM to MPNet", banking(data), "l1", 1.0),
    ):
        problem = (*matrices(task), penalty, gamma)
        runs = [timed(partial(oracle.algorithm_one, *problem)) for _ in range(repeats)]
        baseline = statistics.median(seconds for seconds, _ in runs)
        ours = time_to(oracle.objective(runs[0][1], *problem), task, penalty=penalty, gamma=gamma)
        ratios.append(baseline / ours["seconds"])
        record("solver", {name: ours | {"baseline_seconds": baseline, "ratio": ratios[-1]}})
    record("solver", {"geometric_mean": statistics.geometric_mean(ratios)})


def against_lasso(data, repeats):
    import skglm

    task = banking(data)
    Ps, Pt = np.asfortranarray(task["paired_source"]), task["paired_target"]
    problem, strength = (*matrices(task), "l1", 1.0, 1.0, 0.0), 1 / len(Ps)
    best = fit_map(SparseFeatureTransformer(scaling="none", gamma=1.0, covariance_weight=0, tol=1e-6), task)
    found = {"sft_dask": time_to(best.objective_, task, gamma=1.0, covariance_weight=0)["seconds"]}

    def scikit(tol):
        return (
            Lasso(strength, fit_intercept=False, precompute=True, tol=tol, max_iter=10**5).fit(Ps, Pt).coef_.T
        )

    def by_column(tol):
        model = skglm.Lasso(strength, fit_intercept=False, tol=tol / 100)
        return np.column_stack([model.fit(Ps, column).coef_ for column in Pt.T])

    skglm.Lasso(strength, fit_intercept=False).fit(Ps, Pt[:, 0])  # compiling is not counted
    for name, peer in (("scikit-learn", scikit), ("skglm", by_column)):
        for tol in (1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5):  # each peer gets its loosest tol that suffices
            found[name], mapping = timed(lambda peer=peer, tol=tol: peer(tol))
            if oracle.objective(mapping, *problem) <= best.objective_ * MARGIN:
                break
        else:
            raise SystemExit(f"{name} did not reach the objective")
    record("solver", {"lasso_seconds": found})


def objectives(data, repeats):
    """With the default tol, how far above (+) or below (-) Algorithm 1's objective each digits task ends."""
    digits = load_digits()
    for penalty, gamma in (("l1", 0.1), ("l12", 1.0)):
        found = {}
        for views in itertools.permutations(("fou", "fac", "kar", "pix"), 2):
            task = standardised(digits_task(digits, *views))
            problem = (*matrices(task), penalty, gamma)
            fitted = fit_map(SparseFeatureTransformer(penalty, gamma=gamma, scaling="none"), task)
            excess = fitted.objective_ / oracle.objective(oracle.algorithm_one(*problem), *problem) - 1
            found[" to ".join(views)] = [100 * excess, fitted.n_iter_, fitted.residual_]
        record("solver", {f"percent over Algorithm 1, iterations and residual, {penalty}": found})


PARTS = {
    "objectives": objectives,
    "baseline": against_algorithm_one,
    "lasso": against_lasso,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--repeats", type=int, default=1)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        for part in arguments.parts:
            PARTS[part](arguments.data, arguments.repeats)
