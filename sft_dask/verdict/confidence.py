"""Estimate a classifier's accuracy, and make its probabilities and sets agree with the estimate."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from sft_dask.classification.calibration import Calibration, calibrate, factor_for
from sft_dask.classification.heads import Trained
from sft_dask.classification.source_classifier import PseudoLabels
from sft_dask.classification.target_labels import TargetLabels
from sft_dask.verdict.accuracy import likely_labels, posterior_from_pairs
from sft_dask.verdict.classes import class_facts
from sft_dask.verdict.transfer import Verdict


def with_confidence(
    verdict: Verdict, trained: Trained, pseudo_labels: PseudoLabels, given: TargetLabels, checked: np.ndarray
) -> tuple[Verdict, Calibration]:
    """`checked` marks the labelled target rows that `trained` really held out."""
    count, one_hot = len(pseudo_labels.probabilities), np.eye(len(given.classes))
    on_pairs, on_labelled, codes = (
        trained.held_out[:count],
        trained.held_out[count:][checked],
        given.codes[checked],
    )
    found = on_pairs.argmax(axis=1)
    labels = given.amended(pseudo_labels.probabilities, one_hot[found])

    r2 = verdict.ridge.r2 if verdict.ridge else 0.0
    posterior = posterior_from_pairs(labels, on_pairs, trained.before[:count], trained.on_target, r2)
    posterior = posterior if pseudo_labels.check else posterior.of_unchecked_source()
    # The source classifier cannot tell when a pair of a new class is taken for an old one.
    new = max(given.new.mean(), given.new[trained.on_target.argmax(axis=1)].mean())
    posterior = posterior.doubted(max(verdict.unchecked, new / 2))
    if len(codes):
        scores = trained.on_target * factor_for(trained.on_target, posterior.accuracy().estimate)
        posterior = posterior.given_labels(
            on_labelled.argmax(axis=1) == codes, codes, softmax(scores, axis=1).mean(axis=0)
        )
    accuracy = posterior.accuracy()

    factor = factor_for(trained.on_target, accuracy.estimate)
    truth = np.vstack([likely_labels(labels, found, accuracy.estimate), one_hot[codes]])
    calibration = calibrate(factor, np.vstack([on_pairs, on_labelled]), truth)

    recalls = (
        given.widened(pseudo_labels.check.recalls, np.nan)
        if pseudo_labels.check
        else np.full(len(one_hot), np.nan)
    )
    expected = given.source_places[pseudo_labels.probabilities.argmax(axis=1)]
    probabilities = softmax(factor * trained.on_target, axis=1)
    facts = class_facts(given.classes, probabilities, expected, found, recalls, given.codes)
    return replace(verdict, accuracy=accuracy, class_facts=facts), calibration
