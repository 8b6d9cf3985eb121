"""Every command that writes refuses a second writer, an output among its inputs and an input that changes."""

import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from problems import as_zarr, fit_classifier, fit_map, flags, stored, synthetic
from processes import HOLDER, Programs

from sft_dask import SparseFeatureTransformer, StorageError, TransferClassifier, load, moments, sweep
from sft_dask.cli.main import run
from sft_dask.io.stores import guard
from sft_dask.progress import Progress, reporting_to

TASK = synthetic()
FIT = [*flags({name: f"{name}.zarr" for name in TASK}), "--refine", "false"]
COMMANDS = {
    "fit": (["fit", *FIT, "--gamma", "0.1"], "out.zarr"),
    "sweep": (["sweep", *FIT, "--grid", "gamma=0.1", "--folds", "2"], "out"),
    "predict": (["predict", "model.zarr", "target.zarr"], "out.csv"),
    "transform": (["transform", "model.zarr", "source.zarr"], "out.zarr"),
    "convert": (["convert", "target.zarr"], "out.zarr"),
    "moments": (["moments", "target.zarr"], "out.zarr"),
    "pick": (["pick", "target.zarr", "--count", "5"], "out.csv"),
    "report": (["report", "model.zarr"], "out.html"),
    "export": (["export", "model.zarr"], "out.onnx"),
}


@pytest.fixture(scope="module")
def model():
    return fit_classifier(TransferClassifier(SparseFeatureTransformer(gamma=0.1), refine=False), TASK)


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    stored(TASK, tmp_path, chunk_rows=600)
    model.save("model.zarr")


def files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def refusal(capsys, *words):
    before = files()
    assert run(list(words)) == 2
    assert files() == before
    return capsys.readouterr().err


def in_another_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_second_writer_is_refused(command, capsys):
    words, out = COMMANDS[command]
    with guard.guarding(out, writer="the first"):
        said = in_another_thread(refusal, capsys, *words, "--out", out, "--overwrite")
    assert "the first is already writing" in said


@pytest.mark.parametrize("command", COMMANDS)
def test_an_output_inside_an_input_is_refused(command, capsys):
    words, out = COMMANDS[command]
    for number, data in enumerate([word for word in words if word.endswith(".zarr")][:2]):
        Path(link := f"link{number}").symlink_to(data)
        assert "lies inside the input" in refusal(capsys, *words, "--out", f"{link}/{out}", "--overwrite")


@pytest.mark.parametrize("command", [name for name in COMMANDS if name not in ("report", "export")])
def test_an_input_that_changes_leaves_no_output(command, capsys, monkeypatch):
    def watch_and_change(url):
        version = guard.watch(url)
        if url.endswith(("/target.zarr", "/source.zarr")):
            chunk = Path(url, "c/0/0")
            chunk.write_bytes(chunk.read_bytes())
        return version

    monkeypatch.setattr("sft_dask.io.origins.watch", watch_and_change)
    words, out = COMMANDS[command]
    assert run([*words, "--out", out]) == 2
    assert "changed while it was being read" in capsys.readouterr().err
    assert not list(Path().glob("*out*"))


def test_a_checkpoint_has_one_writer_and_lies_apart(tmp_path, capsys):
    words = [*COMMANDS["fit"][0], "--out", "out.zarr", "--checkpoint"]
    assert "lies inside the input" in refusal(capsys, *words, "target.zarr/progress")
    assert "would replace the input" in refusal(
        capsys, *words[:-3], "--out", "../out.zarr", "--checkpoint", "."
    )
    assert "must be apart" in refusal(capsys, *words, "out.zarr/progress")
    paths = {name: f"{name}.zarr" for name in TASK}
    with pytest.raises(StorageError, match="lies inside the input"):
        fit_map(SparseFeatureTransformer(checkpoint="target.zarr/progress"), paths)
    with Programs(tmp_path) as programs:
        holder = programs.start("holder", sys.executable, "-c", HOLDER, "progress.npy")
        programs.until("holder", lambda: "held" in programs.log("holder"), "it held the place")
        assert f"process {holder.pid} " in refusal(capsys, *words, "progress.npy")
        with pytest.raises(StorageError, match=f"process {holder.pid} "):
            fit_map(SparseFeatureTransformer(checkpoint="progress.npy"), TASK)


def sweep_into(out, target=TASK["target"]):
    paired = TASK["paired_source"], TASK["paired_target"]
    estimator = TransferClassifier(refine=False)
    return sweep(
        estimator,
        {"gamma": [0.1]},
        TASK["source"],
        TASK["labels"],
        X_target=target,
        paired=paired,
        out=out,
        folds=2,
    )


def test_a_sweep_from_python_is_guarded():
    with pytest.raises(StorageError, match="lies inside the input"):
        sweep_into("target.zarr/sweep", "target.zarr")
    with guard.guarding("out"), pytest.raises(StorageError, match="already writing"):
        in_another_thread(sweep_into, "out")


def test_a_fit_whose_input_changes_after_its_pass_is_not_kept():
    class Changing(Progress):
        def update(self, stage, *_):
            if stage.startswith("Solving"):
                np.save("rows.npy", -TASK["target"])

    np.save("rows.npy", TASK["target"])
    transformer = SparseFeatureTransformer(gamma=0.1, checkpoint="progress")
    with reporting_to(Changing()), pytest.raises(StorageError, match="changed while"):
        fit_map(transformer, TASK | {"target": "rows.npy"})
    assert not hasattr(transformer, "mapping_") and not Path("progress").exists()


def test_stored_moments_take_new_rows_in_place():
    assert run(["moments", "target.zarr", "--out", "kept.zarr"]) == 0
    assert run(["moments", "kept.zarr", "paired_target.zarr", "--out", "kept.zarr", "--overwrite"]) == 0
    assert load("kept.zarr").count == 660


def test_calls_in_threads_leave_the_warning_filters_alone():
    def work(name):
        sweep_into(name)
        moments(as_zarr(f"{name}.zarr", TASK["target"]))

    work("first")  # libraries add filters as they are imported
    before = list(warnings.filters)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, "abc"))
    assert warnings.filters == before


@pytest.mark.parametrize(
    "text",
    [
        "source = " + "[" * 5000 + "]" * 5000,
        "source = " + "[" * 40 + "]" * 40,
        "cluster = " + "{a = " * 5000 + "1" + "}" * 5000,
        "cluster" + ".a" * 500_000 + " = 1",
        "[cluster" + ' . "a"' * 500_000 + "]",
        "# " * 3_000_000,
    ],
    ids=range(6),
)
def test_settings_past_a_limit_are_refused_by_name(text, capsys):
    Path("run.toml").write_text(text)
    said = refusal(capsys, "fit", "--config", "run.toml")
    assert "run.toml" in said and "limit of" in said
