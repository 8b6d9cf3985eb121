"""Real processes are killed with SIGKILL in each phase. The result must be that of an unbroken run."""

import os
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
from problems import fit_classifier, fit_map, flags, stored, synthetic
from processes import PATIENCE, SFT_DASK, family, hear_interrupts, is_gone, until

from sft_dask import SparseFeatureTransformer, TransferClassifier, load
from sft_dask.cli.main import run
from sft_dask.execution import passes, spans
from sft_dask.execution.clusters.starting import running_on
from sft_dask.execution.context import in_process
from sft_dask.progress import Progress, reporting_to
from sft_dask.solver.state import SEGMENT

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
TASK = synthetic(n=3000, source_width=30, target_width=20, n_pairs=20)
SOLVER = {"gamma": 0.01, "scaling": "standard", "tol": 1e-14, "max_iter": 2 * SEGMENT + 5}


class Listener(Progress):
    def __init__(self, hear=lambda *_: None):
        self.hear, self.heard = hear, []

    def update(self, stage, done, total, detail=""):
        self.heard.append((stage, detail))
        self.hear(stage, done / total, detail)

    def iterations(self):
        return sum(stage == "Solving" and detail.startswith("iteration") for stage, detail in self.heard)


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return stored(TASK, tmp_path_factory.mktemp("inputs"))


@pytest.fixture
def own_client():
    """The cluster of `--workers 2`, anew for each test, since these damage it."""
    with running_on({"workers": 2}) as client:
        yield client


def kill_a_worker(client):
    client.wait_for_workers(2, PATIENCE)
    os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)


def test_workers_killed_in_every_phase(paths, own_client, monkeypatch):
    monkeypatch.setattr(spans, "BLOCK_BYTES", 2**14)
    monkeypatch.setattr(passes, "TASK_BYTES", 2**15)
    model = TransferClassifier(SparseFeatureTransformer(column_blocks=2, **SOLVER))
    with in_process():
        expected = fit_classifier(model, paths).predict_proba(TASK["target"])
    mapping, killed = model.transformer_.mapping_, []

    def hear(stage, share, detail):
        due = detail.startswith("iteration 30,") if stage == "Solving" else 0 < share < 1
        if (
            due
            and stage not in killed
            and stage.startswith(("Reading X_source", "Solving", "Refining", "Pred"))
        ):
            killed.append(stage)
            kill_a_worker(own_client)

    with own_client.as_current(), reporting_to(listener := Listener(hear)):
        fit_classifier(model, paths)
        rows = model.result_.map.target_rows(paths["target"], "X", "the model")
        found = np.vstack(list(model.result_.probability_map().blocks(rows)))
    assert {"Reading X_source", "Solving", "Predicting"} <= set(killed)
    assert SOLVER["max_iter"] < listener.iterations() <= SOLVER["max_iter"] + SEGMENT
    np.testing.assert_allclose(model.transformer_.mapping_, mapping, atol=1e-9)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_workers_join_and_leave_and_the_scheduler_stays_flat(own_client):
    transformer, tasks = SparseFeatureTransformer(column_blocks=3, **SOLVER | {"max_iter": 4 * SEGMENT}), {}
    with in_process():
        expected = fit_map(transformer, TASK).mapping_

    def hear(stage, share, detail):
        if detail.startswith("iteration") and (iteration := int(detail.split()[1][:-1])) not in tasks:
            tasks[iteration] = len(own_client.cluster.scheduler.tasks)
            if iteration in (10, 30):
                own_client.cluster.scale(1 if iteration == 10 else 2)
            if iteration == 40:
                own_client.wait_for_workers(2, PATIENCE)

    with own_client.as_current(), reporting_to(Listener(hear)):
        np.testing.assert_allclose(fit_map(transformer, TASK).mapping_, expected, atol=1e-9)
    assert tasks[4 * SEGMENT - 1] < 1.5 * tasks[2 * SEGMENT - 1]


DYING_DRIVER = """
import os, signal, sys
from sft_dask.cli import main
from sft_dask.reporting import progress_displays
from sft_dask.mapping import solving
from sft_dask.io.archives import archive

moment, number = sys.argv[1], getattr(signal, sys.argv[2])
solving.WORK_PER_SAVE = 0
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell hands it down as ignored
write_header = archive._write_header

def update(self, stage, done, total, detail=""):
    if f"{stage} {detail}".startswith(moment):
        os.kill(os.getpid(), number)

def header(url, attributes):
    if attributes["complete"] and attributes["sft_dask_kind"] == moment:
        os.kill(os.getpid(), number)
    write_header(url, attributes)

progress_displays._Lines.update, archive._write_header = update, header
sys.exit(main.run(sys.argv[3:]))
"""


