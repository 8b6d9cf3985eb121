"""The saved progress of one fit: finished passes, and the solver's last state."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from sft_dask.errors import InputError
from sft_dask.solver.state import Iteration, State
from sft_dask.storage import archive
from sft_dask.storage.locations import absolute_url

T = TypeVar("T")
KIND, STAGE = "checkpoint", "checkpoint stage"
WORK_PER_SAVE = 10
"""The solver works this many times as long as a save took before it saves again."""


class ForeignCheckpoint(InputError):
    """A checkpoint belongs to other data or settings."""


class Checkpoint:
    """`identity` maps each input and setting to its fingerprint. A place with another is refused."""

    def __init__(self, url: archive.Path, identity: Mapping[str, Any]) -> None:
        self.url = absolute_url(url)
        self._next_save = 0.0
        if not archive.holds(self.url, KIND):
            archive.check_free(self.url, KIND, overwrite=False)
            archive.remove(self.url)  # what an interrupted removal left belongs to no known fit
            archive.save(self.url, KIND, identity)
            return
        saved = archive.load(self.url, KIND)
        if differing := [key for key in {**saved, **identity} if saved.get(key) != identity.get(key)]:
            raise ForeignCheckpoint(
                f"checkpoint: {self.url} was made with other data or settings: the fingerprint differs in "
                f"{', '.join(differing)}. Restore those to resume, or delete the checkpoint to start afresh"
            )

    def has(self, stage: str) -> bool:
        return archive.holds(f"{self.url}/{stage}", STAGE)

    def stage(self, name: str, compute: Callable[[], T], types: Iterable[type]) -> T:
        """Return a stage's saved result, or compute and save it."""
        if self.has(name):
            return archive.load(f"{self.url}/{name}", STAGE, types)["result"]
        result = compute()
        archive.save(f"{self.url}/{name}", STAGE, {"result": result})
        return result

    def solver_state(self, stage: str) -> State | None:
        if not self.has(stage):
            return None
        saved = archive.load(f"{self.url}/{stage}", STAGE, [State])
        # tol and max_iter may have changed, so the solver decides again whether it is done.
        status = saved["state"].status if saved["state"].status == "constraint_met" else "running"
        return replace(
            saved["state"], history=tuple(map(Iteration._make, saved["history"].tolist())), status=status
        )

    def save_solver_state(self, stage: str, state: State) -> None:
        began = time.monotonic()
        if began >= self._next_save or state.status != "running":
            content = {"state": replace(state, history=()), "history": np.array(state.history).reshape(-1, 3)}
            archive.save(f"{self.url}/{stage}", STAGE, content, overwrite=True)
            self._next_save = began + (1 + WORK_PER_SAVE) * (time.monotonic() - began)


@contextmanager
def dropped_on_bad_input(url: archive.Path | None) -> Iterator[None]:
    """Remove a checkpoint begun in this block if the input proves bad: the mended job would be refused."""
    begun_here = url is not None and not archive.holds(url, KIND)
    try:
        yield
    except InputError:
        if url is not None and begun_here and archive.holds(url, KIND):
            archive.remove(url)
        raise
