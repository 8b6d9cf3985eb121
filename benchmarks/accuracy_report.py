"""Markdown tables and the verdict's plot, from the rows that accuracy.py saved."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

COLOURS = {"main": "#1f77b4", "development": "#999999", "untouched": "#d95f02"}


def _print(title: str, table: pd.DataFrame) -> None:
    cells = [["", *table.columns], ["---"] * (table.shape[1] + 1)]
    cells += [
        [name, *(f"{v:.1f}" if isinstance(v, float) else v for v in row)] for name, *row in table.itertuples()
    ]
    print(f"\n{title}\n", *("| " + " | ".join(map(str, line)) + " |" for line in cells), sep="\n")


def _beside_peers(part: str, fits: pd.DataFrame) -> None:
    suites = fits.groupby("suite", sort=False)
    peers = pd.DataFrame(list(fits.peers), index=fits.suite).groupby(level=0, sort=False).mean()
    table = pd.DataFrame({"Defaults": suites.accuracy.mean(), "Best peer": peers.max(axis=1)})
    table["Gain"] = table["Defaults"] - table["Best peer"]
    table["CPU seconds"] = suites.cpu_seconds.median()
    table.loc["mean"] = table.mean()
    _print(f"{part}: {len(fits)} fits", table)
    print(f"\nBest single recipe: {peers.mean().idxmax()}, {peers.mean().max():.1f}")


def _by_suite(title: str, table: pd.DataFrame, suites: pd.Series) -> None:
    table = table.set_axis(suites).groupby(level=0, sort=False).mean().astype(float)
    table.loc["mean"] = table.mean()
    _print(title, table)


def _trust(fits: pd.DataFrame) -> pd.DataFrame:
    estimate, low, high = np.array(list(fits.estimate)).T
    return pd.DataFrame(
        {
            "Accuracy": fits.accuracy,
            "Estimate": estimate,
            "Error": (fits.accuracy - estimate).abs(),
            "Interval holds": 100.0 * fits.accuracy.between(low, high),
            "Width": high - low,
            "Calibration error": fits.calibration_error,
            "Sets cover": fits.coverage,
            "Set size": fits.set_size,
        }
    )


def _target_labels(fits: pd.DataFrame) -> None:
    for count in fits.labels.iloc[0]:
        found = pd.DataFrame([labels[count] for labels in fits.labels])
        helped, unhelped = (_trust(pd.DataFrame(list(found[name]))) for name in ("with", "without"))
        alone = pd.DataFrame(list(found.alone)).groupby(fits.suite).transform("mean").max(axis=1)
        table = helped[["Accuracy", "Interval holds", "Width"]].assign(
            **{"Without": unhelped.Accuracy, "Width without": unhelped.Width, "Best alone": alone}
        )
        _by_suite(f"{count} target labels a class", table, fits.suite)


def _verdict(fits: pd.DataFrame, plot: Path) -> None:
    estimate = np.array(list(fits.estimate))[:, 0]
    print(f"\nWarned: {fits.suite[fits.warned.astype(bool)].value_counts().to_dict()}")
    print(f"Refused: {fits.refused.sum()} of {len(fits)}. Rows without a label: {fits.unlabelled.mean():.3%}")
    print(f"Guard backed off: {fits.suite[fits.refinement < 1].value_counts().to_dict()}")

    figure = Figure(figsize=(5.5, 5), layout="constrained")
    axes = figure.subplots()
    axes.plot([10, 100], [10, 100], color="black", linewidth=0.7)
    for part, colour in COLOURS.items():
        kept = (fits.part == part).to_numpy()
        axes.scatter(
            estimate[kept], fits.accuracy[kept], s=18, color=colour, alpha=0.8, label=f"{part} suites"
        )
    axes.set(xlabel="Estimated accuracy (%)", ylabel="True accuracy on the target (%)")
    axes.legend(frameon=False)
    figure.savefig(plot, dpi=110)


def report(rows: list[dict], plot: Path) -> None:
    def of(*parts: str) -> pd.DataFrame:
        return pd.DataFrame([row for row in rows if row["part"] in parts])

    for part in COLOURS:
        if len(fits := of(part)):
            _beside_peers(part, fits.merge(of("peers").drop(columns="part"), on=["suite", "seed", "task"]))
            _by_suite(f"{part}: the verdict and the sets", _trust(fits), fits.suite)
            print("Over all fits:", _trust(fits).mean().round(1).to_dict())
    if len(fits := of("main")):
        plain = _trust(pd.DataFrame([stages["plain"] for stages in fits.ablation]))
        stacks = [stages["stack"] for stages in fits.ablation]
        table = pd.DataFrame({"refine=False": plain.Accuracy, "Stacking": stacks, "Defaults": fits.accuracy})
        _by_suite("ablation", table, fits.suite)
        _by_suite("refine=False: the verdict and the sets", plain, fits.suite)
    if len(fits := of("labels")):
        _target_labels(fits)
    if len(fits := of("source-model")):
        _by_suite("source_model", _trust(fits), fits.suite)
    if len(fits := of("whole-target")):
        _by_suite("the whole target", fits[["sample", "whole", "passes"]], fits.suite)
    if len(fits := of(*COLOURS)):
        _verdict(fits, plot)
    if len(broken := of("shuffled")):
        print(f"\nShuffled {3 * len(broken)} times:", broken[["warned", "refused"]].sum().to_dict())
