"""A fitted baseline."""

from dataclasses import dataclass

from sft_dask.baselines.methods import BaselineLabeller
from sft_dask.execution.row_map import RowMap
from sft_dask.inputs.domain import Domain
from sft_dask.settings.fit import BaselineSettings


@dataclass(frozen=True)
class FittedBaseline:
    settings: BaselineSettings
    source: Domain
    target: Domain
    labeller: BaselineLabeller

    def label_map(self) -> RowMap:
        work_bytes = 24 * len(self.labeller.scale.offset) + 32 * len(self.labeller.svm.classes)
        return RowMap(self.labeller, (), self.labeller.svm.classes.dtype, "Predicting", work_bytes)
