import os
import subprocess
from pathlib import Path

import pytest
from processes import Programs


def pytest_configure():
    if "SFT_DASK_TOOLS" not in os.environ:
        raise pytest.UsageError("these tests need namespaces of their own: run make test-deploy")


@pytest.fixture(scope="session")
def deploy():
    return Path(__file__).parents[2] / "deploy"


@pytest.fixture
def programs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Programs(tmp_path) as running:
        yield running


@pytest.fixture(scope="module")
def certificates(deploy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys") / "certificates"
    subprocess.run([deploy / "make-certificates.sh", folder, "cluster", "alice"], check=True)
    return folder
