import os

import numpy as np
import pandas as pd
import pytest
from problems import flags, stored, synthetic
from processes import SFT_DASK, Programs
from sklearn.linear_model import LogisticRegression

from sft_dask import SparseFeatureTransformer, TransferClassifier, load, sweep
from sft_dask.cli.main import run
from sft_dask.cli.sweeping import parse_grid
from sft_dask.execution.context import in_process
from sft_dask.sweeps.grid import Range

TASK = synthetic(n=150)
FIXED = ["--scaling", "global", "--refine", "false", "--quiet"]


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return stored(TASK, tmp_path_factory.mktemp("inputs"))


def test_grids_in_flags_and_in_toml():
    texts = ["gamma=0.1, 1,auto", "max-iter=10..99", "penalty=none", "source_prepare=tfidf+svd:5,none"]
    assert parse_grid(texts) == {
        "gamma": [0.1, 1, "auto"],
        "max_iter": Range(10, 99, whole=True),
        "penalty": [None],
        "source_prepare": ["tfidf,svd:5", None],
    }
    section = {"refine": [True, "auto"], "alpha": 2, "gamma": "0.1..1e2"}
    assert parse_grid(section) == {"refine": [True, "auto"], "alpha": [2], "gamma": Range(0.1, 100)}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "grid is empty"),
        (["--grid", "gamma"], "must look like"),
        (["--grid", "gamma="], "no values"),
        (["--grid", "penality=l1"], "Did you mean 'penalty'"),
        (["--grid", "gamma=1", "--grid", "gamma=2"], "twice"),
        (["--grid", "gamma=2..1", "--random", "2"], "LOW..HIGH"),
        (["--grid", "gamma=1,nan"], "gamma must be"),
        (["--classifier", "svm", "--grid", "classifier__C=1,2"], "needs a scikit-learn object"),
        (["--grid", "source_prepare=svd:4,svd:99"], "source: svd:99 asks"),
    ],
)
def test_bad_flags_exit_with_2_before_any_work(paths, tmp_path, capsys, words, message):
    assert run(["sweep", *flags(paths), *words, "--out", str(tmp_path / "out"), "--workers", "1"]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_toml_file_describes_a_random_search_over_tasks(tmp_path, capsys):
    np.savez(tmp_path / "d.npz", **TASK, few=TASK["target"][:, :5], few_paired=TASK["paired_target"][:, :5])
    (tmp_path / "sweep.toml").write_text(
        """
        source = "d.npz:source"
        labels = "d.npz:labels"
        paired-source = "d.npz:paired_source"
        target-labels = "d.npz:truth"
        out = "out"
        sample = 100
        random = 2
        seeds = 2
        [grid]
        gamma = "0.1..10"
        penalty = ["l1", "l12"]
        [tasks.all]
        target = "d.npz:target"
        paired-target = "d.npz:paired_target"
        [tasks.few]
        target = "d.npz:few"
        paired_target = "d.npz:few_paired"
        """
    )
    assert run(["sweep", "--config", str(tmp_path / "sweep.toml"), *FIXED]) == 0
    table = pd.read_csv(tmp_path / "out" / "results.csv")
    assert list(table)[:5] == ["task", "gamma", "penalty", "random_state", "score"]
    assert len(table) == 8 and table["gamma"].nunique() == 2
    assert (table["accuracy"] > 85).all()  # so the labels followed their rows into the sample
    assert load(tmp_path / "out" / "best-few.zarr").n_features_in_ == 5
    assert "Best few" in capsys.readouterr().out
    assert sorted(plot.stem for plot in (tmp_path / "out" / "plots").iterdir()) == ["gamma", "penalty"]
    assert run(["plan", "--config", str(tmp_path / "sweep.toml")]) == 2
    assert "only sweep reads the [tasks]" in capsys.readouterr().err


def test_a_grid_flag_changes_only_its_own_parameter_of_the_files_grid(paths, tmp_path):
    (tmp_path / "sweep.toml").write_text('out = "out"\nfolds = 2\n[grid]\ngamma = [1]\nalpha = [1, 2]')
    words = ["sweep", "--config", str(tmp_path / "sweep.toml"), *flags(paths), *FIXED]
    assert run([*words, "--grid", "gamma=3,4"]) == 0
    table = pd.read_csv(tmp_path / "out" / "results.csv")
    assert table[["gamma", "alpha"]].to_numpy().tolist() == [[3, 1], [3, 2], [4, 1], [4, 2]]


def test_a_killed_sweep_resumes_to_the_scores_of_an_unbroken_one(paths, tmp_path):
    words = ["sweep", *flags(paths), *FIXED, "--grid", "gamma=0.01..100", "--random", "40"]
    words += ["--score", "r2", "--folds", "2", "--out"]

    def stored_trials():
        headers = (tmp_path / "killed" / "trials").glob("*/zarr.json")
        return {path: path.stat().st_mtime_ns for path in headers if '"complete": true' in path.read_text()}

    with Programs(tmp_path) as programs:
        programs.start("sweep", *SFT_DASK, *words, "killed")
        programs.until("sweep", lambda: len(stored_trials()) >= 10, "a quarter of its trials")
        programs.kill("sweep")
    before = stored_trials()
    assert len(before) < 40
    for name in ("killed", "whole"):
        assert run([*words, str(tmp_path / name)]) == 0
    assert before.items() <= stored_trials().items()
    resumed, whole = (pd.read_csv(tmp_path / name / "results.csv") for name in ("killed", "whole"))
    pd.testing.assert_frame_equal(resumed.drop(columns="seconds"), whole.drop(columns="seconds"))


def test_a_lost_worker_loses_no_result(tmp_path, client):
    marker, driver = str(tmp_path / "died"), os.getpid()

    class Fatal(LogisticRegression):
        """Ends the worker that first trains it."""

        def fit(self, X, y):
            if os.getpid() != driver and not os.path.exists(marker):  # noqa: PTH110
                os.mkdir(marker)  # noqa: PTH102
                os._exit(1)
            return super().fit(X, y)

    def scores(out, classifier):
        estimator = TransferClassifier(SparseFeatureTransformer(scaling="global"), classifier)
        data = {"folds": 2, "paired": (TASK["paired_source"], TASK["paired_target"])}
        grid = {"gamma": [1, 100, 300, 1000]}
        return sweep(estimator, grid, TASK["source"], TASK["labels"], out=tmp_path / out, **data).trials[
            "score"
        ]

    survived = scores("cluster", Fatal())
    assert (tmp_path / "died").exists()
    client.wait_for_workers(2)
    with in_process():
        np.testing.assert_allclose(survived, scores("here", LogisticRegression()), atol=1e-9)
