"""The passes over a sweep's data, each made once and kept in its folder."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from sft_dask.fitting.inputs import Job, Side
from sft_dask.fitting.planning import prepared_width
from sft_dask.fitting.statistics import LEAST_SAMPLE, Needs, Study, run_passes
from sft_dask.storage.fingerprints import fingerprint
from sft_dask.storage.rows import Column, Rows
from sft_dask.sweeps.folder import Folder, key_of
from sft_dask.sweeps.grid import canonical

PASSES = "passes"


def fingerprints(job: Job) -> dict[str, str | None]:
    """Return a fingerprint of each input, under the name that errors give it."""

    def of(data: Any) -> str | None:
        if isinstance(data, Rows | Column):
            return data.fingerprint()
        return None if data is None else fingerprint(data)

    return {
        "the labelled rows": of(job.source.labelled),
        "the labels": of(job.labels),
        "the source rows": of(job.source.unpaired),
        "the target rows": of(job.target.unpaired),
        "the paired source rows": of(job.source.paired),
        "the paired target rows": of(job.target.paired),
    }


class Passes:
    """The passes of one job, each under a key of only what decides it.

    So tasks share the data sets they have in common, a swept source preparation does not read the target
    again, and a swept seed reads again only what is too large to keep whole.
    """

    def __init__(self, job: Job, marks: dict[str, str | None], needs: Needs, seed: int) -> None:
        self.job, self.needs, self.seed = job, replace(needs, samples=True), int(seed)
        labelled, labels, source, target, paired_source, paired_target = marks.values()
        of_source = _preparation(job.source, [labelled, source] if labelled or source else [paired_source])
        of_target = _preparation(job.target, [None, target] if target else [paired_target])
        pair_seed = self.seed if job.source.paired.n_rows > LEAST_SAMPLE else None
        self.keys = {
            "source_preparation": key_of("preparation", of_source),
            "target_preparation": key_of("preparation", of_target),
            "pairs": key_of("pairs", paired_source, paired_target, of_source, of_target, pair_seed),
            "labelled": key_of("rows", labelled, labels, of_source, self._draw(job.source, "labelled")),
            "source": key_of("rows", source, of_source, self._draw(job.source, "unpaired")),
            "target": key_of("rows", target, of_target, self._draw(job.target, "unpaired")),
        }
        self.key = key_of(self.keys)

    def study(self, folder: Folder) -> Study:
        stages: Any = _Stages(self, folder)
        return replace(run_passes(self.job, self.needs, self.seed, stages), checkpoint=None)

    def stage(self, folder: Folder, name: str, compute: Callable[[], Any], types: Iterable[type] = ()) -> Any:
        """Return a stored result. A new one is read back too, so a resumed sweep sees the same bytes."""
        entry = f"{PASSES}/{self.keys.setdefault(name, key_of(name, self.key))}"
        if (found := folder.read(entry, types)) is None:
            made = {"result": compute()}
            folder.write(entry, made)
            found = folder.read(entry, types) or made
        return found["result"]

    def _draw(self, side: Side, role: str) -> list[int] | None:
        rows = getattr(side, role)
        if not isinstance(rows, Rows):
            return None
        size = self.needs.sample(prepared_width(side, rows), role == "labelled")
        return [size, self.seed] if rows.n_rows > size else None


class _Stages:
    """What `run_passes` asks of a checkpoint."""

    def __init__(self, passes: Passes, folder: Folder) -> None:
        self.passes, self.folder = passes, folder

    def stage(self, name: str, compute: Callable[[], Any], types: Iterable[type]) -> Any:
        return self.passes.stage(self.folder, name, compute, types)


def _preparation(side: Side, fitted_on: list[str | None]) -> Any:
    return None if side.prepare is None else [canonical(side.prepare), fitted_on]
