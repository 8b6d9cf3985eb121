from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from sft_dask.cli.main import run
from sft_dask.paper import protocols, reproduction
from sft_dask.paper.protocols import METHODS, open_protocol
from sft_dask.paper.published import PUBLISHED
from sft_dask.paper.reproduction import Cell, run_cell, statistics_of


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    """Data sets of the expected form, whose first feature is the number of the row."""
    folder, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)

    def view(y, width, first=0):
        rows = 3e3 * rng.standard_normal((10, width))[y] + 1e3 * rng.standard_normal((len(y), width))
        return np.column_stack([first + np.arange(len(y)), rows])

    y = np.arange(1500) % 10
    np.savez(folder / "wikipedia.npz", y=y, image=view(y, 5), text=view(y, 3))
    office = {}
    for place, domain in enumerate(("amazon", "webcam", "caltech")):
        views = {"surf": view(y[:400], 4, 1000 * place), "vgg19": view(y[:400], 6, 1000 * place)}
        office |= {f"{domain}_{name}": array for name, array in (views | {"y": y[:400]}).items()}
    np.savez(folder / "office_caltech.npz", **office)
    return str(folder)


def numbers(rows):
    return set(rows[:, 0].tolist())


def test_wikipedia_pairs_overlap_the_evaluated_rows_only_where_the_name_says_so(numbered):
    for name, make in open_protocol("wikipedia", numbered).tasks.items():
        split = make(3)
        pairs, evaluated = numbers(split.paired[0]), numbers(split.labelled) | numbers(split.target)
        assert (len(pairs), len(evaluated), len(split.labelled)) == (int(name.split()[1]), 500, 100)
        assert set(split.truth) == {0, 1, 4, 8, 9}
        assert (split.paired[0][:, 0] == split.paired[1][:, 0]).all()
        assert pairs <= evaluated if "overlapping" in name else not pairs & evaluated


def test_office_takes_fifty_pairs_from_each_domain_and_uses_every_row_once(numbered):
    tasks = open_protocol("office", numbered).tasks
    assert list(tasks)[:2] == ["amazon surf->webcam vgg19", "amazon surf->caltech vgg19"]
    for name, make in tasks.items():
        split = make(0)
        parts = [split.labelled, split.unlabelled, split.target, split.paired[0]]
        assert sum(map(len, parts)) == len(set().union(*map(numbers, parts))) == 800
        assert (len(split.target), len(split.paired[1])) == (350, 100)
        assert len(split.labelled) == (100 if name.startswith("webcam") else 200)


def test_the_published_means_are_those_of_table_1():
    means = [round(np.mean(PUBLISHED["digits"][method]), 1) for method in METHODS]
    assert means == [45.2, 70.1, 73.3, 13.5, 76.0, 77.5, 77.3]


def test_target_labels_only_score_a_trial():
    split = open_protocol("digits", None).tasks["kar->fou"](0)
    statistics, cell = statistics_of(split), Cell(0, "kar->fou", "sft-l1", {})
    shifted = [replace(split, truth=(split.truth + step) % 10) for step in range(2)]
    honest, wrong = (run_cell(cell, {"scaling": "global", "rho": 10}, (each, statistics)) for each in shifted)
    assert honest["gamma"] == wrong["gamma"] and wrong["accuracy"] < 15 < 45 < honest["accuracy"]


def test_a_trial_starts_from_the_papers_ridge_map(monkeypatch):
    split = open_protocol("digits", None).tasks["pix->kar"](0)
    statistics, cell = statistics_of(split), Cell(0, "pix->kar", "sft-nosparse", {})
    maps, solve_map = [], reproduction.solve_map
    monkeypatch.setattr(
        reproduction, "solve_map", lambda *a, **k: maps.append(solve_map(*a, **k)) or maps[-1]
    )
    for rho in (1e-3, 1e3):
        assert run_cell(cell, {"scaling": "global", "rho": rho}, (split, statistics))["converged"]
    # With fewer pairs than features and no penalty, the start decides among the maps that fit.
    weak, strong = (fitted.affine.mapping for fitted in maps)
    assert np.linalg.norm(weak - strong) > 0.02 * np.linalg.norm(weak)


def test_digits_orders_the_methods_and_takes_more_runs(tmp_path, monkeypatch, capsys):
    whole, name = protocols.digits(None), "kar->pix"
    place = list(whole.tasks).index(name)
    monkeypatch.setitem(
        protocols.PROTOCOLS, "digits", lambda _: replace(whole, tasks={name: whole.tasks[name]})
    )
    monkeypatch.setitem(PUBLISHED, "digits", {m: (v[place],) for m, v in PUBLISHED["digits"].items()})
    tables = []
    for runs in ("1", "2"):
        assert run(["reproduce", "digits", "--runs", runs, "--out", str(tmp_path)]) == 0
        tables.append(pd.read_csv(tmp_path / "results.csv"))
    assert list(tables[1])[:4] == ["task", "method", "run", "accuracy"]
    pd.testing.assert_frame_equal(tables[1][:7], tables[0])  # with their times, so none ran again
    means = tables[1].groupby("method")["accuracy"].mean()
    assert means["sft-nopara"] < 30 < means["cca"] < means["sft-l1"]
    assert min(means["sft-l1"], means["sft-l12"]) > 88
    assert f"{means['sft-l1']:.1f} (93.8)" in capsys.readouterr().out
    assert run(["reproduce", "digits", "--runs", "2", "--solver", "paper", "--out", str(tmp_path)]) == 2


def test_sensitivity_draws_its_figure_on_a_cluster(numbered, tmp_path, cluster):
    where = ["--out", str(tmp_path), "--scheduler", cluster.scheduler_address]
    assert run(["reproduce", "sensitivity", "--data", numbered, "--runs", "1", *where]) == 0
    table = pd.read_csv(tmp_path / "results.csv")
    assert len(table.drop_duplicates(["task", "method", "alpha", "gamma"])) == len(table) == 36
    assert table["accuracy"].mean() > 80
    assert (tmp_path / "sensitivity.png").read_bytes().startswith(b"\x89PNG")


def test_the_real_data_sets_have_the_papers_tasks(shared_data):
    office, wikipedia = (open_protocol(name, str(shared_data)) for name in ("office", "wikipedia"))
    assert len(office.tasks) == len(PUBLISHED["office"]["cca"])
    assert office.tasks["webcam resnet18->amazon surf"](0).target.shape == (908, 800)
    assert wikipedia.tasks["image->text 200"](0).paired[0].shape == (200, 128)


def test_bad_experiments_and_data_are_refused(tmp_path, capsys):
    np.savez(tmp_path / "wikipedia.npz", image=np.ones((10, 2)), y=np.arange(10))
    (tmp_path / "text.npz").write_text("not an archive")
    for words, message in [
        (["digit"], "Did you mean 'digits'"),
        (["office"], "missing --data"),
        (["office", "--data", tmp_path], "office_caltech.npz does not exist"),
        (["wikipedia", "--data", tmp_path], "lacks the array 'text'"),
        (["wikipedia", "--data", tmp_path / "text.npz"], "not an .npz file"),
        (["digits", "--solver", "papre"], "Did you mean 'paper'"),
    ]:
        assert run(["reproduce", *map(str, words), "--out", str(tmp_path / "out")]) == 2
        assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
