"""The rules that steer the fast ADMM, on readings that are made up."""

import numpy as np

from sft_dask.solver.controls import Controls
from sft_dask.solver.fast_steps import Reading


def test_momentum_keeps_building_along_a_valley_where_dropping_it_gains_nothing():
    controls, momenta = Controls(1.0, 1.0, 1.0, False, 1.0, objective=1000.0, residual=0.005), []
    for step in range(1, 400):
        controls.accept(Reading(1000 - 0.01 * step, 0, (0.005 * 0.998**step) ** 2, 1, 1, 1, 0), 1.0, 1e-3)
        momenta.append(controls.momentum)
    assert 0 < momenta.count(0) < 10
    assert np.median(momenta) > 0.95
