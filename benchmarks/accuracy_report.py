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


def _verdict(fits: pd.DataFrame, plot: Path) -> None:
    agreement = np.array(list(fits.agreement))[:, 0]
    product = agreement * fits.source_accuracy / 100
    measures = {
        "agreement": agreement,
        "agreement x source accuracy": product,
        "R2": fits.r2,
        "retrieval": fits.retrieval,
    }
    print(f"\nCorrelation with the true accuracy, over {len(fits)} fits")
    for name, values in measures.items():
        print(f"  {name}: {np.corrcoef(values, fits.accuracy)[0, 1]:.2f}")
    gap = fits.accuracy - agreement
    print(f"Accuracy less agreement: median size {gap.abs().median():.1f}")
    for name, kept in (
        ("of 85% or more", fits.source_accuracy >= 85),
        ("under 85%", fits.source_accuracy < 85),
    ):
        low, middle, high = gap[kept].quantile([0.05, 0.5, 0.95])
        print(f"  source {name}: {kept.sum()} fits, median {middle:+.1f}, 90% in {low:+.1f} to {high:+.1f}")
    print(f"Warned: {fits.suite[fits.warned.astype(bool)].value_counts().to_dict()}")
    print(f"Guard backed off: {fits.suite[fits.refinement < 1].value_counts().to_dict()}")

    figure = Figure(figsize=(5.5, 5), layout="constrained")
    axes = figure.subplots()
    axes.plot([10, 100], [10, 100], color="black", linewidth=0.7)
    for part, colour in COLOURS.items():
        kept = (fits.part == part).to_numpy()
        axes.scatter(
            agreement[kept], fits.accuracy[kept], s=18, color=colour, alpha=0.8, label=f"{part} suites"
        )
    axes.set(xlabel="Agreement on held-out pairs (%)", ylabel="True accuracy on the target (%)")
    axes.legend(frameon=False)
    figure.savefig(plot, dpi=110)


def report(rows: list[dict], plot: Path) -> None:
    def of(*parts: str) -> pd.DataFrame:
        return pd.DataFrame([row for row in rows if row["part"] in parts])

    for part in COLOURS:
        if len(fits := of(part)):
            _beside_peers(part, fits.merge(of("peers").drop(columns="part"), on=["suite", "seed", "task"]))
    if len(stages := of("main")):
        table = pd.DataFrame(list(stages.ablation), index=stages.suite).groupby(level=0, sort=False).mean()
        table.loc["mean"] = table.mean()
        _print(f"ablation: {len(stages)} tasks", table.T)
    if len(fits := of(*COLOURS)):
        _verdict(fits, plot)
    if len(broken := of("shuffled")):
        alignments = np.concatenate(list(broken.alignments))
        print(f"\nShuffled: {broken.warned.sum()} of {len(alignments)} warned, top score {alignments.max()}")
