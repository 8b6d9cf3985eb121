import json
import re
import socket
import subprocess
import sys

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from problems import as_zarr, digits_task, flags, stored, synthetic

from sft_dask import SparseFeatureTransformer, TransferClassifier, load
from sft_dask.cli.flags import CLASSIFIER, TRANSFORMER
from sft_dask.cli.main import run

TASK = synthetic()


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return stored(TASK, tmp_path_factory.mktemp("inputs"))


@pytest.fixture(scope="module")
def model(paths, tmp_path_factory):
    out = str(tmp_path_factory.mktemp("model") / "model.zarr")
    assert run(["fit", *flags(paths), "--out", out]) == 0
    return out


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_demo_runs_on_a_cluster_of_its_own(tmp_path):
    done = subprocess.run([sys.executable, "-m", "sft_dask", "demo"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"Accuracy on the target: ([\d.]+)%", done.stdout)[1]) >= 85
    assert "Duin" in done.stdout
    assert "warning" not in done.stderr.lower()
    assert not list(tmp_path.iterdir())


def test_fac_to_pix_through_a_scheduler(digits, tmp_path, cluster, capsys):
    task, where = digits_task(digits, "fac", "pix", seed=1), ["--scheduler", cluster.scheduler_address]
    inputs = stored(task, tmp_path)
    assert run(["fit", *flags(inputs), "--out", "model.zarr", *where]) == 0
    summary = capsys.readouterr().out
    assert all(word in summary for word in ("Sparsity", "Iterations", "Converged", "Time", str(tmp_path)))
    assert run(["predict", "model.zarr", inputs["target"], "--out", "labels.npy", *where]) == 0
    assert (np.load("labels.npy") == task["truth"]).mean() >= 0.85


def test_workers_write_a_transform_in_whole_chunks(model, tmp_path, cluster):
    rows = np.random.default_rng(0).choice(TASK["source"], 140_001).astype(np.float32)
    path = as_zarr(tmp_path / "rows.zarr", rows, 7001)
    assert (
        run(["transform", model, path, "--out", "mapped.zarr", "--scheduler", cluster.scheduler_address]) == 0
    )
    np.testing.assert_allclose(
        zarr.open_array("mapped.zarr", mode="r")[:], load(model).transformer_.transform(rows)
    )


def test_outputs_agree_and_are_replaced_only_on_request(model, paths, capsys):
    expected = load(model).predict(TASK["target"])
    readers = {"zarr": lambda path: zarr.open_array(path, mode="r")[:], "npy": np.load}
    readers |= {"csv": lambda path: pd.read_csv(path).label, "parquet": lambda p: pd.read_parquet(p).label}
    for ending, read in readers.items():
        command = ["predict", model, paths["target"], "--out", f"labels.{ending}"]
        assert [run(command), run(command), run([*command, "--overwrite"])] == [0, 2, 0]
        np.testing.assert_array_equal(np.ravel(read(f"labels.{ending}")), expected)
    assert run(["predict", model, paths["target"], "--probabilities", "--out", "p.csv"]) == 0
    np.testing.assert_allclose(
        pd.read_csv("p.csv").drop(columns="status"), load(model).predict_proba(TASK["target"])
    )
    capsys.readouterr()
    assert run(["fit", *flags(paths), "--out", model]) == 2
    assert "--overwrite" in capsys.readouterr().err


def test_moments_stand_in_for_rows_and_a_config_for_flags(paths, tmp_path, capsys):
    np.save("old.npy", TASK["target"][:200])
    np.save("new.npy", TASK["target"][200:])
    assert run(["moments", "old.npy", "--out", "run/target"]) == 0
    assert run(["moments", "run/target", "new.npy", "--out", "run/target", "--overwrite"]) == 0
    (tmp_path / "run" / "fit.toml").write_text(
        f'target = "target"\nsource = "{paths["source"]}"\npaired-source = "{paths["paired_source"]}"\n'
        f'paired_target = "{paths["paired_target"]}"\ngamma = 50\nscaling = "standard"\npenalty = "l12"\n'
    )
    assert run(["fit", "--config", "run/fit.toml", "--gamma", "2", "--out", "map.zarr"]) == 0
    expected = SparseFeatureTransformer("l12", gamma=2, scaling="standard").fit(
        TASK["paired_source"], TASK["paired_target"], X_source=TASK["source"], X_target=TASK["target"]
    )
    np.testing.assert_allclose(load("map.zarr").mapping_, expected.mapping_, atol=1e-9)
    capsys.readouterr()
    assert run(["inspect", "map.zarr", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["gamma"], facts["converged"], facts["format_version"]) == (2, True, 3)
    assert facts["sparsity"] == (expected.mapping_ == 0).mean()


def test_a_sample_keeps_pairs_and_labels_with_their_rows(paths):
    assert run(["fit", *flags(paths), "--sample", "50", "--out", "quick.zarr"]) == 0
    assert load("quick.zarr").score(TASK["target"], TASK["truth"]) > 0.9


def test_labels_stay_text_on_the_terminal(paths, capsys):
    np.save("names.npy", np.array(["[red]a[/red]", "\x1b[2Jb", "{c}"])[TASK["labels"]])
    assert run(["fit", *flags(paths | {"labels": "names.npy"}), "--out", "model.zarr"]) == 0
    assert r"\x1b[2Jb, [red]a[/red], {c}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"target": "typo.zarr"}, "--target"),
        ({"target": "nan.npy"}, "--target contains NaN at row 3, column 1"),
        ({"gamma": "lots"}, "gamma must be"),
        ({"config": "typo.toml"}, "unknown setting 'gama'. Did you mean 'gamma'?"),
        ({"config": "typed.toml"}, "max_iter in typed.toml must be an integer"),
        ({"memory_limit": "much"}, "--memory-limit must be a size"),
        ({"workers": "2", "scheduler": "tcp://127.0.0.1:1"}, "cannot go with --scheduler"),
    ],
)
def test_bad_input_exits_2_without_a_traceback_or_leftovers(paths, tmp_path, capsys, change, message):
    spoilt = TASK["target"].copy()
    spoilt[3, 1] = np.nan
    np.save("nan.npy", spoilt)
    (tmp_path / "typo.toml").write_text("gama = 1")
    (tmp_path / "typed.toml").write_text("max_iter = 'many'")
    assert run(["fit", *flags(paths | change), "--out", "model.zarr"]) == 2
    printed = capsys.readouterr()
    assert message in printed.err
    assert "Traceback" not in printed.err
    assert not printed.out
    assert not list(tmp_path.glob("model*"))


def test_an_unreachable_scheduler_is_named(paths, capsys, monkeypatch):
    monkeypatch.setattr("sft_dask.execution.clusters.starting.CONNECT_SECONDS", 0.5)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert run(["fit", *flags(paths), "--out", "model.zarr", "--scheduler", address]) == 2
    assert address in capsys.readouterr().err
    assert da.ones(3).sum().compute() == 3, "Dask still works without a client"


def test_every_parameter_is_a_flag():
    assert set(SparseFeatureTransformer().get_params()) == {*TRANSFORMER, "checkpoint"}
    assert set(TransferClassifier().get_params()) == {
        *CLASSIFIER,
        "transformer",
        "source_model",
        "on_failed_check",
    }


def test_help_imports_nothing_heavy():
    code = "import sys; from sft_dask.cli.main import run; run(['fit', '--help']); print(*sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "--paired-source" in printed
    assert not {"dask", "distributed", "sklearn", "zarr", "pandas"} & set(printed.split())
