"""The `demo` command: the whole job on the digits that ship with the package."""

import tempfile
from contextlib import nullcontext
from pathlib import Path

from sft_dask.cli.fitting import FitRun
from sft_dask.cli.options import Settings
from sft_dask.data import CREDIT, load_digits, split_rows
from sft_dask.estimators.saving import load
from sft_dask.execution.clusters.starting import running_on
from sft_dask.io.writers.outputs import write_blocks

SOURCE, TARGET = "fac", "pix"
N_PAIRS, LABELLED_PER_CLASS = 100, 20


def demo(settings: Settings) -> None:
    digits = load_digits()
    paired, labelled, target = split_rows(digits["y"], N_PAIRS, LABELLED_PER_CLASS, seed=0)
    inputs = {
        "source": digits[SOURCE][labelled],
        "labels": digits["y"][labelled],
        "target": digits[TARGET][target],
        "paired_source": digits[SOURCE][paired],
        "paired_target": digits[TARGET][paired],
    }
    print(
        f"{len(labelled)} digits are labelled as profile correlations, and {len(target):,} are unlabelled as "
        f"pixel averages.\n{N_PAIRS} more are seen in both forms. Data: {CREDIT}\n",
        flush=True,
    )
    overwrite = settings.get("overwrite", False)
    with nullcontext(settings["out"]) if "out" in settings else tempfile.TemporaryDirectory() as folder:
        paths = {name: str(Path(folder) / f"{name}.zarr") for name in (*inputs, "model", "predictions")}
        for name, values in inputs.items():
            write_blocks(paths[name], [values], len(values), overwrite=overwrite)
        run = FitRun({name: paths[name] for name in inputs} | {"out": paths["model"], "overwrite": overwrite})
        with running_on(settings if "scheduler" in settings else {"workers": 2} | settings):
            summary = run.finish()
            predicted = load(paths["model"]).predict(paths["target"]).compute()
        write_blocks(paths["predictions"], [predicted], len(predicted), overwrite=overwrite)
    print(summary if "out" in settings else summary.rpartition("\n")[0])
    print(
        f"\nAccuracy on the target: {(predicted == digits['y'][target]).mean():.1%} (its labels only score)"
    )
