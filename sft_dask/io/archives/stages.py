"""The results of a fit's finished stages, kept so that a checkpoint or a sweep computes none twice."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from sft_dask.errors import StorageError
from sft_dask.io.archives import archive
from sft_dask.io.packing import as_stored
from sft_dask.io.stores.destinations import remove_tree, writing
from sft_dask.io.stores.locations import filesystem
from sft_dask.io.stores.permissions import make_private

T = TypeVar("T")


@dataclass(frozen=True)
class Stages:
    """An archive of `kind` for each stage, at `place(name)` under `url`. With no URL, nothing is kept."""

    url: str | None = None
    kind: str = ""
    place: Callable[[str], str] = str

    def result(self, name: str, compute: Callable[[], T]) -> T:
        """Return a stage's result. A new one comes as it is stored, so a resumed run rounds alike."""
        if self.url is None:
            return compute()
        if (found := self.read(name)) is None:
            self.write(name, made := {"result": compute()})
            found = as_stored(made)
        return found["result"]

    def read(self, name: str) -> dict[str, Any] | None:
        """Return None for a stage that is absent, unfinished or damaged: it can be made again."""
        try:
            return archive.load(f"{self.url}/{self.place(name)}", self.kind) if self.url else None
        except StorageError:
            return None

    def write(self, name: str, content: Mapping[str, Any]) -> None:
        if self.url is not None:
            if not archive.header(url := f"{self.url}/{self.place(name)}"):
                with writing(url):  # an archive that has lost its zarr.json
                    remove_tree(*filesystem(url))
            make_private(url)
            archive.save(url, self.kind, content, overwrite=True)


UNKEPT = Stages()
