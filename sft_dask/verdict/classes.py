"""What a classifier's verdict says of each class, and its one sentence on the whole."""

from dataclasses import dataclass

import numpy as np

from sft_dask.verdict.accuracy import Accuracy, UnknownShare

GOOD, NOTABLE_UNKNOWN = 0.95, 0.02
PLENTY_OF_PAIRS = 20
"""To a class. More pairs than these gain little."""
LOST_IN_TRANSFER = 0.03
MAX_CONFUSED = 50
"""A table of more classes could not be read."""


@dataclass(frozen=True)
class ClassFacts:
    """One row of `Verdict.classes`. A measure that could not be taken is None."""

    label: object
    share: float
    confidence: float | None
    pairs: int
    agreement: float | None
    source_accuracy: float | None
    target_labels: int


def class_facts(
    classes: np.ndarray,
    probabilities: np.ndarray,
    expected: np.ndarray,
    found: np.ndarray,
    recalls: np.ndarray,
    given: np.ndarray,
) -> tuple[ClassFacts, ...]:
    """`probabilities` are of target rows. `expected` and `found` are the pairs' codes, `given` the user's."""
    predicted, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)

    def mean(values: np.ndarray) -> float | None:
        return float(values.mean()) if len(values) else None

    return tuple(
        ClassFacts(
            label,
            float(np.mean(predicted == code)),
            mean(confidence[predicted == code]),
            int(np.sum(expected == code)),
            mean(found[expected == code] == code),
            None if np.isnan(recalls[code]) else float(recalls[code]),
            int(np.sum(given == code)),
        )
        for code, label in enumerate(classes.tolist())
    )


def macro_f1(probabilities: np.ndarray) -> float:
    """Return the mean F1 that calibrated probabilities of target rows imply, over the classes in them."""
    width, predicted = probabilities.shape[1], probabilities.argmax(axis=1)
    right, said = (np.bincount(predicted, weights, width) for weights in (probabilities.max(axis=1), None))
    true = probabilities.sum(axis=0)
    return float(np.mean((2 * right / (said + true + 1e-12))[true >= min(1, true.max())]))


def confusion_counts(expected: np.ndarray, found: np.ndarray, width: int) -> tuple[tuple[int, ...], ...]:
    """Count the held-out pairs of each pseudo-label, a row each, that got each label."""
    if width > MAX_CONFUSED:
        return ()
    counts = np.bincount(expected * width + found, minlength=width**2)
    return tuple(map(tuple, counts.reshape(width, -1).tolist()))


def outlook(
    accuracy: Accuracy,
    unknown: UnknownShare | None,
    source_accuracy: float | None,
    facts: tuple[ClassFacts, ...],
    warned: bool,
) -> str:
    """Say how good the labels probably are, and what would improve them most."""
    pairs = sum(fact.pairs for fact in facts)
    if unknown and unknown.estimate >= NOTABLE_UNKNOWN and unknown.low > 0:
        advice = (
            f"about {unknown.estimate:.0%} of its rows seem to be of unknown classes, "
            "which the source lacks, so labelling some of those would help most"
        )
    elif warned:
        advice = "settling the warnings would help most"
    elif source_accuracy is None:
        advice = "nothing checks the source model itself, so labelling some target rows would help most"
    elif accuracy.estimate >= GOOD:
        advice = "little is left to gain, but labelling some target rows would make that surer"
    elif accuracy.estimate > source_accuracy - LOST_IN_TRANSFER:
        advice = "the source classifier is the limit, so more labelled rows, in either space, would help most"
    elif pairs < PLENTY_OF_PAIRS * len(facts):
        advice = "more pairs would help most"
    else:
        advice = "the pairs are plenty, so labelling some target rows would help most"
    return (
        f"About {accuracy.estimate:.0%} of the target's labels are probably right "
        f"(90% interval {accuracy.low:.0%} to {accuracy.high:.0%}); {advice}."
    )
