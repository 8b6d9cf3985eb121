"""Detached jobs, on a scheduler and workers that are programs of their own."""

import json
import os
import signal
import subprocess

import numpy as np
import pytest
from distributed import Client
from problems import fit_map, flags, stored, synthetic
from processes import SFT_DASK, Programs, family, is_gone, until

from sft_dask import SparseFeatureTransformer, load
from sft_dask.cli.main import run
from sft_dask.execution.clusters.detached import ROOT, status_of, submit
from sft_dask.execution.context import in_process, workers_of
from sft_dask.io.archives import archive

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
TASK = {name: rows for name, rows in synthetic().items() if name != "labels"}
SOLVER = {"gamma": 0.1, "scaling": "standard", "tol": 1e-30, "column_blocks": 2}
SOLVER_FLAGS = flags({name: str(value) for name, value in SOLVER.items()})


@pytest.fixture(scope="module")
def remote(services):
    address = services.scheduler()
    for name in ("first", "second"):
        services.worker(name, address)
    with Client(address, set_as_default=False) as client:
        client.wait_for_workers(2)
        yield client


@pytest.fixture
def fit(remote, tmp_path, monkeypatch):
    """The words of a detached fit. Its paths are relative to a folder that the workers are not in."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    paths = {name: os.path.relpath(path) for name, path in stored(TASK, tmp_path).items()}
    return ["fit", *flags(paths), "--out", "model.zarr", "--scheduler", remote.scheduler.address, "--detach"]


def output(capsys, *words, status=0):
    capsys.readouterr()
    assert run(list(words)) == status, capsys.readouterr()
    printed = capsys.readouterr()
    return printed.err if status == 2 else printed.out.strip()


def has_saved_iterations():
    return archive.holds("model.zarr.checkpoint/solving", "checkpoint stage")


def drivers(services):
    workers = [process for name, process in services.started.items() if name != "scheduler"]
    return [child for worker in workers if worker.poll() is None for child in family(worker.pid)[1:]]


def test_a_job_outlives_its_client_and_the_worker_that_drives_it(fit, remote, services, capsys):
    words = [*SFT_DASK, *fit, *SOLVER_FLAGS, "--max-iter", "55"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as submitter:
        job = submitter.stdout.readline().strip()
        submitter.kill()
    until(has_saved_iterations, "the solver saved its state")
    [driver] = drivers(services)
    name = workers_of(remote)[status_of(remote, job).worker]["name"]
    services.started[name].send_signal(signal.SIGKILL)
    until(lambda: is_gone(driver), "the driver followed its worker")
    services.worker("spare", remote.scheduler.address)

    found = json.loads(output(capsys, "status", job, "--wait", "--json"))
    assert (found["state"], found["attempts"]) == ("done", 2)
    log = "\n".join(found["log"])
    assert "Resuming: from" in log and "warning:" in log and "converge" in log
    assert os.path.abspath("model.zarr") in found["result"]  # noqa: PTH100
    with in_process():
        expected = fit_map(SparseFeatureTransformer(max_iter=55, **SOLVER), TASK).mapping_
    np.testing.assert_allclose(load("model.zarr").mapping_, expected, atol=1e-6)
    assert output(capsys, "cancel", job) == f"{job} had already ended: done"


def test_cancel_stops_the_work_and_keeps_the_progress(fit, remote, services, capsys):
    endless = [*fit, *SOLVER_FLAGS, "--max-iter", "1000000"]
    job = output(capsys, *endless)
    until(lambda: has_saved_iterations() and "iteration" in status_of(remote, job).progress, "it iterated")
    assert "running" in output(capsys, "status", job)
    assert f"job {job} is already writing" in output(capsys, *endless, status=2)
    attached = [word for word in endless if word != "--detach"]
    assert f"job {job} is already writing" in output(capsys, *attached, status=2)

    assert output(capsys, "cancel", job) == f"{job} cancelled"
    assert not drivers(services) and has_saved_iterations() and not archive.holds("model.zarr", "model")
    until(
        lambda: not remote.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)),
        "no task is left",
    )
    assert "cancelled" in output(capsys, "status", job, "--wait", status=1)
    assert any(job in line and "cancelled" in line for line in output(capsys, "status").splitlines())


def test_a_failure_on_the_cluster_is_reported(fit, tmp_path, capsys):
    np.save("gaps.npy", np.where(np.arange(600)[:, None] == 77, np.nan, TASK["target"]))
    job = output(capsys, *fit, "--target", "gaps.npy")
    shown = output(capsys, "status", job, "--wait", status=1)
    assert "failed" in shown and "--target contains NaN at row 77" in shown and "Traceback" not in shown


def test_bad_requests_are_refused_before_anything_is_submitted(fit, remote, capsys):
    where = ["--scheduler", remote.scheduler.address]
    before = output(capsys, "status", "--json", *where)
    assert "--detach needs --scheduler" in output(capsys, *fit[:-3], "--detach", status=2)
    assert "absent.npy does not exist" in output(capsys, *fit, "--target", "absent.npy", status=2)
    assert "Give --scheduler" in output(capsys, "status", "fit-0", status=2)
    assert "has no job 'fit-0'" in output(capsys, "cancel", "fit-0", *where, status=2)
    assert output(capsys, "status", "--json", *where) == before


def test_a_job_waits_for_workers_and_can_be_cancelled_meanwhile(fit, tmp_path, capsys):
    with Programs(tmp_path) as empty:
        address = empty.scheduler()
        job = output(capsys, *fit, "--scheduler", address)
        assert json.loads(output(capsys, "status", job, "--json"))["state"] == "queued"
        assert output(capsys, "cancel", job) == f"{job} cancelled"
        empty.worker("late", address)
        with Client(address, set_as_default=False) as client:
            until(lambda: status_of(client, job).ended, "the worker dropped the job")
            assert (status_of(client, job).state, status_of(client, job).attempts) == ("cancelled", 0)


def test_a_lost_scheduler_is_a_clear_error(fit, tmp_path):
    with Programs(tmp_path) as own:
        own.start("fit", *SFT_DASK, *fit[:-3], "--scheduler", own.scheduler())
        own.until("fit", lambda: "has no workers yet" in own.log("fit"), "it waited for workers")
        own.until("fit", lambda: archive.holds("model.zarr.checkpoint", "checkpoint"), "it began")
        own.kill("scheduler")
        said = own.finish("fit", status=1)
    assert "was lost. Once it is back, the same command resumes" in said and "Traceback" not in said


def test_the_scheduler_keeps_no_secret_of_a_jobs_urls(remote):
    """The driver is a module that fails at once and quotes its own name, which is a URL."""
    url = "https://ann:hunter2@127.0.0.1/model?sig=abc123"
    job = submit(remote, url.replace(".", "-"), "fit", url, {})
    until(lambda: status_of(remote, job).is_over, "the job failed")
    kept = str(remote.get_metadata([ROOT, job]))
    assert "No module named" in kept and "hunter2" not in kept and "abc123" not in kept
