"""Small problems that several test files share."""

import numpy as np
import zarr

from sft_dask.data import split_rows


def synthetic(seed=0, n=600, source_width=12, target_width=9, n_pairs=60, n_classes=3):
    """Two noisy linear views of clustered rows, split into labelled, target and paired rows."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(n_classes, size=2 * n + n_pairs)
    hidden = 3 * rng.standard_normal((n_classes, 6))[labels] + rng.standard_normal((len(labels), 6))
    source, target = (
        hidden @ rng.standard_normal((6, width))
        + rng.standard_normal((len(labels), width))
        + rng.random(width)
        for width in (source_width, target_width)
    )
    return {
        "source": source[:n],
        "labels": labels[:n],
        "target": target[n : 2 * n],
        "truth": labels[n : 2 * n],
        "paired_source": source[2 * n :],
        "paired_target": target[2 * n :],
    }


def digits_task(digits, source, target, seed=0):
    paired, labelled, rest = split_rows(digits["y"], 100, 20, seed)
    return {
        "source": digits[source][labelled],
        "labels": digits["y"][labelled],
        "target": digits[target][rest],
        "truth": digits["y"][rest],
        "paired_source": digits[source][paired],
        "paired_target": digits[target][paired],
    }


def standardised(task):
    scaled = dict(task)
    for side in ("source", "target"):
        rows = task[side].astype(np.float64)
        mean, deviation = rows.mean(axis=0), rows.std(axis=0, ddof=1)
        for name in (side, f"paired_{side}"):
            scaled[name] = (task[name] - mean) / np.where(deviation > 0, deviation, 1)
    return scaled


def matrices(task):
    """Cs, Ct, Ps and Pt, as the oracles take them."""
    return np.cov(task["source"].T), np.cov(task["target"].T), task["paired_source"], task["paired_target"]


def fit_map(transformer, task):
    return transformer.fit(
        task["paired_source"], task["paired_target"], X_source=task["source"], X_target=task["target"]
    )


def fit_classifier(classifier, task, **more):
    paired = task["paired_source"], task["paired_target"]
    return classifier.fit(task["source"], task["labels"], X_target=task["target"], paired=paired, **more)


def as_zarr(path, array, chunk_rows=100):
    zarr.create_array(
        str(path), data=array, chunks=(chunk_rows, *array.shape[1:]), config={"write_empty_chunks": True}
    )
    return str(path)


def stored(task, folder, chunk_rows=100):
    return {name: as_zarr(folder / f"{name}.zarr", array, chunk_rows) for name, array in task.items()}


def flags(paths):
    return [
        word
        for name, path in paths.items()
        if name != "truth"
        for word in (f"--{name.replace('_', '-')}", path)
    ]
