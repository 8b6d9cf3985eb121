"""Passes that no worker can read for itself, split among threads or among workers that keep the rows."""

from __future__ import annotations

import copy
import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise
from operator import getitem
from typing import Any
from weakref import WeakKeyDictionary

from sft_dask.execution.context import (
    allowed_threads,
    blas_threads,
    current_resources,
)
from sft_dask.execution.spans import (
    A,
    Input,
    Opaque,
    even_edges,
    fold_span,
    shipped_span,
    whole_span,
)
from sft_dask.execution.tasks import Piece, Task, tasks_are_remote
from sft_dask.execution.threads import thread_count
from sft_dask.io.memory import ArrayReader
from sft_dask.io.rows import Reader
from sft_dask.progress import report

SHARED_PASS_BYTES, PIECE_BYTES = 64 * 2**20, 128 * 2**20
"""From the first size on, a pass over the driver's rows is split into tasks of at most the second."""
HELD_SHARE = 0.25
"""The share of their memory in which workers may keep an input of the driver's."""
_pieces: WeakKeyDictionary[Reader, dict[tuple[int, int], Piece]] = WeakKeyDictionary()


def side_by_side(inputs: Sequence[Input]) -> int:
    """Return how many tasks can share a pass that would else be the driver's alone."""
    if (size := _stored_bytes(inputs)) < SHARED_PASS_BYTES:
        return 1
    if not tasks_are_remote():
        return thread_count()
    resources = current_resources()
    has_room = size < HELD_SHARE * resources.n_workers * resources.worker_memory
    return resources.slots if has_room and isinstance(inputs[0].reader, ArrayReader) else 1


def _stored_bytes(inputs: Sequence[Input]) -> float:
    reader = inputs[0].reader
    return math.prod(reader.shape) * (12 * reader.density if reader.density else reader.dtype.itemsize)


def fold_as_tasks(inputs: Sequence[Input], make: Callable[[], A], stage: str, slots: int) -> A:
    """Use this process's threads, or workers that keep the driver's rows for all passes of the fit."""
    first, n_rows = inputs[0].reader, inputs[0].n_rows
    n_tasks = slots * math.ceil(_stored_bytes(inputs) / slots / PIECE_BYTES)

    def start(ends: tuple[int, int]) -> tuple[int, Task[A]]:
        if tasks_are_remote() and isinstance(first, ArrayReader):
            piece = Piece(partial(getitem, first.array, slice(*ends)))
            span = shipped_span(inputs, *ends, _pieces.setdefault(first, {}).setdefault(ends, piece))
        elif isinstance(first, ArrayReader) and len(inputs) == 1:
            span = replace(whole_span(inputs), start=ends[0], stop=ends[1])
        else:
            span = shipped_span(inputs, *ends)
        return ends[1], Task(stage, fold_span, span, Opaque(make))

    waiting = map(start, pairwise(even_edges(n_rows, n_tasks, first.chunk_rows)))
    total: Any = None
    # OpenBLAS runs one threaded product at a time, so it is either left alone or given no threads.
    with blas_threads(1 if thread_count() >= allowed_threads() else None):
        running = deque(islice(waiting, slots))
        while running:
            done, task = running.popleft()
            part = task.result()
            running.extend(islice(waiting, 1))
            if total is None:
                total = copy.deepcopy(part) if tasks_are_remote() else part
            else:
                total.merge(part)
            report(stage, done, n_rows)
    return total
