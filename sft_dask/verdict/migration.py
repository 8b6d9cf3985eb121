"""What can be said of a migration without judged queries."""

from __future__ import annotations

from dataclasses import dataclass

from sft_dask.markup import html_table
from sft_dask.search.migration import MIN_FINISHED, Migration

ENOUGH_TO_CHECK = 300
"""Fewer finished documents of two unlike models can have an R2 under 0 although the rows do match."""


@dataclass(frozen=True)
class MigrationVerdict:
    """How far a backfill has come. It makes no claim about relevance, which only judged queries can show.

    Attributes
    ----------
    metric : str
    n_documents, n_finished : int
    r2 : float or None
        The share of the new vectors' variance that the old ones predict, for documents that are left out.
    warnings : tuple of str
    """

    metric: str
    n_documents: int
    n_finished: int
    r2: float | None
    warnings: tuple[str, ...]

    @classmethod
    def of(cls, migration: Migration) -> MigrationVerdict:
        count, r2 = migration.new.count, migration.r2
        unrelated = (
            f"The old vectors of the {count:,} finished documents predict their new ones no better than "
            "shuffled ones would. Check that each row of old is the same document as that row of new"
        )
        warnings = (unrelated,) if count >= ENOUGH_TO_CHECK and r2 <= 0 else ()
        return cls(migration.metric, migration.old.count, count, r2 if migration.has_map else None, warnings)

    def lines(self) -> list[tuple[str, str]]:
        """Return the verdict as labelled sentences."""
        done, whole = self.n_finished, self.n_documents
        share = f"{done:,} of {whole:,} documents ({100 * done // whole}%)"
        lines = [("Finished", f"{share}, searched by {self.metric}")]
        if self.r2 is None:
            lines.append(("Map", f"none yet: until {MIN_FINISHED} are finished, the old model ranks alone"))
        else:
            lines.append(("Held-out R2", f"{self.r2:.2f}, of the new vectors from the old ones"))
        why = "unknown: only judged queries can tell which model is better. Give some to score or evaluate"
        return [*lines, ("Relevance", why), *(("Warning", text) for text in self.warnings)]

    def __str__(self) -> str:
        return "\n".join(f"{label + ':':17}{text}" for label, text in self.lines())

    def _repr_html_(self) -> str:
        return html_table(self.lines())
