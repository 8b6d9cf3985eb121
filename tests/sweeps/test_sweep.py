import shutil
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from problems import fit_classifier, fit_map, stored, synthetic
from scipy.stats import loguniform
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

from sft_dask import (
    DataWarning,
    InputError,
    SparseFeatureTransformer,
    TransferClassifier,
    load,
    moments,
    sweep,
)
from sft_dask.errors import ClusterError, PathError
from sft_dask.io.readers.zarr_arrays import ZarrReader
from sft_dask.settings.fit import MapSettings
from sft_dask.sweeps import search
from sft_dask.sweeps.grid import Range, search_points
from sft_dask.sweeps.results import SearchResults

TASK = synthetic(n=150)
MAP = SparseFeatureTransformer(gamma=1.0, scaling="global")
CLASSIFIER = TransferClassifier(MAP, refine=False)
SAVED = Path(__file__).parents[1] / "formats" / "sweep-1"


def arguments(task, labelled=True):
    given = {"X_source": task["source"], "X_target": task["target"]}
    given["paired"] = task["paired_source"], task["paired_target"]
    return given | {"y": task["labels"]} if labelled else given


def swept(out, grid, estimator=CLASSIFIER, task=TASK, **more):
    return sweep(estimator, grid, out=out, **arguments(task, estimator is not MAP) | more)


