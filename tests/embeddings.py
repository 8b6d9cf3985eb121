"""Two simulated embedding models of the same texts, of which the new one is the less noisy."""

import numpy as np
import pandas as pd


def collection(n_documents=1500, n_queries=200, seed=0):
    """Return the documents and the queries under each model. Query i is about document i."""
    rng = np.random.default_rng(seed)
    topics = rng.normal(size=(30, 24))[rng.integers(30, size=n_documents)]
    texts = topics + 0.6 * rng.normal(size=topics.shape)
    texts = np.vstack([texts, texts[:n_queries] + 0.5 * rng.normal(size=(n_queries, 24))])

    def embedded(width, noise):
        rows = texts @ np.linalg.qr(rng.normal(size=(width, 24)))[0].T + rng.normal(
            0, noise, (len(texts), width)
        )
        rows += rng.normal(size=width)
        return np.split((rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype("f4"), [n_documents])

    (old, old_queries), (new, new_queries) = embedded(32, 0.7), embedded(48, 0.3)
    return old, new, {"old_queries": old_queries, "new_queries": new_queries}


OLD, NEW, QUERIES = collection()
QRELS = np.column_stack([np.arange(200), np.arange(200), np.ones(200, int)])


def partly(share):
    return np.where(np.random.default_rng(1).random((len(NEW), 1)) < share, NEW, np.nan)


def table(new):
    cells = [None if np.isnan(row[0]) else row for row in new]
    return pd.DataFrame({"id": [f"d{at}" for at in range(len(new))], "old": list(OLD), "new": cells})
