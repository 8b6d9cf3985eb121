"""The passes over a sweep's data, each made once and kept in its folder."""

from dataclasses import replace
from typing import Any

from sft_dask.inputs.opening import Inputs, Side
from sft_dask.inputs.statistics import Statistics
from sft_dask.io.archives.stages import Stages
from sft_dask.io.rows import Rows
from sft_dask.pipeline.planning import prepared_width
from sft_dask.pipeline.stages import gather_statistics
from sft_dask.preprocessing.spec import is_guided
from sft_dask.settings.needs import MIN_SAMPLE, Needs
from sft_dask.sweeps.folder import Folder, key_of
from sft_dask.sweeps.grid import canonical

PASSES = "passes"


class Passes:
    """The passes over one fit's inputs, each under a key of only what decides it.

    So tasks share the data sets they have in common, a swept source preparation does not read the target
    again, and a swept seed reads again only what is too large to keep whole.
    """

    def __init__(self, inputs: Inputs, marks: dict[str, str | None], needs: Needs, seed: int) -> None:
        self.inputs, self.needs, self.seed = inputs, replace(needs, samples=True), int(seed)
        labelled, labels, source, target, paired_source, paired_target = marks.values()
        of_source = _preparation(inputs.source, [labelled, source, paired_source])
        of_target = _preparation(inputs.target, [target, paired_target])
        of_source, of_target = (
            [of_source, of_target] if is_guided(side.prepare) else own
            for side, own in ((inputs.source, of_source), (inputs.target, of_target))
        )
        pair_seed = self.seed if inputs.source.paired.n_rows > MIN_SAMPLE else None
        given = inputs.source.labelled
        self.keys = {
            "source_preparation": key_of("preparation", of_source),
            "target_preparation": key_of("preparation", of_target),
            "pairs": key_of("pairs", paired_source, paired_target, of_source, of_target, pair_seed),
            "labelled": key_of(
                "rows", labelled, labels, of_source, self._draw(inputs.source, given and given.rows, True)
            ),
            "source": key_of("rows", source, of_source, self._draw(inputs.source, inputs.source.unpaired)),
            "target": key_of("rows", target, of_target, self._draw(inputs.target, inputs.target.unpaired)),
        }
        self.key = key_of(self.keys)

    def stages(self, folder: Folder) -> Stages:
        return replace(
            folder.entries,
            place=lambda name: f"{PASSES}/{self.keys.setdefault(name, key_of(name, self.key))}",
        )

    def statistics(self, folder: Folder) -> Statistics:
        return gather_statistics(self.inputs, self.needs, self.seed, self.stages(folder))

    def _draw(self, side: Side, rows: Any, labelled: bool = False) -> list[int] | None:
        if not isinstance(rows, Rows):
            return None
        size = self.needs.sample(prepared_width(side, rows), labelled)
        return [size, self.seed] if rows.n_rows > size else None


def _preparation(side: Side, fitted_on: list[str | None]) -> Any:
    return None if side.prepare is None else [canonical(side.prepare), fitted_on]
