"""Draw the figure of speeds from the stored results."""

import json

from matplotlib.figure import Figure
from measuring import RESULTS

IMAGES = RESULTS.parents[1] / "docs" / "images"
OURS, OTHER, FLOOR = "#1f78b4", "#d95f02", "#999999"


def results(name):
    return json.loads((RESULTS / f"{name}.json").read_text())


def bars(axes, names, series):
    height = 0.8 / len(series)
    for place, (label, colour, values) in enumerate(series):
        rows = [row + place * height for row in range(len(names))]
        axes.bar_label(
            axes.barh(rows, values, height, color=colour, label=label), fmt="%.3g", padding=2, fontsize=8
        )
    axes.set_yticks([row + 0.4 - height / 2 for row in range(len(names))], names)
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.set_xlabel("Seconds")
    axes.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.4, -0.18), ncols=3, fontsize=8)


def speed():
    figure = Figure((11, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    for axes, name, marker, title, series in (
        (left, "solver", "ratio", "The solver", [("Algorithm 1", OTHER, ["baseline_seconds"])]),
        (
            right,
            "moments",
            "over_floor",
            "The moments pass",
            [
                ("da.cov", OTHER, ["da_cov_seconds"]),
                ("Reading + products", FLOOR, ["reading_seconds", "products_seconds"]),
            ],
        ),
    ):
        found = {key: row for key, row in results(name).items() if isinstance(row, dict) and marker in row}
        axes.set(title=title, xscale="log" if name == "solver" else "linear")
        drawn = [
            (label, colour, [sum(row[key] for key in keys) for row in found.values()])
            for label, colour, keys in (*series, ("sft-dask", OURS, ["seconds"]))
        ]
        bars(axes, list(found), drawn)
    figure.savefig(IMAGES / "speed.png", dpi=100)


if __name__ == "__main__":
    speed()
