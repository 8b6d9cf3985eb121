"""Streamed passes over aligned inputs, on the current client or in this process.

A task streams a range of rows, so the number of tasks follows the bytes and the workers, never the chunks.
"""

import copy
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise
from typing import Any

import cloudpickle
import numpy as np

from sft_dask.errors import InputError
from sft_dask.execution.context import (
    current_client,
    current_resources,
    fetched,
    preferring,
    task_name,
    workers_of,
)
from sft_dask.execution.held_passes import fold_side_by_side, side_by_side
from sft_dask.execution.preflight import check_workers
from sft_dask.execution.spans import (
    BLOCK_BYTES,
    A,
    Input,
    Opaque,
    Span,
    block_rows,
    even_edges,
    fold_span,
    is_off_driver,
    read_rows,
    row_bytes,
    shipped_span,
    whole_span,
)
from sft_dask.io.memory import DaskReader
from sft_dask.io.rows import Rows
from sft_dask.io.stores.versions import watching
from sft_dask.numerics.row_blocks import Block
from sft_dask.progress import report
from sft_dask.silencing import ignoring

TASK_BYTES = 512 * 2**20
"""About the most that a lost worker has to read again."""
MAX_ROUNDS = 256
SHIPPED_BYTES = 8 * 2**20
"""The most of the driver's own data that rides in one task."""
SMALL_FUNCTION_BYTES = 2**16


def fold(inputs: Sequence[Input], make: Callable[[], A], stage: str = "Reading", size: int = 0) -> A:
    """Add every block of the inputs to accumulators from `make`, and merge them in row order.

    `size` is the bytes of one accumulator. Large ones are given more rows each, and fewer exist at once.
    """
    n_rows, client = inputs[0].n_rows, _client_for(inputs)
    report(stage, 0, n_rows)
    with watching({version for data in inputs for version in data.versions}):
        if any(isinstance(data.reader, DaskReader) for data in inputs):
            total = _fold_graph(inputs, make, stage, size, client)
        elif client is None and (slots := side_by_side(inputs, size)) > 1:
            total = fold_side_by_side(inputs, make, stage, slots)
        elif client is None:
            total = make()
            for start, blocks in whole_span(inputs).blocks():
                total.add(start, *blocks)
                report(stage, start + blocks[0].shape[0], n_rows)
        else:
            total = _fold_ranges(inputs, make, stage, size, client)
    report(stage, n_rows, n_rows)
    return total


def stream(rows: Rows, function: Callable[[Block], np.ndarray], stage: str, out_bytes: int) -> Iterator[Any]:
    """Yield `function` of consecutive blocks, with few in hand. A row of the result has `out_bytes`."""
    client, done = _client_for([rows]), 0
    results: Iterable[np.ndarray]
    if isinstance(rows.reader, DaskReader):
        results = (part.compute() for part in lazy_parts(rows, function, out_bytes, stage)[0])
    elif client is None:
        span = replace(whole_span([rows]), block_size=_output_rows(rows, out_bytes))
        results = (function(*blocks) for _, blocks in span.blocks())
    else:
        slots = current_resources().slots
        edges = _output_edges(rows, out_bytes, slots)
        shared = _Shared(client, function, rows)
        tasks = (
            shared.submit(stage, _map_span, shipped_span([rows], *ends), out_bytes)
            for ends in pairwise(edges)
        )
        results = _in_order(tasks, lambda slots: slots + 1)
    with watching(rows.versions):
        for result in results:
            done += len(result)
            report(stage, done, rows.n_rows)
            yield result


def lazy_parts(
    rows: Rows, function: Callable[[Block], np.ndarray], out_bytes: int, stage: str = "Applying the model"
) -> tuple[list[Any], list[int]]:
    """Return `function` of consecutive ranges as delayed values, and the ranges' edges."""
    import dask

    if isinstance(rows.reader, DaskReader):
        spans, edges = _graph_spans([rows], _output_rows(rows, out_bytes))
    else:
        edges = _output_edges(rows, out_bytes, 1)
        spans = [dask.delayed(shipped_span([rows], *ends), traverse=False) for ends in pairwise(edges)]
    shared = dask.delayed(Opaque(function), traverse=False)
    shares = [version.shares(edges) for version in rows.versions]
    checks = [Opaque(partial(watching, [share[at] for share in shares])) for at in range(len(spans))]
    task = dask.delayed(_map_watched)
    return [
        task(*own, shared, out_bytes, dask_key_name=task_name(stage))
        for own in zip(checks, spans, strict=True)
    ], edges


