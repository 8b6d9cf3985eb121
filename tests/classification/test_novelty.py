"""Classes that the source lacks, and rare classes."""

import numpy as np
import pytest
from problems import fit_classifier, synthetic

from sft_dask import TransferClassifier, load
from sft_dask.classification.novelty import find_novelty
from sft_dask.stats.summary import Labelled

TASK = synthetic(n=600, n_pairs=200, n_classes=6)


def test_p_values_of_known_classes_are_uniform_whatever_their_shares():
    rng = np.random.default_rng(0)
    centres, spreads = 4 * rng.normal(size=(4, 10)), np.array([0.5, 1, 1, 2])
    codes = np.concatenate([np.arange(800) % 4, rng.choice(4, 600, p=[0.05, 0.05, 0.1, 0.8])])
    rows = centres[codes] + spreads[codes, None] * rng.normal(size=(1400, 10))
    novelty = find_novelty(Labelled.of(rows[:800], codes[:800]), rows[800:], False)
    assert np.quantile(novelty.p_values, [0.25, 0.5, 0.75]) == pytest.approx([0.25, 0.5, 0.75], abs=0.1)
    assert not novelty.shows_classes(rows[800:]) and not novelty.batch_effect


def test_the_verdict_and_the_status_see_classes_that_the_source_lacks(tmp_path):
    known, new = TASK["labels"] < 4, TASK["truth"] >= 4
    fit_classifier(
        TransferClassifier(), TASK | {"source": TASK["source"][known], "labels": TASK["labels"][known]}
    ).save(tmp_path / "model.zarr")
    model = load(tmp_path / "model.zarr")
    verdict, status = model.verdict_, model.status(TASK["target"])
    assert verdict.unknown.low < new.mean() < verdict.unknown.high < verdict.unknown.low + 0.3
    assert verdict.accuracy.estimate == pytest.approx(model.score(TASK["target"], TASK["truth"]), abs=0.1)
    assert "unknown classes" in str(verdict).splitlines()[0]
    assert np.mean(status[new] == "unknown") > 0.8 and np.mean(status[~new] != "ok") < 0.03
    assert not model.predict_set(TASK["target"])[status == "unknown"].any()
    confidence = model.predict_proba(TASK["target"]).max(axis=1)
    assert np.median(confidence[new]) < 0.6 and np.median(confidence[~new]) > 0.9
    familiarity = model.familiarity(TASK["target"])
    assert np.median(familiarity[new]) < 0.1 and np.median(familiarity[~new]) > 0.8


def test_no_row_is_unknown_when_the_source_has_every_class():
    model = fit_classifier(TransferClassifier(), TASK)
    assert model.verdict_.unknown.estimate < 0.05 and set(model.status(TASK["target"])) == {"ok"}


def test_a_rare_class_that_only_the_target_shows_clearly_is_kept():
    rng = np.random.default_rng(0)
    codes = rng.choice(3, 2000, p=[0.6, 0.3, 0.1])
    source = np.array([[0, 0, 0], [6, 0, 0], [0, 1.5, 0]])[codes] + rng.normal(size=(2000, 3))
    target = 8 * np.eye(3)[codes] + rng.normal(size=(2000, 3))
    paired = source[1000:1300], target[1000:1300]
    model = TransferClassifier().fit(source[:1000], codes[:1000], X_target=target[1300:], paired=paired)
    assert model.score(target[1300:], codes[1300:]) > 0.99
