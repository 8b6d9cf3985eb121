"""The scores of an index migration, as a figure."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from sft_dask.reporting.canvas import SOURCE, TARGET, new_figure
from sft_dask.search.evaluation import MAPPED, MERGED, MOVED, NEW, OLD, WAYS


def quality_by_share(tables: Mapping[float, pd.DataFrame]) -> Figure:
    scores = {way: 100 * pd.DataFrame({at: table.loc[way] for at, table in tables.items()}).T for way in WAYS}
    figure, merged, last = new_figure(9, 4.2), scores[MERGED], max(tables)
    axes, base = figure.subplots(), merged["ndcg"] - merged["ndcg_gain"]
    band = base + merged["ndcg_low"], base + merged["ndcg_high"]
    axes.fill_between(merged.index, *band, color=TARGET, alpha=0.15, linewidth=0)
    for way, colour in ((MERGED, TARGET), (MAPPED, SOURCE), (MOVED, "#7570b3")):
        axes.plot(scores[way]["ndcg"], "o-", color=colour, label=way, clip_on=False)
    for way, style in ((OLD, "--"), (NEW, ":")):
        if pd.notna(level := scores[way]["ndcg"][last]):
            axes.axhline(level, color="#1c2330", linestyle=style, label=way)
    axes.set(xlabel="Documents that are finished", ylabel="nDCG@10 (%)", xlim=(0, 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(frameon=False, loc="outside right center")
    return figure
