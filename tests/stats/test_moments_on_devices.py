import pickle

import numpy as np
import pytest
from scipy import sparse

from sft_dask.stats.moments import Centred, MomentAccumulator


@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-10), (np.float32, 1e-5)])
def test_sums_on_a_device_give_the_covariance(device, dtype, error):
    """The width takes two panels, the blocks two rounds of corrections, and one block is sparse."""
    rows = (100 + np.random.default_rng(0).standard_normal((300, 520))).astype(dtype)
    first, second = (MomentAccumulator(520, device=device) for _ in range(2))
    for block in np.split(rows[:260], 65):
        first.add(Centred.of(block, single=True))
    for block in (rows[260:270], sparse.csr_array(rows[270:280]), rows[280:]):
        second.add(Centred.of(block, single=True))
    assert not isinstance(first.panels[0], np.ndarray)
    sent = pickle.loads(pickle.dumps(second))
    assert isinstance(sent.panels[0], np.ndarray)
    first.merge(sent)
    covariance = first.finish().covariance
    np.testing.assert_allclose(covariance, np.cov(rows.T.astype(np.float64)), atol=error)
