import html
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from problems import flags, stored, synthetic

from sft_dask import InputError, SparseFeatureTransformer, figures, load, sweep
from sft_dask.cli.main import run
from sft_dask.sweeps import search
from sft_dask.sweeps.results import fit_command, read_results

TASK = synthetic(n=100)
FORMATS = Path(__file__).parents[1] / "formats"
MAP, PAIRED = SparseFeatureTransformer(scaling="global"), (TASK["paired_source"], TASK["paired_target"])


def page_of(folder, out):
    assert run(["report", str(folder), "--out", str(out), "--overwrite"]) == 0
    return out.read_text()


def test_the_reports_command_fits_the_best_model_from_a_folder_of_any_name(tmp_path, monkeypatch):
    (data := tmp_path / "it's $(x) <b>").mkdir()
    inputs = [*flags(stored(TASK, data)), "--refine", "false", "--scaling", "global"]
    assert (
        run(["sweep", *inputs, "--grid", "gamma=0.1,300", "--out", str(tmp_path / "sweep"), "--quiet"]) == 0
    )
    page = page_of(tmp_path / "sweep", tmp_path / "report.html")
    assert "2 of 2 trials have finished" in page and page.count("<img") == 1 and "<b>" not in page
    monkeypatch.chdir(tmp_path)
    assert run(shlex.split(html.unescape(re.search("<pre>(.*)</pre>", page)[1]))[1:]) == 0
    best, again = load(tmp_path / "sweep" / "best.zarr"), load("model.zarr")
    np.testing.assert_allclose(again.transformer_.mapping_, best.transformer_.mapping_, atol=1e-9)


def test_a_running_sweep_reports_what_has_finished(tmp_path, monkeypatch):
    pages, real = [], search.run_trial

    def watched(*arguments):
        pages.append(page_of(tmp_path / "sweep", tmp_path / "report.html"))
        return real(*arguments)

    monkeypatch.setattr(search, "run_trial", watched)
    result = sweep(MAP, {"gamma": [0.1, 1.0]}, paired=PAIRED, out=tmp_path / "sweep")
    assert "0 of 2 trials" in pages[0] and "<pre>" not in pages[0]
    assert "1 of 2 trials" in pages[1] and "--gamma 0.1" in pages[1] and "PAIRED_SOURCE" in pages[1]
    for subject in (result, tmp_path / "sweep"):
        drawn = figures(subject)["gamma"].axes[0].lines[0].get_ydata()
        np.testing.assert_allclose(sorted(drawn), sorted(result.trials["score"]))
    assert f"{result.trials['score'].max():.4f}" in result._repr_html_()


def test_a_sweep_of_the_first_release_has_a_report(tmp_path):
    folder = shutil.copytree(FORMATS / "release-0.1.0" / "sweep", tmp_path / "sweep")
    results = read_results(folder)
    assert results.table["gamma"].tolist() == [0.1, 1.0]
    np.testing.assert_array_equal(
        results.table["score"], np.load(FORMATS / "release-0.1.0/rows.npz")["scores"]
    )
    assert "--source SOURCE --labels LABELS --target TARGET" in page_of(folder, tmp_path / "report.html")


def test_no_command_is_offered_for_a_python_object():
    assert fit_command({}, {"classifier": "SVC(C=2)"}) == fit_command({}, {"classifier__C": 2}) == ""
    assert fit_command({"header": False, "id_column": "-x"}, {}).startswith(
        "sft-dask fit --no-header --id-column=-x"
    )


def test_figures_names_what_it_takes():
    with pytest.raises(InputError, match="a fitted model, a sweep"):
        figures(np.eye(2))