def snapshot(folder):
    return {
        path: (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.rglob("*") if path.is_file()
    }


@pytest.fixture(autouse=True)
def plots_only_where_they_are_checked(request, monkeypatch):
    if "outputs" not in request.node.name:
        monkeypatch.setattr(SearchResults, "figures", lambda _: {})


@pytest.fixture
def trials_run(monkeypatch):
    run, real = [], search.run_trial
    monkeypatch.setattr(search, "run_trial", lambda model, *more: run.append(model) or real(model, *more))
    return run


@pytest.fixture
def rows_read(monkeypatch):
    counts, real = Counter(), ZarrReader.read

    def read(self, start, stop):
        counts[Path(self.url).stem] += stop - start
        return real(self, start, stop)

    monkeypatch.setattr(ZarrReader, "read", read)
    return counts


def test_the_outputs_and_a_best_model_that_is_the_plain_fit(tmp_path):
    estimator = TransferClassifier(MAP)
    result = swept(tmp_path, {"gamma": [1e4, 1], "penalty": ["l1"]}, estimator, y_target=TASK["truth"])
    table = pd.read_csv(tmp_path / "results.csv")
    assert table[["gamma", "penalty", "status"]].values.tolist() == [[1e4, "l1", "ok"], [1, "l1", "ok"]]
    assert table["accuracy"][0] < 50 < 90 < table["accuracy"][1]
    assert result.best_params == {"gamma": 1, "penalty": "l1"}
    expected = fit_classifier(estimator, TASK).predict_proba(TASK["target"])
    np.testing.assert_allclose(
        load(tmp_path / "best.zarr").predict_proba(TASK["target"]), expected, atol=1e-6
    )
    assert str(result).splitlines()[1].split()[:3] == ["1", "1", "l1"]
    assert (tmp_path / "plots" / "gamma.png").read_bytes().startswith(b"\x89PNG")


def test_r2_is_that_of_separate_fits_without_each_fold(tmp_path):
    result = swept(tmp_path, {"scaling": ["standard", "center"]}, MAP, folds=3)
    source, target = TASK["paired_source"], TASK["paired_target"]
    for scaling, score in result.trials[["scaling", "score"]].values:
        errors = 0
        for held in np.array_split(np.random.default_rng(0).permutation(len(source)), 3):
            rest = {"paired_source": np.delete(source, held, 0), "paired_target": np.delete(target, held, 0)}
            fitted = fit_map(SparseFeatureTransformer(gamma=1.0, scaling=scaling), TASK | rest)
            errors += ((fitted.transform(source[held]) - target[held]) ** 2).sum()
        assert score == pytest.approx(1 - errors / ((target - target.mean(axis=0)) ** 2).sum(), abs=1e-5)


@pytest.mark.parametrize("score", ["soft-agreement", "r2", "partner-rank", "source-cv"])
def test_every_score_prefers_a_map_to_an_empty_one(tmp_path, score):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        result = swept(tmp_path, {"gamma": [1e6, 1]}, score=score)
    assert result.best_params == {"gamma": 1}
    assert result.trials["score"][1] > result.trials["score"][0] + 0.2


@pytest.mark.parametrize(("estimator", "side"), [(CLASSIFIER, "source"), (MAP, "target")])
def test_a_preparation_gains_nothing_by_throwing_information_away(tmp_path, estimator, side):
    task = synthetic(n=200, n_classes=8)
    result = swept(tmp_path, {f"{side}_prepare": ["svd:1", "svd:6"]}, estimator, task)
    assert result.best_params == {f"{side}_prepare": "svd:6"}


def test_target_labels_choose_nothing(tmp_path):
    grid = {"gamma": [300, 1]}
    honest = swept(tmp_path / "a", grid, y_target=TASK["truth"])
    wrong = swept(tmp_path / "b", grid, y_target=(TASK["truth"] + 1) % 3)
    assert wrong.trials["score"].tolist() == honest.trials["score"].tolist()
    assert wrong.best_params == honest.best_params
    assert wrong.trials["accuracy"][1] < 10 < 90 < honest.trials["accuracy"][1]


def test_widening_runs_only_new_points_and_order_changes_nothing(tmp_path, trials_run):
    swept(tmp_path / "a", {"gamma": [1, 10]}, MAP)
    del trials_run[:]
    widened = swept(tmp_path / "a", {"gamma": [0.1, 1.0, 10], "penalty": ["l1", "l12"]}, MAP)
    assert len(trials_run) == 4
    fresh = swept(tmp_path / "b", {"transformer__penalty": ["l12", "l1"], "gamma": [10, 1, 0.1]}, MAP)
    first, second = (r.trials.set_index(["gamma", "penalty"])["score"].to_dict() for r in (widened, fresh))
    assert first == second and len(set(first.values())) == 6


def test_a_damaged_trial_or_model_is_made_again(tmp_path, trials_run):
    first = swept(tmp_path, {"gamma": [1, 10]})
    next((tmp_path / "trials").iterdir()).joinpath("zarr.json").write_text("{")
    shutil.rmtree(tmp_path / "best.zarr")
    assert swept(tmp_path, {"gamma": [1, 10]}).trials["score"].tolist() == first.trials["score"].tolist()
    assert len(trials_run) == 3
    assert load(tmp_path / "best.zarr").transformer_.gamma_ == first.best_params["gamma"]


def test_each_input_is_read_as_often_as_by_one_fit_and_not_for_stored_trials(tmp_path, rows_read):
    paths = stored(TASK, tmp_path)
    fit_classifier(CLASSIFIER, paths)
    by_fit = rows_read.copy()
    rows_read.clear()
    grid = {"gamma": [1, 10], "scaling": ["global", "standard"]}
    swept(tmp_path / "out", grid, task=paths, seeds=2, folds=2)
    assert rows_read == by_fit and by_fit["target"] == 150
    rows_read.clear()
    swept(tmp_path / "out", grid, task=paths, seeds=2, folds=2)
    assert set(rows_read) == {"labels"}  # opening them looks for marks of unlabelled rows


def test_tasks_share_their_common_data_and_each_gets_a_best_model(tmp_path, rows_read):
    paths = stored(TASK, tmp_path)
    narrow = {
        "X_target": TASK["target"][:, :4],
        "paired": (TASK["paired_source"], TASK["paired_target"][:, :4]),
    }
    result = swept(tmp_path / "out", {"gamma": [1, 1e6]}, task=paths, tasks={"all": {}, "narrow": narrow})
    assert rows_read["source"] == 150
    assert result.trials["task"].tolist() == ["all", "all", "narrow", "narrow"]
    assert result.best_params == {"all": {"gamma": 1}, "narrow": {"gamma": 1}}
    assert load(tmp_path / "out" / "best-narrow.zarr").n_features_in_ == 4


def test_seeds_are_averaged_and_not_chosen(tmp_path):
    result = swept(tmp_path, {"gamma": [1, 3]}, MAP, seeds=3, X_target=moments(TASK["target"]))
    assert result.trials["random_state"].tolist() == [0, 1, 2] * 2
    means = result.trials.groupby("gamma")["score"].mean()
    assert result.trials["score"].nunique() == 6
    assert result.best_params == {"gamma": means.idxmax()}
    assert f"{means.max():.4f}" in str(result)


def test_random_points_are_seeded_distinct_and_kept_when_more_are_drawn():
    grid = {"gamma": Range(0.01, 10), "alpha": loguniform(0.5, 2), "penalty": ["l1", "l12"]}
    points = search_points(MapSettings(), grid, 40, None)
    assert points[:10] == search_points(MapSettings(), dict(reversed(grid.items())), 10, None)
    assert points != search_points(MapSettings(random_state=1), grid, 40, None)
    gammas = np.array([point["gamma"] for point in points])
    assert gammas.min() >= 0.01 and gammas.max() <= 10 and 0.1 < np.median(gammas) < 1
    assert len({point["gamma"] for point in search_points(MapSettings(), {"gamma": range(8)}, 7, None)}) == 7


def test_failing_trials_are_recorded_and_stop_no_other(tmp_path):
    grid = {"alpha": [0, 1], "covariance_weight": [0], "source_prepare": [None, "sqrt"]}
    table = swept(tmp_path, grid, MAP).trials
    assert table["status"].tolist() == ["failed", "failed", "ok", "failed"]
    assert "nothing to fit" in table["error"][0] and "0 or more" in table["error"][3]
    assert pd.read_csv(tmp_path / "results.csv")["score"].notna().tolist() == [False, False, True, False]
    with pytest.raises(ClusterError, match=r"every setting failed.*nothing to fit"):
        swept(tmp_path / "hopeless", {"alpha": [0], "covariance_weight": [0]}, MAP)


def test_a_classifiers_own_parameters_can_be_swept(tmp_path):
    estimator = TransferClassifier(MAP, LogisticRegression())
    result = swept(tmp_path / "a", {"classifier__C": [1e-9, 1.0]}, estimator)
    assert result.best_params == {"classifier__C": 1.0}
    with pytest.raises(InputError, match=r"grid.*'C'"):
        swept(tmp_path / "b", {"classifier__C": [-1]}, estimator)
    with pytest.warns(DataWarning, match="not stored"):
        result = swept(tmp_path / "c", {"classifier": [KNeighborsClassifier()]})
    assert result.best_estimator.score(TASK["target"], TASK["truth"]) > 0.9


@pytest.mark.parametrize(
    ("grid", "more", "message"),
    [
        ({"gama": [1]}, {}, "no parameter 'gama'.*Did you mean 'gamma'"),
        ({"checkpoint": ["a"]}, {}, "no parameter 'checkpoint'"),
        ({"penalty": ["l1", "l21"]}, {}, "penalty must be.*Did you mean"),
        ({"gamma": [1, -1]}, {}, "gamma must be"),
        ({"gamma": []}, {}, "gamma has no values"),
        ({"scaling": "global"}, {}, "list of values"),
        ({}, {}, "grid is empty"),
        ({"gamma": loguniform(1, 2)}, {}, "needs a random search"),
        ({"gamma": [1], "transformer__gamma": [2]}, {}, "twice"),
        ({"source_prepare": [None, "svd:99"]}, {}, "svd"),
        ({"random_state": [1]}, {"seeds": 2}, "Give one of them"),
        ({"gamma": [1]}, {"n_random": 0}, "n_random must be"),
        ({"gamma": [1]}, {"score": "agrement"}, "Did you mean 'soft-agreement'"),
        ({"target_prepare": [None, "svd:2"]}, {"score": "r2"}, "Use 'partner-rank'"),
        ({"gamma": [1]}, {"folds": 31}, "only 60"),
        ({"gamma": [1]}, {"tasks": {"../up": {}}}, "file name"),
        ({"gamma": [1]}, {"tasks": {"a": {"X_targte": 1}}}, "Did you mean 'X_target'"),
        ({"gamma": [1]}, {"y_target": TASK["truth"][:5]}, "y_target"),
        ({"gamma": [1]}, {"y_target": TASK["truth"].astype(str)}, "no class in common"),
        ({"gamma": [1]}, {"X_target": TASK["target"] * np.nan}, "X_target contains NaN"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_folder(tmp_path, trials_run, grid, more, message):
    with pytest.raises(InputError, match=message):
        swept(tmp_path / "out", grid, **more)
    assert not trials_run and not (tmp_path / "out").exists()


def test_another_sweeps_outputs_are_refused_untouched_and_replaced_only_on_request(tmp_path, trials_run):
    swept(tmp_path, {"gamma": [1, 10], "alpha": [1]})
    (tmp_path / "notes.txt").write_text("mine")
    assert (tmp_path / "plots" / "alpha.png").exists()
    before = snapshot(tmp_path)
    for grid, more, reason in [
        ({"gamma": [1, 10]}, {"X_target": TASK["target"] + 1}, "differs in the target rows"),
        ({"gamma": [1, 10]}, {"score": "r2"}, "differs in score"),
        ({"gamma": [1, 10], "tol": [0.1]}, {}, "2 trial"),
        ({"gamma": [1]}, {}, "such as gamma=10"),
    ]:
        with pytest.raises(PathError, match=f"holds another sweep.*{reason}"):
            swept(tmp_path, grid, **more)
    assert snapshot(tmp_path) == before
    result = swept(tmp_path, {"gamma": [10]}, overwrite=True)
    assert len(trials_run) == 2 and len(list((tmp_path / "trials").iterdir())) == 1
    assert load(tmp_path / "best.zarr").transformer_.gamma_ == result.best_params["gamma"] == 10
    assert (tmp_path / "notes.txt").exists() and not (tmp_path / "plots" / "alpha.png").exists()


def test_a_folder_of_other_files_is_never_taken(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(PathError, match="left alone"):
        swept(tmp_path, {"gamma": [1]}, overwrite=True)
    assert list(tmp_path.iterdir()) == [tmp_path / "results.csv"]


def test_a_url_works_as_the_folder(tmp_path, trials_run):
    out = f"memory://{tmp_path.name}/sweep"
    first = swept(out, {"gamma": [1]})
    assert swept(out, {"gamma": [1, 1e6]}).trials["score"][0] == first.trials["score"][0]
    assert len(trials_run) == 2 and load(f"{out}/best.zarr").transformer_.gamma_ == 1


def saved_task():
    """Integers, so that its fingerprint does not follow a machine's rounding."""
    rows = np.arange(90)[:, None]
    source = (rows * np.array([7, 11, 13, 17]) + rows**2) % np.array([19, 23, 29, 31])
    target = source[:, :3] + 2 * source[:, 1:] + rows % 5
    return {
        "source": source[:30],
        "target": target[30:60],
        "paired_source": source[60:],
        "paired_target": target[60:],
    }


def test_a_sweep_saved_by_the_first_release_resumes(tmp_path, trials_run):
    out = shutil.copytree(SAVED, tmp_path / "out")
    saved = pd.read_csv(SAVED / "results.csv")
    result = swept(out, {"gamma": [1, 1.0001, 10]}, MAP, saved_task())
    assert len(trials_run) == 1 and not (out / "passes").exists()
    assert result.trials["score"][[0, 2]].tolist() == pytest.approx(saved["score"].tolist(), abs=1e-12)
    assert result.trials["score"][1] == pytest.approx(saved["score"][0], abs=0.01)
