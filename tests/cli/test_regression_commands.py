import json

import numpy as np
import pandas as pd
import pytest
from instruments import laboratory
from sklearn.linear_model import Ridge

from sft_dask import InputError, TransferRegressor, figures, load, sweep
from sft_dask.cli.main import run

LAB = laboratory(columns=[0, 1], n_labelled=60)
NAMES = ["oil <%>", "water"]
PAIRS = ["--paired-source", "pairs_old.csv", "--paired-target", "pairs_new.csv", "--id-column", "sample"]
FIT = ["--source", "old.csv", "--target", "new.csv", *PAIRS]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("laboratory")
    tables = {
        "old": LAB.source,
        "old_with_oil": LAB.source.assign(oil=LAB.y[:, 0]),
        "whole": pd.DataFrame({"grade": np.rint(LAB.y[:, 0] - 5).clip(-1, 1) + 2}),
        "reference": pd.DataFrame(LAB.y, columns=NAMES)[::-1],
        "new": LAB.target,
        "truth": pd.DataFrame(LAB.truth, columns=NAMES).iloc[:, ::-1],
        "pairs_old": LAB.paired[0],
        "pairs_new": LAB.paired[1][::-1],
    }
    for name, table in tables.items():
        table.rename(index="s{}".format).rename_axis("sample").to_csv(folder / f"{name}.csv")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert run(["fit", *FIT, "--labels", "reference.csv", "--out", "model.zarr"]) == 0
    return folder


@pytest.fixture(autouse=True)
def in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def test_the_command_fits_what_python_does_and_writes_intervals():
    model, predict = (
        LAB.fit(TransferRegressor()),
        ["predict", "model.zarr", "new.csv", "--id-column", "sample"],
    )
    assert run([*predict, "--out", "values.csv"]) == 0
    assert run([*predict, "--confidence", "--coverage", "0.8", "--out", "answers.csv"]) == 0
    values, answers = pd.read_csv("values.csv"), pd.read_csv("answers.csv")
    np.testing.assert_allclose(values[NAMES], model.predict(LAB.target), atol=1e-6)
    low, high = model.predict_interval(LAB.target, 0.8)
    np.testing.assert_allclose(answers[["oil_low", "water_high"]], np.c_[low[:, 0], high[:, 1]], atol=1e-6)
    np.testing.assert_array_equal(answers["outside_range"], model.outside_range(LAB.target))
    assert answers["sample"][7] == "s7"
    assert run([*predict, "--probabilities", "--out", "none.csv"]) == 2


def test_score_and_inspect_give_errors_in_the_units_of_y(capsys):
    assert (
        run(["score", "model.zarr", "new.csv", "--labels", "truth.csv", "--id-column", "sample", "--json"])
        == 0
    )
    scores, model = json.loads(capsys.readouterr().out), load("model.zarr")
    np.testing.assert_allclose(scores["rmse"], LAB.error(model.predict(LAB.target)))
    assert run(["score", "model.zarr", "new.csv", "--labels", "truth.csv", "--id-column", "sample"]) == 0
    assert f"{scores['rmse'][1]:.4g}" in capsys.readouterr().out
    assert run(["inspect", "model.zarr", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["kind"], facts["prior"]) == ("regressor", "wavelengths")
    assert facts["verdict"]["error"] == scores["expected_error"]


def test_whole_numbers_are_classes_unless_the_task_says_otherwise(capsys):
    fit = ["fit", *FIT, "--overwrite", "--out", "other.zarr"]
    assert run([*fit, "--labels", "whole.csv"]) == 0
    assert hasattr(load("other.zarr"), "classes_")
    assert run([*fit, "--labels", "whole.csv", "--task", "regression", "--sample", "50"]) == 0
    assert isinstance(load("other.zarr"), TransferRegressor)
    with_oil = [*fit, "--source", "old_with_oil.csv", "--label-column", "oil"]
    assert run(with_oil) == 0
    assert load("other.zarr").verdict_.names == ("oil",)
    capsys.readouterr()
    for flags, message in [
        (["--task", "regresion"], "'regression'"),
        (["--classifier", "svm"], "is for classes"),
    ]:
        assert run([*with_oil, *flags]) == 2
        assert message in " ".join(capsys.readouterr().err.split())
    assert run(["plan", *FIT, "--labels", "reference.csv"]) == 0


def test_the_report_draws_the_calibration_and_keeps_names_as_text(folder):
    assert run(["report", "model.zarr", "--out", "report.html"]) == 0
    page, drawn = (folder / "report.html").read_text(), figures("model.zarr")
    assert {"spectra", "band", "predictions"} <= drawn.keys()
    assert page.count("<img") == len(drawn)
    assert "oil &lt;%&gt;" in page
    assert "oil <%>" not in page


def test_a_sweep_ranks_preparations_without_the_targets_values():
    grid = ["--grid", "target_prepare=none,savgol:41:0", "--target-labels", "truth.csv"]
    assert run(["sweep", *FIT, "--labels", "reference.csv", *grid, "--out", "sweep"]) == 0
    trials = pd.read_csv("sweep/results.csv")
    assert trials["score"].idxmax() == trials["rmse"].idxmin() == 0
    assert trials["rmse"][0] == pytest.approx(
        np.sqrt(np.mean(LAB.error(load("sweep/best.zarr").predict(LAB.target)) ** 2))
    )


def test_a_sweep_reaches_a_given_regressors_parameters(tmp_path):
    given = {"X_source": LAB.source, "y": LAB.y[:, 0], "paired": LAB.paired, "X_target": LAB.target}
    model, grid = TransferRegressor(regressor=Ridge()), {"regressor__alpha": [1e5, 0.1]}
    assert sweep(model, grid, **given, out=tmp_path / "a").best_params == {"regressor__alpha": 0.1}
    with pytest.raises(InputError, match="scored by expected-r2"):
        sweep(model, grid, **given, out=tmp_path / "b", score="r2")


@pytest.mark.filterwarnings("always::sft_dask.DataWarning")
def test_values_are_read_as_a_european_spreadsheet_saves_them(capsys):
    table = pd.read_csv("old_with_oil.csv").round({"oil": 2}).astype({"oil": object})
    table["oil"] = [str(value).replace(".", ",") for value in table["oil"]]
    fit = [
        "fit",
        *FIT,
        "--source",
        "european.csv",
        "--label-column",
        "oil",
        "--overwrite",
        "--out",
        "other.zarr",
    ]
    for odd, status in ("<0,1", 2), ("#N/A", 0):
        table.loc[5, "oil"] = odd
        table.to_csv("european.csv", sep=";", decimal=",", index=False)
        assert run(fit) == status
    told = " ".join(capsys.readouterr().err.split())
    assert "'<0,1' in row 5" in told
    assert "no label for 1 of" in told
    assert load("other.zarr").score(LAB.target, LAB.truth[:, 0]) > 0.9
