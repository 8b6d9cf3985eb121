import os
from pathlib import Path

import dask
import pytest
import stand_ins
from hypothesis import settings
from processes import Programs

from sft_dask.data import load_digits
from sft_dask.execution.clusters.starting import PATIENT

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data sets that are not ours to ship."""
    folder = Path(os.environ.get("SFT_DASK_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("set SFT_DASK_DATA to the folder of real data sets")
    return folder


@pytest.fixture(scope="session")
def digits():
    return load_digits()


@pytest.fixture(params=["strict", "torch"])
def device(request):
    """Each device that takes a GPU's path without one."""
    if request.param == "torch":
        pytest.importorskip("torch")
    return request.param


@pytest.fixture(scope="session")
def cluster():
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "preload": [stand_ins.__name__]}
    with dask.config.set(PATIENT), LocalCluster(n_workers=2, threads_per_worker=1, **options) as running:
        yield running


@pytest.fixture
def client(cluster):
    """The current client, on two real worker processes."""
    from distributed import Client

    with Client(cluster) as connected:
        yield connected


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    """Programs that all the tests of a file share."""
    with Programs(tmp_path_factory.mktemp("services")) as running:
        yield running


@pytest.fixture(scope="module", autouse=True)
def own_dask_scheduler():
    """Clients change Dask's global default, which must not reach the next file."""
    with dask.config.set(scheduler=None):
        yield
