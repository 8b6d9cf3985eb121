"""Estimate a classifier's accuracy, and make its probabilities and sets agree with the estimate."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from sft_dask.classification.calibration import Calibration, calibrate, factor_for
from sft_dask.classification.heads import Trained
from sft_dask.classification.source_classifier import PseudoLabels
from sft_dask.classification.target_labels import TargetLabels
from sft_dask.numerics.linalg import one_hot
from sft_dask.verdict.accuracy import Signs, likely_labels
from sft_dask.verdict.classes import class_facts, confusion_counts, macro_f1
from sft_dask.verdict.transfer import Verdict


def with_confidence(
    verdict: Verdict,
    trained: Trained,
    pseudo_labels: PseudoLabels,
    given: TargetLabels,
    checked: np.ndarray,
    marked: float,
) -> tuple[Verdict, Calibration]:
    """`checked` marks the labelled target rows that `trained` really held out.

    `marked` is the share of the target that gets the status "unknown".
    """
    count, width = len(pseudo_labels.probabilities), len(given.classes)
    on_pairs, on_labelled = trained.held_out[:count], trained.held_out[count:][checked]
    found, codes, check = on_pairs.argmax(axis=1), given.codes[checked], pseudo_labels.check
    labels = given.amended(pseudo_labels.probabilities, one_hot(found, width))

    r2 = verdict.ridge.r2 if verdict.ridge else 0.0
    signs = Signs.of(labels, on_pairs, trained.before[:count], trained.on_target, r2)
    posterior = signs.posterior(unknown := verdict.unknown.estimate if verdict.unknown else 0.0)
    posterior = posterior if check else posterior.of_unchecked_source()
    # The source classifier cannot tell when a pair of a new class is taken for an old one.
    new = max(given.new.mean(), given.new[trained.on_target.argmax(axis=1)].mean())
    posterior = posterior.doubted(max(verdict.unchecked, new / 2))
    if len(codes):
        scores = trained.on_target * factor_for(trained.on_target, posterior.accuracy().estimate)
        right = on_labelled.argmax(axis=1) == codes
        posterior = posterior.given_labels(right, codes, softmax(scores, axis=1).mean(axis=0))
    accuracy = posterior.accuracy()

    # Probabilities and sets are of the known classes, and rows that are marked unknown get none.
    among_known = min(accuracy.estimate / (1 - min(marked, unknown, 0.9)), 0.995)
    factor = factor_for(trained.on_target, among_known)
    truth = np.vstack([likely_labels(labels, found, among_known), one_hot(codes, width)])
    calibration = calibrate(factor, np.vstack([on_pairs, on_labelled]), truth)

    recalls = given.widened(check.recalls, np.nan) if check else np.full(width, np.nan)
    expected = given.source_places[pseudo_labels.probabilities.argmax(axis=1)]
    probabilities = softmax(factor * trained.on_target, axis=1)
    facts = class_facts(given.classes, probabilities, expected, found, recalls, given.codes)
    verdict = replace(verdict, accuracy=accuracy, class_facts=facts, macro_f1=macro_f1(probabilities))
    return replace(verdict, confusion=confusion_counts(expected, found, width)), calibration
