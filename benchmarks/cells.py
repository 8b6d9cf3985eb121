"""`TransferClassifier` on raw counts with no settings, beside the field's recipes for a bridge.

The best peer is picked for each task after seeing the answers, for accuracy and for macro-F1 apart. The
peers' scores are kept in results/cell_peers.json. The defaults were chosen on seeds from 10 on.
"""

import argparse
import json
import warnings
from pathlib import Path

import cell_peers
import cell_suites
import numpy as np
import pandas as pd
from measuring import RESULTS, record

from sft_dask import TransferClassifier

PEERS = RESULTS / "cell_peers.json"
GROUPS = {"main": cell_suites.MAIN, "sorted": cell_suites.SORTED, "removed": cell_suites.REMOVED}
SEEDS = {"main": [0, 1], "sorted": [0, 1], "removed": [0]}


def ours(task):
    model = task.fit(TransferClassifier())
    scores, verdict = task.scores(model.predict(task.query)), model.verdict_.accuracy
    low, high = 100 * verdict.low, 100 * verdict.high
    holds = 100.0 * (low <= scores["accuracy"] <= high)
    status, new = model.status(task.query), ~np.isin(task.truth, task.labels)
    if new.any():
        scores["missing type unknown"] = 100 * np.mean(status[new] == "unknown")
    scores["others unlabelled"] = 100 * np.mean(status[~new] != "ok")
    return scores | {"estimate": 100 * verdict.estimate, "width": high - low, "holds": holds}


def peers(task, key):
    kept = json.loads(PEERS.read_text()) if PEERS.exists() else {}
    if key not in kept:
        found = {name: task.scores(labels) for name, labels in cell_peers.predictions(task)}
        kept[key] = {name: [round(value, 2) for value in scores.values()] for name, scores in found.items()}
        lines = (f"{json.dumps(name)}: {json.dumps(scores)}" for name, scores in sorted(kept.items()))
        PEERS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return pd.DataFrame(kept[key], ["peer accuracy", "peer f1"])


def measure(folder, name, seeds):
    tasks = {seed: cell_suites.task(folder, name, seed) for seed in seeds}
    found = pd.DataFrame(map(ours, tasks.values())).mean()
    if name not in cell_suites.REMOVED:  # no peer can call a cell unknown
        theirs = sum(peers(task, f"{name}, seed {seed}") for seed, task in tasks.items()) / len(seeds)
        found = pd.concat([found, theirs.max(axis=1)])
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds cells/")
    parser.add_argument("--group", choices=GROUPS, default="main")
    parser.add_argument("--only", default="", help="run the tasks whose names hold this, and record nothing")
    parser.add_argument("--seeds", type=int, nargs="+", help="use other splits, and record nothing")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    names = [name for name in GROUPS[arguments.group] if arguments.only in name]
    seeds = arguments.seeds or SEEDS[arguments.group]
    table = pd.DataFrame({name: measure(arguments.data, name, seeds) for name in names}).T
    table.loc["mean"] = table.mean()
    print(table.round(2).to_string())
    if not arguments.only and not arguments.seeds:
        record("cells", {arguments.group: table.round(2).to_dict("index")})


if __name__ == "__main__":
    main()
