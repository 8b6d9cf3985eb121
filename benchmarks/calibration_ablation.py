"""What each part of `TransferRegressor` gains: the error without it, over the error with it.

A part stays if it gains 1% on average, or 5% on some suite. The suites and the seeds are those that chose the
defaults. The band changes no value that the regressor predicts, so its path is judged by the error of a PLS
model on spectra that the map has moved back.
"""

import argparse
import warnings
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np
from calibration_peers import Pls
from calibration_suites import SUITES, UNTOUCHED, named
from measuring import record

from sft_dask import SparseFeatureTransformer, TransferRegressor, TransferWarning
from sft_dask.mapping import bands
from sft_dask.pipeline import regressor, stages
from sft_dask.pipeline.map import fit_map
from sft_dask.regression import prior_route, ridge_calibration, routes, source_calibration, training

NEVER = 1e-300
PARTS = {
    **{f"route {name}": patch.dict(training.ROUTE_ODDS, {name: NEVER}) for name in training.ROUTE_ODDS},
    **{name: patch.dict(prior_route.ODDS, {name: NEVER}) for name in prior_route.ODDS},
    "source derivatives": patch.object(source_calibration, "wavelengths", lambda names: None),
    "source scaling": patch.object(ridge_calibration, "EVEN_SPREADS", np.inf),
    "marginal likelihood": patch.object(routes, "MARGINAL", 0.0),
    **{
        f"power {power}": patch.object(routes, "POWERS", tuple(p for p in routes.POWERS if p != power))
        for power in routes.POWERS
    },
    "local noise": patch.object(prior_route, "LOCAL_NOISE", 0.0),
    "limit on that noise": patch.object(prior_route, "MAX_UNSEEN", 1e30),
    "band path": patch.object(bands, "BAND_PATH", bands.BAND_PATH[:1]),
}


def log_ratios(task, parts, gone):
    """The parts in `gone` are left out on both sides. The passes and the map are made once."""
    paired = named(task, task.paired_source, 0), named(task, task.paired_target, 1)
    inputs, settings = TransferRegressor()._open(
        named(task, task.source, 0), task.y, named(task, task.target, 1), paired, None, None
    )
    statistics = stages.gather_statistics(inputs, settings.needs, 0)
    judged = fit_map(statistics, settings.map)
    whole_source = regressor.pseudo_label(statistics, judged, settings)
    model = Pls(task.source, task.y) if task.alike and "band path" in parts else None

    def errors(of_map, *names):
        with ExitStack() as stack:
            for name in (*gone, *names):
                stack.enter_context(PARTS[name])
            if not of_map:
                anew = any(name.startswith("source") for name in (*gone, *names))
                source = regressor.pseudo_label(statistics, judged, settings) if anew else whole_source
                head = regressor.fit_head(statistics, source, judged, settings).head
                return task.log_errors(head(task.target))
            backwards = SparseFeatureTransformer().fit(*paired[::-1])
            return task.log_errors(model.predict(backwards.transform(named(task, task.target, 1))))

    whole = errors(False)
    unlike = "route map", "power", "marginal"  # these serve features that do not correspond
    idle = unlike if judged.map.band else ("route prior", *prior_route.ODDS, "local", "limit")
    ratios = {name: errors(False, name) - whole for name in parts if not name.startswith((*idle, "band"))}
    return ratios | ({"band path": errors(True, "band path") - errors(True)} if model else {})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder with the data of calibration.py.")
    parser.add_argument(
        "--suites", nargs="*", choices=SUITES, default=[s for s in SUITES if s not in UNTOUCHED]
    )
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=list(PARTS))
    parser.add_argument("--gone", nargs="*", choices=PARTS, default=[], help="Parts to leave out throughout.")
    parser.add_argument("--seeds", type=int, default=2)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", TransferWarning)
    results = defaultdict(dict)
    for suite in arguments.suites:
        tasks = [task for seed in range(arguments.seeds) for task in SUITES[suite](arguments.data, 10 + seed)]
        found = [log_ratios(task, arguments.parts, arguments.gone) for task in tasks]
        for name in set.intersection(*map(set, found)):
            results[name][suite] = np.exp(np.concatenate([each[name] for each in found]).mean())
    record("calibration_ablation", dict(sorted(results.items())))
