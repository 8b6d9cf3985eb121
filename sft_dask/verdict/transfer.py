"""How far to trust a fit, judged on held-out pairs and without a target label."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from sft_dask.checks.dependence import dependence
from sft_dask.checks.findings import Finding
from sft_dask.checks.screening import NAMED_CLASSES
from sft_dask.io.readers.base import some
from sft_dask.mapping.folds import HeldOut
from sft_dask.mapping.recall import Recall
from sft_dask.mapping.validation import MapScore, alignment, score_map
from sft_dask.markup import html_table
from sft_dask.matching.trial import Matching
from sft_dask.verdict.accuracy import Accuracy, UnknownShare
from sft_dask.verdict.classes import ClassFacts, outlook
from sft_dask.verdict.search import search_lines

ENOUGH_PAIRS, PAIRS_PER_CLASS = 20, 2
ENOUGH_WITH_PRIOR = 8
ALIGNED = 4.5
"""Folds share their training pairs, so shuffled pairs scatter up to 1.4 times wider than the formula says."""
DEPENDENT, SURE_PAIRS = 2.5, 80
"""Shuffled pairs pass this many standard deviations of the second test about once in a hundred."""
CLEARLY_MAPPED = 0.5
"""An R2 that clears the pairs, as the folds of a few pairs are too small to reach `ALIGNED`."""
SKILLED, GUESSING, SURE_LABELLED = 3.0, 2.0, 150
"""Standard errors above chance under which the source classifier is doubted, or with enough rows refused."""
OUTLOOK = "Verdict"
"""The label of the sentence that leads a summary."""


@dataclass(frozen=True)
class Agreement:
    """How often the target classifier gives a held-out pair the label that the source classifier gives it.

    Attributes
    ----------
    rate, low, high : float
        The share of pairs, and its 95% Wilson interval.
    chance : float
        The rate of two unrelated classifiers that use each label as often as these do.
    source_accuracy : float or None
        The source classifier's accuracy on labelled rows, each left out in turn. None for a `source_model`.
    ridge, procrustes : float
        The rate with that map and discriminant analysis in place of the target classifier.
    """

    rate: float
    low: float
    high: float
    chance: float
    source_accuracy: float | None
    ridge: float
    procrustes: float


@dataclass(frozen=True)
class Verdict:
    """What held-out pairs say of a fit. A measure that could not be taken is None.

    Attributes
    ----------
    n_pairs, n_held_out : int
    sparse, ridge, procrustes : MapScore
        The fitted settings' map, and two plain maps on the same folds.
    retrieval_chance : float
    alignment : float
        How far the pairs are from shuffled ones, in standard deviations.
    recall : Recall
        For a map alone: how well mapped queries search the target's rows.
    matching : Matching
        Whether matched unpaired rows were used, and what they gained. None if they were not tried.
    accuracy : Accuracy
        For classifiers only, as are the next three: the probable accuracy on the target.
    classes : DataFrame
        A row for each class. `class_facts` holds the same as records.
    agreement : Agreement
    refinement : float
        The share of self-training that its guard kept, from 0 to 1.
    warnings : tuple of str
    unchecked : float
        The share of the target for which the pairs do not speak, as a check of the inputs failed.
    missed_classes : tuple
        The classes of which there is no pair, or next to none.
    unknown : UnknownShare
        The share of the target in classes that the source lacks. `accuracy` counts those rows as wrong.
    macro_f1 : float
        The probable mean of the classes' F1 scores on the target.
    confusion : tuple of tuples
        The held-out pairs of each pseudo-label that got each label. Empty with over 50 classes.
    failures : tuple of str
        The warnings for which a fit is refused, unless `on_failed_check` is "warn".
    """

    n_pairs: int
    n_held_out: int = 0
    sparse: MapScore | None = None
    ridge: MapScore | None = None
    procrustes: MapScore | None = None
    retrieval_chance: float | None = None
    alignment: float | None = None
    agreement: Agreement | None = None
    refinement: float | None = None
    warnings: tuple[str, ...] = ()
    unchecked: float = 0.0
    missed_classes: tuple[object, ...] = ()
    accuracy: Accuracy | None = None
    class_facts: tuple[ClassFacts, ...] = field(default=(), repr=False)
    recall: Recall | None = None
    matching: Matching | None = None
    unknown: UnknownShare | None = None
    macro_f1: float | None = None
    confusion: tuple[tuple[int, ...], ...] = field(default=(), repr=False)
    failures: tuple[str, ...] = ()

    @property
    def classes(self) -> pd.DataFrame | None:
        measures = dict.fromkeys(["confidence", "agreement", "source_accuracy"], float)
        table = pd.DataFrame(map(vars, self.class_facts))
        return table.set_index("label").astype(measures) if self.class_facts else None

    def with_findings(self, findings: Sequence[Finding]) -> Verdict:
        """Return the verdict with these failed checks. It is for this package's use."""
        unchecked = max([self.unchecked, *(finding.unchecked for finding in findings)])
        warnings = (*self.warnings, *(finding.text for finding in findings))
        failures = (*self.failures, *(finding.text for finding in findings if finding.fatal))
        return replace(self, warnings=warnings, failures=failures, unchecked=unchecked)

    def lines(self) -> list[tuple[str, str]]:
        """Return the verdict as labelled sentences."""
        lines = [("Pairs", f"{self.n_pairs:,}, of which {self.n_held_out:,} were held out in turn")]
        if self.accuracy and self.agreement:
            figures = self.accuracy, self.unknown, self.agreement.source_accuracy
            lines.insert(0, (OUTLOOK, outlook(*figures, self.class_facts, bool(self.warnings))))
        if self.sparse and self.ridge and self.procrustes and self.retrieval_chance:
            maps = self.sparse, self.ridge, self.procrustes
            r2 = "{:.2f} (ridge {:.2f}, Procrustes {:.2f})".format(*(score.r2 for score in maps))
            found = "{:.0%} find their partner (ridge {:.0%}, Procrustes {:.0%}, chance {:.0%})".format(
                *(score.retrieval for score in maps), self.retrieval_chance
            )
            lines += [("Held-out R2", r2), ("Retrieval", found)]
        lines += search_lines(self.recall, self.matching)
        if agreed := self.agreement:
            text = (
                f"{agreed.rate:.0%} with the source classifier, 95% interval {agreed.low:.0%} to "
                f"{agreed.high:.0%} (ridge {agreed.ridge:.0%}, Procrustes {agreed.procrustes:.0%}, "
                f"chance {agreed.chance:.0%})"
            )
            lines.append(("Agreement", text))
            if agreed.source_accuracy is not None:
                lines.append(("Source accuracy", f"{agreed.source_accuracy:.0%}, held out"))
        if self.macro_f1 is not None:
            lines.append(("Macro-F1", f"about {self.macro_f1:.0%}"))
            if never := [fact.label for fact in self.class_facts if not fact.share]:
                lines.append(("Never predicted", some(never, 10 * NAMED_CLASSES)))
        if self.refinement is not None:
            kept = f"{self.refinement:.0%} kept, as it lowered the agreement"
            lines.append(("Self-training", "kept" if self.refinement == 1 else kept))
        if self.missed_classes:
            which = "the class" if len(self.missed_classes) == 1 else "the classes"
            lines.append(("Few or no pairs", f"in {which} {some(self.missed_classes, NAMED_CLASSES)}"))
        return lines + [("Warning", text) for text in self.warnings]

    def __str__(self) -> str:
        return "\n".join(f"{label + ':':17}{text}" for label, text in self.lines())

    def _repr_html_(self) -> str:
        return html_table(self.lines())


