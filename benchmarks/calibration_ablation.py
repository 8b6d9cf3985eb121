"""What each part of `TransferRegressor` gains: the error without it, over the error with it.

A part stays if it gains 1% on average, or 5% on some suite. The seeds are some that chose the defaults,
and spectra keep every second wavelength, for speed. The band changes no value that the regressor predicts, so
its path is judged by the error of a PLS model on spectra that the map has moved back.
"""

import argparse
import warnings
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from calibration_peers import Pls
from calibration_suites import SUITES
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


def log_ratios(task):
    """The passes and the map are made once."""
    source, target, paired = task.frames(step=2)
    inputs, settings = TransferRegressor()._open(source, task.y, target, paired, None, None)
    statistics = stages.gather_statistics(inputs, settings.needs, 0)
    judged = fit_map(statistics, settings.map)
    whole_source = regressor.pseudo_label(statistics, judged, settings)
    model = Pls(np.asarray(source), task.y) if task.alike else None

    def errors(name="", of_map=False):
        with PARTS.get(name, nullcontext()):
            if of_map:
                backwards = SparseFeatureTransformer().fit(*paired[::-1])
                return task.log_errors(model.predict(backwards.transform(target)))
            old = regressor.pseudo_label(statistics, judged, settings) if "source" in name else whole_source
            head = regressor.fit_head(statistics, old, judged, settings).head
            return task.log_errors(head(np.asarray(target)))

    unlike = "route map", "power", "marginal"  # these serve features that do not correspond
    idle = unlike if judged.map.band else ("route prior", *prior_route.ODDS, "local", "limit")
    whole = errors()
    ratios = {name: errors(name) - whole for name in PARTS if not name.startswith((*idle, "band"))}
    return ratios | ({"band path": errors("band path", True) - errors(of_map=True)} if model else {})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder with the data of calibration.py.")
    data = parser.parse_args().data
    warnings.simplefilter("ignore", TransferWarning)
    for suite, tasks in SUITES.items():
        found = [log_ratios(task) for seed in (10, 11) for task in tasks(data, seed)]
        logs = pd.concat(map(pd.DataFrame, found)).reindex(columns=list(PARTS)).fillna(0)
        record("calibration_ablation", {suite: np.exp(logs.mean()).to_dict()})
