"""What a job leaves behind holds no row and no password, and only its owner can read its rows meanwhile."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from problems import fit_classifier, flags, stored, synthetic

from sft_dask import SparseFeatureTransformer, TransferClassifier, sweep
from sft_dask.cli.main import run
from sft_dask.io.archives.stages import Stages
from sft_dask.io.stores.locations import file_stamp, local_stamp
from sft_dask.sweeps.results import read_results

TASK = synthetic()
PAIRS = TASK["paired_source"], TASK["paired_target"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows_in(folder):
    content = b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())
    return sum(row.tobytes() in content for rows in (*PAIRS, TASK["target"][:50]) for row in rows)


def fit_in_python():
    transformer = SparseFeatureTransformer(gamma=0.1, checkpoint="job")
    fit_classifier(TransferClassifier(transformer, refine=False), TASK)


def command(*words):
    assert run([*words, *flags(stored(TASK, Path.cwd(), chunk_rows=600)), "--refine", "false"]) == 0


JOBS = {
    "Python fit": fit_in_python,
    "fit": lambda: command("fit", "--gamma", "0.1", "--checkpoint", "job", "--out", "model.zarr"),
    "sweep": lambda: command("sweep", "--grid", "gamma=0.1", "--folds", "2", "--out", "job"),
}


@pytest.mark.parametrize("job", JOBS)
def test_rows_are_private_while_a_job_runs_and_gone_when_it_ends(job, monkeypatch):
    write, seen = Stages.write, []

    def write_and_look(stages, *arguments):
        write(stages, *arguments)
        if stages.url:
            seen.append((rows_in("job"), Path("job").stat().st_mode & 0o077))

    monkeypatch.setattr(Stages, "write", write_and_look)
    JOBS[job]()
    counts, modes = zip(*seen, strict=True)
    assert any(counts) and not any(modes) and not rows_in("job")


def test_a_sweep_stores_no_password(monkeypatch):
    monkeypatch.setattr("sft_dask.sweeps.api.absolute_url", lambda _: "http://ann:hunter2@host/rows.npy")
    np.save("rows.npy", TASK["target"])
    sweep(SparseFeatureTransformer(), {"gamma": [1]}, paired=PAIRS, X_target="rows.npy", out="job", folds=2)
    assert "ann:***@host" in read_results("job").commands[""]
    assert b"hunter2" not in Path("job/zarr.json").read_bytes()


def test_a_sweep_whose_fingerprints_have_ctime_still_resumes(monkeypatch):
    def run_sweep():
        model = SparseFeatureTransformer()
        return str(sweep(model, {"gamma": [1]}, paired=PAIRS, X_target="rows.npy", out="job", folds=2))

    np.save("rows.npy", TASK["target"])
    with monkeypatch.context() as patch:
        patch.setattr("sft_dask.sweeps.folder.FORMAT_VERSION", 2)
        token = local_stamp.set(file_stamp)
        run_sweep()
        local_stamp.reset(token)
    assert "0 run now" in run_sweep()


def test_logs_and_tracebacks_of_libraries_show_no_password():
    code = """
import logging
from sft_dask.cli.console import hide_secrets
hide_secrets()
url = "://ann:hunter".join(["ftp", "2@host/a"])
logging.error("cannot read %s", url, exc_info=OSError(url))
raise ValueError("failed") from OSError(url)
"""
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False).stderr
    assert said.count("ftp://ann:***@host/a") == 3 and "hunter2" not in said