@pytest.mark.parametrize(
    ("moment", "name", "reread", "iterations"),
    [
        ("Reading --target", "SIGKILL", {"Reading --target"}, 55),
        ("Solving iteration 40", "SIGKILL", set(), 30),
        ("Solving iteration 40", "SIGINT", set(), 30),
        ("model", "SIGKILL", set(), 0),
    ],
)
def test_a_dead_driver_resumes(paths, tmp_path, monkeypatch, capsys, moment, name, reread, iterations):
    out = tmp_path / "model.zarr"
    command = ["fit", *flags(paths | {key: str(value) for key, value in SOLVER.items()}), "--out", str(out)]
    died = subprocess.run(
        [sys.executable, "-c", DYING_DRIVER, moment, name, *command], capture_output=True, text=True
    )
    assert died.returncode == (130 if name == "SIGINT" else -9), died.stderr
    assert "Traceback" not in died.stderr
    with pytest.raises(OSError, match=r"does not exist|unfinished"):
        load(out)
    assert run([*command, "--gamma", "0.2"]) == 2
    assert "the fingerprint differs in gamma" in capsys.readouterr().err

    listener = Listener()
    monkeypatch.setattr("sft_dask.reporting.progress_displays._Lines", lambda: listener)
    assert run(command) == 0
    assert {stage for stage, _ in listener.heard if stage.startswith("Reading")} == reread
    assert listener.iterations() == iterations
    assert [entry.name for entry in tmp_path.iterdir()] == ["model.zarr"]
    unbroken = fit_classifier(TransferClassifier(SparseFeatureTransformer(**SOLVER)), paths)
    np.testing.assert_array_equal(load(out).transformer_.mapping_, unbroken.transformer_.mapping_)
    np.testing.assert_allclose(
        load(out).predict_proba(TASK["target"]), unbroken.predict_proba(TASK["target"])
    )


def test_a_killed_driver_leaves_no_worker_behind(paths, tmp_path):
    command = [sys.executable, "-m", "sft_dask", "fit", *flags(paths), "--out", str(tmp_path / "model.zarr")]
    with subprocess.Popen([*command, "--workers", "1"], stderr=subprocess.PIPE, text=True) as driver:
        assert any(line.startswith("Reading") for line in driver.stderr)
        children = psutil.Process(driver.pid).children(recursive=True)
        driver.kill()
    assert children
    until(lambda: all(map(is_gone, children)), "the workers ended")


@pytest.mark.parametrize("moment", ["workers start", "workers work"])
def test_ctrl_c_in_a_terminal_ends_the_local_workers_without_a_traceback(paths, tmp_path, moment):
    endless = ["--gamma", "1", "--tol", "0", "--column-blocks", "2", "--workers", "1"]
    with subprocess.Popen(
        [*SFT_DASK, "fit", *flags(paths), *endless, "--out", str(tmp_path / "model.zarr")],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=hear_interrupts,
    ) as driver:
        until(lambda: len(family(driver.pid)) > 2, "a worker was started")  # the resource tracker is one
        if moment == "workers work":
            assert any(line.startswith("Reading") for line in driver.stderr)
        children = family(driver.pid)[1:]
        os.killpg(driver.pid, signal.SIGINT)
        said = driver.stderr.read()
    assert driver.returncode == 130 and "Traceback" not in said, said
    until(lambda: all(map(is_gone, children)), "the workers ended")


@pytest.mark.parametrize("solver", ["auto", "paper"])
def test_a_checkpoint_goes_on_to_a_higher_max_iter_and_refuses_other_data(tmp_path, solver):
    settings = SOLVER | {"solver": solver, "checkpoint": tmp_path / "checkpoint"}
    first = fit_map(SparseFeatureTransformer(**settings | {"max_iter": 5}), TASK)
    with reporting_to(listener := Listener()):
        second = fit_map(SparseFeatureTransformer(**settings | {"max_iter": 12}), TASK)
    assert listener.iterations() == 7
    assert second.history_[:5] == first.history_
    changed = TASK["target"].copy()
    changed[1234, 5] += 1
    with pytest.raises(ValueError, match="fingerprint differs in the target rows"):
        fit_map(SparseFeatureTransformer(**settings), TASK | {"target": changed})