def judge_map(
    n_pairs: int, held: HeldOut, n_classes: int = 0, findings: Sequence[Finding] = (), has_prior: bool = False
) -> Verdict:
    """A map that `has_prior` needs fewer pairs, and those have already shown that they match."""
    verdict, problems = Verdict(n_pairs), []
    least = ENOUGH_WITH_PRIOR if has_prior else ENOUGH_PAIRS
    if n_pairs < (enough := max(least, PAIRS_PER_CLASS * n_classes)):
        text = (
            f"Too few pairs to trust or to check: paired_source and paired_target have {n_pairs} rows "
            f"without repeats. Give at least {enough}" + f" for {n_classes} classes" * (enough > least)
        )
        problems.append(Finding(text))
    if held.folds:
        groups, count = held.line_ups(), len(held.target)
        mapped = [held.predicted(kind) for kind in ("sparse", "ridge", "procrustes")]
        maps = [score_map(rows, held.target, groups) for rows in mapped]
        # Ridge speaks for the pairs, so that a poor setting of the user's is not blamed on them.
        aligned = alignment(mapped[1], held.target, groups)
        verdict = Verdict(n_pairs, count, maps[0], maps[1], maps[2], len(groups) / count, aligned)
        # Scales that were taken from rows unlike the pairs would hide any link between them.
        fair = all(finding.unchecked < 1 for finding in findings) and n_pairs >= ENOUGH_PAIRS
        if aligned < ALIGNED and maps[1].r2 < CLEARLY_MAPPED and fair and not has_prior:
            problems += _shuffled(n_pairs, held)
    return verdict.with_findings([*findings, *problems])


