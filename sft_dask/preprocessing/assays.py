"""What "auto" and the names of assays stand for, given a domain's inputs."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sft_dask.callers import users_level
from sft_dask.errors import DataWarning
from sft_dask.io.aligning import match_domain
from sft_dask.io.rows import Rows
from sft_dask.preprocessing.batch import Mnn
from sft_dask.preprocessing.counts import Clr, LogNormalize
from sft_dask.preprocessing.features import FEATURE_TYPES, LOGGED, SCALED, Features, form_of, of_assay, probe
from sft_dask.preprocessing.names import look_like_antibodies, look_like_peaks
from sft_dask.preprocessing.spec import ASSAYS, parse_steps, recipe_of
from sft_dask.preprocessing.steps import Step

MAX_PANEL, MAX_GENES = 400, 70_000
"""No panel of antibodies is larger than the first, and no annotation of genes than the second."""
MIN_PEAKS = 5000
NARROW_PANEL = 60
"""More antibodies than this are reduced, as genes are."""
MAX_SPARSE_WIDTH, SPARSE_RANK = 10_000, 200
"""A fit on more columns than this needs over 8 GiB for its covariances."""


def choose_steps(spec: Any, inputs: Sequence[Rows], is_source: bool) -> tuple[Any, list[Rows]]:
    """Return a domain's steps, and its inputs with the same columns. The pairs come last.

    Whatever steps the user names, cells are matched on their shared features, and the batch effects of
    their counts are corrected. Where the data adds nothing, the result is `spec`, or None for "auto".
    """
    recipe, steps = recipe_of(spec), parse_steps(spec)
    corrects = (recipe or steps) and any(rows.batches for rows in inputs)
    matched = None
    if recipe in ASSAYS or (any(rows.var for rows in inputs) and not any(rows.steps for rows in inputs)):
        assay = recipe if recipe in ASSAYS else _assay(inputs, is_source)
        are_counts = recipe in ASSAYS or ((recipe or steps) and any(_are_counts(r, assay) for r in inputs))
        if recipe and are_counts:
            features, matched = Features.shared(inputs, assay, form_of(_narrowed(inputs[0], assay), assay))
            return (features, *_recipe(features)), matched
        corrects = corrects or (are_counts and len(inputs) > 1)
        if len({frozenset(rows.feature_names) for rows in inputs if rows.feature_names}) > 1:
            features, matched = Features.shared(inputs, assay, None)
            steps = (features, *steps)
        elif len(types := {kind for rows in inputs for kind in (rows.var and rows.var.types) or ()}) > 1:
            text = f"{inputs[0].name}: all of {sorted(types)} are used as features. Name the assay to use one"
            warnings.warn(text, DataWarning, users_level())
    matched = matched or match_domain(*inputs)
    if recipe and matched[0].reader.density is not None and matched[0].n_columns > MAX_SPARSE_WIDTH:
        steps += parse_steps(["tfidf"] * _are_whole(probe(matched[0]).data) + [f"svd:{SPARSE_RANK}"])
    if corrects and not any(isinstance(step, Mnn) for step in steps):
        steps += (Mnn(centres=False),)
    if len(steps) > len(parse_steps(spec)):
        return steps, matched
    return None if recipe else spec, matched


def _recipe(features: Features) -> tuple[Step, ...]:
    words = ASSAYS[features.assay].split(",")
    if features.assay == "rna" and features.form == SCALED:
        words = words[words.index("scale") + 1 :]
    if features.assay == "adt" and features.count > NARROW_PANEL:
        words.insert(1, "pca:30")
    return tuple(
        replace(step, logged=features.form == LOGGED) if isinstance(step, LogNormalize | Clr) else step
        for step in parse_steps(words)
    )


def _assay(inputs: Sequence[Rows], is_source: bool) -> str:
    """Tell the assay from the stated types of the features, or else from their names and counts."""
    stated = [
        [assay for assay, words in FEATURE_TYPES.items() if types.intersection(words)]
        for rows in inputs
        if (types := {kind.lower() for kind in (rows.var and rows.var.types) or ()})
    ]
    first = inputs[0]
    if first.var and first.var.types and stated[0]:
        # Of several that every input has, the reference is taken to be RNA, and the query not.
        common = [assay for assay in stated[0] if all(assay in found for found in stated)] or stated[0]
        return common[0 if is_source else -1]
    names, block = first.feature_names or (), probe(first)
    # A cell has two copies of each peak, but some genes have dozens of transcripts.
    is_flat = not names and first.n_columns > MIN_PEAKS and block.max() < 10 and _are_whole(block.data)
    if is_flat or first.n_columns > MAX_GENES or (names and look_like_peaks(names)):
        return "atac"
    if first.n_columns > MAX_PANEL:
        return "rna"
    # Antibodies stick to every cell a little, and genes are mostly unseen.
    is_full = block.count_nonzero() > 0.6 * np.prod(block.shape)
    return "adt" if is_full or (names and look_like_antibodies(names)) else "rna"


def _are_counts(rows: Rows, assay: str) -> bool:
    """Say whether these are counts, or were. An embedding or a table of measurements is neither."""
    block, names = probe(_narrowed(rows, assay)), rows.feature_names
    if not np.isfinite(block.data).all() or block.shape[1] < 3:
        return False
    if _are_whole(block.data):
        return True
    if assay == "adt":
        return not of_assay(rows, assay).all() or bool(names and look_like_antibodies(names))
    return bool((block.data >= 0).all() and block.count_nonzero() < 0.7 * np.prod(block.shape))


def _are_whole(values: np.ndarray) -> bool:
    return bool(((values >= 0) & (values % 1 == 0)).all())


def _narrowed(rows: Rows, assay: str) -> Rows:
    wanted = of_assay(rows, assay)
    return Features(assay, np.where(wanted, wanted.cumsum() - 1, -1)).applied(rows)
