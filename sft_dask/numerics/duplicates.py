"""Rows that are exact copies of each other."""

import numpy as np

from sft_dask.numerics.row_blocks import Block, dense


def row_hashes(block: Block) -> np.ndarray:
    """Hash each row, so that rows which are equal in float32 get one mark."""
    with np.errstate(over="ignore"):
        bits = np.add(dense(block), 0.0, dtype=np.float32, order="C").view(np.uint32)
    return np.einsum(
        "ij,j->i", bits, np.random.default_rng(0).integers(2**64, size=bits.shape[1], dtype="u8")
    )


def unmatchable(paired: np.ndarray) -> np.ndarray:
    """Mark the zero vector, and the paired rows: a held-out pair could find itself among the unpaired."""
    return np.append(row_hashes(paired), np.uint64(0))


def distinct_rows(rows: np.ndarray, barred: np.ndarray | None = None) -> np.ndarray:
    """Return the position of the first copy of each row, unless its hash is among the `barred`."""
    hashes, first = np.unique(row_hashes(rows), return_index=True)
    return np.sort(first if barred is None else first[~np.isin(hashes, barred)])
