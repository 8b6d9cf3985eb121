"""Passes that no worker reads for itself, split among threads or among workers that keep the rows."""

import copy
import math
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise
from operator import getitem
from typing import Any
from weakref import WeakKeyDictionary

from sft_dask.execution.context import allowed_threads, blas_threads, current_resources
from sft_dask.execution.spans import A, Input, Opaque, even_edges, fold_span, shipped_span, whole_span
from sft_dask.execution.tasks import Piece, Task, has_cluster
from sft_dask.io.memory import ArrayReader
from sft_dask.io.rows import Reader
from sft_dask.progress import report

SHARED_PASS_BYTES, PIECE_BYTES = 64 * 2**20, 128 * 2**20
"""From the first size on, a pass is split into tasks of at most the second."""
HELD_SHARE = 0.25
"""The share of their memory in which workers may keep an input of the driver's."""
MAX_THREADS, THREADS_BYTES = 4, 256 * 2**20
"""Each thread has an accumulator, which the plan of a fit does not count. Together they stay this small."""
_pieces: WeakKeyDictionary[Reader, dict[tuple[int, int], Piece]] = WeakKeyDictionary()


def side_by_side(inputs: Sequence[Input], size: int) -> int:
    """Return how many tasks can share a pass over an array in memory, with accumulators of `size` bytes."""
    reader, resources = inputs[0].reader, current_resources()
    if not isinstance(reader, ArrayReader) or (stored := _stored_bytes(reader)) < SHARED_PASS_BYTES:
        return 1
    if has_cluster():
        room = HELD_SHARE * resources.n_workers * resources.worker_memory
        return resources.slots if stored + resources.slots * size < room else 1
    # On more cores than we have threads, BLAS spreads dense products further. Nothing spreads sparse ones.
    if reader.density is None and allowed_threads() > MAX_THREADS:
        return 1
    if not all(isinstance(data.reader, ArrayReader) for data in inputs):
        return 1
    threads = min(allowed_threads(), MAX_THREADS)
    return threads if threads * size <= THREADS_BYTES else 1


def fold_side_by_side(inputs: Sequence[Input], make: Callable[[], A], stage: str, slots: int) -> A:
    """Use workers that keep the driver's rows for all passes of the fit, or else this process's threads."""
    first: Any = inputs[0].reader
    n_rows, is_remote, total = inputs[0].n_rows, has_cluster(), None
    n_tasks = slots * math.ceil(_stored_bytes(first) / slots / PIECE_BYTES)

    def started(start: int, stop: int) -> tuple[int, Any]:
        if not is_remote:
            span = replace(whole_span(inputs), start=start, stop=stop)
            return stop, pool.submit(copy_context().run, fold_span, span, Opaque(make))
        piece = Piece(partial(getitem, first.array, slice(start, stop)))
        piece = _pieces.setdefault(first, {}).setdefault((start, stop), piece)
        return stop, Task(
            stage, fold_span, shipped_span(inputs, start, stop, piece), Opaque(make), reads=True
        )

    waiting = (started(*ends) for ends in pairwise(even_edges(n_rows, n_tasks, 1)))
    with blas_threads(1), ThreadPoolExecutor(slots) as pool:
        running = deque(islice(waiting, slots))
        while running:
            done, task = running.popleft()
            part = task.result()
            running.extend(islice(waiting, 1))
            if total is None:
                total = copy.deepcopy(part) if is_remote else part  # what arrives may be read-only
            else:
                total.merge(part)
            report(stage, done, n_rows)
    assert total is not None
    return total


def _stored_bytes(reader: Reader) -> float:
    return math.prod(reader.shape) * (12 * reader.density if reader.density else reader.dtype.itemsize)