def kept_by_scheduler(client: Any, value: Any, stage: str) -> Any:
    """Return a future of `Opaque(value)`. As a task's result, it outlives any worker."""
    with ignoring(UserWarning, message="Sending large graph"):
        return client.submit(copy.copy, Opaque(value), key=task_name(stage))


class _Shared:
    """The function of a pass, and the steps of its first input.

    If they are large, a task puts them on the cluster once, so that no lost worker can take them along.
    """

    def __init__(self, client: Any, function: Callable[..., Any], first: Input) -> None:
        both = function, getattr(first, "steps", ())
        self.client, self.both = client, Opaque(both)
        self.first_homes: Iterator[str] = iter(())
        if len(cloudpickle.dumps(both)) > SMALL_FUNCTION_BYTES:
            self.both = kept_by_scheduler(client, both, "Sharing the model")
            self.first_homes = iter(workers_of(client))

    def submit(self, stage: str, task: Callable[..., Any], span: Span, *more: Any) -> Any:
        home = preferring(next(self.first_homes, None))
        bare = _with_steps(span, ())
        return self.client.submit(_run_shared, task, bare, self.both, *more, key=task_name(stage), **home)


def _with_steps(span: Span, steps: Any) -> Span:
    first, *others = span.inputs
    return replace(span, inputs=[replace(first, steps=steps), *others]) if isinstance(first, Rows) else span


def _run_shared(task: Callable[..., Any], span: Span, both: Opaque, *more: Any) -> Any:
    function, steps = both.value
    return task(_with_steps(span, steps), Opaque(function), *more)


def runs_on_workers(inputs: Sequence[Input]) -> bool:
    """Say whether workers read the features themselves."""
    readers = [data.reader for data in inputs if isinstance(data, Rows)] or [inputs[0].reader]
    return any(map(is_off_driver, readers)) or any(isinstance(data.reader, DaskReader) for data in inputs)


def _client_for(inputs: Sequence[Input]) -> Any:
    client = current_client() if runs_on_workers(inputs) else None
    check_workers(client, inputs)
    return client


def _fold_ranges(inputs: Sequence[Input], make: Callable[[], A], stage: str, size: int, client: Any) -> A:
    n_rows, slots = inputs[0].n_rows, current_resources().slots
    rounds = math.ceil(n_rows * sum(map(row_bytes, inputs)) / slots / max(TASK_BYTES, 32 * size))
    shipped = n_rows * sum(row_bytes(data) for data in inputs if not is_off_driver(data.reader))
    n_tasks = max(slots * min(rounds, MAX_ROUNDS), math.ceil(shipped / SHIPPED_BYTES))
    edges = even_edges(n_rows, n_tasks, read_rows(inputs))
    # On a large cluster, workers merge in groups first, or the driver's link would be the limit.
    ranges, group = list(pairwise(edges)), math.ceil(slots / 8)
    groups = [ranges[first : first + group] for first in range(0, len(ranges), group)]

    shared = _Shared(client, make, inputs[0])

    def submit(members: list[tuple[int, int]]) -> Any:
        parts = [shared.submit(stage, fold_span, shipped_span(inputs, *ends)) for ends in members]
        return _merge_tree(parts, lambda *two: client.submit(_merged, *two, key=task_name(f"{stage} merge")))

    def window(slots_now: int) -> int:
        return math.ceil(slots_now / group) * (1 if size > BLOCK_BYTES else 4)

    total: Any = None
    for members, part in zip(groups, _in_order(map(submit, groups), window), strict=True):
        if total is None:
            total = copy.deepcopy(part)  # what arrives may be read-only, or a thread worker's own
        else:
            total.merge(part)
        del part
        report(stage, members[-1][1], n_rows)
    return total


def _in_order(futures: Iterator[Any], window: Callable[[int], int]) -> Iterator[Any]:
    """Yield results in order, submitting only `window(slots)` ahead, as workers come and go."""
    pending: deque[Any] = deque()
    while True:
        pending.extend(islice(futures, max(0, window(current_resources().slots) - len(pending))))
        if not pending:
            return
        yield fetched(pending.popleft())


