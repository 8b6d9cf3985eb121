"""What `score` says of a classifier."""

from collections import Counter
from typing import Any

from scipy.stats import binomtest

from sft_dask.markup import aligned
from sft_dask.models.scoring import Confusion

MAX_COLUMNS, MAX_MISTAKES = 15, 3
"""With more classes than columns, a row of the table names only its class's commonest mistakes."""


def confusion_facts(counts: Confusion) -> dict[str, Any]:
    rows, right = counts.total(), sum(count for (true, found), count in counts.items() if true == found)
    count = counts.n_samples or rows  # the scans of one sample are no independent trials
    low, high = map(float, binomtest(round(right * count / rows), count).proportion_ci(0.9, "wilson"))
    cells = [{"true": true, "predicted": found, "rows": n} for (true, found), n in sorted(counts.items())]
    return {"rows": rows, "accuracy": right / rows, "low": low, "high": high, "confusion": cells}


def confusion_text(counts: Confusion) -> str:
    heading = "Accuracy: {accuracy:.1%} of {rows:,} rows, 90% interval {low:.1%} to {high:.1%}"
    by_class: dict[Any, Counter[Any]] = {}
    for (true, found), count in sorted(counts.items()):
        by_class.setdefault(true, Counter())[found] = count
    classes = sorted({label for pair in counts for label in pair})
    whole = len(classes) <= MAX_COLUMNS
    table = [["True \\ predicted", *classes] if whole else ["True", "Most often taken for"]]
    table[0] += ["Rows", "Right"]
    for true, row in by_class.items():
        mistakes = [f"{found} ({count:,})" for found, count in row.most_common() if found != true]
        cells = [f"{row[label]:,}" for label in classes] if whole else [", ".join(mistakes[:MAX_MISTAKES])]
        table.append([true, *cells, f"{row.total():,}", f"{row[true] / row.total():.1%}"])
    return f"{heading.format(**confusion_facts(counts))}\n\n{aligned(table, right_from=1 if whole else 2)}"
