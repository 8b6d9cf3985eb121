"""The time of one row against scikit-learn's linear models, and of many rows against their matrix products.

Each problem is ten or 77 noisy clusters seen through two random matrices. Every side gets one BLAS thread.
"""

import argparse
import statistics
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from measuring import record
from sklearn.linear_model import LogisticRegression, Ridge
from threadpoolctl import threadpool_limits

from sft_dask import SparseFeatureTransformer, TransferClassifier, TransferRegressor, export

PROBLEMS = {"216 features": (64, 216, 10), "768 features": (384, 768, 77), "3,072 features": (128, 3072, 10)}
"""The source's width, the target's, and the classes."""


def views(source_width, target_width, n_classes, count):
    rng = np.random.default_rng(0)
    labels = np.arange(count) % n_classes
    hidden = rng.standard_normal((n_classes, 32))[labels] + rng.standard_normal((count, 32))
    source, target = (
        (hidden @ rng.standard_normal((32, width)) + rng.standard_normal((count, width))).astype(np.float32)
        for width in (source_width, target_width)
    )
    return source, target, labels, hidden[:, 0]


def side_by_side(ours, theirs, turns, calls, clock):
    """Return the median seconds of a call to each, taking turns so that a busy moment hits both."""
    seconds = {ours: [], theirs: []}
    for _ in range(turns):
        for function, times in seconds.items():
            function()
            began = clock()
            for _ in range(calls):
                function()
            times.append((clock() - began) / calls)
    found, peer = map(statistics.median, seconds.values())
    return {"seconds": found, "peer_seconds": peer, "ratio": found / peer}


def onnx_session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        return onnxruntime.InferenceSession(export(model, Path(folder) / "model.onnx"), options)


def measure(shape, bulk_rows, turns, clock):
    source, target, labels, values = views(*shape, 2200 + bulk_rows)
    frames = [pd.DataFrame(rows[:2201]).add_prefix("f") for rows in (source, target)]
    known, paired, unlabelled, new = np.s_[:1000], np.s_[1000:1200], np.s_[1200:2200], np.s_[2200:2201]
    data = {"X_target": frames[1][unlabelled], "paired": (frames[0][paired], frames[1][paired])}
    quick = SparseFeatureTransformer(max_iter=5)
    classifier = TransferClassifier(quick).fit(frames[0][known], labels[known], **data)
    regressor = TransferRegressor(quick).fit(frames[0][known], values[known], **data)
    mapper, one, results = (
        classifier.transformer_,
        partial(side_by_side, turns=turns, calls=20, clock=clock),
        {},
    )
    for form, (old, rows) in {"NumPy": (source, target), "DataFrame": frames}.items():
        logistic = LogisticRegression(max_iter=5).fit(rows[known], labels[known])
        for name, ours, theirs, row in (
            ("predict", classifier.predict, logistic.predict, rows[new]),
            ("predict_proba", classifier.predict_proba, logistic.predict_proba, rows[new]),
            ("transform", mapper.transform, Ridge().fit(old[paired], target[paired]).predict, old[new]),
            ("regressor", regressor.predict, Ridge().fit(rows[paired], values[paired]).predict, rows[new]),
        ):
            results[f"one row, {form}, {name}"] = one(partial(ours, row), partial(theirs, row))
        if form == "NumPy":
            run = partial(onnx_session(classifier).run, None, {"X": rows[new]})
            results["one row, ONNX"] = one(run, partial(logistic.predict, rows[new]))

    many, head = partial(side_by_side, turns=min(turns, 3), calls=1, clock=clock), classifier.result_.head
    rows, old = target[2200:], source[2200:]
    first = np.hstack([head.landmarks.T, head.weights]).astype(np.float32)
    second = head.landmark_weights.astype(np.float32)
    results["bulk, predict"] = many(
        partial(classifier.predict, rows), lambda: (rows @ first)[:, : len(second)] @ second
    )
    results["bulk, transform"] = many(
        partial(mapper.transform, old), partial(np.matmul, old.astype(float), mapper.mapping_)
    )
    return results | {"landmarks": len(second), "bulk_rows": bulk_rows}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--rows", type=int, default=4000, help="for bulk prediction")
    parser.add_argument("--turns", type=int, default=9)
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is busy with other work")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # no fit here is run to convergence
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    with threadpool_limits(1):
        for name in arguments.problems:
            record("prediction", {name: measure(PROBLEMS[name], arguments.rows, arguments.turns, clock)})


if __name__ == "__main__":
    main()
