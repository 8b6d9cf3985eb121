"""The user's own fitted scikit-learn transformers, applied block by block."""

from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
from scipy import sparse

from sft_dask.errors import InputError
from sft_dask.io.aligning import match_features
from sft_dask.io.inputs import open_column, open_rows
from sft_dask.io.memory import DaskReader
from sft_dask.io.options import IfPresent, Input
from sft_dask.io.readers.frames import is_dask_frame
from sft_dask.io.rows import Column, Reader, Rows
from sft_dask.io.stores.fingerprints import fingerprint
from sft_dask.numerics.row_blocks import Block, dense
from sft_dask.preprocessing.steps import Blamed, Step


@dataclass(frozen=True, eq=False)
class External(Step):
    name = "transformer"
    keeps_columns = False
    transformer: Any
    imputed_next: bool = False

    @property
    def feature_names(self) -> Any:
        return getattr(self.transformer, "feature_names_in_", None)

    def __call__(self, block: Any) -> Block:
        if self.feature_names is not None and not isinstance(block, pd.DataFrame):
            block = pd.DataFrame(dense(block), columns=self.feature_names)
        try:
            # A transformer made with copy=False would write into the user's data.
            result = self.transformer.transform(block.copy())
            result = (sparse.csr_array if sparse.issparse(result) else np.asarray)(result, dtype=float)
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(f"{self.describe()} failed: {error}") from error
        if result.ndim != 2 or result.shape[0] != block.shape[0]:
            raise InputError(f"{self.describe()} gave the shape {result.shape} for {block.shape[0]} rows")
        if not self.imputed_next and np.isnan(result.data if sparse.issparse(result) else result).any():
            raise InputError(
                f"{self.describe()} gave NaN. To fill it with the column mean, add 'impute' after it"
            )
        return result

    def output_width(self, width: int) -> int:
        return int(replace(self, imputed_next=True)(np.ones((1, width))).shape[1])

    def describe(self) -> str:
        return type(getattr(self.transformer, "estimator", self.transformer)).__name__


def already_transformed(block: Block) -> Block:
    """The step that marks rows as having been through the leading transformer."""
    return block


def lined_up(block: Block) -> Block:
    """The step that marks pairs of cells whose depth and batch effect are gone. Only their types differ."""
    return block


def is_projected(rows: Rows) -> bool:
    """Say whether a fitted step has made new columns of the rows' own, as an SVD or a transformer does."""
    return any(
        step is already_transformed or (isinstance(step, Blamed) and not step.step.keeps_columns)
        for step in rows.steps
    )


class _FrameReader(Reader):
    """A DataFrame of any types, which becomes numbers only as it is read."""

    def __init__(self, frame: pd.DataFrame, step: Blamed) -> None:
        self.frame, self.step = frame, step
        first = step(frame.iloc[:64])
        self.shape, self.dtype = (len(frame), first.shape[1]), first.dtype
        self.density = max(1, first.nnz) / np.prod(first.shape) if sparse.issparse(first) else None

    def read(self, start: int, stop: int) -> Any:
        return self.step(self.frame.iloc[start:stop])

    def fingerprint(self) -> str:
        return fingerprint(self.frame, self.step.step)


def open_through(step: External, data: Any, name: str) -> Rows:
    """Open data with a transformer already applied, so that a DataFrame may hold text and dates."""
    options = data if isinstance(data, Input) else Input(data)
    frame = options.data
    if not (isinstance(frame, pd.DataFrame) or is_dask_frame(frame)):
        return through(step, open_rows(data, name))
    labels, ids = (_own_column(options, option, name) for option in ("label_column", "id_column"))
    if step.feature_names is None:
        aside = (options.label_column, options.id_column, *options.ignore_columns)
        frame = frame[[column for column in frame.columns if column not in aside]]
    elif set(step.feature_names) <= set(frame.columns):
        frame = frame[list(step.feature_names)]
    if len(frame) == 0:
        raise InputError(f"{name} is empty")
    blamed = Blamed(step, name)
    reader = _FrameReader(frame, blamed) if isinstance(frame, pd.DataFrame) else _lazy_reader(frame, blamed)
    held = None if ids or is_dask_frame(frame) else open_column(pd.Series(0, frame.index), name).held_ids
    labels = labels and replace(labels, ids=ids)
    return Rows(name, reader, None, labels, ids, (already_transformed,), held_ids=held)


def through(step: External, rows: Rows) -> Rows:
    if already_transformed in rows.steps:
        return rows
    width = getattr(step.transformer, "n_features_in_", rows.n_columns)
    rows = replace(match_features(rows, step.feature_names, width, step.describe()), allow_missing=True)
    blamed = Blamed(step, rows.name)
    width = blamed(rows.read(0, 1)).shape[1]
    return rows.then(blamed, width, None).then(already_transformed, width, None)


def _own_column(options: Input, option: str, name: str) -> Column | None:
    wanted = getattr(options, option)
    if wanted is None or (isinstance(wanted, IfPresent) and wanted not in options.data.columns):
        return None
    return open_column(Input(options.data, label_column=wanted), f"the {option} of {name}")


def _lazy_reader(frame: Any, step: Blamed) -> Reader:
    lengths = frame.map_partitions(len).compute()
    parts = [(part, int(length)) for part, length in zip(frame.to_delayed(), lengths, strict=True) if length]
    first = _FrameReader(parts[0][0].head(64).compute(), step)
    meta = np.empty((0, 0)) if first.density is None else sparse.csr_array((0, 0))
    blocks = [
        da.from_delayed(part.pipe(step.__call__), (length, first.shape[1]), float, meta)
        for part, length in parts
    ]
    reader = DaskReader(da.concatenate(blocks))
    reader.density = first.density
    return reader