def _fold_graph(inputs: Sequence[Input], make: Callable[[], A], stage: str, size: int, client: Any) -> A:
    import dask

    least = max(block_rows(inputs), int(min(size, 8 * BLOCK_BYTES) // sum(map(row_bytes, inputs))))
    shared = dask.delayed(Opaque(make), traverse=False)
    parts = [
        dask.delayed(fold_span)(span, shared, dask_key_name=task_name(stage))
        for span in _graph_spans(inputs, least)[0]
    ]
    total = _merge_tree(
        parts, lambda *two: dask.delayed(_merged)(*two, dask_key_name=task_name(f"{stage} merge"))
    )
    return copy.deepcopy(total.compute(scheduler=client or "threads"))


def _graph_spans(inputs: Sequence[Input], least_rows: int) -> tuple[list[Any], list[int]]:
    """Extend the users' graphs with spans of whole rows, joining chunks to `least_rows`."""
    import dask

    lazy = {at: data.reader for at, data in enumerate(inputs) if isinstance(data.reader, DaskReader)}
    for reader in lazy.values():
        reader.check_visible()
        if reader.parts and (client := current_client()):
            client.run(reader.check_visible)
    edges = [0]
    for edge in np.cumsum(max(lazy.values(), key=lambda reader: reader.array.size).array.chunks[0]).tolist():
        if edge - edges[-1] >= least_rows or edge == inputs[0].n_rows > edges[-1]:
            edges.append(edge)
    sizes = tuple(np.diff(edges).tolist())
    pieces = {
        at: reader.array.rechunk((sizes, *reader.shape[1:])).to_delayed().ravel()
        for at, reader in lazy.items()
    }
    spans, shapes = [], {at: reader.shape[1:] for at, reader in lazy.items()}
    for number, ends in enumerate(pairwise(edges)):
        span = dask.delayed(Opaque(shipped_span(inputs, *ends)), traverse=False)  # type: ignore[arg-type]
        spans.append(
            dask.delayed(_holding)(span, {at: parts[number] for at, parts in pieces.items()}, shapes)
        )
    return spans, edges


def _holding(wrapped: Any, computed: dict[int, Any], shapes: dict[int, tuple[int, ...]]) -> Span:
    span = wrapped.value
    for at, values in computed.items():
        if values.shape != (declared := (span.stop - span.start, *shapes[at])):
            raise InputError(
                f"{span.inputs[at].name}: the Dask array declares the shape {declared} at row {span.start}, "
                f"but computes {values.shape}. Give map_blocks its chunks=, or call compute_chunk_sizes()"
            )
    held = [computed.get(at, values) for at, values in enumerate(span.held)]
    return replace(
        span, held=tuple(values.tocsr() if hasattr(values, "tocsr") else values for values in held)
    )


def _merge_tree(parts: list[Any], merge: Callable[..., Any]) -> Any:
    while len(parts) > 1:
        parts = [
            merge(*parts[at : at + 2]) if at + 1 < len(parts) else parts[at] for at in range(0, len(parts), 2)
        ]
    return parts[0]


def _merged(first: A, second: A) -> A:
    total = copy.deepcopy(first)  # a task may run twice, so it leaves its arguments alone
    total.merge(second)
    return total


def _output_rows(rows: Rows, out_bytes: int) -> int:
    return max(1, min(block_rows([rows]), BLOCK_BYTES // out_bytes))


def _output_edges(rows: Rows, out_bytes: int, slots: int) -> list[int]:
    most = min(2 * BLOCK_BYTES // out_bytes, TASK_BYTES // row_bytes(rows))
    return even_edges(rows.n_rows, max(slots, math.ceil(rows.n_rows / max(most, 1))), rows.reader.chunk_rows)


def _map_watched(watch: Opaque, span: Span, function: Opaque, out_bytes: int) -> np.ndarray:
    """A lazy result is computed after its call has returned, so each task checks the input for itself."""
    with watch.value():
        return _map_span(span, function, out_bytes)


def _map_span(span: Span, function: Opaque, out_bytes: int) -> np.ndarray:
    span = replace(span, block_size=max(1, min(span.block_size, BLOCK_BYTES // out_bytes)))
    return np.concatenate([function.value(*blocks) for _, blocks in span.blocks()])
