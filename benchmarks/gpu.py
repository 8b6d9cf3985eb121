"""A GPU against all of the machine's CPU cores, on a square map, and against himalaya's lasso on that GPU."""

import argparse
import warnings

import numpy as np
from measuring import record, timed
from scaling import fit, views

from sft_dask.numerics.devices import to_device, to_numpy

GAMMA, MARGIN = 1.0, 1.0001


def against_cpu(data, device):
    fit(data, device=device, max_iter=2)  # the first use of a GPU loads its libraries
    (slow, _, expected), (fast, _, found) = fit(data), fit(data, device=device)
    return {
        "cpu_seconds": slow,
        "seconds": fast,
        "speed_up": slow / fast,
        "residual": found.residual_,
        "objective_over_cpu": found.objective_ / expected.objective_,
        "map_difference": np.linalg.norm(found.mapping_ - expected.mapping_)
        / np.linalg.norm(expected.mapping_),
    }


def against_himalaya(data, device):
    """Each side gets the loosest tol that brings it within 0.01% of the optimum."""
    from himalaya.backend import set_backend
    from himalaya.lasso import solve_sparse_group_lasso

    set_backend("torch_cuda")
    best = fit(data, covariance_weight=0, tol=1e-5, device=device)[2]
    Ps, Pt = (
        (data[0][0] - best.source_mean_) / best.source_scale_,
        (data[0][1] - best.target_mean_) / best.target_scale_,
    )

    def ours(tol):
        return fit(data, covariance_weight=0, tol=tol, device=device)[2].mapping_

    def peer(tol):
        rows = (to_device(side.astype(np.float32), device) for side in (Ps, Pt))
        weights = {"l21_reg": 0.0, "l1_reg": GAMMA / len(Ps)}
        return to_numpy(
            solve_sparse_group_lasso(*rows, **weights, tol=tol, max_iter=10**4, progress_bar=False)
        )

    def seconds(solver):
        for tol in (1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 1e-6):
            taken, A = timed(lambda tol=tol: solver(tol))
            if ((Ps @ A - Pt) ** 2).sum() / 2 + GAMMA * np.abs(A).sum() <= MARGIN * best.objective_:
                return taken
        return None

    return {"seconds": seconds(ours), "himalaya_seconds": seconds(peer)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--width", type=int, default=4096)
    parser.add_argument("--himalaya", action="store_true", help="it needs: pip install himalaya")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    problem, found = views(given.width), {"device": given.device, "width": given.width}
    found["solve"] = against_cpu(problem, given.device)
    if given.himalaya:
        found["lasso"] = against_himalaya(problem, given.device)
    record("gpu", found)
