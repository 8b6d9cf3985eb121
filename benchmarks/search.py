"""Search an old index with a new model's queries, by the number of pairs and of unpaired rows.

Rows have unit length. 400 queries and 1,000 possible pairs are set aside, and the rest is split in two
halves that share no row: one is known only in the new space and one only in the old. The index is the old
half, up to 30,000 rows. Recall@10 is the share of the old model's own ten nearest that a mapped query finds.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
from measuring import RESULTS, record
from sklearn.preprocessing import normalize

from sft_dask import SparseFeatureTransformer
from sft_dask.reporting.canvas import new_figure

QUERIES, MAX_PAIRS, MAX_INDEX = 400, 1000, 30_000
TOKEN_TABLES = "FacebookAI/xlm-roberta-base", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
IMAGES = Path(__file__).parents[1] / "docs" / "images"


def token_table(model):
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download(model, "model.safetensors"), "np") as file:
        name = next(name for name in file.keys() if "word_embeddings" in name)  # noqa: SIM118
        return normalize(file.get_tensor(name)[4:250_000])


def nearest(queries, index):
    return np.argpartition(-queries.astype(np.float32) @ index.T, 10, axis=1)[:, :10]


def recall(found, wanted):
    return 100 * float((found[:, :, None] == wanted[:, None, :]).any(axis=2).mean())


def plain_queries(pairs, unpaired, queries, index):
    """Yield the queries of Procrustes and of ridge: centred, and rescaled to the index's mean length."""
    means = [rows.mean(axis=0, dtype=float) for rows in unpaired]
    new, old = (rows - mean for rows, mean in zip(pairs, means, strict=True))
    left, _, right = np.linalg.svd(new.T @ old, full_matrices=False)
    ridges = [new.T @ np.linalg.solve(new @ new.T + r * np.eye(len(new)), old) for r in (0.03, 0.1, 0.3, 1)]
    length = np.linalg.norm(index - means[1], axis=1).mean()
    for mapping in (left @ right, *ridges):
        yield normalize((queries - means[0]) @ mapping) * length + means[1]


def isotrieve_queries(pairs, queries):
    from isotrieve import RidgeMapping

    return RidgeMapping(alpha="auto").fit(*pairs).transform(queries)


def one_run(new, old, n_pairs, n_unpaired, seed, rival):
    order = np.random.default_rng(seed).permutation(len(new))
    asked, paired = order[:QUERIES], order[QUERIES:][:n_pairs]
    ours, theirs = np.array_split(order[QUERIES + MAX_PAIRS :], 2)
    pairs, unpaired = (new[paired], old[paired]), (new[ours[:n_unpaired]], old[theirs[:n_unpaired]])
    index, queries = old[theirs[:MAX_INDEX]], new[asked]
    wanted = nearest(old[asked], index)
    model, alone = (
        SparseFeatureTransformer(match_rows=rows).fit(*pairs, X_source=unpaired[0], X_target=unpaired[1])
        for rows in ("auto", 0)
    )
    estimate, searched = model.verdict_.recall, unpaired[1][: model.verdict_.recall.index_rows]
    truth = recall(nearest(model.transform(queries), searched), nearest(old[asked], searched))
    moved_wanted = nearest(queries, new[theirs[:MAX_INDEX]])
    found = {
        "unpaired rows": len(unpaired[1]),
        "default": recall(nearest(model.transform(queries), index), wanted),
        "pairs alone": recall(nearest(alone.transform(queries), index), wanted),
        "best peer": max(
            recall(nearest(q, index), wanted) for q in plain_queries(pairs, unpaired, queries, index)
        ),
        "estimate less truth": 100 * estimate.estimate - truth,
        "interval holds": float(estimate.low <= truth / 100 <= estimate.high),
        "index moved": recall(nearest(queries, normalize(model.inverse_transform(index))), moved_wanted),
    }
    return found | (
        {"isotrieve": recall(nearest(isotrieve_queries(pairs, queries), index), wanted)} if rival else {}
    )


def measure(name, directions, n_pairs, n_unpaired, arguments):
    scores = defaultdict(list)
    for seed in range(arguments.runs):
        for new, old in directions:
            for measured, value in one_run(new, old, n_pairs, n_unpaired, seed, arguments.isotrieve).items():
                scores[measured].append(value)
    means = {measured: np.mean(values) for measured, values in scores.items()}
    record("search", {f"{name}, {n_pairs} pairs, {n_unpaired or 'all'} rows": {"pairs": n_pairs} | means})


def plot(name, across, title):
    stored = json.loads((RESULTS / "search.json").read_text())
    points = sorted((found for key, found in stored.items() if key.startswith(name)), key=lambda p: p[across])
    figure = new_figure(6, 3.6)
    axes, places = figure.subplots(), [point[across] for point in points]
    labels = {"default": "Default", "pairs alone": "match_rows=0", "best peer": "Procrustes or ridge"}
    for measured, label in labels.items():
        axes.plot(places, [point[measured] for point in points], "o-", label=label)
    axes.set(xscale="log", xlabel=across.capitalize(), ylabel="Recall@10 (%)", ylim=(0, None), title=title)
    axes.set_xticks(places, [f"{place:,.0f}" for place in places])
    axes.minorticks_off()
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(IMAGES / f"search-{across.split()[-1]}.png", dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--sentences", type=Path, help="an .npz file with two matrices, such as banking77.npz"
    )
    parser.add_argument("--pairs", type=int, nargs="+", default=[20, 100, 300, 1000])
    parser.add_argument("--tokens", type=int, nargs="+", default=[], help="unpaired rows a side; 0 for all")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--isotrieve", action="store_true")
    parser.add_argument("--plots", action="store_true")
    arguments = parser.parse_args()
    if arguments.sentences:
        views = [
            normalize(view.astype("f4")) for view in np.load(arguments.sentences).values() if view.ndim == 2
        ]
        for count in arguments.pairs:
            measure(arguments.sentences.stem, [views, views[::-1]], count, None, arguments)
    if arguments.tokens:
        tables = [token_table(model) for model in TOKEN_TABLES]
        for count in arguments.tokens:
            measure("tokens", [tables], 300, count or None, arguments)
    if arguments.plots:
        plot("banking77", "pairs", "Sentences, with 1,610 unpaired rows a side")
        plot("tokens", "unpaired rows", "Token vectors, with 300 pairs")