def _shuffled(n_pairs: int, held: HeldOut) -> list[Finding]:
    if dependence(held.source, held.target) > DEPENDENT:
        return []
    text = (
        f"The {n_pairs:,} pairs are no better than shuffled ones. Check that each row of "
        "paired_source is the same object as that row of paired_target, or name an id column "
        "to match them by. If they do match, the two spaces share too little for this many pairs"
    )
    # With few pairs, or hardly any features, a weak link that is real fails both tests too.
    return [
        Finding(text, fatal=n_pairs >= SURE_PAIRS and min(held.source.shape[1], held.target.shape[1]) > 2)
    ]


def measure_agreement(
    expected: np.ndarray, found: np.ndarray, source_accuracy: float | None, *plain: np.ndarray
) -> Agreement:
    """Compare the source classifier's codes with the target's, and with those after the two `plain` maps."""
    count, size = len(expected), max(expected.max(), found.max()) + 1
    rate, ridge_rate, procrustes_rate = (float(np.mean(codes == expected)) for codes in (found, *plain))
    low, high = map(float, binomtest(round(rate * count), count).proportion_ci(method="wilson"))
    chance = float(np.bincount(expected, minlength=size) @ np.bincount(found, minlength=size)) / count**2
    return Agreement(rate, low, high, chance, source_accuracy, ridge_rate, procrustes_rate)


def judge_labels(verdict: Verdict, agreement: Agreement, source_skill: float, n_labelled: int) -> Verdict:
    """Add the agreement, and a warning if it shows a fault that no earlier warning explains."""
    verdict = replace(verdict, agreement=agreement)
    if source_skill < SKILLED:
        text = (
            f"The source classifier is right on {agreement.source_accuracy:.0%} of held-out labelled rows, "
            "no better than guessing. Check that the labels are in the order of the source's rows, "
            "and that each class has several"
        )
        is_sure = source_skill < GUESSING and n_labelled >= SURE_LABELLED
        return verdict.with_findings([Finding(text, fatal=is_sure)])
    if not verdict.warnings and agreement.rate < agreement.chance + 0.1 * (1 - agreement.chance):
        text = (
            f"The source and target classifiers agree on {agreement.rate:.0%} of held-out pairs, and would "
            f"on {agreement.chance:.0%} by chance. Give more pairs, from every class"
        )
        return verdict.with_findings([Finding(text)])
    return verdict
